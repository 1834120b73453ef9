"""Setup shared by the studio's API and browser tests."""

import io
import time

import numpy as np
from fastapi.testclient import TestClient
from PIL import Image

import forno
from forno.editing import projector
from forno.studio.app import create_app
from helpers.datasets import write_discs

TOKEN = "a-token-for-these-tests"
MARKUP_NAME = "<img/src=x/onerror=alert(1)>'$(id)"


def make_client(models, **options):
    """Return a client that calls the application in-process, with no socket."""
    return TestClient(create_app(models, **options), "http://localhost:8765")


def decode_pixels(content):
    return np.asarray(Image.open(io.BytesIO(content)))


def wait_for_job(client, path, timeout=120):
    deadline = time.monotonic() + timeout
    while (status := client.get(path).json())["state"] == "running":
        assert time.monotonic() < deadline, f"{path} is still running after {timeout} s"
        time.sleep(0.05)
    return status


def write_mislabelled_discs(directory, count=40, **options):
    """Write discs, of which image 5 is red but has the label red=0."""
    table = write_discs(directory, count, **options) / "metadata.csv"
    table.write_text(table.read_text().replace("\n5.png,1,", "\n5.png,0,"))
    return forno.open_dataset(directory)


def shorten_inversion(monkeypatch):
    monkeypatch.setattr(projector, "CANDIDATE_COUNT", 8)
    monkeypatch.setattr(projector, "STEP_COUNT", 10)
