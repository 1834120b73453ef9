"""How `prepare` finds tables, assigns the split and guards its output directory."""

import shutil
import zipfile

import numpy as np
import pytest
import typer
from PIL import Image
from typer.testing import CliRunner

from forno.attributes import Attribute
from forno.cli.prepare import prepare as prepare_command
from forno.data.dataset import open_dataset
from forno.data.prepare import prepare
from forno.errors import FornoError

SPLIT_IMAGES = ("test/1.png", "test/2.png", "train/1.png", "train/2.png")


def write_inputs(directory, images, files=None):
    for seed, name in enumerate(images):
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        pixels = np.random.default_rng(seed).integers(0, 256, (8, 8, 3), np.uint8)
        Image.fromarray(pixels).save(directory / name)
    for name, text in (files or {}).items():
        (directory / name).write_text(text, encoding="utf-8")
    return directory


@pytest.mark.parametrize(
    "files",
    [
        {"labels.csv": "file,lid\ntest/1,1\ntest/2,0\ntrain/1,0\ntrain/2,1\n"},
        {"test.csv": "file,lid\n1,1\n2,0\n", "train.csv": "file,lid\n1,0\n2,1\n"},
        {
            "test/metadata.csv": "file_name,lid\n1.png,1\n2.png,0\n",
            "train/metadata.jsonl": '{"file_name": "1.png", "lid": false}\n'
            '{"file_name": "2.png", "lid": true}\n',
        },
    ],
)
@pytest.mark.parametrize("mode", ["found", "zipped", "passed"])
def test_tables_beside_split_directories(tmp_path, files, mode):
    source = write_inputs(tmp_path / "in", SPLIT_IMAGES, files)
    labels = [source / name for name in files] if mode == "passed" else None
    source = shutil.make_archive(source, "zip", source) if mode == "zipped" else source
    dataset = prepare(source, tmp_path / "out", labels=labels).dataset
    assert dataset.labels.ravel().tolist() == [1, 0, 0, 1]
    assert dataset.held_out.tolist() == [True, True, False, False]


def test_the_command_applies_and_prints_the_schema(tmp_path):
    files = {"x.csv": "a,b,grade\n1,2,3\n2,1,4\n", "y.csv": "b,lid\n1,1\n2,0\n"}
    source = write_inputs(tmp_path / "in", ["1.png", "2.png"], files)
    app = typer.Typer()
    app.command()(prepare_command)
    options = ["--file-column", "b", "--column", "grade=category", "--column", "a=ignore"]
    options += [f"--labels={source / name}" for name in files]
    result = CliRunner().invoke(app, [str(source), f"--out={tmp_path / 'out'}", *options])
    assert (
        "  b: file name\n  a: ignore (declared)\n  grade: category\n  lid: binary" in result.output
    )
    dataset = open_dataset(tmp_path / "out")
    assert dataset.labels.tolist() == [[0, 1, 1], [1, 0, 0]]
    assert dataset.attributes[0] == Attribute("grade_3", category="grade")
    assert prepare(dataset.directory, tmp_path / "again").dataset.attributes == dataset.attributes


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("_annotations.coco.json", '{"images": [], "annotations": []}', "COCO JSON"),
        ("annotations.xml", "<annotations/>", "CVAT"),
        ("images.tar.gz", "", "tar, 7z and rar archives"),
    ],
)
def test_unsupported_formats_are_rejected_by_name(tmp_path, name, text, message):
    source = write_inputs(tmp_path / "in", ["1.png"], {name: text})
    with pytest.raises(FornoError, match=message):
        prepare(source / name if "tar" in name else source, tmp_path / "out")


@pytest.mark.parametrize("encoding", ["utf-8", "cp437"])
def test_zip_names_without_the_utf_8_flag(tmp_path, encoding):
    source, name = write_inputs(tmp_path / "in", ["1.png", "2.png"]), "café".encode(encoding)
    with zipfile.ZipFile(path := tmp_path / "in.zip", "w") as archive:
        archive.write(source / "1.png", "Q" * len(name) + "/1.png")
        archive.write(source / "2.png", "tea/2.png")
    path.write_bytes(path.read_bytes().replace(b"Q" * len(name), name))
    assert prepare(path, tmp_path / "out").dataset.sources == ("café/1.png", "tea/2.png")


def test_adding_an_image_moves_no_other_between_splits(tmp_path):
    names = [f"{index:03d}.png" for index in range(100)]
    source = write_inputs(tmp_path / "in", names[:99])
    before = prepare(source, tmp_path / "out").dataset.held_out.tolist()
    prepare(source, tmp_path / "all", holdout=0)
    write_inputs(source, names)
    assert any(before)
    assert prepare(source, tmp_path / "new").dataset.held_out[:99].tolist() == before
    assert not prepare(source, tmp_path / "all", overwrite=True).dataset.held_out[:99].any()


def test_the_output_directory_is_locked_and_stale_stages_are_removed(tmp_path):
    source, output_directory = write_inputs(tmp_path / "in", ["1.png"]), tmp_path / "out"

    def interfere(task, fraction):
        if fraction:
            with pytest.raises(FornoError, match="Another process"):
                prepare(source, output_directory, overwrite=True)
            shutil.copytree(output_directory, tmp_path / "killed")  # what SIGKILL leaves

    prepare(source, output_directory, progress=interfere)
    assert any(path.is_dir() for path in (tmp_path / "killed").iterdir())
    prepare(source, tmp_path / "killed")
    names = {path.name for path in (tmp_path / "killed").iterdir()} - {".forno.lock"}
    assert names == {"images", "metadata.csv", "forno.json"}
