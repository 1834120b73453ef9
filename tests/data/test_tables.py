import csv
import io
from contextlib import suppress

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from forno.attributes import Attribute
from forno.data import cells, tables, workbooks
from forno.data.labels import read_labels
from forno.data.requests import read_requests
from forno.errors import FornoError

QUICK = settings(max_examples=80, derandomize=True, deadline=None, database=None)
ROWS = [["a.jpg", "1", "9.5"], ["b.jpg", "0", "12"]]
CLEAN = "file_name,dark red,price\na.jpg,1,9.5\nb.jpg,0,12\n"


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("tables") / "table.csv"


def read_table(path, data):
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    table = tables.parse_tables(
        path, tables.read_bytes(path), lambda row, below: "file_name" in row
    )[0]
    return table.columns, [row for _, row in table.rows if any(row)]


def make_workbook(*sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


@pytest.mark.parametrize(
    "data",
    [
        CLEAN,
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",\r\n").encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace(",", " , "),
        "sep=;\n" + CLEAN.replace(",", ";") + ";;\n",
        "Stock, spring\n\n" + CLEAN,
        f"```csv\n{CLEAN}```\n",
        "file_name  dark_red price\na.jpg 1 9.5\n  \nb.jpg\t0 12",
        make_workbook(
            [["About this file"]],
            [["Stock"], [], ["file_name", "Dark Red", "price"], ["a.jpg", 1, 9.5], [], ROWS[1]],
        ),
    ],
    ids=range(10),
)
def test_variants_of_one_table(path, data):
    assert read_table(path, data) == (["file_name", "dark_red", "price"], ROWS)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (CLEAN + "c.jpg,1,9,5\n", "line 4: '5' is under no name"),
        (CLEAN + '"c.jpg,1,9\nd.jpg,1,9\n', "line 4.*quotation"),
        ("file_name,red,Red\na,1,1", "2 columns are named 'red'"),
        ("file_name a b\nx 1 1\ny 1\n", "line 3: 2 cells, not 3"),
        (
            make_workbook([["file_name", "price"], ["a.jpg", "=1+1"]]),
            "B2 has never been calculated",
        ),
        (make_workbook([["file_name"]])[:200], "xlsx"),
        (b"\xd0\xcf\x11\xe0\0\0\0", "Save it as UTF-8 CSV or xlsx"),
        ("", "empty"),
    ],
    ids=range(8),
)
def test_errors_are_named(path, data, message):
    with pytest.raises(FornoError, match=message):
        read_table(path, data)


@pytest.mark.parametrize("text", ["c1ЖЖ", "a€c€", "1a×✅", "ÂÉÅÅ"])
def test_utf_8_is_never_taken_for_another_encoding(path, text):
    assert read_table(path, f"file_name\n{text}\n")[1] == [[text]]


def test_size_limits(path, monkeypatch):
    monkeypatch.setattr(workbooks, "MAX_WORKBOOK_BYTES", 1000)
    with pytest.raises(FornoError, match="limit"):
        read_table(path, make_workbook(ROWS))
    monkeypatch.setattr(tables, "MAX_BYTES", 10)
    with pytest.raises(FornoError, match="limit"):
        read_table(path, CLEAN)


@QUICK
@given(
    st.lists(st.text('abZ9 ,;"\néñüßç€', min_size=1).map(lambda s: f"a{s}z"), min_size=1),
    st.sampled_from(",;\t"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
)
def test_any_text_survives_any_dialect(path, texts, delimiter, encoding):
    rows, file = [[text, text] for text in texts if " \n" not in text], io.StringIO()
    csv.writer(file, delimiter=delimiter).writerows([["file_name", "tags"], *rows])
    assert read_table(path, file.getvalue().encode(encoding))[1] == rows


@QUICK
@given(st.lists(st.sampled_from(["a", "red", "1", "x", "-", *',;\t\n" .']), max_size=25))
def test_any_table_is_read_or_rejected(path, pieces):
    for header in ("", "file_name,red\n"):
        path.write_text(header + "".join(pieces))
        with suppress(FornoError):
            read_labels([path], ["a.jpg"])
        with suppress(FornoError):
            read_requests(path, [Attribute("red")])


@QUICK
@given(st.integers(-(10**9), 10**9), st.sampled_from([",.", ".,", " ,", "'."]))
def test_numbers_as_countries_write_them(cents, marks):
    text = f"{cents / 100:,.2f}".translate(str.maketrans(",.", marks))
    assert cells.parse_number(text, set()) == cents / 100


def test_other_cells_settle_an_ambiguous_number():
    assert cells.parse_number("1,234", cells.find_decimal_marks(["9,5"])) == 1.234
    assert cells.parse_number("1,234", cells.find_decimal_marks(["9.5"])) == 1234
    assert cells.parse_number("1.234", cells.find_decimal_marks(["9,5"])) == 1234
    assert cells.parse_number("1.234", cells.find_decimal_marks(["9"])) == 1.234
    with pytest.raises(ValueError, match=r"1234 or 1\.234"):
        cells.parse_number("1,234", cells.find_decimal_marks(["9"]))
