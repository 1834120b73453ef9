"""The HTTP routes for labels."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers.datasets import write_discs
from helpers.studio import (
    decode_pixels,
    make_client,
    wait_for_job,
    write_mislabelled_discs,
)

import forno
from forno.labelling.corrections import Corrections


@pytest.fixture
def label_session(model, backbones, tmp_path):
    dataset = write_mislabelled_discs(tmp_path / "discs")
    with make_client({"discs": model}, dataset=dataset, backbones=backbones) as client:
        yield client, dataset


def test_concurrent_corrections_are_all_saved(label_session):
    client, dataset = label_session
    before = (dataset.directory / "metadata.csv").read_bytes()

    def save_correction(index):
        return client.patch(f"/api/labels/photos/{index}", json={"attribute": "Red", "value": 1})

    with ThreadPoolExecutor(8) as pool:
        assert all(r.json()["checked"] == ["red"] for r in pool.map(save_correction, range(16)))
    assert Corrections(dataset).read() == {(f"{index}.png", "red"): 1 for index in range(16)}
    assert (dataset.directory / "metadata.csv").read_bytes() == before
    Corrections(dataset).record("20.png", "light", float("nan"))  # as another process would
    photo = client.get("/api/labels/photos/20").json()
    assert (photo["labels"]["light"], photo["original"]["light"]) == (None, dataset.labels[20, 1])


@pytest.mark.parametrize(
    ("index", "body", "status"),
    [
        (0, {"attribute": "red", "value": 2}, 400),
        (0, {"attribute": "blue", "value": 1}, 400),
        (0, {"attribute": "red"}, 422),
        (0, {"attribute": "red", "value": 1, "source": "1.png"}, 409),
        (40, {"attribute": "red", "value": 1}, 404),
    ],
)
def test_an_invalid_correction_is_not_recorded(label_session, index, body, status):
    client, dataset = label_session
    assert client.patch(f"/api/labels/photos/{index}", json=body).status_code == status
    assert Corrections(dataset).read() == {}


def test_corrections_are_rejected_after_images_are_renumbered(model, tmp_path):
    source_directory, output_directory = tmp_path / "photos", tmp_path / "out"
    write_discs(source_directory, 3)
    before = make_client(
        {"discs": model}, dataset=forno.prepare(source_directory, output_directory).dataset
    )
    path = "/api/labels/photos/1"
    payload = {"attribute": "red", "value": 0, "source": before.get(path).json()["source"]}
    (source_directory / "0.png").unlink()
    dataset = forno.prepare(source_directory, output_directory, overwrite=True).dataset
    restarted = make_client({"discs": model}, dataset=dataset)
    assert [c.patch(path, json=payload).status_code for c in (before, restarted)] == [409, 409]
    assert Corrections(dataset).read() == {}
    assert restarted.patch("/api/labels/photos/0", json=payload).status_code == 200


def test_filters_and_histograms_count_corrected_labels(label_session):
    client, dataset = label_session
    client.patch("/api/labels/photos/5", json={"attribute": "red", "value": 1})
    client.patch("/api/labels/photos/7", json={"attribute": "red", "value": None})
    light = dataset.labels[:, 1]
    red = [index for index in range(1, 40, 2) if index != 7]
    filters = {"red": [1, 1], "light": [0, 120]}
    result = client.post("/api/labels/search", json={"filters": filters}).json()
    assert [photo["index"] for photo in result["results"]] == [i for i in red if light[i] <= 120]
    expected = np.histogram(light[red], 20, (light.min(), light.max()))[0]
    assert result["histograms"][1]["counts"] == expected.tolist()
    unknown = client.post("/api/labels/search", json={"filters": {"red": "unknown"}}).json()
    assert [photo["index"] for photo in unknown["results"]] == [7]
    histogram = unknown["histograms"][0]
    assert (histogram["counts"], histogram["unknown"]) == ([20, 19], 1)


def test_a_wrong_label_ranks_first_and_corrections_do_not_shift_pages(label_session):
    client, _ = label_session
    search = {"order": "doubt", "attribute": "red", "limit": 16}
    assert client.post("/api/labels/search", json=search).status_code == 400
    client.post("/api/labels/audit")
    assert wait_for_job(client, "/api/labels/audit")["state"] == "done"
    records, start = [], 0
    while start is not None:
        page = client.post("/api/labels/search", json=search | {"start": start}).json()
        records, start = records + page["results"], page["next"]
        for photo in page["results"]:
            payload = {"attribute": photo["ask"], "value": 0}
            client.patch(f"/api/labels/photos/{photo['index']}", json=payload)
    assert records[0]["index"] == 5
    assert sorted(photo["index"] for photo in records) == list(range(40))
    doubts = [photo["doubt"]["red"] for photo in records]
    assert doubts == sorted(doubts, reverse=True)
    assert client.post("/api/labels/search", json=search).json()["results"] == []


def test_estimated_views_become_filters(label_session):
    client, dataset = label_session
    client.post("/api/labels/views")
    assert wait_for_job(client, "/api/labels/views")["state"] == "done"
    angles = forno.load_view_reader().read(dataset.pixels())[:, 0]
    median = float(np.median(angles))
    result = client.post("/api/labels/search", json={"filters": {"angle": [median, 75]}}).json()
    assert [p["index"] for p in result["results"]] == np.flatnonzero(angles >= median).tolist()


def test_only_decodable_images_are_served(label_session):
    client, dataset = label_session
    served = decode_pixels(client.get("/api/labels/photos/1/picture").content)
    assert np.abs(served - dataset.pixels()[1].astype(int)).mean() < 3
    shutil.copy(dataset.directory / "metadata.csv", dataset.directory / "2.png")
    assert client.get("/api/labels/photos/2/picture").status_code == 400


def test_a_conditional_correction_applies_only_to_the_expected_labels(label_session):
    client, dataset = label_session

    def patch_red(value, **fields):
        body = {"attribute": "red", "value": value, **fields}
        return client.patch("/api/labels/photos/5", json=body)

    assert patch_red(1).json()["previous"]["red"] == 0
    assert patch_red(0, expected={"red": None}).status_code == 412
    assert Corrections(dataset).read() == {("5.png", "red"): 1}
    for previous in (1, 0):  # the second is a repeat, as after a lost response
        assert patch_red(0, expected={"red": 1}).json()["previous"]["red"] == previous


def test_the_changed_filter_excludes_confirmed_labels(label_session):
    client, _ = label_session
    for index, value in ((3, 1), (5, 1), (7, None)):
        client.patch(f"/api/labels/photos/{index}", json={"attribute": "red", "value": value})
    results = client.post("/api/labels/search", json={"changed": True}).json()["results"]
    assert [(r["index"], r["changed"]) for r in results] == [(5, ["red"]), (7, ["red"])]
