"""A prepared dataset in a PyTorch `DataLoader`, and in Hugging Face's `imagefolder` layout."""

import csv
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import ConcatDataset, DataLoader

from forno.data.prepare import prepare
from forno.errors import FornoError

TABLE = "file,lid,red,mass,split\na,1,1,2,train\nb,0,,3,test\nc,1,0,4.5,train\n"


@pytest.fixture
def dataset(tmp_path):
    (source := tmp_path / "in").mkdir()
    for index, name in enumerate("abc"):
        image = Image.new("RGB", (32, 32), (51 * index, 0, 0))
        image.paste("blue", (16, 0, 32, 8))
        image.save(source / f"{name}.png")
    (source / "labels.csv").write_text(TABLE)
    return prepare(source, tmp_path / "out").dataset


def test_a_data_loader_batches_images_and_labels(dataset):
    assert (len(dataset), len(list(dataset)), dataset[-1][1].tolist()) == (3, 3, [1, 0, 4.5])
    images, labels = next(iter(DataLoader(dataset.get_split("train"), batch_size=2)))
    assert (images.shape, images.dtype) == ((2, 3, 32, 32), torch.float32)
    assert images[:, 0, 31, 0].tolist() == pytest.approx([0, 0.4])
    assert images[1, :, 0, 31].tolist() == [0, 0, 1]
    assert labels.tolist() == [[1, 1, 2], [1, 0, 4.5]]
    assert dataset.get_split("test").sources == ("b.png",)
    for call in (lambda: dataset["a.png"], lambda: dataset.get_split("val")):
        with pytest.raises(FornoError, match="got"):
            call()


def test_items_are_tensors_only_if_pytorch_is_imported(dataset, monkeypatch):
    tensors = [(torch.zeros(3, 32, 32), torch.zeros(3))]
    real = dataset.get_split("train", transform=lambda image: image.flip(2))
    images, labels = next(iter(DataLoader(ConcatDataset([tensors, real]), batch_size=3)))
    assert labels[:, 2].tolist() == [0, 2, 4.5]
    assert images[1, :, 0, 0].tolist() == [0, 0, 1]
    monkeypatch.setitem(sys.modules, "torch", None)
    assert all(isinstance(item, np.ndarray) for item in dataset[0])


@pytest.mark.parametrize("has_links", [True, False])
def test_each_split_has_its_images_and_a_table_of_the_same_types(dataset, monkeypatch, has_links):
    if not has_links:
        monkeypatch.setattr(Path, "hardlink_to", lambda *_: Path("missing").stat())
        prepare(dataset.directory.with_name("in"), dataset.directory, overwrite=True)
    expected = {"train": [["1", "1.0", "2.0"], ["1", "0.0", "4.5"]], "test": [["0", "", "3.0"]]}
    for split, values in expected.items():
        directory = dataset.directory / "imagefolder" / split
        header, *rows = csv.reader((directory / "metadata.csv").read_text().splitlines())
        assert header == ["file_name", "lid", "red", "mass", "source"]
        assert [row[1:4] for row in rows] == values
        for row, file in zip(rows, dataset.get_split(split).files, strict=True):
            assert (directory / row[0]).read_bytes() == (dataset.directory / file).read_bytes()


@pytest.mark.parametrize("zipped", [False, True])
def test_the_links_are_not_read_as_more_images(dataset, tmp_path, zipped):
    source = dataset.directory
    summary = prepare(
        shutil.make_archive(source, "zip", source) if zipped else source, tmp_path / "2"
    )
    np.testing.assert_array_equal(summary.dataset.labels, dataset.labels)
    assert (summary.dataset.held_out.tolist(), summary.skipped) == ([False, True, False], {})


def test_overwriting_removes_the_old_links_and_no_other_file(dataset, tmp_path):
    (notes := dataset.directory / "imagefolder/test/notes.txt").write_text("keep")
    (tmp_path / "in/labels.csv").write_text(
        TABLE.replace("2,train", "2,test").replace("3,test", "3,")
    )
    prepare(tmp_path / "in", dataset.directory, overwrite=True)
    names = {path.name for path in notes.parent.iterdir()}
    assert names == {"000000.png", "metadata.csv", "notes.txt"}
    notes.unlink()
    prepare(tmp_path / "in", dataset.directory, attributes=[], holdout=0, overwrite=True)
    assert not (dataset.directory / "imagefolder").exists()
