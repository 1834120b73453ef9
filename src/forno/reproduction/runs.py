"""Train one run of a study within its budget, across any number of interruptions."""

import time
from typing import Any

from forno.models.gan import Model, load
from forno.progress import Progress
from forno.reproduction.shared_networks import SharedNetworks
from forno.reproduction.study import VERSION, RunSpec, Study
from forno.storage.records import read_record, write_record
from forno.storage.run_directory import RunDirectory
from forno.training.presets import MpgPreset
from forno.training.run import train


def train_run(
    study: Study, spec: RunSpec, networks: SharedNetworks, progress: Progress
) -> tuple[Model, dict[str, Any]]:
    """Return the run's model and its cost.

    The checkpoint stores the duration of its steps. `time.json` stores the overhead: the shared
    network, pretraining, loading and saving. Work that an interruption discarded is not counted.
    """
    run, preset = study.get_run_directory(spec), study.config.make_preset(spec.preset)
    record = read_record(time_path := run.path / "time.json", VERSION) or {}
    if "cost" in record:
        return load(run.model_path, device=study.device, precision=study.precision), record["cost"]
    pretrained_weights, elapsed = networks.get_pretrained_weights(preset)
    if checkpoint := run.read_checkpoint():
        state = checkpoint[0].get("position", {"seconds": 0})  # absent during pretraining
        elapsed = record.get("overhead", elapsed) + state["seconds"]
    start, cpu_start, mtime = time.monotonic(), time.process_time(), _get_checkpoint_mtime(run)

    def record_overhead(task: str, fraction: float) -> None:
        nonlocal mtime
        previous_mtime, mtime = mtime, _get_checkpoint_mtime(run)
        if mtime != previous_mtime:
            step_seconds = max((entry["seconds"] for entry in run.read_log()), default=0)
            overhead = elapsed + time.monotonic() - start - step_seconds
            write_record(time_path, VERSION, {"overhead": overhead})
        progress(task, fraction)

    view_model = study.view_model if isinstance(preset, MpgPreset) and preset.pizza else None
    model = train(
        study.dataset, run.path, preset=preset, seed=spec.seed, minutes=study.config.minutes,
        kimg=study.config.kimg, view_model=view_model, backbones=study.backbones,
        pretrained_weights=pretrained_weights, device=study.device,
        precision=study.precision, progress=record_overhead, elapsed_seconds=elapsed,
        corrections=study.corrections,
    )  # fmt: skip
    seconds, cpu_seconds = time.monotonic() - start, time.process_time() - cpu_start
    kimg = model.training["images"] / 1000
    cost = {"minutes": (elapsed + seconds) / 60, "kimg": kimg, "cores": cpu_seconds / seconds}
    write_record(time_path, VERSION, {"cost": cost})
    return model, cost


def _get_checkpoint_mtime(run: RunDirectory) -> int | None:
    return run.checkpoint_path.stat().st_mtime_ns if run.checkpoint_path.exists() else None
