"""Writing a dataset's corrected and filtered labels as a new table."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from forno.attributes import Attribute, find_attribute_index, parse_names
from forno.data.csv_writer import check_table_path
from forno.data.dataset import Dataset, open_dataset, write_labels
from forno.data.summary import format_label_counts
from forno.errors import FornoError
from forno.labelling.corrections import Corrections, apply_corrections, read_corrections


@dataclass(frozen=True, eq=False, repr=False)
class Relabelled:
    """The table that was written. `labels` is N×A, in the dataset's order."""

    path: Path
    attributes: tuple[Attribute, ...]
    labels: np.ndarray
    changed: int
    dropped: tuple[str, ...]
    notes: list[str]

    def __repr__(self) -> str:
        return f"<Relabelled {str(self.path)!r}: {self.changed:,} labels changed>"

    def __str__(self) -> str:
        lines = [f"Wrote {self.path}. Labels changed: {self.changed:,}."]
        lines += format_label_counts(self.attributes, self.labels)
        if self.dropped:
            lines.append(f"Dropped: {', '.join(self.dropped)}.")
        return "\n".join(lines + self.notes)


def relabel(
    dataset: Dataset | Path | str,
    out: Path | str,
    *,
    corrections: Sequence[Path | str] | Path | str = (),
    drop: Collection[str] = (),
    min_count: int = 0,
    overwrite: bool = False,
) -> Relabelled:
    """Write a table for `prepare` with the dataset's labels and split. The dataset is not changed.

    The dataset's stored corrections are applied first, then each table of `corrections` in turn.
    Attributes in `drop` are omitted, as are binary ones with fewer than `min_count` positives.
    """
    data = dataset if isinstance(dataset, Dataset) else open_dataset(dataset)
    paths = [corrections] if isinstance(corrections, Path | str) else corrections
    path, tables = Path(out), [Path(table) for table in paths]
    check_table_path(path, overwrite, [*data.protected_paths, *tables])
    dropped_indices = {find_attribute_index(name, data.attributes) for name in parse_names(drop)}

    notes: list[str] = []
    changes = Corrections(data).read()
    for table in tables:
        changes |= read_corrections(table, data, notes)
    corrected = apply_corrections(data, changes)
    kept = [
        index
        for index, attribute in enumerate(data.attributes)
        if index not in dropped_indices
        and (not attribute.is_binary or (corrected.labels[:, index] >= 0.5).sum() >= min_count)
    ]
    if not kept:
        raise FornoError(
            "drop and min_count exclude every attribute, so there is no table to write."
        )
    original, labels = data.labels[:, kept], corrected.labels[:, kept]
    attributes = tuple(corrected.attributes[index] for index in kept)
    write_labels(
        path, data.files, attributes, labels, sources=data.sources or None,
        held_out=data.held_out if data.held_out.any() else None, model_labelled=data.model_labelled,
    )  # fmt: skip
    is_unchanged = (labels == original) | (np.isnan(labels) & np.isnan(original))
    dropped = tuple(a.name for index, a in enumerate(data.attributes) if index not in kept)
    return Relabelled(path, attributes, labels, int((~is_unchanged).sum()), dropped, notes)
