"""Train a GAN on datasets: the public entry point."""

from collections.abc import Mapping, Sequence
from contextlib import closing, nullcontext
from pathlib import Path

from torch import Tensor

from forno.data.dataset import open_dataset
from forno.errors import FornoError
from forno.labelling.corrections import Changes
from forno.models.gan import Model, load
from forno.progress import Progress, ignore_progress
from forno.runtime.device import configure_for_training
from forno.runtime.distributed import init_distributed
from forno.storage.run_directory import RunDirectory
from forno.training.budget import Budget
from forno.training.config import RunConfig, resolve_config
from forno.training.gan_trainer import GanTrainer
from forno.training.presets import Preset
from forno.training.recipes import build_recipe
from forno.training.replay import add_replay_dataset
from forno.training.tensorboard import TensorBoardLog

DEFAULT_MINUTES = 15


def train(
    datasets: Path | str | Sequence[Path | str],
    out: Path | str,
    *,
    preset: str | Preset | None = None,
    init: Model | Path | str | None = None,
    keep_attributes: bool = False,
    minutes: float | None = None,
    kimg: float | None = None,
    seed: int | None = None,
    view: bool | None = None,
    view_model: Path | str | None = None,
    width: int | None = None,
    batch: int | None = None,
    accumulate: int = 1,
    augment: bool | None = None,
    mirror: bool | None = None,
    compile: bool = False,
    tensorboard: bool = False,
    backbone: str | None = None,
    backbones: Path | str | None = None,
    pretrained_weights: Mapping[str, Tensor] | None = None,
    corrections: Changes | None = None,
    device: str = "auto",
    precision: str = "auto",
    progress: Progress = ignore_progress,
    elapsed_seconds: float = 0,
) -> Model:
    """Train in the run directory `out`, or resume the run there, and return the model.

    `init` is a model to fine-tune, such as "bundled", and `keep_attributes` preserves its
    attributes by replaying its images. `minutes` limits this call, less the `elapsed_seconds`
    before it; `kimg` limits the whole run, in thousands of images. `view` labels views with the
    bundled pizza regressor, and `view_model` with another one. `backbone` replaces the preset's
    timm network, and `backbones` is a directory of timm weights, for offline use.
    `pretrained_weights` replace the pretraining of the preset's classifier or retrieval model, and
    `corrections` replace those that the datasets store.

    An option that is None has its stored value in a resumed run. In a new run, `preset` defaults
    to "fast" and `seed` to 0.
    """
    budget = Budget.from_options(minutes, kimg, DEFAULT_MINUTES, elapsed_seconds)
    paths = [datasets] if isinstance(datasets, Path | str) else datasets
    opened, run_directory = [open_dataset(path) for path in paths], RunDirectory(Path(out))
    overrides = {"width": width, "batch": batch, "augment": augment, "mirror": mirror}
    with (
        init_distributed(device) as distributed,
        run_directory.acquire_lock() if distributed.is_main_process else nullcontext(),
        closing(TensorBoardLog(run_directory)) if tensorboard else nullcontext() as event_log,
    ):
        config = resolve_config(
            opened, run_directory, distributed, preset=preset, seed=seed, init=init, view=view,
            overrides=overrides | {"backbone": backbone}, keep_attributes=keep_attributes,
            view_model=view_model, device=device, precision=precision, accumulate=accumulate,
            compile=compile, backbones=backbones, pretrained_weights=pretrained_weights,
            corrections=corrections,
        )  # fmt: skip
        if not distributed.is_main_process:
            return run_training(config, budget)
        run_training(config, budget, progress, event_log)
    return load(run_directory.model_path, device=device, precision=precision)


def run_training(
    config: RunConfig,
    budget: Budget,
    progress: Progress = ignore_progress,
    event_log: TensorBoardLog | None = None,
) -> Model:
    """Start or resume the run that `config` describes. The caller holds its directory's lock."""
    configure_for_training(config.runtime)
    loading_progress = progress if config.is_resumed else budget.enforce(progress)
    if config.data.keep_attributes:
        config = add_replay_dataset(config, budget, loading_progress)
    trainer = GanTrainer(build_recipe(config, loading_progress), event_log)
    try:
        trainer.train(budget, progress)
    except OSError as error:
        raise FornoError(
            f"{config.run_directory.path} could not be written ({error}). The last checkpoint is "
            "intact: fix the cause, and run the same command to resume."
        ) from error
    return trainer.build_model()
