"""Columns and directories that only look like labels of one kind."""

import csv

import numpy as np
import pytest
from PIL import Image

from forno.data.labels import read_directory_labels, read_labels
from forno.data.prepare import prepare
from forno.errors import FornoError

IMAGES = [f"IMG_{index}.png" for index in range(12)]


@pytest.fixture
def read_columns(tmp_path):
    def read(table, **options):
        columns = [(list(cells) * 12)[:12] for cells in table.values()]
        with (tmp_path / "table.csv").open("w", newline="") as file:
            csv.writer(file).writerows([["file", *table], *zip(IMAGES, *columns, strict=True)])
        return read_labels([tmp_path / "table.csv"], IMAGES, **options)

    return read


@pytest.mark.parametrize(
    ("cells", "reading"),
    [
        ([45352, 45400, 45391], "serial date"),
        ([45352.4167, 45353.5], "serial date"),
        ([3, 1, 2, 4, 6, 5, 12, 11, 7, 8, 9, 10], "identifier"),
        (range(100, 940, 70), "identifier"),
        ([1041, 1041, 1042, 1043], "identifier"),
        (["007", "012", "031"], "identifier"),
        ([4006381333931, 4006381777112], "identifier"),
        ([0, 1, 2], "class id"),
        ([31, 45, -999, 27], "code for unknown"),
        ([31, 45, -1, 27], "code for unknown"),
    ],
)
def test_numbers_that_may_not_be_quantities_need_their_kind(read_columns, cells, reading):
    with pytest.raises(FornoError, match=rf"column 'q'.*{reading}.*--column q=number"):
        read_columns({"q": cells})
    actual = read_columns({"q": cells}, columns="q=number").values["q"]
    assert actual[: len(cells)].tolist() == [float(cell) for cell in cells]


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("q", [512, 230, 877, 230]),
        ("q", [2019, 2020, 2021]),
        ("q", [-1, -3, 0, 2, 4]),
        ("q", [12000, 28500, 19990]),
        ("q", [999, 450, 799, 1299]),
        ("price", [45352, 45400]),
        ("weight_g", range(1, 13)),
        ("slices", [1, 2, 3]),
    ],
)
def test_quantities_need_no_declaration(read_columns, name, cells):
    assert read_columns({name: cells}).values[name][: len(cells)].tolist() == list(cells)


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ({"q": [20240301, 20231224]}, ""),
        ({"q": [1709287200.25, 1709287900.5]}, ""),
        ({"q": ["Mar-24", "2024-04"]}, ""),
        ({"q": ["blurry", "", "too dark", *[""] * 9]}, ""),
        ({"q": [f"AB-{index}" for index in range(10)]}, ""),
        ({"looking_at": ["camera", "away"]}, "camera away"),
        ({"q": ["A", "A-", "A+"]}, "a a_minus a+"),
        ({"q": ["ham, corn and egg", "ham, corn, and egg", "egg & ham"]}, "ham corn egg"),
        ({"q": ["mac and cheese, ham", "ham"]}, "mac_and_cheese ham"),
    ],
)
def test_attribute_names(read_columns, table, expected):
    assert list(read_columns(table).values) == expected.split()


def test_numbered_columns_that_share_values_are_one_list_of_tags(read_columns):
    table = {"Tag 1": ["ham", "egg", "NA"], "Tag 2": ["egg", "", ""]}
    values = read_columns(table).values
    np.testing.assert_array_equal(values["ham"][:3], [1, 0, np.nan])
    np.testing.assert_array_equal(values["egg"][:3], [1, 1, np.nan])
    assert "tag_2_egg" in read_columns(table, columns="tag_2=category").values


@pytest.mark.parametrize(
    ("name", "cells", "columns"),
    [
        ("Usage", ["Training", "PublicTest", "PrivateTest"], None),
        ("q", ["train", "dev", "holdout"], None),
        ("is_valid", [False, True, True], "is_valid=split"),
        ("is_training_image", [1, 0, 0], "is_training_image=split"),
    ],
)
def test_split_columns(read_columns, name, cells, columns):
    labels = read_columns({name: cells}, columns=columns)
    assert (labels.values, list(labels.held_out.values())) == ({}, [False, True, True] * 4)
    if columns:
        with pytest.raises(FornoError, match=f"--column {columns} or"):
            read_columns({name: cells})


def test_a_train_is_not_a_split(read_columns):
    labels = read_columns({"train": [1, 0], "vehicle": ["train", "bus"]})
    assert (len(labels.values), labels.held_out) == (3, {})


@pytest.mark.parametrize(
    ("directories", "expected"),
    [
        ("train/a train/b test/unknown", [0, 1, np.nan]),
        ("train/a/images train/b/images val/images", [0, 1, np.nan]),
        ("a_train b_train a_test b_test", [0, 1, 0, 1]),
        ("trainA trainB testA testB", [0, 1, 0, 1]),
        ("TrainData/a TrainData/b Validation_Images/b", [0, 1, 1]),
    ],
)
def test_split_directories_add_no_class(directories, expected):
    labels = read_directory_labels([f"{directory}/1.jpg" for directory in directories.split()])
    assert list(labels.values) == ["a", "b"]
    np.testing.assert_array_equal(labels.values["b"], expected)
    assert list(labels.held_out.values()) == [index > 1 for index in range(len(expected))]


def test_class_directories_stay_distinct_and_may_be_unlabelled():
    labels = read_directory_labels(["A/1.jpg", "A-/1.jpg", "Unlabeled/1.jpg"])
    np.testing.assert_array_equal(list(labels.values.values()), [[1, 0, np.nan], [0, 1, np.nan]])


def test_a_table_without_a_usable_column_is_an_error(tmp_path):
    (source := tmp_path / "in").mkdir()
    Image.new("RGB", (8, 8)).save(source / "a.png")
    (source / "labels.csv").write_text("file,species_id\na,3\n")
    with pytest.raises(FornoError, match=r"no usable column.*species_id: ignore.*--column"):
        prepare(source, tmp_path / "out")
    (source / "metadata.jsonl").write_text('{"file_name": "a.png", "text": "a caption"}')
    assert not prepare(source, tmp_path / "out").dataset.attributes


@pytest.mark.parametrize(
    "splits",
    ["seg_train seg_test", "train2017 val2017", "Training-Set Test-Set", "train/train dev"],
)
def test_split_directories_with_longer_names(splits):
    images = [f"{split}/{name}/1.jpg" for split in splits.split() for name in ("tin", "jar")]
    labels = read_directory_labels(images)
    assert {name: values.tolist() for name, values in labels.values.items()} == {
        "tin": [1, 0, 1, 0],
        "jar": [0, 1, 0, 1],
    }
    assert labels.held_out == {0: False, 1: False, 2: True, 3: True}
    assert labels.categories == {"tin": "class", "jar": "class"}


def test_two_directory_levels_need_a_choice():
    images = [f"day{day}/{name}/1.jpg" for day in (1, 2) for name in ("tin", "jar")]
    with pytest.raises(FornoError, match=r"jar, tin.*--column directory_2=category"):
        read_directory_labels(images)
    assert read_directory_labels(images, columns="directory_2=category").values["tin"].tolist() == [
        1,
        0,
        1,
        0,
    ]
    assert not read_directory_labels(["train_station/1.jpg", "test_tube/1.jpg"]).held_out
