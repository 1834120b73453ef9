"""Reading each supported label file format as tables."""

import json
import re
from pathlib import PurePosixPath
from typing import Any, cast

from forno.attributes import normalize_name
from forno.data import cells
from forno.data.tables import File, HeaderTest, Table, decode_text, parse_tables, read_bytes
from forno.errors import FornoError

FILE_COLUMN_NAME = re.compile(
    r"(file|image|img|photo|picture|f)(_?(file_?name|name|path|file|id|url))?|path|source|name|id"
)
_UNSUPPORTED = {".xml": "CVAT or Pascal VOC XML", ".parquet": "Parquet"}
_CONVERSION_HINT = "Export the labels as CSV and pass --labels, or pass --no-labels."


def read_tables(file: File, *tests: HeaderTest) -> list[Table]:
    """Read delimited text, xlsx, or JSON records. `tests` locate the header of the first two."""
    suffix, data = PurePosixPath(file.name).suffix.lower(), read_bytes(file)
    if suffix in _UNSUPPORTED:
        raise FornoError(f"{file}: {_UNSUPPORTED[suffix]} is not supported. {_CONVERSION_HINT}")
    if suffix not in (".json", ".jsonl", ".ndjson"):
        return parse_tables(file, data, *tests)
    documents = _parse_json(file, decode_text(file, data))
    content = documents[0][1] if len(documents) == 1 else None
    if isinstance(content, dict) and "annotations" in content and "images" in content:
        raise FornoError(f"{file}: COCO JSON is not supported. {_CONVERSION_HINT}")
    if isinstance(content, dict) and "labels" in content and suffix == ".json":
        return _convert_stylegan(file, content["labels"])
    records = [*enumerate(content, 1)] if isinstance(content, list) else documents
    return [_convert_records(file, records)]


def read_label_tables(file: File, file_column: str | None) -> list[Table]:
    """Read a label file, whose header has `file_column` if that is given."""
    if file.name.lower() == "imagelabels.txt":
        return [_read_numbered_rows(file, cast(File, file.parent) / "categories.txt")]

    def has_names(row: list[str], below: list[list[str]]) -> bool:
        return sum(map(bool, row)) > 1 or (len(row) > 1 and not row[0])

    def is_widest(row: list[str], below: list[list[str]]) -> bool:
        # "File,export.csv" above a wider table is a preamble, not the header.
        return has_names(row, below) and not any(any(other[len(row) :]) for other in below[:3])

    def has_file_column(row: list[str], below: list[list[str]]) -> bool:
        # A name that repeats in the next row is merged across a two-row header.
        names = set(map(normalize_name, row)) - set(map(normalize_name, below[0] if below else ()))
        is_named = file_column in names or any(map(FILE_COLUMN_NAME.fullmatch, names))
        return is_named and is_widest(row, below)

    def has_all_names(row: list[str], below: list[list[str]]) -> bool:
        return is_widest([*row, ""], below) and has_names(row, below)  # CelebA omits the first

    return read_tables(file, has_file_column, has_all_names, has_names)


def _parse_json(file: File, text: str) -> list[tuple[int, Any]]:
    """Return the line number and value of each JSON document in `text`."""
    decoder, documents, line, end = json.JSONDecoder(), [], 1, 0
    start_pattern, previous = re.compile(r"\S"), 0
    try:
        while start := start_pattern.search(text, end):
            line += text.count("\n", previous, previous := start.start())
            value, end = decoder.raw_decode(text, previous)
            documents.append((line, value))
    except (RecursionError, ValueError) as error:
        raise FornoError(f"{file} is not valid JSON ({error}).") from error
    return documents


def _convert_records(file: File, records: list[tuple[int, Any]]) -> Table:
    rows = []
    for line, record in records:
        if not isinstance(record, dict):
            raise FornoError(f'{file}, line {line}: expected an object, {{"file_name": ...}}.')
        items: list[tuple[str, object]] = []
        for key, value in record.items():
            is_nested = isinstance(value, dict) and "choices" not in value
            items += [(f"{key}_{k}", v) for k, v in value.items()] if is_nested else [(key, value)]
        row = {normalize_name(key): cells.format_value(value) for key, value in items}
        if len(row) < len(items):
            raise FornoError(f"{file}, line {line}: two keys differ only in case or spacing.")
        rows.append((line, row))
    names = list(dict.fromkeys(name for _, row in rows for name in row))
    if len(names) * len(rows) > 1 << 26:
        raise FornoError(f"{file} has {len(names):,} distinct keys. {_CONVERSION_HINT}")
    return Table(str(file), names, [(n, [r.get(k, cells.NULL) for k in names]) for n, r in rows])


def _convert_stylegan(file: File, entries: Any) -> list[Table]:
    """Convert `[[name, class or vector], ...]`. An entry's number is its line."""
    if entries is None:
        return []
    try:
        rows = [
            [str(name), *map(cells.format_value, label)]
            if isinstance(label, list)
            else [str(name), f"class_{label:d}"]
            for name, label in entries
        ]
        (width,) = {len(row) for row in rows}
        has_vectors = isinstance(entries[0][1], list)
    except (KeyError, TypeError, ValueError) as error:
        raise FornoError(
            f'{file} is not a StyleGAN dataset.json, {{"labels": [[file, label], ...]}}, with '
            f"integers or lists of one length as labels ({error})."
        ) from error
    names = [f"label_{i}" for i in range(width - 1)] if has_vectors else ["class"]
    return [Table(str(file), ["file_name", *names], list(enumerate(rows, 1)))]


def _read_numbered_rows(file: File, names_file: File) -> Table:
    """Read one row of values for each of the images 1, 2, 3..., with the header in `names_file`."""
    names, lines = (decode_text(f, read_bytes(f)).rstrip().splitlines() for f in (names_file, file))
    names = [normalize_name(name) for name in names if name.strip()]
    rows = [(line, [str(line), *text.split()]) for line, text in enumerate(lines, 1)]
    for line, row in rows:
        if len(row) != len(names) + 1:
            raise FornoError(
                f"{file}, line {line}: {len(row) - 1} values, but {names_file.name} "
                f"has {len(names)} names."
            )
    return Table(str(file), ["file_name", *names], rows)
