"""Train and score the runs that a study lacks, and write its tables."""

import logging
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from forno.data.dataset import open_dataset
from forno.errors import FornoError
from forno.evaluation.features import Extractor, load_extractor
from forno.evaluation.realism import check_sample_count
from forno.labelling.corrections import apply_corrections
from forno.models.view_reader import load_view_reader
from forno.progress import Progress, ignore_progress
from forno.reproduction.markdown import render_markdown
from forno.reproduction.published import DEFAULT_PRESETS, ROW_GROUPS
from forno.reproduction.runs import train_run
from forno.reproduction.sample_grid import write_sample_grid
from forno.reproduction.scoring import Protocol, score_run
from forno.reproduction.shared_networks import (
    SharedNetworks,
    build_shared_networks,
    prepare_shared_networks,
)
from forno.reproduction.study import JSON_FILE, MARKDOWN_FILE, VERSION, RunSpec, Study, StudyConfig
from forno.reproduction.tables import MEDR_PRESETS, build_tables
from forno.runtime.device import configure_for_training, select_runtime
from forno.runtime.rng import derive_seed
from forno.storage.atomic import atomic_write
from forno.storage.records import read_record, write_record
from forno.training.budget import Budget
from forno.training.sampler import TrainingSampler

DEFAULT_MINUTES = 20

logger = logging.getLogger("forno")


def reproduce(
    dataset: Path | str,
    out: Path | str,
    *,
    minutes: float | None = None,
    kimg: float | None = None,
    width: int = 64,
    batch: int | None = None,
    backbone: str = "resnet18.a1_in1k",
    rows: Sequence[str] = DEFAULT_PRESETS,
    seeds: Sequence[int] = (0, 1, 2),
    all_seeds: bool = False,
    count: int = 2000,
    view_count: int = 64,
    view_model: Path | str | None = None,
    features: str | Extractor = "dinov2",
    inception_weights: Path | str | None = None,
    backbones: Path | str | None = None,
    device: str = "auto",
    precision: str = "auto",
    progress: Progress = ignore_progress,
) -> dict[str, Any]:
    """Run or resume a study in the directory `out`. Return the content of `tables.json`.

    Each preset in `rows` trains for `minutes` or `kimg` with the first of `seeds`, and the first
    preset, or with `all_seeds` each one, also with the other seeds. The row "ablations" stands for
    `fast` and its ablations. Runs that another process has locked are skipped.
    """
    minutes = DEFAULT_MINUTES if minutes is None and kimg is None else minutes
    Budget.from_options(minutes, kimg, DEFAULT_MINUTES)  # validates before anything is written
    check_sample_count(count, view_count)
    if not rows or not seeds:
        raise FornoError("Give at least one row and one seed.")
    derive_seed(*seeds)
    rows = [name for row in rows for name in ROW_GROUPS.get(row, [row])]
    specs = [RunSpec(name, seeds[0]) for name in rows]
    specs += [RunSpec(name, s) for s in seeds[1:] for name in (rows if all_seeds else rows[:1])]

    uncorrected, runtime = open_dataset(dataset), select_runtime(device, precision)
    corrections = Study.select_corrections(uncorrected, Path(out))
    corrected = apply_corrections(uncorrected, corrections)
    view_fingerprint = load_view_reader(view_model).fingerprint if view_model else None
    config = StudyConfig(
        corrected.compute_fingerprint(), int((~corrected.held_out).sum()), corrected.size, minutes,
        kimg, width, batch, backbone, view_fingerprint, str(runtime), torch.get_num_threads(),
    )  # fmt: skip
    presets = [config.make_preset(name) for name in rows]
    if not any(attribute.is_binary for attribute in corrected.attributes):
        raise FornoError(f"The papers' tables need binary attributes, and {dataset} has none.")
    study = Study(Path(out), config, dataset, corrections, backbones, view_model, device, precision)
    extractor = load_extractor(features, corrected.size, runtime, backbones, inception_weights)
    protocol, failures = Protocol(extractor, count, view_count), []

    configure_for_training(runtime)
    sampler = TrainingSampler([corrected], None, progress, mixed_resolution=False)
    networks = build_shared_networks(study, sampler, any(p.name in MEDR_PRESETS for p in presets))
    study.create_or_validate()
    prepare_shared_networks(study, networks, sampler, progress)
    for spec in dict.fromkeys(specs):
        with study.acquire_lock(str(spec), blocking=False) as is_acquired:
            if not is_acquired:
                logger.info("Another process has locked %s, seed %d.", *spec)
            elif not _read_scores(study.get_scores_path(spec), protocol):
                try:
                    _complete_run(study, spec, networks, protocol, progress)
                except FornoError as error:  # the other runs take hours, so they continue
                    failures.append(f"{spec.preset}, seed {spec.seed}, failed: {error}")
                    logger.warning("%s", failures[-1])
                _write_tables(study, protocol)
    results = _write_tables(study, protocol)
    if failures:
        raise FornoError("\n".join([f"{Path(out, MARKDOWN_FILE)} lacks some rows.", *failures]))
    return results


def _complete_run(
    study: Study, spec: RunSpec, networks: SharedNetworks, protocol: Protocol, progress: Progress
) -> None:
    def report_progress(task: str, fraction: float) -> None:
        progress(f"{spec}: {task}", fraction)

    model, cost = train_run(study, spec, networks, report_progress)
    scores = score_run(
        study, model, networks, protocol, spec.preset in MEDR_PRESETS, report_progress
    )
    record = {**spec._asdict(), "protocol": protocol.to_record(), "cost": cost, **scores}
    write_record(study.get_scores_path(spec), VERSION, record)


def _read_scores(path: Path, protocol: Protocol) -> dict[str, Any] | None:
    """Return the scores at `path`, if they exist and were computed with `protocol`."""
    record = read_record(path, VERSION)
    return record if record and record.get("protocol") == protocol.to_record() else None


def _write_tables(study: Study, protocol: Protocol) -> dict[str, Any]:
    """Tabulate every run in the directory, including those that other processes scored."""
    with study.acquire_lock("tables"):
        records = (_read_scores(p, protocol) for p in study.directory.glob("rows/*/scores.json"))
        runs = sorted(filter(None, records), key=lambda run: (run["preset"], run["seed"]))
        results = dict(
            terms=asdict(study.config), protocol=protocol.to_record(), **build_tables(runs)
        )
        write_record(study.directory / JSON_FILE, VERSION, results)
        with atomic_write(study.directory / MARKDOWN_FILE) as temporary_path:
            temporary_path.write_text(render_markdown(results), encoding="utf-8")
        if runs:
            write_sample_grid(study, [RunSpec(run["preset"], run["seed"]) for run in runs])
    return results
