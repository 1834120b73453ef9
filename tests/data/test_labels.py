import json

import numpy as np
import pytest

from forno.attributes import Attribute
from forno.data.labels import read_directory_labels
from forno.data.labels import read_labels as read_label_files
from forno.data.requests import read_requests
from forno.errors import FornoError

IMAGES = ["a.jpg", "b.jpg", "c.jpg"]
CLEAN = "file_name,lid,long spout,price\na.jpg,1,0,9.5\nb.jpg,1,1,12\nc.jpg,0,0,8\n"
EXPECTED = {"lid": [1, 1, 0], "long_spout": [0, 1, 0], "price": [9.5, 12, 8]}
MODEL = [Attribute("lid"), Attribute("long_spout"), Attribute("price", "number", 0, 20)]


@pytest.fixture
def write_table(tmp_path):
    def write(text, name="table.csv"):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return write


def read_labels(file, *arguments, **options):
    return read_label_files([file], *arguments, **options)


def to_lists(labels):
    return {n: [None if np.isnan(v) else v for v in values] for n, values in labels.values.items()}


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN + "a.jpg,1,0,9.5\nTotal,2,1,29.5\n",
        "File,export.csv\nDate,today\n" + CLEAN,
        "Pots;;;\n\nFile Name;Lid;Long-Spout;Price\nA.JPG;TRUE;no;9,5\n;;;\nb;x;x;12\nc;;;8\n",
        "3\nlid long_spout price\na.jpg  1 -1 9.5\nb.jpg 1  1 12\nc.jpg -1 -1 8\n",
        'image,parts,price\na,lid,$9.50\nb,"Lid, long spout",$12\nc,,$8\n',
        ",lid,long spout,price,Datei\n0,1,,9.5,C:\\x\\a.jpg\n1,1,1,12,./b.jpg\n2,,,8,c.png\n",
        "id,photo,labels,price,taken,notes\n1,a,['lid'],9.5,2024-01-02,old\n"
        "2,b,lid|long_spout,12,2024-01-03,\n3,c,[],8,2024-01-04,new\n",
    ],
    ids=range(8),
)
def test_variants_of_the_same_labels(write_table, text):
    assert to_lists(read_labels(write_table(text), IMAGES)) == EXPECTED


def test_missing_rows_and_cells_are_unknown(write_table):
    labels = read_labels(write_table("file,lid,red,size\na,1,0,big\nb,,1,\nz,1,1,tiny\n"), IMAGES)
    assert to_lists(labels) == {"lid": [1, None, None], "red": [0, 1, None], "big": [1, None, None]}
    assert "'z' (line 4)" in labels.notes[0]
    native = write_table("file_name,lid\na,1\nb,\n", "metadata.csv")
    assert to_lists(read_labels(native, IMAGES)) == {"lid": [1, None, None]}


def test_categories_are_prefixed_only_where_they_need_it(write_table):
    text = "file,lid,body,class\na,red,red,0\nb,tin,blue,2\nc,n/a,blue,2\n"
    assert to_lists(read_labels(write_table(text), IMAGES)) == {
        "lid_red": [1, 0, None],
        "tin": [0, 1, None],
        "body_red": [1, 0, 0],
        "blue": [0, 1, 1],
        "class_0": [1, 0, 0],
        "class_2": [0, 1, 1],
    }


def test_free_text_is_omitted_and_named(write_table):
    rows = "".join(f"{i}.jpg,1,person {i}\n" for i in range(40))
    labels = read_labels(write_table("file,lid,seller\n" + rows), [f"{i}.jpg" for i in range(40)])
    assert list(labels.values) == ["lid"]
    assert "seller: ignore (free text)" in labels.schema


def test_keeping_some_columns_skips_errors_in_others(write_table):
    path = write_table(CLEAN.replace("12", "twelve"))
    assert list(read_labels(path, IMAGES, ["Long Spout"]).values) == ["long_spout"]
    with pytest.raises(FornoError, match="Did you mean 'lid'"):
        read_labels(path, IMAGES, ["lids"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "A.jpg,0,0,9.5\n", r"lines 2 and 5 both label a\.jpg.*'lid'"),
        (CLEAN.replace("12", "about 9"), "line 3, column 'price'"),
        (CLEAN.replace("12", "1e99"), "too large"),
        (CLEAN.replace("12", "12 kg"), "another unit"),
        (CLEAN.replace("12", "yes"), "column is binary"),
        (CLEAN.replace("b.jpg,1", "b.jpg,maybe"), "line 3, column 'lid'"),
        ("file_name,lid\nz.jpg,1\n", "none of the images"),
        ("a.jpg,1\nb.jpg,0\n", "no header"),
        ("file_name,lid\n", "no rows"),
    ],
)
def test_errors_name_their_cause(write_table, text, message):
    with pytest.raises(FornoError, match=message):
        read_labels(write_table(text), IMAGES)


def test_a_name_never_labels_the_wrong_directory(write_table):
    images = ["cats/1.jpg", "dogs/1.jpg", "dogs/2.jpg"]
    labels = read_labels(write_table("file,old\ndogs/1.jpg,1\ncats/2.jpg,0\n"), images)
    assert to_lists(labels) == {"old": [None, 1, None]}
    with pytest.raises(FornoError, match=r"could be cats/1\.jpg or dogs/1\.jpg"):
        read_labels(write_table("file,old\n1.jpg,1\n"), images)


@pytest.mark.parametrize("name", ["{}.png", "/home/pets/{}.png", "{}.jpg"])
def test_a_row_for_another_directory_leaves_a_image_unknown(write_table, name):
    def read(*rows):
        text = "file,cat\n" + "".join(f"{name.format(r)},{int('cats' in r)}\n" for r in rows)
        return to_lists(read_labels(write_table(text), ["1.png", "2.png"], root_name="cats"))["cat"]

    assert read("cats/1", "dogs/1", "dogs/2") == [1, None]
    assert read("old/1", "old/2") == [0, 0]  # the whole directory was renamed


def test_a_column_with_a_unit_is_not_taken_for_scores(write_table):
    text = "file_name,lid,fill,model_labelled\na,0.9,25%,m\nb,0.1,60%,m\nc,0.2,80%,m\n"
    assert to_lists(read_labels(write_table(text), IMAGES)) == {
        "lid": [1, 0, 0],
        "fill": [0.25, 0.6, 0.8],
    }


def test_stylegan_json(write_table):
    def read(entries):
        return to_lists(
            read_labels(write_table(json.dumps({"labels": entries}), "dataset.json"), IMAGES)
        )

    assert read([["a.jpg", 0], ["b.jpg", 1]]) == {"class_0": [1, 0, None], "class_1": [0, 1, None]}
    assert read([["c.jpg", [0, 2.5]]]) == {"label_0": [None, None, 0], "label_1": [None, None, 2.5]}
    assert read(None) == {}
    with pytest.raises(FornoError, match="StyleGAN"):
        read([["a.jpg", [1]], ["b.jpg", [1, 2]]])


def test_numbered_rows_follow_the_images_numbers(write_table):
    write_table("Lid\nLong spout\n", "categories.txt")
    images = ["images/00001.jpg", "images/00003.jpg"]
    labels = read_labels(write_table("1 0\n1 1\n0  1 \n", "imageLabels.txt"), images)
    assert to_lists(labels) == {"lid": [1, 0], "long_spout": [0, 1]}
    with pytest.raises(FornoError, match="line 2: 1 values"):
        read_labels(write_table("1 0\n1\n", "imageLabels.txt"), images)


def test_subdirectories_are_classes():
    labels = read_directory_labels(["all/train/Tea pot/x/1.jpg", "all/test/jug/1.jpg", "all/2.jpg"])
    assert to_lists(labels) == {"jug": [0, 1, None], "tea_pot": [1, 0, None]}
    assert labels.held_out == {0: False, 1: True}
    assert not read_directory_labels(["images/1.jpg", "images/2.jpg"]).values


@pytest.mark.parametrize(
    ("directories", "classes", "held_out"),
    [
        ("bus car train", "bus car train", []),
        ("valid invalid", "invalid valid", []),
        ("train/bus train/train test/bus test/train", "bus train", [2, 3]),
        ("bus/train bus/val car/train", "bus car", [1]),
        ("train/bus test/car extra/car", "bus car", [1]),
    ],
)
def test_only_a_split_is_taken_for_a_split(directories, classes, held_out):
    labels = read_directory_labels([f"{directory}/1.jpg" for directory in directories.split()])
    assert list(labels.values) == classes.split()
    assert [index for index, held in labels.held_out.items() if held] == held_out


@pytest.mark.parametrize(
    ("text", "requests"),
    [
        (
            "Wanted\n\nLid;Long Spout;price\nx;0,5;9,5\n\n;;\nno;-1;\n;;\n;;\n",
            [{"lid": 1, "long_spout": 0.5, "price": 9.5}, {}, {"lid": 0, "long_spout": 0}],
        ),
        ("file_name,lid,source,split\na.png,25%,x.jpg,test\nb.png,,,\n", [{"lid": 0.25}, {}]),
        ("lid,Remarks\n1,for the menu\n", [{"lid": 1}]),
        ("id,lid,title,due\n7,1,First,2024-01-02\n", [{"lid": 1}]),
        ("lid,price\n1,\n,\n", [{"lid": 1}, {}]),
        ("parts\nlid, long spout\n\nlid\n\n", [{"lid": 1, "long_spout": 1}, {}, {"lid": 1}]),
        ("parts,price\nlid,3\nnone,\n", [{"lid": 1, "price": 3}, {}]),
        ('price\n9,5\n""\n', [{"price": 9.5}, {}]),
        ("long spout\nyes\n", [{"long_spout": 1}]),
    ],
)
def test_requests(write_table, text, requests):
    assert read_requests(write_table(text), MODEL) == requests


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lids\n1\n", "Unknown attribute 'lids'.*lid, long_spout, price"),
        ("parts\nlid\nlong_spuot\n", "line 3, column 'parts'.*Did you mean 'long_spout'"),
        ("lid\n1\n2\n", "line 3, column 'lid'.*from 0 to 1"),
        ("lid,price\n1,yes\n", "line 2, column 'price'"),
        ("price\n1\ninf\n", "line 3, column 'price'"),
        ("parts\nprice\n", "column of its own"),
        ("parts,lid\nlid,0\n", "different value"),
        ("lid\n", "no rows"),
    ],
)
def test_request_errors_name_their_cause(write_table, text, message):
    with pytest.raises(FornoError, match=message):
        read_requests(write_table(text), MODEL)
