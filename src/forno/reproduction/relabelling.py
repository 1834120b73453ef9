"""The papers' relabelling experiment: label counts, AP and MedR for two labellings."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from forno.data.dataset import open_dataset
from forno.errors import FornoError
from forno.evaluation.formatting import format_number
from forno.evaluation.plots import plot_bars
from forno.labelling.corrections import apply_corrections
from forno.progress import Progress, ignore_progress
from forno.storage.atomic import atomic_write, check_overwrite, lock_output_directory
from forno.storage.records import write_record
from forno.training.classifier import train_classifier
from forno.training.retrieval import group_by_label_set, train_retrieval

VERSION, JSON_FILE, CHART_FILE = 1, "labels.json", "labels.png"
SIDES = ("before", "after")
# An image count gives both labellings equal training, which a time limit would not.
FAST_KIMG = {"retrieval": 6, "classifier": 16}


def compare_labels(
    before: Path | str,
    after: Path | str,
    out: Path | str,
    *,
    preset: str = "fast",
    kimg: float | None = None,
    overwrite: bool = False,
    progress: Progress = ignore_progress,
    **options: Any,
) -> dict[str, Any]:
    """Train a classifier and a retrieval model on each dataset, and score them on its test split.

    Write the networks, `labels.png` and `labels.json` to the directory `out`, and return the
    content of the last. `options` are those of `train_classifier` and `train_retrieval`.
    """
    datasets = dict(zip(SIDES, (before, after), strict=True))
    results = {side: count_labels(dataset) for side, dataset in datasets.items()}
    paths = {(s, n): Path(out, f"{s}-{n}.safetensors") for s in SIDES for n in FAST_KIMG}
    with lock_output_directory(Path(out)):
        check_overwrite([Path(out, JSON_FILE), Path(out, CHART_FILE), *paths.values()], overwrite)
        for (side, network), path in paths.items():

            def report_progress(task: str, fraction: float, side: str = side) -> None:
                progress(f"{side}: {task}", fraction)

            train = train_classifier if network == "classifier" else train_retrieval
            training = train(
                datasets[side], path, preset=preset, overwrite=overwrite, progress=report_progress,
                kimg=FAST_KIMG[network] if kimg is None and preset == "fast" else kimg, **options,
            ).training  # fmt: skip
            results[side][network] = {"images": training["images"], **training["held_out"]}
        with atomic_write(Path(out, CHART_FILE)) as temporary_path:
            plot_bars(_make_panels(results)).save(temporary_path)
        write_record(Path(out, JSON_FILE), VERSION, results)
    return results


def count_labels(directory: Path | str) -> dict[str, Any]:
    """Return each binary attribute's positive count, and the count of images with none."""
    dataset = apply_corrections(open_dataset(directory)).filter_attributes(lambda a: a.is_binary)
    for split, mask in (("training", ~dataset.held_out), ("test", dataset.held_out)):
        if not dataset.attributes or len(group_by_label_set(dataset.labels[mask])[0]) < 2:
            raise FornoError(
                f"The {split} split of {directory} needs at least two different sets of binary "
                "labels. See `forno prepare --labels` and `--holdout`."
            )
    is_positive, names = dataset.labels >= 0.5, [a.name for a in dataset.attributes]
    return {
        "images": len(is_positive),
        "empty": int(np.sum(~is_positive.any(1))),
        "positives": dict(zip(names, is_positive.sum(0).tolist(), strict=True)),
    }


def format_comparison(results: Mapping[str, Any]) -> list[str]:
    """Return a line for each labelling."""
    return [
        f"{side.capitalize()}: mAP {format_number(scores['classifier']['map'])} "
        f"(chance {format_number(scores['classifier']['chance'])}), "
        f"MedR {scores['retrieval']['medr']:.1f} among {scores['retrieval']['lists']:,} label "
        f"sets, no positive label in {scores['empty']:,} of {scores['images']:,} images."
        for side, scores in results.items()
    ]


def _make_panels(results: Mapping[str, Any]) -> dict[str, Any]:
    panels: dict[str, Any] = {}
    for side, scores in results.items():
        classifier, retrieval = scores["classifier"], scores["retrieval"]
        precisions = {name: s["ap"] for name, s in classifier["attributes"].items() if "ap" in s}
        for title, series in {
            "Images with each label": {"No label": scores["empty"]} | scores["positives"],
            "Average precision ↑": {"Mean": classifier["map"]} | precisions,
            "Median rank ↓": {"MedR": retrieval["medr"], "Chance": retrieval["chance"]},
        }.items():
            panels.setdefault(title, {})[side] = series
    return panels
