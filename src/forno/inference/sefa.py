"""SeFa: the style directions to which the generator is most sensitive (MPG 2021, appendix D)."""

import copy

import torch
import torch.nn.functional as F
from torch import Tensor

from forno.errors import FornoError
from forno.imaging.conversion import tensor_to_images
from forno.imaging.grid import ImageGrid, check_grid_shape
from forno.models.conditioning import Request
from forno.models.gan import Model
from forno.nets.layers import StyledConv, ToRGB
from forno.progress import Progress, ignore_progress


def compute_sefa_directions(model: Model) -> tuple[Tensor, Tensor]:
    """Return the eigenvalues, largest first, and their directions as rows.

    A direction spans the whole style: the label embedding, then w.
    """
    modules = model.require_mpg_generator("SeFa").modules()
    layers = [layer for layer in modules if isinstance(layer, StyledConv)]
    del layers[1]  # the authors leave out the first upsampling convolution
    weights = F.normalize(torch.cat([layer.affine.weight for layer in layers]).cpu().double())
    eigenvalues, eigenvectors = torch.linalg.eigh(weights.T @ weights)
    directions = eigenvectors.T.flip(0)
    # An eigenvector's sign is arbitrary, and would differ between machines.
    signs = directions.gather(1, directions.abs().argmax(1, keepdim=True)).sign()
    return eigenvalues.flip(0).float(), (directions * signs).float()


def sefa(
    model: Model,
    *,
    request: Request = (),
    directions: int = 3,
    steps: int = 11,
    reach: float = 5.0,
    seed: int = 0,
    truncation: float = 0.7,
    captions: bool = True,
    progress: Progress = ignore_progress,
) -> ImageGrid:
    """Shift one image's style from −`reach` to `reach` along each of the top `directions`."""
    check_grid_shape(directions, steps)
    eigenvalues, vectors = compute_sefa_directions(model)
    if directions > len(vectors):
        raise FornoError(f"This model has {len(vectors)} directions, not {directions}.")
    if not 0 < reach <= 100:
        raise FornoError(f"reach must be in (0, 100], got {reach:g}.")
    values = model.resolve_requests([request], [seed])
    w, noise = model.sample_latents([seed]), model.sample_noise([seed])
    shift = torch.zeros(vectors.shape[1], device=model.runtime.device)
    shifted_model = copy.copy(model)
    shifted_model.generator = copy.deepcopy(model.generator)  # the caller's model gets no hooks
    for layer in shifted_model.generator.modules():
        if isinstance(layer, StyledConv | ToRGB):
            layer.affine.register_forward_pre_hook(lambda _, styles: styles[0] + shift)
    images, texts = [], []
    for index in range(directions):
        for step in range(steps):
            offset = reach * (2 * step / (steps - 1) - 1)
            shift.copy_(offset * vectors[index])
            images += tensor_to_images(shifted_model.synthesize(values, w, noise, truncation))
            texts.append(f"#{index + 1} ({eigenvalues[index]:.1f}): {offset:+.2g}")
            progress("Generating", len(images) / (directions * steps))
    return ImageGrid(images, texts if captions else [], steps)
