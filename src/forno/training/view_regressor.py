"""Train a view regressor on renders, and optionally adapt it to unlabelled real images."""

import copy
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from forno.attributes import VIEW_RANGES
from forno.data.dataset import open_dataset
from forno.errors import FornoError
from forno.imaging import geometry
from forno.imaging.augment import jitter_color
from forno.imaging.conversion import uint8_to_tensor
from forno.labelling.corrections import apply_corrections
from forno.models.view_reader import (
    ViewReader,
    load_view_reader,
    save_pooled_regressor,
    save_view_reader,
)
from forno.nets import view_regressor
from forno.nets.classifier import PAPER_INPUT_SIZE
from forno.nets.view_regressor import (
    PooledRegressor,
    RegressorConfig,
    ViewPrediction,
    ViewRegressor,
)
from forno.progress import Progress, ignore_progress
from forno.runtime.device import CPU, configure_for_training, select_runtime
from forno.runtime.rng import StepRNG, fork_seeded_rng
from forno.storage.weights import check_weights_path
from forno.training import auxiliary
from forno.training.datasets import select_views
from forno.training.losses import to_paper_units, view_loss
from forno.training.optimizers import Muon, make_adam, split_kernels
from forno.training.supervised import SupervisedTrainer

REAL_BATCH_SIZE = 6
MAX_ROTATION_DEGREES = 20
# Fractions of the budget:
FREEZE_NORMS_FRACTION = 0.6  # the noise of batch statistics limits the precision
PSEUDO_LABEL_FRACTION = 0.35  # earlier predictions on real images are too inaccurate


@dataclass(frozen=True)
class RegressorPreset(auxiliary.FineTuningPreset):
    """Unless it is `pooled`, `backbone_lr` is Muon's for all kernels, and `head_lr` is Adam's."""

    input_size: int = RegressorConfig.input_size
    backbone: str = RegressorConfig.backbone
    pooled: bool = False  # the 2021 paper's network, loss and augmentation


FAST = RegressorPreset("fast", 24, 0.015, 0.002)
PAPER = RegressorPreset(
    "paper", 64, 1e-4, 1e-4, input_size=PAPER_INPUT_SIZE, kimg=320,
    backbone="resnext101_32x8d.tv_in1k", pooled=True,
)  # fmt: skip


def train_view_reader(
    renders: Path | str,
    out: Path | str,
    *,
    photos: Path | str | None = None,
    preset: str | RegressorPreset = "fast",
    backbone: str | None = None,
    size: int | None = None,
    minutes: float | None = None,
    kimg: float | None = None,
    seed: int = 0,
    backbones: Path | str | None = None,
    device: str = "auto",
    precision: str = "auto",
    overwrite: bool = False,
    progress: Progress = ignore_progress,
    elapsed_seconds: float = 0,
) -> ViewReader:
    """Fit a regressor to the dataset `renders`, write it to `out`, and return it.

    Its `training["rmse"]` is measured on the held-out renders. The unlabelled dataset `photos`
    adds an equivariance loss: a known warp must change the prediction accordingly. `backbone`
    and `size` default to those of `preset`.
    """
    preset, budget = auxiliary.resolve_preset(preset, (FAST, PAPER), minutes, kimg, elapsed_seconds)
    if preset.pooled and photos is not None:
        raise FornoError(f"--preset {preset.name} trains on renders only: omit --photos.")
    backbone, size = backbone or preset.backbone, preset.input_size if size is None else size
    batch_size = preset.batch
    check_weights_path(output_path := Path(out), overwrite)
    dataset = apply_corrections(open_dataset(renders))
    views = select_views(dataset.attributes, dataset.labels)
    if views is None or views.isnan().any():
        raise FornoError(
            f"{renders} needs {', '.join(VIEW_RANGES)} for every image, as `forno render` gives."
        )
    train_rows, test_rows = np.flatnonzero(~dataset.held_out), np.flatnonzero(dataset.held_out)
    if not len(train_rows):
        raise FornoError(f"Every image in {renders} is held out.")
    runtime = select_runtime(device, precision)
    configure_for_training(runtime)
    with fork_seeded_rng(seed):
        network: PooledRegressor | ViewRegressor = (
            PooledRegressor(backbone, size, backbones)
            if preset.pooled
            else ViewRegressor(RegressorConfig(backbone, size), backbones)
        )
    network.to(runtime.device).train()
    rendered_images = dataset.pixels(size, budget.enforce(progress))
    if photos is not None:
        unlabelled = open_dataset(photos)
        real_images = unlabelled.pixels(size, budget.enforce(progress))
        real_rows = np.flatnonzero(~unlabelled.held_out)

    def compute_loss(step: int, fraction: float) -> Tensor:
        host_rng, rng = StepRNG(CPU, seed, step, 0), StepRNG(runtime.device, seed, step, 1)
        rows = train_rows[host_rng.integers(0, len(train_rows), batch_size).numpy()]
        images = uint8_to_tensor(runtime.to_device(torch.from_numpy(rendered_images[rows])))
        targets = runtime.to_device(views[rows])
        if isinstance(network, PooledRegressor):
            images, targets = augment_as_paper(images, targets, rng)
            with runtime.autocast():
                return to_paper_units(network(images) - targets).square().mean()
        images, targets = _augment_renders(images, targets, rng)
        if photos is not None and fraction > PSEUDO_LABEL_FRACTION:
            rows = real_rows[host_rng.integers(0, len(real_rows), REAL_BATCH_SIZE).numpy()]
            real = uint8_to_tensor(runtime.to_device(torch.from_numpy(real_images[rows])))
            with torch.no_grad(), runtime.autocast():
                pseudo_labels = geometry.clamp_view(network.eval()(real))
            real, pseudo_labels = _augment_real_images(real, pseudo_labels, rng)
            images, targets = torch.cat([images, real]), torch.cat([targets, pseudo_labels])
        is_flipped = rng.bernoulli(0.5, len(images))
        images = geometry.flip_images(images, is_flipped)
        targets = geometry.flip_view(targets, is_flipped)
        tint = rng.uniform(-0.12, 0.12, len(images), 3, 1, 1)
        with runtime.autocast():
            network.train(fraction < FREEZE_NORMS_FRACTION)
            return _regression_loss(network.predict(jitter_color(images, rng, 1.5) + tint), targets)

    if isinstance(network, PooledRegressor):
        optimizers = preset.make_optimizers(network.backbone, network.head)
    else:
        kernels, others = split_kernels(network)
        muon = Muon(kernels, preset.backbone_lr, 0.9, runtime.dtype)
        optimizers = [muon, make_adam(others, preset.head_lr, (0.9, 0.99))]
    task = "Training the view regressor"
    image_count = SupervisedTrainer(
        task, compute_loss, network, optimizers, batch_size, scored_count=len(test_rows)
    ).train(auxiliary.start_training_budget(budget), progress)

    names = [attribute.name for attribute in dataset.attributes if attribute.is_binary]
    training = {"preset": preset.name, "images": image_count, "seed": seed, "attributes": names}
    if len(test_rows):
        reader = ViewReader(copy.deepcopy(network), runtime, {})
        predicted = auxiliary.predict_until_deadline(
            lambda chunk: reader.read(rendered_images[chunk]), test_rows, budget, progress
        )
        rmse = np.sqrt(np.square(predicted - views[test_rows[: len(predicted)]].numpy()).mean(0))
        training["rmse"] = dict(zip(VIEW_RANGES, rmse.tolist(), strict=True))
    if isinstance(network, PooledRegressor):
        save_pooled_regressor(output_path, network, backbone, training)
    else:
        save_view_reader(output_path, network, training)
    return load_view_reader(output_path, device=device, precision=precision)


def _regression_loss(prediction: ViewPrediction, targets: Tensor) -> Tensor:
    """Supervise each cell's vote and boundary distance too, which is more sample-efficient."""
    predicted_distance = prediction.boundary_distance
    distance = geometry.compute_boundary_distance(targets, predicted_distance.shape[-1])[0]
    weights = view_regressor.compute_boundary_weights(distance / 1.5)
    errors = weights * (predicted_distance.flatten(1) - distance).abs()
    boundary = errors.sum() / weights.sum() / view_regressor.BOUNDARY_BAND
    votes = view_loss(prediction.coarse_view, targets) + 0.5 * view_loss(prediction.votes, targets)
    return view_loss(prediction.view, targets) + 0.4 * votes + 2 * boundary


def _jitter_views(views: Tensor, rng: StepRNG) -> Tensor:
    zoom, offset = rng.uniform(0.85, 1.25, len(views)), rng.uniform(-0.08, 0.08, len(views), 2)
    return geometry.clamp_view(geometry.transform_view(views, zoom, offset))


def augment_as_paper(images: Tensor, views: Tensor, rng: StepRNG) -> tuple[Tensor, Tensor]:
    """Zoom and translate each object, and rotate it about its center, which changes no label."""
    targets = _jitter_views(views, rng)
    angles = rng.uniform(-MAX_ROTATION_DEGREES, MAX_ROTATION_DEGREES, len(images)).deg2rad()
    # Points are complex numbers, so that one product rotates and scales them.
    grid = torch.view_as_complex(geometry.make_pixel_grid(images.shape[-1], images))
    source, target = (2 * torch.complex(v[:, 2], v[:, 3])[:, None, None] for v in (views, targets))
    factors = torch.polar(views[:, 1] / targets[:, 1], angles)[:, None, None]
    grid = torch.view_as_real((grid - target) * factors + source)
    return geometry.sample_grid(images, grid, "bilinear", "border"), targets


def _augment_renders(images: Tensor, views: Tensor, rng: StepRNG) -> tuple[Tensor, Tensor]:
    count, size, targets = len(images), images.shape[-1], _jitter_views(views, rng)
    # Resizing a wide image to a square makes its object taller than wide. Its angle is 0.
    is_stretched = (views[:, 0] < 15) & rng.bernoulli(0.2, count)
    sources = views.clone()
    sources[:, 0] = torch.where(is_stretched, rng.uniform(25, 48, count), views[:, 0])
    targets[:, 0] *= ~is_stretched
    images = geometry.warp_to_view(images, sources, targets)[0]
    downsampled = F.interpolate(images, 2 * size // 3, mode="bilinear", antialias=True)
    blurred = F.interpolate(downsampled, size, mode="bilinear")
    return torch.where(rng.bernoulli(0.5, count, 1, 1, 1), blurred, images), targets


def _augment_real_images(images: Tensor, views: Tensor, rng: StepRNG) -> tuple[Tensor, Tensor]:
    count = len(images)
    zoom, offset = rng.uniform(0.6, 1.3, count), rng.uniform(-0.2, 0.2, count, 2)
    targets = geometry.transform_view(views, zoom, offset)
    # A predicted angle near 0 is too uncertain to serve as the source of a change in angle.
    targets[:, 0] += rng.uniform(-8, 20, count) * ((views[:, 0] > 25) & rng.bernoulli(0.5, count))
    targets = geometry.clamp_view(targets)
    return geometry.warp_to_view(images, views, targets)[0], targets
