"""`forno push`, with the real Hub client and a local mock of its server."""

import base64
import io
import json
from dataclasses import replace
from functools import partial
from http.server import BaseHTTPRequestHandler

import huggingface_hub
import pytest
from helpers.http import serve_http
from helpers.models import build_untrained_model, run_cli
from PIL import Image

import forno


@pytest.fixture
def hub(monkeypatch):
    """The mock's state: the repository's settings under "repository", and its files by name."""
    state = {}

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            entries = [json.loads(line) for line in body.splitlines()]
            status, response = 200, {}
            if self.path == "/api/repos/create":
                status, response = 409 if state else 200, {"url": f"{url}/owner/discs"}
                state.setdefault("repository", entries[0])
            elif "/preupload/" in self.path:
                mode = {"uploadMode": "regular", "shouldIgnore": False}
                response = {"files": [file | mode for file in entries[0]["files"]]}
            elif "/commit/" in self.path:
                files = [entry["value"] for entry in entries if entry["key"] == "file"]
                state.update({file["path"]: base64.b64decode(file["content"]) for file in files})
                response = {"commitUrl": f"{url}/owner/discs/commit/a", "commitOid": "a" * 40}
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(response).encode())

    with serve_http(Handler) as url:
        api = partial(huggingface_hub.HfApi, endpoint=url, token="mock")
        monkeypatch.setattr(huggingface_hub, "HfApi", api)
        monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", url)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_TELEMETRY", True)
        yield state


@pytest.fixture
def model_path(discs, tmp_path):
    model = build_untrained_model(forno.open_dataset(discs))
    first, second = model.attributes
    model.conditions = replace(model.conditions, attributes=(replace(first, name="</pre>"), second))
    model.save(tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


def is_private(settings):
    return settings.get("private", settings.get("visibility") == "private")


def test_push_uploads_a_private_model_with_its_card(hub, model_path):
    assert run_cli("push", model_path.parent, "owner/discs") is None
    assert is_private(hub["repository"])
    assert hub["model.safetensors"] == model_path.read_bytes()
    assert Image.open(io.BytesIO(hub["samples.jpg"])).format == "JPEG"
    card = huggingface_hub.ModelCard(hub["README.md"].decode())
    assert card.data.library_name == "forno"
    assert "--model owner/discs" in card.text and "&lt;/pre&gt;: yes/no" in card.text
    assert str(model_path.parent) not in card.text


def test_an_existing_repository_needs_overwrite(hub, model_path):
    assert forno.push(model_path, "owner/discs", public=True).endswith("/owner/discs")
    assert not is_private(hub["repository"])
    hub["README.md"] = b"edited"
    assert "--overwrite" in run_cli("push", model_path, "owner/discs")
    assert hub["README.md"] == b"edited"
    assert run_cli("push", model_path, "owner/discs", "--overwrite") is None
    assert hub["README.md"] != b"edited"


def test_invalid_arguments_upload_nothing(hub, model_path):
    assert "OWNER/NAME" in run_cli("push", model_path, "discs")
    model_path.write_text("private notes")
    assert "corrupt" in run_cli("push", model_path, "owner/discs")
    assert not hub
