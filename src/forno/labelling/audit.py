"""Ranking a dataset's labels by the probability that they are wrong."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from forno.data import csv_writer
from forno.data.dataset import Dataset, open_dataset
from forno.data.splitting import find_duplicates, make_thumbnail
from forno.errors import FornoError
from forno.imaging.conversion import uint8_to_tensor
from forno.labelling.corrections import apply_corrections
from forno.labelling.cross_validation import assign_folds, cross_validate
from forno.metrics.prediction import pearson_correlation, score_binary
from forno.nets.backbones import Backbone
from forno.progress import Progress, ignore_progress
from forno.runtime.device import Runtime, select_runtime

BACKBONE = "mobilenetv3_large_100.ra_in1k"
MIN_IMAGE_COUNT = 10
_BACKBONE_STAGES = (1, 2, 3, 4)
_INPUT_SIZE_RANGE = (128, 256)
_BATCH_SIZE = 16


@dataclass(frozen=True, eq=False, repr=False)
class Audit:
    """Both arrays are N×A, in the order of the dataset's images and attributes."""

    dataset: Dataset
    probabilities: np.ndarray  # out-of-fold predictions; for a continuous attribute, its estimate
    doubt: np.ndarray  # the probability that each label is wrong, or NaN if it is unknown

    def ranking(self) -> np.ndarray:
        """Return the image and attribute indices of the known labels, by descending `doubt`."""
        known = np.argwhere(~np.isnan(self.doubt))
        return known[np.argsort(-self.doubt[tuple(known.T)], kind="stable")]

    def __repr__(self) -> str:
        return f"<Audit of {self.dataset!r}>"

    def __str__(self) -> str:
        data = self.dataset
        width = max(len(attribute.name) for attribute in data.attributes)
        lines = ["Labels that disagree with their prediction, and how good the predictions are:"]
        for index, attribute in enumerate(data.attributes):
            labels, doubt = data.labels[:, index], self.doubt[:, index]
            score = _format_score(attribute.is_binary, labels, self.probabilities[:, index])
            counts = f"{(doubt > 0.5).sum():,} of {(~np.isnan(doubt)).sum():,}"
            lines.append(f"  {attribute.name:<{width}}  {counts}; {score}")
        return "\n".join(lines)


def audit(
    dataset: Dataset | Path | str,
    out: Path | str | None = None,
    *,
    top: int = 100_000,
    backbones: Path | str | None = None,
    seed: int = 0,
    overwrite: bool = False,
    device: str = "auto",
    precision: str = "auto",
    progress: Progress = ignore_progress,
) -> Audit:
    """Predict each image's labels by cross-validation, and rank those that disagree.

    With `out`, the `top` most likely errors are written there as a table for `relabel`.
    """
    data = apply_corrections(dataset if isinstance(dataset, Dataset) else open_dataset(dataset))
    if (labelled_count := (~np.isnan(data.labels)).any(axis=1).sum()) < MIN_IMAGE_COUNT:
        raise FornoError(
            f"An audit needs at least {MIN_IMAGE_COUNT} labelled images, and {data.directory} "
            f"has {labelled_count}. `forno label` creates labels from attribute names."
        )
    if top < 1:
        raise FornoError(f"top must be at least 1, got {top}.")
    if out is not None:
        csv_writer.check_table_path(Path(out), overwrite, data.protected_paths)
    runtime = select_runtime(device, precision)
    features, duplicates = extract_features(data, backbones, runtime, progress)
    folds = assign_folds(len(features), duplicates, seed)
    result = Audit(data, *cross_validate(features, data.labels, data.attributes, folds, progress))
    if out is not None:
        _write_ranking(result, Path(out), top)
    return result


@torch.inference_mode()
def extract_features(
    data: Dataset, backbones: Path | str | None, runtime: Runtime, progress: Progress
) -> tuple[np.ndarray, list[list[int]]]:
    """Return the features of each image, and the groups of duplicates."""
    size = int(np.clip(3 * data.size, *_INPUT_SIZE_RANGE))
    network = Backbone(BACKBONE, size, _BACKBONE_STAGES, backbones)
    network.freeze(runtime.dtype).to(runtime.device)
    images = data.pixels(min(data.size, size), progress)
    features = np.empty((len(images), 2 * sum(network.channels)), np.float32)
    for start in range(0, len(images), _BATCH_SIZE):
        progress("Extracting features", start / len(images))
        batch = slice(start, start + _BATCH_SIZE)
        maps = network(uint8_to_tensor(runtime.to_device(torch.tensor(images[batch]))))
        # Max pooling preserves small objects, which average pooling dilutes.
        pooled = [pool(m.float(), (2, 3)) for m in maps for pool in (torch.mean, torch.amax)]
        features[batch] = torch.cat(pooled, 1).cpu().numpy()
    return features, find_duplicates(np.array([make_thumbnail(Image.fromarray(i)) for i in images]))


def _format_score(is_binary: bool, labels: np.ndarray, predicted: np.ndarray) -> str:
    if not is_binary and (r := pearson_correlation(labels, predicted)) is not None:
        return f"correlation {r:.2f}"
    if is_binary and (scores := score_binary(labels, predicted))["ap"] is not None:
        return f"average precision {scores['ap']:.2f}, against {scores['chance']:.2f} by chance"
    return "nothing to learn from"


def _write_ranking(result: Audit, path: Path, top: int) -> None:
    data = result.dataset
    rows, columns = result.ranking()[:top].T
    table = {
        "file_name": [csv_writer.format_path_cell(data.files[row]) for row in rows],
        "source": [csv_writer.format_path_cell(data.source_names[row]) for row in rows],
        "attribute": [csv_writer.format_name_cell(data.attributes[i].name) for i in columns],
        "label": [csv_writer.format_number_cell(value) for value in data.labels[rows, columns]],
        "predicted": [f"{value:.4g}" for value in result.probabilities[rows, columns]],
        "doubt": [f"{value:.4f}" for value in result.doubt[rows, columns]],
        "correction": [""] * len(rows),
    }
    csv_writer.write_table(path, table, "utf-8-sig")  # Excel needs the BOM for non-ASCII names
