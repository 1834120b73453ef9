"""A study: the configuration that all its runs share, and its directory."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import NamedTuple

import filelock

from forno.data.dataset import CORRECTIONS_FILE, Dataset
from forno.errors import FornoError
from forno.labelling.corrections import Changes, Corrections
from forno.storage.records import check_settings, read_record, write_record
from forno.storage.run_directory import RunDirectory
from forno.training.presets import Preset, ProjectedPreset, StyleGan2Preset, get_preset

VERSION, CONFIG_FILE = 1, "terms.json"
JSON_FILE, MARKDOWN_FILE, GRID_FILE = "tables.json", "tables.md", "tables.jpg"


class RunSpec(NamedTuple):
    preset: str
    seed: int

    def __str__(self) -> str:
        return f"{self.preset}.{self.seed}"


@dataclass(frozen=True)
class StudyConfig:
    """The settings that make runs comparable. The field names are stored in `CONFIG_FILE`."""

    dataset: str  # its fingerprint, after corrections
    photos: int
    size: int
    minutes: float | None
    kimg: float | None
    width: int
    batch: int | None
    backbone: str
    view_model: str | None
    runtime: str
    threads: int

    def make_preset(self, name: str) -> Preset:
        """Return a run's preset. As in the papers, channels halve above a quarter of `size`."""
        preset = get_preset(name).with_sizes(self.width, self.batch)
        if isinstance(preset, ProjectedPreset):
            return preset
        if isinstance(preset, StyleGan2Preset):
            preset = replace(preset, full_width_up_to=min(preset.full_width_up_to, self.size // 4))
        return replace(preset, backbone=self.backbone)


@dataclass(frozen=True)
class Study:
    """Several processes may share `directory`: each unit of work has a lock."""

    directory: Path
    config: StudyConfig
    dataset: Path | str
    corrections: Changes  # read once, because the studio can edit the file between two runs
    backbones: Path | str | None
    view_model: Path | str | None
    device: str
    precision: str

    @staticmethod
    def select_corrections(dataset: Dataset, directory: Path) -> Changes:
        """Return the saved corrections, unless the study in `directory` began without them."""
        corrections, saved = (
            Corrections(dataset).read(),
            read_record(directory / CONFIG_FILE, VERSION),
        )
        if corrections and saved and saved.get("dataset") == dataset.compute_fingerprint():
            message = "%s began without %s, and resumes without it. To apply it, use another --out."
            logging.getLogger("forno").warning(message, directory, CORRECTIONS_FILE)
            return {}
        return corrections

    def create_or_validate(self) -> None:
        """Write the configuration, or check that it equals the stored one."""
        with self.acquire_lock("terms"):
            if (saved := read_record(self.directory / CONFIG_FILE, VERSION)) is not None:
                return check_settings(saved, asdict(self.config), self.directory)
            for name in (JSON_FILE, MARKDOWN_FILE, GRID_FILE, "rows", "referees"):
                if (self.directory / name).exists():
                    raise FornoError(f"{self.directory / name} exists. Choose another --out.")
            write_record(self.directory / CONFIG_FILE, VERSION, asdict(self.config))

    @contextmanager
    def acquire_lock(self, name: str, *, blocking: bool = True) -> Iterator[bool]:
        """Yield whether the lock was acquired. The lock is released if the process dies."""
        (self.directory / ".locks").mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self.directory / ".locks" / name)
        with ExitStack() as stack:
            with suppress(filelock.Timeout):
                stack.enter_context(lock.acquire(blocking=blocking))
            yield lock.is_locked

    def get_run_directory(self, spec: RunSpec) -> RunDirectory:
        return RunDirectory(self.directory / "rows" / str(spec))

    def get_scores_path(self, spec: RunSpec) -> Path:
        return self.get_run_directory(spec).path / "scores.json"
