"""Reading the labels and the split of images from label tables or subdirectories."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath
from typing import cast

import numpy as np

from forno.attributes import Attribute, find_attribute_index, normalize_name
from forno.data import cells, dataset
from forno.data.columns import Field, check_attribute_count, is_one_hot, name_attributes
from forno.data.decoding import DecodeOptions, decode_columns, merge_rows
from forno.data.directories import (
    find_split_names,
    parse_directories,
    parse_split_name,
    read_directory_classes,
)
from forno.data.formats import read_label_tables
from forno.data.joining import NoMatchError, Record, find_file_column, is_dataset_table, match_rows
from forno.data.matching import ImageIndex
from forno.data.schema import KINDS, CellError, Column, ColumnKinds, parse_kinds
from forno.data.splitting import read_split
from forno.data.tables import File, Table

_SPLIT_COLUMNS = ("set", "subset", "partition", "usage")  # splits even with one value


@dataclass
class Labels:
    """One value per image for each attribute, with NaN for unknown."""

    values: dict[str, np.ndarray] = field(default_factory=dict)
    categories: dict[str, str] = field(default_factory=dict)  # by attribute name
    numbers: set[str] = field(default_factory=set)  # continuous even if all values are 0 or 1
    held_out: dict[int, bool] = field(default_factory=dict)  # by image index, where specified
    schema: list[str] = field(default_factory=list)  # one line per column
    notes: list[str] = field(default_factory=list)
    from_dataset: bool = False  # a prepared dataset's split is final even if it is empty
    model_labelled: str | None = None
    is_unusable: bool = False  # every column was ignored, which the user did not ask for


def read_directory_labels(
    images: Sequence[str], selection: Collection[str] | None = None, columns: ColumnKinds = None
) -> Labels:
    """Read classes and the split from the directories in the paths `images`."""
    held_out, directories = parse_directories(images)
    names = None if selection is None else [normalize_name(name) for name in selection]
    fields = read_directory_classes(directories, columns, names)
    _select_attributes(fields, names)
    return _add_fields(Labels(held_out=held_out), fields)


def read_labels(
    files: Sequence[File],
    images: Sequence[str],
    selection: Collection[str] | None = None,
    *,
    root_name: str = "",
    directories: Mapping[str, str] | None = None,
    file_column: str | None = None,
    columns: ColumnKinds = None,
) -> Labels:
    """Read the labels of `images`, which are paths within a directory named `root_name`.

    `selection` names the columns or attributes to keep. `directories` maps the path of a file that
    is stored among the images to its directory, such as "train/".
    """
    labels, options = Labels(), DecodeOptions()
    file_column = None if file_column is None else normalize_name(file_column)
    tables = [(file, table) for file in files for table in read_label_tables(file, file_column)]
    names = {name: 0 for _, table in tables for name in table.columns}
    options.kinds = parse_kinds(columns, names, (*KINDS, "split"))
    records: list[Record] = []
    texts: dict[str, list[str]] = {}
    errors: dict[str, NoMatchError] = {}
    directory_split = parse_directories(images)[0]
    for (file, table), (split_name, is_held_out) in zip(tables, _name_splits(tables), strict=True):
        # A table in train/, or named train.csv, refers to train/1.jpg rather than test/1.jpg.
        directory = (directories or {}).get(str(file), "")
        scope = [i for i, image in enumerate(images) if image.startswith(directory)]
        index = ImageIndex([images[i] for i in scope or range(len(images))], root_name)
        scope = scope or list(range(len(images)))
        try:
            key = find_file_column(table, index, file_column, options.kinds, images[0])
        except NoMatchError as error:
            errors[table.name] = error
            continue
        if is_held_out is not None and any(len(m) > 1 for m in index.match(table.get_column(key))):
            in_split = [i for i in scope if directory_split.get(i) == is_held_out] or scope
            scope = [i for i in in_split if split_name in images[i].lower()] or in_split
            index = ImageIndex([images[i] for i in scope], root_name)
        # Only rows that name an image are decoded, so a totals row cannot change a column's kind.
        matched = match_rows(table, key, index, [images[i] for i in scope], labels.notes)
        matched = [record._replace(image_index=scope[record.image_index]) for record in matched]
        table = replace(table, rows=[(record.line, record.cells) for record in matched])
        _read_provenance(file, table, labels, options)
        split = dict.fromkeys(range(len(matched)), is_held_out) if is_held_out is not None else {}
        split_column, row_split = _read_split_column(table, options.kinds)
        labels.held_out |= {matched[i].image_index: v for i, v in (split | row_split).items()}
        labels.schema += [f"{key or 'first column'}: file name"]
        labels.schema += [f"{split_column}: split"] * bool(row_split)
        for name in table.columns:
            if name and name not in (key, split_column):
                column = texts.setdefault(name, [])
                column += [cells.NULL] * (len(records) - len(column)) + table.get_column(name)
        records += matched
    if errors and not records:
        raise next(iter(errors.values()))
    labels.notes += [f"Ignored a table: {error}" for error in errors.values()]
    labels.schema = list(dict.fromkeys(labels.schema))
    if not labels.from_dataset:
        labels.held_out = directory_split | labels.held_out

    delimiters = [record.table.delimiter for record in records]
    headers = {n: h for _, t in tables for n, h in zip(t.columns, t.header, strict=False)}
    padded = {n: c + [cells.NULL] * (len(records) - len(c)) for n, c in texts.items()}
    table_columns = [Column(n, c, delimiters, headers.get(n, "")) for n, c in padded.items()]
    options.selection = None if selection is None else [normalize_name(name) for name in selection]
    try:
        fields = decode_columns(table_columns, records, options)
    except CellError as error:
        record = records[error.row_index]
        raise record.table.make_cell_error(record.line, error.column.name, error) from error
    _select_attributes(fields, options.selection)
    check_attribute_count(sum(len(f.values) for f in fields), ", ".join(map(str, files)))
    # Hugging Face's metadata often holds only captions; any other table was meant to label.
    is_metadata = all(file.name.startswith("metadata.") for file in files)
    is_optional = is_metadata or options.kinds or options.is_native or labels.held_out
    labels.is_unusable = bool(fields) and not is_optional and not any(f.values for f in fields)
    merge_rows(fields, records, images, options.kinds)
    labels.numbers |= {f.name for f in fields if options.kinds.get(f.name) == "number"}
    return _add_fields(labels, fields)


def _select_attributes(fields: list[Field], selection: Collection[str] | None) -> None:
    """Name the attributes of `fields`, and remove those that are not selected."""
    name_attributes(fields)
    if selection is None:
        return
    names = [*dict.fromkeys(name for f in fields for name in (f.name, *f.values))]
    selected = {names[find_attribute_index(n, [*map(Attribute, names)])] for n in selection}
    for decoded in fields:
        if decoded.name not in selected:
            decoded.values = {n: v for n, v in decoded.values.items() if n in selected}


def _add_fields(labels: Labels, fields: list[Field]) -> Labels:
    for decoded in fields:
        labels.schema.append(str(decoded))
        labels.values |= decoded.values
        if decoded.kind == "category":
            labels.categories |= dict.fromkeys(decoded.values, decoded.alias or decoded.name)
    for category in set(labels.categories.values()):
        names = [name for name, other in labels.categories.items() if other == category]
        if not is_one_hot({name: labels.values[name] for name in names if name in labels.values}):
            labels.categories = {n: c for n, c in labels.categories.items() if c != category}
    return labels


def _name_splits(tables: Sequence[tuple[File, Table]]) -> list[tuple[str, bool | None]]:
    """Return each table's name, and whether it is held out if the tables are named as splits."""
    for names in (
        [normalize_name(table.sheet) for _, table in tables],
        [normalize_name(PurePosixPath(file.name).stem) for file, _ in tables],
    ):
        if len(set((splits := find_split_names(set(names))).values())) == 2:
            return [(name, splits.get(name)) for name in names]
    return [(name, None) for name in names]


def _read_split_column(table: Table, kinds: Mapping[str, str]) -> tuple[str, dict[int, bool]]:
    """Return the name of the split column, and whether rows are held out, by row index."""
    declared = [name for name in table.columns if kinds.get(name) == "split"]
    names = [name for name in table.columns if name not in kinds]
    for name in declared or (["split"] if "split" in names else names):
        texts = ["" if cells.is_unknown(text) else text for text in table.get_column(name)]
        if len(distinct := set(texts) - {""}) > 16 and not declared and name != "split":
            continue
        splits = {text: parse_split_name(text) for text in distinct}
        # A boolean column named after a split, such as `is_valid`, says whether rows are in it.
        is_test = parse_split_name(name.removeprefix("is_").removesuffix("_image"))
        booleans = {text: {"0": 0, "1": 1}.get(text, cells.parse_boolean(text)) for text in splits}
        if is_test is not None and booleans and None not in booleans.values():
            splits = {text: bool(value) == is_test for text, value in booleans.items()}
            if not declared and not name.startswith("is_"):
                continue  # `train` is as likely a class
            if not declared:
                options = f"--column {name}=split or --column {name}=binary"
                message = f"this could be the split or a label. Pass {options}."
                raise table.make_cell_error(table.rows[0][0], name, message)
        values = set(splits.values())
        is_split = values == {True, False} or (name in _SPLIT_COLUMNS and values in ({0}, {1}))
        if declared or name == "split" or is_split:
            words = {t: ("train", "test")[v] for t, v in splits.items() if v is not None}
            rows = [(n, [words.get(t, t)]) for (n, _), t in zip(table.rows, texts, strict=True)]
            return name, read_split(Table(table.name, [name], rows), name)
    return "", {}


def _read_provenance(file: File, table: Table, labels: Labels, options: DecodeOptions) -> None:
    """Record whether Forno wrote `table`, in which case its columns need no inference."""
    labels.from_dataset |= is_dataset_table(table)
    if file.name == dataset.METADATA_FILE:
        sidecar = dataset.read_sidecar(cast(File, file.parent) / dataset.SIDECAR_FILE)
        labels.model_labelled = sidecar.model_labelled or labels.model_labelled
        labels.numbers |= {name for name, kind in sidecar.kinds.items() if kind == "number"}
        labels.categories |= sidecar.categories
        options.is_native |= bool(sidecar.kinds)
        options.fill_empty = False
    if models := set(table.get_column(dataset.MODEL_LABELLED)) - {""}:
        labels.model_labelled = ", ".join(sorted(models))
    options.is_native |= labels.from_dataset or bool(labels.model_labelled)
    options.has_scores = labels.model_labelled not in (None, dataset.PREDICT_MODEL_NAME)
