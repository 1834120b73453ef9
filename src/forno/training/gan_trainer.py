"""Run a recipe in the training loop, and keep its run directory up to date."""

import logging
import math
import time
from collections.abc import Mapping
from dataclasses import asdict, replace
from functools import partial
from typing import Any

from torch import Tensor

from forno.errors import FornoError
from forno.models.gan import Model
from forno.progress import Progress
from forno.runtime.distributed import DistributedContext
from forno.runtime.rng import fork_seeded_rng
from forno.storage.weights import wrap_load_errors
from forno.training.attribute_boost import AttributeBoost
from forno.training.budget import CLOSING_SECONDS, TIMEOUT_MESSAGE, Budget
from forno.training.checkpoint import Checkpointer, collect_tensors
from forno.training.loop import Trainer, TrainingState
from forno.training.monitor import Monitor, make_sample_grid
from forno.training.recipes.base import Recipe
from forno.training.tensorboard import TensorBoardLog

MAX_RETRIES = 2
# Time reserved for the last sample grid and metrics: in steps, and as a fraction of the budget.
REPORT_STEPS, MAX_REPORT_FRACTION = 8, 0.1
SHORT_REPORT_SECONDS = 2  # for a run that has seen fewer images than its report would generate

logger = logging.getLogger("forno")


class GanTrainer(Trainer):
    task = "Training, {kimg:.1f} kimg"

    def __init__(self, recipe: Recipe, event_log: TensorBoardLog | None = None) -> None:
        super().__init__(recipe, recipe.optimizers, recipe.config.batch_size)
        self.recipe, self.config, self.event_log = recipe, recipe.config, event_log
        self.run_directory, self.distributed = self.config.run_directory, self.config.distributed
        settings = replace(self.config, data=recipe.sampler.config).get_settings()
        self.checkpointer = Checkpointer(self.run_directory, settings, self.distributed)
        self.checkpoint_seconds = 0.0  # the longest save or restore so far
        self.attribute_boost = AttributeBoost(recipe)
        with fork_seeded_rng(self.config.seed):  # building a backbone consumes random numbers
            self.monitor = Monitor(recipe)

    def train(self, budget: Budget, progress: Progress) -> None:
        """Initialize or resume the run, and train until `budget` ends."""
        is_resumed, preset = self.restore_checkpoint(), self.config.preset
        if self.distributed.is_main_process:
            logger.info(
                "%s %s on %s (%s, width %d, batch %d).",
                f"Resuming at {self.state.images / 1000:.1f} kimg:" if is_resumed else "Training",
                preset.name, self.recipe.sampler.store, self.config.runtime, preset.width,
                preset.batch,
            )  # fmt: skip
        if not is_resumed:
            checkpointer = replace(self.checkpointer, distributed=DistributedContext())
            initialize = partial(self.recipe.initialize, budget, checkpointer=checkpointer)
            self.distributed.run_on_main_process(initialize, progress)
            self.save_checkpoint()
            if self.distributed.world_size > 1:
                self.restore_checkpoint()  # every rank starts from the main process's state
        if budget.seconds < math.inf:
            _ = self.monitor.real_features  # computed now, as it could overrun the deadline later
        first_step = self.state.step
        self.run_steps(budget.take_fraction(1).reserve(CLOSING_SECONDS), progress)
        if not self.state.step:
            raise FornoError(TIMEOUT_MESSAGE)
        if self.distributed.is_main_process and self.state.step == first_step:
            # The previous process may have been killed between the checkpoint and the model.
            self.build_model().save(self.run_directory.model_path)

    def train_step(self, fraction: float, budget: Budget) -> Mapping[str, Tensor]:
        if budget.images <= self.batch_size:  # a run's only step must not fall within a warmup
            fraction = 0.5
        micro_batches = self.recipe.sample_micro_batches(self.state.retries, self.state.step)
        with self.attribute_boost.scale_updates(self.state.step):
            return self.recipe.train_step(micro_batches, self.state.step, fraction)

    def save(self, losses: Mapping[str, float], budget: Budget) -> None:
        """Write the checkpoint and the model, then the samples and metrics that `budget` allows."""
        self.save_checkpoint()
        model = self.build_model()
        model.save(self.run_directory.model_path)
        report_budget = budget.reserve(2 * self.checkpoint_seconds + self.step_seconds)
        if self.state.images < self.monitor.image_count:
            seconds = SHORT_REPORT_SECONDS if self.get_used_fraction(budget) == 1 else 0
            report_budget = Budget(min(seconds, report_budget.remaining_seconds))
        samples = make_sample_grid(model, report_budget)
        self.run_directory.write_samples(self.state.images, samples)
        metrics = self.monitor.compute_metrics(self.get_used_fraction(budget) == 1, report_budget)
        progress = math.floor(1000 * self.get_used_fraction(budget)) / 1000  # 1 only at the end
        entry = {**asdict(self.state), **losses, **metrics, "progress": progress}
        self.run_directory.append_log({name: round(value, 4) for name, value in entry.items()})
        if self.event_log:
            self.event_log.write(entry, samples)
        if metrics:
            self.monitor.report_metrics(model)

    def recover(self, failure_count: int) -> None:
        if failure_count > MAX_RETRIES:
            raise FornoError(
                f"The loss was non-finite in {failure_count} attempts on {self.config.runtime}. "
                f"{self.run_directory.path} holds the last finite checkpoint."
            )
        retry_count = self.state.retries + 1
        self.restore_checkpoint()
        self.state.retries = retry_count
        logger.warning("The loss was non-finite. Rolling back to step %d.", self.state.step)

    def estimate_closing_seconds(self, budget: Budget) -> float:
        report_seconds = min(REPORT_STEPS * self.step_seconds, MAX_REPORT_FRACTION * budget.seconds)
        # A save checks and writes the checkpoint, and writes and reloads the model.
        return self.step_seconds + 4 * self.checkpoint_seconds + report_seconds

    def save_checkpoint(self) -> None:
        start_time, tensors = time.monotonic(), collect_tensors(self.recipe, self.optimizers)
        self.checkpointer.save("position", asdict(self.state), tensors)
        self.checkpoint_seconds = max(self.checkpoint_seconds, time.monotonic() - start_time)

    def restore_checkpoint(self) -> bool:
        """Load the last checkpoint, and return whether there is one."""
        start_time = time.monotonic()
        state = self.checkpointer.restore("position", self.recipe, self.optimizers)
        self.checkpoint_seconds = max(self.checkpoint_seconds, time.monotonic() - start_time)
        with wrap_load_errors(self.run_directory.checkpoint_path):
            self.state = TrainingState(**state or {})
        return state is not None

    def build_model(self) -> Model:
        """Return a model of the current EMA generator."""
        recipe, config = self.recipe, self.config
        recipe.generator_ema.update_w_avg()
        training: dict[str, Any] = {
            "preset": config.preset.name,
            "seed": config.seed,
            "photos": recipe.sampler.real_count,
            "images": self.state.images,
            "minutes": round(self.state.seconds / 60, 1),
            "view_regressor": config.view_reader.fingerprint if config.view_reader else None,
        }
        if config.data.keep_attributes:
            training["replayed"] = len(recipe.sampler) - recipe.sampler.real_count
        if config.parent:
            training["parent"] = dict(config.parent.training)
        conditions, classifier = recipe.sampler.conditions, recipe.export_classifier()
        return Model(recipe.generator_ema, conditions, config.runtime, training, classifier)
