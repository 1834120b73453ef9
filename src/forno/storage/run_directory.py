"""The directory of a training run: checkpoints, the model, samples and the log."""

import json
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from PIL import Image
from torch import Tensor

from forno.errors import FornoError, NewerFormatError
from forno.storage.atomic import atomic_write, lock_output_directory
from forno.storage.model_paths import MODEL_FILE
from forno.storage.weights import load_weights, save_weights

MIN_DIVERSITY = 0.1
MIN_COLLAPSE_STEP = 500  # before this step, low diversity only indicates an untrained generator

Checkpoint = tuple[dict[str, Any], dict[str, Tensor]]  # the header and the tensors

logger = logging.getLogger("forno")


def is_collapsed(entry: Mapping[str, float], min_diversity: float = 0) -> bool:
    """Return whether a log `entry` that has a `variety` indicates mode collapse."""
    is_low = entry["variety"] < MIN_DIVERSITY or entry.get("diversity", 1) < min_diversity
    return is_low and entry["step"] >= MIN_COLLAPSE_STEP


class RunDirectory:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.model_path, self.best_model_path = path / MODEL_FILE, path / "best.safetensors"
        self.checkpoint_path = path / "checkpoint.safetensors"
        self.previous_path = path / "previous.safetensors"
        self.log_path, self.plot_path = path / "log.jsonl", path / "quality.png"
        self.replay_path = path / "replay.safetensors"
        self._retained: Checkpoint | None = None  # read and verified, but not yet restored

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Lock out other processes. Reject a directory whose files a new run would overwrite."""
        with lock_output_directory(self.path):
            outputs = (self.model_path, self.best_model_path, self.plot_path, self.log_path)
            existing = [path for path in (*outputs, self.path / "samples") if path.exists()]
            if existing and not (self.checkpoint_path.exists() or self.previous_path.exists()):
                raise FornoError(
                    f"{existing[0]} exists, with no checkpoint to resume. Choose another --out."
                )
            yield

    def read_checkpoint(self) -> Checkpoint | None:
        """Return the header and tensors of the newest valid checkpoint, or None for a new run."""
        has_previous = self.previous_path.exists()
        if not self.checkpoint_path.exists():
            return load_weights(self.previous_path, "checkpoint") if has_previous else None
        try:
            return load_weights(self.checkpoint_path, "checkpoint")
        except FornoError as error:
            if isinstance(error, NewerFormatError) or not has_previous:
                raise
            previous = load_weights(self.previous_path, "checkpoint")
            logger.warning("%s Resuming from the previous checkpoint.", error)
            self.checkpoint_path.replace(self.path / "damaged.safetensors")
            return previous

    def read_settings(self) -> dict[str, Any] | None:
        """Return the stored configuration, or None for a new run."""
        self._retained = self.read_checkpoint()
        return self._retained[0].get("settings", {}) if self._retained else None

    def read_stage(self, stage: str) -> Checkpoint | None:
        """Return the checkpoint if its header has the key `stage`, without repeating a read."""
        checkpoint, self._retained = self._retained or self.read_checkpoint(), None
        if checkpoint and stage in checkpoint[0]:
            return checkpoint
        self._retained = checkpoint
        return None

    def write_checkpoint(self, header: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> None:
        self._retained = None
        if self.checkpoint_path.exists():
            self.checkpoint_path.replace(self.previous_path)
        save_weights(self.checkpoint_path, "checkpoint", header, tensors)

    def write_samples(self, image_count: int, grid: Image.Image) -> None:
        with atomic_write(self.path / "samples" / f"{image_count:09d}.jpg", durable=False) as path:
            grid.save(path, quality=92)

    def read_log(self) -> list[dict[str, float]]:
        try:
            lines = self.log_path.read_bytes().splitlines() if self.log_path.exists() else []
            return [json.loads(line) for line in lines]
        except ValueError as error:
            raise FornoError(f"{self.log_path} is corrupt ({error}). Delete it.") from error

    def append_log(self, entry: Mapping[str, float]) -> None:
        """Append `entry`, and drop the entries of any steps that were rolled back."""
        entries = [*(old for old in self.read_log() if old["step"] < entry["step"]), entry]
        with atomic_write(self.log_path) as path:
            path.write_text("".join(f"{json.dumps(e)}\n" for e in entries), encoding="utf-8")
