"""The studio's HTTP API and access control."""

import io
import json
import os
import socket
import threading
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from helpers.models import run_cli
from helpers.studio import (
    TOKEN,
    decode_pixels,
    make_client,
    shorten_inversion,
    wait_for_job,
)
from PIL import Image

import forno
from forno.editing.inversion import invert
from forno.storage.atomic import LOCK_FILE
from forno.storage.run_directory import RunDirectory
from forno.studio.middleware import AccessPolicy

REQUEST = {"attributes": {"Red": 0.5, "angle": 40}, "seed": 7, "truncation": 0.8}


def test_generate_returns_the_same_png_as_the_command(client, model, tmp_path):
    model.save(tmp_path / "model.safetensors")
    options = "--set red=0.5 --set angle=40 --seed 7 --truncation 0.8 --precision float32"
    assert not run_cli("generate", "--model", tmp_path, "--out", tmp_path / "out", *options.split())
    response = client.post("/api/generate", json=REQUEST)
    assert response.content == (tmp_path / "out" / "000000.png").read_bytes()
    header_values = json.loads(response.headers["Forno-Values"])
    written = forno.open_dataset(tmp_path / "out").labels[0]
    np.testing.assert_array_equal(np.float32(list(header_values.values())), written)


def test_a_batch_is_a_dataset_of_consecutive_seeds(client, model, tmp_path):
    response = client.post("/api/batch", json={"requests": [["red"], {"light": 100}], "seed": 3})
    zipfile.ZipFile(io.BytesIO(response.content)).extractall(tmp_path)
    dataset = forno.open_dataset(tmp_path)
    assert dataset.labels[:, 0].tolist() == [1, 0]
    np.testing.assert_array_equal(dataset.pixels()[1], model.generate({"light": 100}, seed=4))


def test_blend_interpolates_attributes_and_style_separately(client, model):
    second = {"attributes": {"light": 150}, "seed": 9}

    def request_blend(attribute_mix, style_mix):
        mixes = {"attribute_mix": attribute_mix, "style_mix": style_mix}
        return client.post("/api/blend", json={"first": REQUEST, "second": second, **mixes})

    endpoint_values = [
        model.values(end["attributes"], seed=end["seed"]) for end in (REQUEST, second)
    ]
    for values, style in np.ndindex(2, 2):
        expected = model.generate(
            endpoint_values[values], seed=(7, 9)[style], truncation=(0.8, 1)[style]
        )
        np.testing.assert_array_equal(decode_pixels(request_blend(values, style).content), expected)
    quarter = json.loads(request_blend(0.25, 0).headers["Forno-Values"])
    assert quarter == pytest.approx(
        {k: 0.75 * v + 0.25 * endpoint_values[1][k] for k, v in endpoint_values[0].items()}
    )


def test_concurrent_clients_receive_their_own_images(client, model):
    with ThreadPoolExecutor(8) as pool:
        responses = list(
            pool.map(lambda s: client.post("/api/generate", json={"seed": s}), range(16))
        )
    for seed, response in enumerate(responses):
        np.testing.assert_array_equal(decode_pixels(response.content), model.generate(seed=seed))


@pytest.mark.parametrize(
    ("path", "body", "status", "message"),
    [
        ("generate", '{"attributes": ["rad"]}', 400, "Did you mean 'red'?"),
        ("generate", '{"attributes": {"angle": 80}}', 400, "from 0 to 75"),
        ("generate", '{"attributes": {"red": NaN}}', 422, "finite"),
        ("generate", '{"attributes": ["\\ud800"]}', 400, "Unknown attribute"),
        ("generate", '{"seed": -1}', 422, "seed"),
        ("generate", '{"sead": 1}', 422, "sead"),
        ("generate", '{"seed": ', 422, "JSON"),
        ("generate?model=1", "{}", 404, "no model 1"),
        ("batch", json.dumps({"requests": [[]] * 65}), 422, "at most 64"),
        ("predict", "plain text", 400, "cannot be read"),
        ("edits?name=a.txt", "plain text", 400, "a.txt cannot be read"),
        ("edits/0/render", "{}", 404, "Upload it again"),
    ],
)
def test_invalid_requests_are_rejected_with_the_cause(client, path, body, status, message):
    headers = {"Content-Type": "application/json"}
    response = client.post(f"/api/{path}", content=body, headers=headers)
    assert (response.status_code, message in response.json()["detail"]) == (status, True)


@pytest.mark.parametrize(("path", "megabytes"), [("generate", 1), ("predict", 32), ("edits", 32)])
def test_body_size_is_limited_with_and_without_content_length(client, path, megabytes):
    content = b" " * ((megabytes << 20) + 1)
    for body in (content, iter([content])):
        response = client.post(f"/api/{path}", content=body)
        assert response.status_code == 413
        assert f"{megabytes} MB" in response.json()["detail"]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "127.0.0.1:9000", "Origin": "http://127.0.0.1:9000"}, 200),
        ({"Host": "[::1]:8765"}, 200),
        ({"Host": "other.example"}, 403),
        ({"Host": "localhost.other.example:8765"}, 403),
        ({"Host": "192.0.2.1:8765"}, 403),
        ({"Host": "[::1"}, 403),
        ({"Origin": "http://other.example"}, 403),
        ({"Origin": "http://localhost:3000"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
    ],
)
def test_foreign_hosts_and_origins_are_rejected(client, headers, status):
    assert client.get("/api/studio", headers=headers).status_code == status


def test_a_non_loopback_host_requires_the_token(model):
    assert AccessPolicy.for_hosts("127.0.0.1").token is None
    assert AccessPolicy.for_hosts("0.0.0.0").token != AccessPolicy.for_hosts("0.0.0.0").token
    assert AccessPolicy.for_hosts("127.0.0.1", "studio.example").token
    with pytest.raises(forno.FornoError, match="at least 16"):
        AccessPolicy.for_hosts("0.0.0.0", token="short")
    client = make_client(
        {"discs": model}, access=AccessPolicy.for_hosts("0.0.0.0", "Studio.example", token=TOKEN)
    )

    def get_status(host, token):
        headers = {"Host": host, "Authorization": f"Bearer {token}"}
        return client.get("/api/studio", headers=headers).status_code

    assert client.get("/").status_code == 200
    assert client.get("/api/openapi.json").status_code == 401
    assert get_status("localhost", TOKEN[:-1]) == 401
    assert get_status("192.0.2.1:8765", TOKEN) == get_status("studio.example", TOKEN) == 200
    assert get_status("other.example", TOKEN) == 403


def test_every_route_is_documented(view_dataset, model, tmp_path):
    client = make_client({"discs": model}, dataset=view_dataset, run=tmp_path)
    documentation = (Path(__file__).parents[2] / "docs" / "http-api.md").read_text(encoding="utf-8")
    paths = client.get("/api/openapi.json").json()["paths"]
    routes = [f"`{method.upper()} {path}`" for path in paths for method in paths[path]]
    assert len(routes) > 20
    assert [route for route in routes if route not in documentation] == []


def test_a_missing_backbone_disables_only_prediction_and_editing(tmp_path):
    with make_client({"bundled": forno.load()}, backbones=tmp_path) as client:
        image = client.post("/api/generate", json={})
        assert image.status_code == 200
        for path in ("predict", "edits"):
            error_response = client.post(f"/api/{path}", content=image.content)
            assert error_response.status_code == 503
            assert "--backbones" in error_response.json()["detail"]


def test_a_failed_predictor_load_is_retried(backbones, tmp_path):
    with make_client({"bundled": forno.load()}, backbones=tmp_path / "later") as client:
        image = client.post("/api/generate", json={}).content
        assert client.post("/api/predict", content=image).status_code == 503
        (tmp_path / "later").symlink_to(backbones)
        assert client.post("/api/predict", content=image).status_code == 200


def test_a_photo_is_edited_as_in_python(client, model, backbones, monkeypatch):
    shorten_inversion(monkeypatch)
    photo = model.generate(seed=1).resize((60, 40))
    photo.save(file := io.BytesIO(), "PNG")
    path = "/api/edits/" + client.post("/api/edits", content=file.getvalue()).json()["id"]
    status = wait_for_job(client, path)
    expected = invert(model, photo, predictor=forno.Predictor(model, backbones=backbones))
    assert status["values"] == expected.values
    np.testing.assert_array_equal(
        decode_pixels(client.get(f"{path}/original").content), expected.original
    )
    edited = client.post(f"{path}/render", json={"attributes": {"red": 0.5}})
    np.testing.assert_array_equal(decode_pixels(edited.content), expected.render({"red": 0.5}))
    applied = client.post(f"{path}/apply", json={"attributes": {"red": 0.5}})
    np.testing.assert_array_equal(
        decode_pixels(applied.content), expected.apply(photo, {"red": 0.5})
    )
    np.testing.assert_array_equal(
        decode_pixels(client.post(f"{path}/apply", json={}).content), photo
    )
    assert client.delete(path).status_code == 204
    assert client.get(path).status_code == 404


def test_edits_are_nonblocking_limited_and_cancellable(client, monkeypatch):
    stopped = threading.Semaphore(0)

    def invert_forever(model, photo, *, predictor, progress):
        try:
            while True:
                progress("Working", 0.5)
                time.sleep(0.01)
        finally:
            stopped.release()

    monkeypatch.setattr("forno.studio.routes.edits.invert", invert_forever)
    photo = client.post("/api/generate", json={}).content
    started = [client.post("/api/edits", content=photo) for _ in range(3)]
    assert [response.status_code for response in started] == [202, 202, 429]
    assert client.post("/api/generate", json={}).content == photo
    for response in started[:2]:
        path = f"/api/edits/{response.json()['id']}"
        assert client.post(f"{path}/render", json={}).status_code == 409
        client.delete(path)
        assert stopped.acquire(timeout=10)


def test_the_run_log_is_reread_for_each_request(model, tmp_path):
    client, run_directory = make_client({"discs": model}, run=tmp_path), RunDirectory(tmp_path)
    assert client.get("/api/run").json() == {"log": [], "samples": []}
    run_directory.append_log({"images": 12, "generator": 1.5, "r1": float("nan")})
    run_directory.write_samples(12, Image.new("RGB", (8, 4)))
    assert client.get("/api/run").json() == {
        "log": [{"images": 12, "generator": 1.5}],
        "samples": [12],
    }
    assert decode_pixels(client.get("/api/run/samples/12").content).shape == (4, 8, 3)
    assert client.get("/api/run/samples/13").status_code == 404
    run_directory.log_path.write_text("[1]\n")
    assert "corrupt" in client.get("/api/run").json()["detail"]


def test_the_command_rejects_a_busy_port_and_missing_paths(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert "another --port" in run_cli("studio", "--port", listener.getsockname()[1])
    assert "no run directory" in run_cli("studio", "--port", 0, "--run", tmp_path / "none")
    assert "no dataset" in run_cli("studio", "--port", 0, "--dataset", tmp_path / "none")


def test_a_request_for_an_earlier_process_is_rejected(client, model):
    earlier = make_client({"discs": model}).get("/api/studio").json()["instance"]
    current = client.get("/api/studio").json()["instance"]
    for instance, expected in ((earlier, 410), (current, 200)):
        response = client.post("/api/generate", json={}, headers={"Forno-Instance": instance})
        assert response.status_code == expected


def test_run_status_follows_the_lock_and_the_log(model, tmp_path):
    client, run = make_client({"discs": model}, run=tmp_path), RunDirectory(tmp_path)

    def get_status(*keys):
        return [client.get("/api/run/status").json()[key] for key in keys]

    assert get_status("state", "seconds_since_save") == ["empty", None]
    with run.acquire_lock():
        run.append_log({"step": 10, "variety": 0.01, "progress": 0.1})
        assert get_status("state", "collapsed", "retries") == ["running", False, 0]
    (tmp_path / LOCK_FILE).touch()  # as a killed process leaves it
    run.append_log({"step": 900, "variety": 0.01, "retries": 2, "progress": 0.5})
    assert get_status("state", "collapsed", "retries") == ["stopped", True, 2]
    run.append_log({"step": 1200, "variety": 0.9, "diversity": 0.3})  # only the tint varies
    assert get_status("collapsed") == [True]
    run.append_log({"step": 1800, "variety": 0.9, "diversity": 0.9, "progress": 1})
    os.utime(run.log_path, (0, time.time() - 3600))
    assert get_status("state", "collapsed") == ["finished", False]
    assert get_status("seconds_since_save") == [pytest.approx(3600, abs=300)]
