import csv
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from forno.attributes import Attribute
from forno.data import dataset
from forno.data.dataset import open_dataset, write_metadata
from forno.errors import FornoError

ATTRIBUTES = (Attribute("red"), Attribute("weight", "number", 0.1, 12.0))
LABELS = np.array([[1, 0.1], [0.5, 12], [np.nan, np.nan]], np.float32)


@pytest.fixture
def directory(tmp_path):
    path = tmp_path / "data"
    path.mkdir()
    files = ["a.png", "b.png", "c.png"]
    for index, name in enumerate(files):
        Image.new("RGB", (8, 8), (100 * index, 0, 9)).save(path / name)
    write_metadata(path, files, ATTRIBUTES, LABELS, held_out=[False, True, False])
    return path


def test_what_is_written_is_read_back(directory):
    data = open_dataset(directory)
    assert (data.files, data.attributes, data.size) == (("a.png", "b.png", "c.png"), ATTRIBUTES, 8)
    np.testing.assert_array_equal(data.labels, LABELS)
    assert repr(data) == f"<Dataset {str(directory)!r}: 3 images, 2 attributes>"
    assert data.held_out.tolist() == [False, True, False]
    assert (directory / "metadata.csv").read_text() == (
        "file_name,red,weight,split\na.png,1,0.1,train\nb.png,0.5,12,test\nc.png,,,train\n"
    )


@pytest.mark.parametrize("in_memory", [0, 1 << 20])
def test_pixels_come_in_order_at_any_size(directory, monkeypatch, in_memory):
    monkeypatch.setattr(dataset, "MAX_IN_MEMORY_BYTES", in_memory)
    pixels = open_dataset(directory).pixels(4)
    assert pixels.shape == (3, 4, 4, 3)
    assert isinstance(pixels, np.memmap) == (not in_memory)
    assert pixels[:, 0, 0].tolist() == [[0, 0, 9], [100, 0, 9], [200, 0, 9]]


def test_the_fingerprint_follows_content_not_path(directory, tmp_path):
    before = open_dataset(directory).compute_fingerprint()
    copy = shutil.copytree(directory, tmp_path / "copy")
    assert open_dataset(copy).compute_fingerprint() == before
    Image.new("RGB", (8, 8), "blue").save(copy / "b.png")
    write_metadata(directory, ["a.png", "b.png", "c.png"], ATTRIBUTES, LABELS)
    changed = {open_dataset(path).compute_fingerprint() for path in (copy, directory)}
    assert len(changed - {before}) == 2


def test_metadata_saved_by_a_spreadsheet_opens_without_a_sidecar(tmp_path):
    text = "File Name;Red;Weight\r\na.png;TRUE;0,1\r\nb.png;0;12\r\n;;\r\n"
    (tmp_path / "metadata.csv").write_bytes(text.encode("utf-8-sig"))
    assert open_dataset(tmp_path).attributes == ATTRIBUTES


def test_names_are_not_formulas_and_still_round_trip(tmp_path):
    files, attributes = ["=1+1.png", '-a, "b".png'], (Attribute("=sum"),)
    write_metadata(tmp_path, files, attributes, np.ones((2, 1)), sources=["@x.jpg", "+y.jpg"])
    with (tmp_path / "metadata.csv").open() as file:
        assert not any(cell[0] in "=+-@" for row in csv.reader(file) for cell in row)
    data = open_dataset(tmp_path)
    assert (list(data.files), data.attributes) == (files, attributes)


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.lists(st.floats(-(2.0**120), 2.0**120, width=32), min_size=1, max_size=5))
def test_numbers_round_trip_exactly(tmp_path_factory, values):
    path, labels = tmp_path_factory.mktemp("numbers"), np.array(values, np.float32)[:, None]
    write_metadata(path, ["a.png"] * len(values), [Attribute("x", "number")], labels)
    np.testing.assert_array_equal(open_dataset(path).labels, labels)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file_name,red\n../a.png,1\n", "line 2.*inside the dataset"),
        ("file_name,red\n/a.png,1\n", "inside the dataset"),
        ("file_name,red\nC:\\a.png,1\n", "inside the dataset"),
        ("file_name,weight\na.png,1\nb.png,inf\n", "line 3, column 'weight'"),
        ("file_name,red\na.png,7\n", "from 0 to 1"),
        ("file_name,split\na.png,later\n", "neither train nor test"),
        ("file_name,red\n", "no images"),
        ("", "no file_name column"),
    ],
)
def test_errors_in_metadata_are_named(directory, text, message):
    (directory / "metadata.csv").write_text(text)
    with pytest.raises(FornoError, match=message):
        open_dataset(directory)


def test_a_newer_format_is_rejected_by_name(directory):
    (directory / "forno.json").write_text(json.dumps({"version": 99}))
    with pytest.raises(FornoError, match="version 99"):
        open_dataset(directory)


def test_unprepared_images_point_to_prepare(directory):
    Image.new("RGB", (8, 9)).save(directory / "b.png")
    with pytest.raises(FornoError, match=r"b\.png is not square.*forno prepare"):
        open_dataset(directory).pixels()
    (directory / "metadata.csv").unlink()
    with pytest.raises(FornoError, match="forno prepare"):
        open_dataset(directory)


def test_importing_the_data_layer_loads_nothing_heavy():
    heavy = {"torch", "pandas", "openpyxl", "bs4"}
    code = f"import sys, forno.data.labels; sys.exit(bool({heavy} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", code], check=True)
