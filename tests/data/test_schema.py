"""Label tables give the correct labels, or an error that names the fix."""

import csv
import io
import json

import numpy as np
import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from forno.attributes import Attribute
from forno.data.labels import read_labels
from forno.data.requests import read_requests
from forno.errors import FornoError

IMAGES = ["a.jpg", "b.jpg", "c.jpg", "d.jpg"]
NUMBERED = ["0.jpg", "1.jpg", "2.jpg", "3.jpg"]
LID, SPOUT = [1, 0, 1, 0], [1, 1, 0, 0]


def to_lists(labels):
    return {n: [None if np.isnan(v) else v for v in values] for n, values in labels.values.items()}


def write_table(path, columns, delimiter=","):
    rows = [list(columns), *zip(*columns.values(), strict=True)]
    if path.suffix == ".xlsx":
        return write_workbook(path, {"Sheet": rows})
    text = io.StringIO()
    if path.suffix == ".jsonl":
        text.writelines(json.dumps(dict(zip(columns, r, strict=True))) + "\n" for r in rows[1:])
    else:
        csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows(rows)
    path.write_text(text.getvalue(), encoding="utf-8")
    return path


def write_workbook(path, sheets, merged=()):
    workbook = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    for cell_range in merged:
        sheet.merge_cells(cell_range)
    workbook.save(path)
    return path


@pytest.fixture
def read_columns(tmp_path):
    def read(table, delimiter=",", suffix=".csv", **options):
        path = write_table(tmp_path / f"table{suffix}", {"file": IMAGES, **table}, delimiter)
        return to_lists(read_labels([path], IMAGES, **options))

    return read


@pytest.mark.parametrize(
    ("name", "cells", "expected"),
    [
        ("lid", "✓ x ✓ X", LID),
        ("lid", "✅ ❌ ✔️ ", [1, 0, 1, None]),
        ("lid", "x - x ", LID),
        ("lid", "T F t NA", [1, 0, 1, None]),
        ("lid", "1.0 -1.0 1 n/a", [1, 0, 1, None]),
        ("title", "1 0 1 0", LID),
        ("mass", "5 NaN None 7.5", [5, None, None, 7.5]),
        ("mass", "1.234 2.125 3.375 4.250", [1.234, 2.125, 3.375, 4.25]),
        ("mass", "1.200 9,5 8 1,234", [1200, 9.5, 8, 1.234]),
        ("label", "0.0 2.0 -1 2", {"class_0": [1, 0, None, 0], "class_2": [0, 1, None, 1]}),
        ("label", "[1,1] [0,1] [1,0] [0,0]", {"label_0": LID, "label_1": SPOUT}),
        ("labels", "[4,7] [7] [4] []", {"labels_4": LID, "labels_7": SPOUT}),
        ("patient_id", "71 72 72 74", {}),
        ("taken", "2024-03-01T10:00 2024-03-02T09:00 10:15 03/01/2024", {}),
        ("patientId", "71 72 72 74", {}),
        ("ts", "1709287200 1709287300 1709287400 1709287500", {}),
        ("boxes", "[[1,2,3,4]] [] [[5,6,7,8]] []", {}),
        ("form", "tin ｔｉｎ TIN jar", {"tin": [1, 1, 1, 0], "jar": [0, 0, 0, 1]}),
        ("mask", "m1.png m2.png m3.png m4.png", {}),
    ],
)
def test_a_column_is_read_from_its_own_cells(read_columns, name, cells, expected):
    expected = expected if isinstance(expected, dict) else {name: expected}
    table = {name: cells.split(" ")}
    assert read_columns(table) == expected
    assert read_columns(table | {"notes": ["3,5", "ok", "x", "-1"]}) == expected


@pytest.mark.parametrize(
    ("name", "cells", "kind", "expected"),
    [
        ("mass", "1.200|950|2.400|8", "decimal-comma", {"mass": [1200, 950, 2400, 8]}),
        ("mass", "1,200|950|2,400|8", "decimal-point", {"mass": [1200, 950, 2400, 8]}),
        ("lid", "1|0|-1|0", "binary", {"lid": [1, 0, None, 0]}),
        ("tilt", "1|0|-1|0", "number", {"tilt": [1, 0, -1, 0]}),
        ("tags", "lid spout|spout|lid|", "tags", {"lid": LID, "spout": SPOUT}),
        ("has", "lid/spout|spout|lid|", "tags", {"lid": LID, "spout": SPOUT}),
        ("dish", "pie|pot pie|pie|none", "category", {"pie": LID, "pot_pie": [0, 1, 0, 0]}),
        ("labels", "1,2|2|1|", "tags", {"labels_1": LID, "labels_2": SPOUT}),
        ("target", "3|5|3|5", "category", {"target_3": LID, "target_5": [0, 1, 0, 1]}),
        ("at", "[1,2]|[3,4]|[5,6]|[7,8]", "number", {"at_0": [1, 3, 5, 7], "at_1": [2, 4, 6, 8]}),
    ],
)
def test_an_ambiguous_column_needs_its_kind(read_columns, name, cells, kind, expected):
    table = {name: cells.split("|")}
    with pytest.raises(FornoError, match=rf"line \d, column '{name}'.*--column {name}={kind}"):
        read_columns(table)
    assert read_columns(table, columns={name: kind}) == expected
    assert read_columns(table, columns=[f"{name}=ignore"]) == {}


def test_marks_with_two_meanings_in_one_table(read_columns):
    table = {"lid": [1, -1, 1, -1], "spout": [1, 0, -1, 0]}
    assert read_columns(table, columns="spout=binary")["lid"] == [1, None, 1, None]
    with pytest.raises(FornoError, match="'x' could be yes or no"):
        read_columns({"lid": "✓x✓x", "spout": "xxxx"})


@pytest.mark.parametrize("columns", ["lid", "lid=text", "cap=binary", ["lid=tags", "lid=number"]])
def test_invalid_declarations_are_rejected(read_columns, columns):
    with pytest.raises(FornoError, match="--column"):
        read_columns({"lid": LID}, columns=columns)


@pytest.mark.parametrize(("id_name", "file_name"), [("id", "img_path"), ("", "fname"), ("id", "z")])
def test_an_integer_column_never_beats_file_names(tmp_path, id_name, file_name):
    table = {id_name: range(4), file_name: NUMBERED[::-1], "lid": SPOUT}
    path = write_table(tmp_path / "t.csv", table)
    assert to_lists(read_labels([path], NUMBERED)) == {"lid": SPOUT[::-1]}
    with pytest.raises(FornoError, match="--file-column"):
        read_labels([write_table(path, table | {file_name: IMAGES})], NUMBERED)


def test_a_row_index_does_not_label_images_numbered_from_one(tmp_path):
    path = write_table(tmp_path / "t.csv", {"": range(4), "lid": LID})
    with pytest.raises(FornoError, match="off by one"):
        read_labels([path], ["1.jpg", "2.jpg", "3.jpg", "4.jpg"])


def test_two_file_columns_need_a_choice(tmp_path):
    path = write_table(tmp_path / "t.csv", {"left": IMAGES, "right": IMAGES[::-1], "lid": LID})
    with pytest.raises(FornoError, match=r"'left' and 'right'.*--file-column"):
        read_labels([path], IMAGES)
    assert to_lists(read_labels([path], IMAGES, file_column="Right")) == {"lid": LID[::-1]}


def test_label_studio_export(tmp_path):
    images = ["a.jpg", "my pot (2).jpg", "c d.jpg", "d.jpg"]
    uploads = [f"/data/upload/3/9bc01e7f-{name}" for name in ("a.jpg", "my_pot_2.jpg")]
    table = {
        "annotation_id": range(4),
        "annotator": [1, 1, 2, 2],
        "choice": ['{"choices": ["lid", "spout"]}', "spout", "lid", ""],
        "image": [*uploads, "/data/local-files/?d=pots/c%20d.jpg", "s3://pots/d.jpg?version=2"],
        "lead_time": [2.5, 3.1, 1.2, 0.4],
    }
    labels = read_labels([write_table(tmp_path / "t.csv", table)], images)
    assert to_lists(labels) == {"lid": [1, 0, 1, None], "spout": [1, 1, 0, None]}


def test_one_row_per_tag(tmp_path):
    def read(name, **options):
        table = {"file": ["a", "a", "b", "c"], name: ["lid", "spout", "spout", "lid"]}
        return read_labels([write_table(tmp_path / "t.csv", table)], IMAGES[:3], **options)

    for labels in (read("class"), read("part", columns="part=tags")):
        assert (to_lists(labels), labels.categories) == ({"lid": LID[:3], "spout": SPOUT[:3]}, {})
    with pytest.raises(FornoError, match=r"lines 2 and 3.*--column part=tags"):
        read("part")


@pytest.mark.parametrize("text", ["a.jpg,tin\nb.jpg,jar", "a,tin\nb,jar", "z.jpg 1\nb.jpg 0"])
def test_a_table_without_a_header_is_rejected(tmp_path, text):
    (tmp_path / "t.txt").write_text(text)
    with pytest.raises(FornoError, match="no header"):
        read_labels([tmp_path / "t.txt"], IMAGES)


def test_typed_cells_are_not_reinterpreted(read_columns):
    for suffix in (".xlsx", ".jsonl"):
        actual = read_columns({"mass": [1.234, "9,5", "1.234", 950]}, suffix=suffix)
        assert actual == {"mass": [1.234, 9.5, 1234, 950]}


def test_merged_cells_and_several_sheets(tmp_path):
    sheets = {
        "About": [["author", "year"], ["x", 2020]],
        "test": [["file", "form"], ["d.jpg", "jar"]],
        "train": [["Pots"], ["file", "form"], ["a.jpg", "tin"], ["b.jpg"], ["c.jpg", "jar"]],
    }
    labels = read_labels([write_workbook(tmp_path / "t.xlsx", sheets, ["A1:B1", "B3:B4"])], IMAGES)
    assert to_lists(labels) == {"tin": SPOUT, "jar": [0, 0, 1, 1]}
    assert labels.categories == {"tin": "form", "jar": "form"}
    assert labels.held_out == {0: False, 1: False, 2: False, 3: True}


def test_tables_are_joined_by_image_and_column(tmp_path):
    lids = write_table(tmp_path / "lids.csv", {"file": IMAGES, "lid": LID})
    spouts = write_table(tmp_path / "spouts.jsonl", {"image": ["c", "a"], "spout": [False, True]})
    assert to_lists(read_labels([lids, spouts], IMAGES)) == {
        "lid": LID,
        "spout": [1, None, 0, None],
    }
    with pytest.raises(FornoError, match=r"of .*other\.csv both label a\.jpg"):
        read_labels([lids, write_table(tmp_path / "other.csv", {"file": "a", "lid": "0"})], IMAGES)


MODEL = [
    *map(Attribute, ("lid", "spout")),
    *(Attribute(name, category="class") for name in ("cat", "class_2")),
    Attribute("mass", "number", 1, 5),
]


@pytest.mark.parametrize(
    ("text", "columns", "expected"),
    [
        ("with,Without\nlid,spout\n", None, [{"lid": 1, "spout": 0}]),
        ("excluded parts\nlid spout\n", None, [{"lid": 0, "spout": 0}]),
        ("zonder,box\nlid,big\n", ["zonder=without", "box=ignore"], [{"lid": 0}]),
        ("class,lid\ncat,✓\n2,x\n", None, [{"cat": 1, "lid": 1}, {"class_2": 1, "lid": 0}]),
        ('mass,notes\n1.234,"3,5"\nNA,\n', None, [{"mass": 1.234}, {}]),
        ("mass,split\n9,test\n9,train\n", None, [{"mass": 5}, {"mass": 9}]),
        ("id,description\n1,a pot\n", None, "no usable column"),
        ("lid\nspout\n", None, "no header"),
        ("lid, spout\nspout\n", None, "no header"),
        ("spoutt\nlid\n", None, "no header"),
        ("class\nlid\n", None, "Unknown attribute 'lid'"),
        ("with,without\nlid,lid\n", None, "different value"),
    ],
)
def test_request_tables(tmp_path, text, columns, expected):
    (path := tmp_path / "t.csv").write_text(text, encoding="utf-8")
    if isinstance(expected, str):
        with pytest.raises(FornoError, match=expected):
            read_requests(path, MODEL, columns=columns)
    else:
        assert read_requests(path, MODEL, columns=columns) == expected


@st.composite
def draw_column(draw, name, is_typed, decimal_mark):
    """Return a kind, four cells in a random notation, and the attributes that they encode."""

    def draw_rows(first_rows, strategy):
        rest = [draw(st.none() | strategy) for _ in range(4 - len(first_rows))]
        return draw(st.permutations([*first_rows, *rest]))

    kind = draw(st.sampled_from(["binary", "number", "category", "tags"]))
    unknown = draw(st.sampled_from(["NA", "n/a", "NaN", *[None] * (kind != "tags")]))
    classes = [f"{name}{suffix}" for suffix in ("a", "b", "c d")]
    if kind == "binary":
        rows = draw_rows([0, 1], st.integers(0, 1))
        notations = [(0, 1), (-1, 1), (False, True), ("No", "Yes"), ("x", "✓"), ("❌", "✅")]
        format_cell, expected = draw(st.sampled_from(notations)).__getitem__, {name: rows}
    elif kind == "number":
        scale, grouping = draw(st.sampled_from([1, 10, 1000])), draw(st.sampled_from(["", ","]))
        numbers = st.integers(2001, 3000) | st.integers(-(10**7), 10**7)
        rows = [n if n is None else n / scale for n in draw_rows([2200], numbers)]
        marks = str.maketrans(".,", ".," if decimal_mark == "." else ",.")
        kind, expected = f"decimal-{'point' if decimal_mark == '.' else 'comma'}", {name: rows}

        def format_cell(value):
            return value if is_typed else f"{value:{grouping}.10g}".translate(marks)
    else:
        subsets = st.lists(st.sampled_from(classes), unique=True)
        if kind == "category":
            rows = draw_rows([[c] for c in classes], subsets.filter(lambda s: len(s) == 1))
        else:
            rows = draw_rows([classes], subsets.filter(bool))
        format_cell = draw(st.sampled_from([", ".join, "|".join, ";".join, str, json.dumps]))
        expected = {c.replace(" ", "_"): [row and int(c in row) for row in rows] for c in classes}
    return kind, [unknown if row is None else format_cell(row) for row in rows], expected


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.data(), st.sampled_from([".csv,", ".csv;", ".tsv\t", ".jsonl,", ".xlsx,"]))
def test_a_random_schema_round_trips_or_is_rejected(tmp_path_factory, data, form):
    suffix, delimiter = form[:-1], form[-1]
    # Locales with a decimal comma delimit with semicolons.
    decimal_mark = data.draw(st.sampled_from(".," if delimiter == ";" else "."))
    table, kinds, expected = {"id": [3, 2, 1, 0], "img": NUMBERED}, {}, {}
    for name in data.draw(st.lists(st.sampled_from("pqr"), min_size=1, unique=True)):
        strategy = draw_column(name, suffix in (".jsonl", ".xlsx"), decimal_mark)
        kinds[name], table[name], attributes = data.draw(strategy)
        expected |= attributes
    table = {name: table[name] for name in data.draw(st.permutations(list(table)))}
    path = write_table(tmp_path_factory.getbasetemp() / f"random{suffix}", table, delimiter)
    assert to_lists(read_labels([path], NUMBERED, columns=kinds)) == expected
    try:
        assert to_lists(read_labels([path], NUMBERED)) == expected
    except FornoError as error:
        assert "--column" in str(error)
