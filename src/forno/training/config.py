"""Resolve the configuration of a run from its options and, when it resumes, its checkpoint."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

from forno.data.dataset import Dataset
from forno.errors import FornoError
from forno.labelling.corrections import Changes
from forno.models.gan import Model
from forno.models.view_reader import ViewReader, load_view_reader
from forno.nets.backbones import WeightSource, find_missing_weights
from forno.runtime.device import Runtime, select_runtime
from forno.runtime.distributed import DistributedContext
from forno.storage.records import check_settings
from forno.storage.run_directory import RunDirectory
from forno.training.datasets import (
    DataConfig,
    correct_labels,
    drop_views,
    keep_binary_attributes,
    select_views,
)
from forno.training.presets import PRESET_TYPES, PRESETS, MpgPreset, Preset, get_preset
from forno.training.warm_start import adapt_preset, find_parent, has_bundled_view_regressor

Function = TypeVar("Function", bound=Callable[..., Any])

logger = logging.getLogger("forno")


@dataclass(frozen=True)
class RunConfig:
    """Everything that determines a run, except its budget. The preset has a width and a batch."""

    preset: Preset
    datasets: Sequence[Dataset]
    run_directory: RunDirectory
    runtime: Runtime
    seed: int = 0
    data: DataConfig = field(default_factory=DataConfig)
    parent: Model | None = None  # the model to fine-tune
    view_reader: ViewReader | None = None
    fingerprints: Mapping[str, Any] = field(default_factory=dict)  # of the inputs
    is_resumed: bool = False
    # A checkpoint does not store the following, so they may change when a run resumes.
    distributed: DistributedContext = field(default_factory=DistributedContext)
    accumulate: int = 1  # micro-batches per rank and step
    compile: bool = False
    backbones: WeightSource = True
    pretrained_weights: Mapping[str, Tensor] | None = None

    def __post_init__(self) -> None:
        if self.shard_count < 1 or self.batch_size % self.shard_count:
            raise FornoError(
                f"--batch {self.batch_size} is not divisible by {self.distributed.world_size} "
                f"rank(s) × --accumulate {self.accumulate}."
            )

    @property
    def batch_size(self) -> int:
        return cast(int, self.preset.batch)

    @property
    def shard_count(self) -> int:
        """The number of micro-batches in a step, over all ranks."""
        return self.distributed.world_size * self.accumulate

    def get_settings(self) -> dict[str, Any]:
        """Return what a checkpoint stores of this configuration."""
        settings = {"recipe": self.preset.recipe, "seed": self.seed, **self.fingerprints}
        return settings | asdict(self.preset) | asdict(self.data)

    def maybe_compile(self, function: Function) -> Function:
        """Compile `function` if this run compiles. It then has no second derivative."""
        return cast(Function, torch.compile(function, dynamic=False)) if self.compile else function


def resolve_config(
    datasets: Sequence[Dataset],
    run_directory: RunDirectory,
    distributed: DistributedContext,
    *,
    preset: str | Preset | None,
    overrides: Mapping[str, Any],
    seed: int | None,
    init: Model | Path | str | None,
    keep_attributes: bool,
    view: bool | None,
    view_model: Path | str | None,
    corrections: Changes | None,
    device: str,
    precision: str,
    **run_options: Any,
) -> RunConfig:
    """Combine `train`'s options with the stored settings, which they must match unless None.

    `overrides` are fields of the preset, and `run_options` are fields of `RunConfig`.
    """
    runtime = select_runtime(device, precision)
    stored = distributed.broadcast_result(run_directory.read_settings) or {}
    overrides = {name: value for name, value in overrides.items() if value is not None}
    if stored:
        stored.setdefault("keep_attributes", False)
        options = _get_preset_options(preset) | {"seed": seed}
        options["keep_attributes"] = keep_attributes or None
        if stored.get("init"):  # the parent overrides a preset's width
            options.pop("width", None)
        options = {name: value for name, value in options.items() if value is not None}
        check_settings(stored | {"preset": stored["name"]}, options | overrides, run_directory.path)
        preset = _restore_dataclass(PRESET_TYPES[stored["recipe"]], stored)
    preset = _override_preset(preset or "fast", overrides)

    if not isinstance(preset, MpgPreset):
        if init or view or view_model or run_options.get("compile"):
            raise FornoError(f"{preset.name} takes no --init, --view, --view-model or --compile.")
        datasets = keep_binary_attributes(datasets, preset.name)
    parent, parent_name = find_parent(init, stored.get("init"), run_directory, distributed)
    if parent and not stored:
        preset = adapt_preset(cast(MpgPreset, preset), parent, overrides.get("width"))
    if keep_attributes and not (parent or stored):
        raise FornoError("--keep-attributes needs --init.")
    if parent and parent.conditions.has_view and view is None and not (stored or view_model):
        view = _select_inherited_view(parent, datasets, keep_attributes)

    hashes = [dataset.compute_fingerprint() for dataset in datasets]
    # A resumed run whose fingerprints differ may have been started with view=False.
    if view is False or (not view and stored.get("datasets", hashes) != hashes):
        datasets = [drop_views(dataset) for dataset in datasets]
        hashes = [dataset.compute_fingerprint() for dataset in datasets]
    load_reader = partial(load_view_reader, device=device, precision=precision)
    view_reader = _select_view_reader(datasets, preset, view, view_model, stored, load_reader)
    reader_hash = view_reader.fingerprint if view_reader else None
    fingerprints = {"init": parent_name, "datasets": hashes, "view regressor": reader_hash}
    check_settings(stored, fingerprints, run_directory.path)
    if not stored and not view_reader:
        preset = _drop_missing_semantic_backbone(preset, run_options.get("backbones"))

    data = _restore_dataclass(DataConfig, stored or {"keep_attributes": keep_attributes})
    datasets = [correct_labels(dataset, data, corrections) for dataset in datasets]
    config = RunConfig(
        preset.with_default_sizes(runtime), datasets, run_directory, runtime,
        stored.get("seed", seed or 0), data, parent, view_reader, fingerprints, bool(stored),
        distributed, **run_options,
    )  # fmt: skip
    if distributed.broadcast_result(config.get_settings) != config.get_settings():
        raise FornoError(f"Rank {distributed.rank} has other data or settings than rank 0.")
    return config


def _get_preset_options(preset: str | Preset | None) -> dict[str, Any]:
    """Return what the caller specified with `preset`: its name, and any modified fields."""
    if not isinstance(preset, Preset):
        return {"preset": preset}
    named = PRESETS.get(preset.name)
    defaults = vars(named if type(named) is type(preset) else type(preset)(preset.name))
    modified = {name: value for name, value in vars(preset).items() if value != defaults[name]}
    return {"preset": preset.name} | modified


def _override_preset(preset: str | Preset, overrides: dict[str, Any]) -> Preset:
    preset = get_preset(preset) if isinstance(preset, str) else preset
    if not hasattr(preset, "recipe"):
        raise FornoError("Preset is abstract. Use dataclasses.replace on a value of PRESETS.")
    if overrides.get("augment") and not hasattr(preset, "augment"):
        raise FornoError(f"--augment is for the mpg presets: {preset.name} has its own.")
    preset = preset.with_sizes(overrides.get("width"), overrides.get("batch"))
    return replace(preset, **{k: v for k, v in overrides.items() if hasattr(preset, k)})


def _drop_missing_semantic_backbone(preset: Preset, weights: WeightSource) -> Preset:
    name = getattr(preset, "semantic_backbone", None)
    if not name or not (path := find_missing_weights(name, weights)):
        return preset
    logger.warning("%s is missing, so this run has no semantic loss and blurrier images.", path)
    return _override_preset(preset, {"semantic_backbone": None})


def _restore_dataclass(cls: Any, stored: Mapping[str, Any]) -> Any:
    return cls(**{f.name: stored[f.name] for f in fields(cls) if f.name in stored})


def _select_inherited_view(
    parent: Model, datasets: Sequence[Dataset], keep_attributes: bool
) -> bool | None:
    """Return the default of `view` for a new run whose `parent` has view control."""
    if has_bundled_view_regressor(parent):
        return keep_attributes or None
    if any(select_views(dataset.attributes, dataset.labels) is None for dataset in datasets):
        message = (
            "The model given as --init has view control, and the images have no views. "
            "Give its regressor as --view-model to keep view control, or drop it with --no-view."
        )
        if keep_attributes:
            raise FornoError(message)
        logger.warning(message)
    return None


def _select_view_reader(
    datasets: Sequence[Dataset],
    preset: Preset,
    view: bool | None,
    view_model: Path | str | None,
    stored: Mapping[str, Any],
    load_reader: Callable[[Path | str | None], ViewReader],
) -> ViewReader | None:
    """Return the view regressor. A preset alone selects the bundled one only for pizza."""
    if view is False and view_model is not None:
        raise FornoError("Give --no-view or --view-model, not both.")
    if view or view_model:
        return load_reader(view_model)
    is_default = stored.get("view regressor") if stored else getattr(preset, "pizza", False)
    if view is False or not is_default:
        return None
    reader = load_reader(None)
    if stored:
        if stored["view regressor"] != reader.fingerprint:
            raise FornoError("This run does not store its view regressor: repeat --view-model.")
        return reader
    # A salad can have tomatoes, so one shared name is not enough.
    names = {attribute.name for dataset in datasets for attribute in dataset.attributes}
    toppings = set(reader.training["attributes"])
    if "pepperoni" in names and 2 * len(names & toppings) >= len(toppings):
        return reader
    logger.warning(
        "These attributes are not the usual pizza toppings, so the images get no views. "
        "Add --view if they show pizza, or --view-model for another subject."
    )
    return None
