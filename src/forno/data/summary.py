"""The result of `prepare`, and the formatting of summaries."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from forno.attributes import Attribute
from forno.data.dataset import Dataset


@dataclass(frozen=True, repr=False)
class Summary:
    """A prepared dataset and a report on its input, whose images are named by relative path."""

    dataset: Dataset
    short_sides: tuple[int, int, int]  # the minimum, median and maximum, in pixels
    enlarged: int  # the number of upscaled images
    labels_from: str | None
    schema: list[str]  # how each column was read
    unlabelled: list[str]
    duplicates: list[list[str]]
    skipped: dict[str, str]  # the reason for each
    notes: list[str]

    def __repr__(self) -> str:
        return f"<Summary of {self.dataset!r}>"

    def __str__(self) -> str:
        data = self.dataset
        image_count, test_count = len(data.files), int(data.held_out.sum())
        minimum, median, maximum = self.short_sides
        lines = [
            f"Prepared {image_count:,} images of {data.size} px in {data.directory}: "
            f"{image_count - test_count:,} to train on, {test_count:,} held out.",
            f"The inputs' short sides range from {minimum} to {maximum} pixels (median {median}); "
            f"{self.enlarged:,} were upscaled.",
        ]
        if self.schema:
            lines.append("Schema (change it with --file-column NAME or --column NAME=KIND):")
            lines += [f"  {line}" for line in self.schema]
        lines.append(f"Labels from {self.labels_from}:" if data.attributes else "No labels.")
        lines += format_label_counts(data.attributes, data.labels)
        if data.model_labelled:
            lines.append(f"These are model-labelled, by {data.model_labelled}.")
        if unlabelled := format_truncated_list(self.unlabelled):
            lines.append(f"Unlabelled, and kept as unknown: {unlabelled}.")
        if self.duplicates:
            groups = format_truncated_list([" = ".join(group[:3]) for group in self.duplicates], 3)
            lines.append(f"Duplicates, each group kept in one split: {groups}.")
        return join_printable_lines(lines + self.notes + format_skipped_files(self.skipped))


def format_skipped_files(skipped: dict[str, str]) -> list[str]:
    return [f"Skipped {name}: {reason}." for name, reason in skipped.items()]


def join_printable_lines(lines: list[str]) -> str:
    """Join lines. File names need not be valid Unicode, but what is printed must be."""
    return "\n".join(lines).encode(errors="backslashreplace").decode()


def format_truncated_list(names: list[str], limit: int = 10) -> str:
    """List the first `limit` of `names`, and count the rest."""
    suffix = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + suffix


def format_label_counts(attributes: Sequence[Attribute], labels: np.ndarray) -> list[str]:
    """Return one line per attribute with the range or the counts of its labels."""
    width = max((len(attribute.name) for attribute in attributes), default=0)
    pairs = zip(attributes, labels.T, strict=True)
    return [f"  {a.name:<{width}}  {_format_counts(a, values)}" for a, values in pairs]


def _format_counts(attribute: Attribute, values: np.ndarray) -> str:
    unknown_count = int(np.isnan(values).sum())
    suffix = f", {unknown_count:,} unknown" if unknown_count else ""
    if not attribute.is_binary:
        return f"a number from {attribute.low:g} to {attribute.high:g}{suffix}"
    return f"{(values == 1).sum():,} yes, {(values == 0).sum():,} no{suffix}"
