"""A photo inverted into a model's latent space, and its edits."""

import math
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor

from forno.attributes import VIEW_RANGES
from forno.data.categories import get_class_names
from forno.data.photos import check_fit
from forno.data.regions import RegionalAmount, split_into_cells
from forno.editing.compositing import (
    Box,
    composite_layer,
    crop_box,
    make_difference_layer,
    warp_photo,
)
from forno.editing.framing import crop_frame, find_frame
from forno.editing.layers import add_pieces, remove_pieces
from forno.editing.perceptual_loss import PerceptualLoss
from forno.editing.projector import Latents, project_image
from forno.imaging.conversion import image_to_tensor, tensor_to_images
from forno.imaging.geometry import make_object_mask
from forno.models.attribute_samples import SAMPLE_VIEW
from forno.models.blending import project_masks
from forno.models.conditioning import Request
from forno.models.gan import Model
from forno.models.predictor import Predictor
from forno.models.segmenter import Segmenter, get_segmenter
from forno.progress import Progress, ignore_progress

MAX_LAYER_SIZE = 1024


class Inversion:
    """`original` is the photo's `frame` at the model's size, and `values` are its attributes.

    It is immutable, and so thread-safe.
    """

    def __init__(
        self, original: Image.Image, frame: Box, model: Model, latents: Latents,
        has_known_view: bool, backbones: Path | str | None,
    ) -> None:  # fmt: skip
        self.original, self.frame = original, frame
        self._model, self._latents, self._backbones = model, latents, backbones
        values = model.conditions.to_dict(latents.values[0])
        self.values = {a.name: a.clamp(values[a.name]) for a in model.attributes}
        self._reconstruction = self._synthesize({})
        self._view = model.conditions.select_view(self._resolve({})) if has_known_view else None

    def __repr__(self) -> str:
        return f"<Inversion: {self.original.width} px>"

    def render(self, changes: Request = (), *, surroundings: bool = False) -> Image.Image:
        """Return `original` with `changes`. With no change, return the reconstruction."""
        if changes := self._find_changes(changes):
            return self._edit(self.original, Box(), changes, surroundings)
        return tensor_to_images(self._reconstruction)[0]

    def apply(
        self, photo: Image.Image, changes: Request = (), *, surroundings: bool = False
    ) -> Image.Image:
        """Return the inverted `photo` with `changes`, at its own size.

        If the view is known, attributes change only the object, unless `surroundings` is true.
        """
        return self._edit(
            photo.convert("RGB"), self.frame, self._find_changes(changes), surroundings
        )

    def _find_changes(self, request: Request) -> dict[str, float]:
        changes = self._model.conditions.validate_request(request)
        return {
            name: value
            for name, value in changes.items()
            if not math.isclose(value, self.values[name], rel_tol=1e-6)
        }

    @torch.no_grad()
    def _edit(
        self, photo: Image.Image, frame: Box, changes: dict[str, float], surroundings: bool
    ) -> Image.Image:
        if self._view is None:
            return self._redraw(photo, frame, changes, None)
        content = {name: value for name, value in changes.items() if name not in VIEW_RANGES}
        segmenters = {
            name: None if surroundings else find_piece_segmenter(self._model, name, self._backbones)
            for name in content
        }
        redrawn = {name: value for name, value in content.items() if not segmenters[name]}
        photo = self._redraw(photo, frame, redrawn, None if surroundings else self._view)
        # Removals come first, so that they cannot erase what is added.
        for name in sorted(content, key=lambda name: content[name] - self.values[name]):
            if segmenter := segmenters[name]:
                photo = self._edit_pieces(photo, frame, segmenter, self.values[name], content[name])
        if content == changes:
            return photo
        plain = {name: float(value) for name, value in changes.items()}
        view = self._resolve(plain)[:, self._model.conditions.view_slice]
        source, target = frame.locate_object(self._view), frame.locate_object(view)
        return warp_photo(photo, source, target, self._synthesize(plain), frame)

    def _edit_pieces(
        self, photo: Image.Image, frame: Box, segmenter: Segmenter, before: float, after: float
    ) -> Image.Image:
        assert self._view is not None
        box = frame.locate_object(self._view, 1 / math.cos(math.radians(SAMPLE_VIEW["angle"])))
        width = round((box.right - box.left) * photo.width)
        image = crop_box(photo, box, min(max(width, segmenter.size), MAX_LAYER_SIZE))
        region = segmenter.radius < 1
        if isinstance(after, RegionalAmount):
            view = torch.tensor([[*SAMPLE_VIEW.values()]])
            region = project_masks([after.rasterize()], view, segmenter.size)[0, 0] > 0.3
        if after > before:
            return composite_layer(photo, add_pieces(image, segmenter, region, after - before), box)
        return composite_layer(
            photo, remove_pieces(image, segmenter, region, 1 - after / before), box
        )

    def _redraw(
        self, photo: Image.Image, frame: Box, changes: dict[str, float], view: Tensor | None
    ) -> Image.Image:
        """Transfer the change in the generator's output to `photo`, within any `view`'s object."""
        if not changes:
            return photo
        plain = {name: v for name, v in changes.items() if not isinstance(v, RegionalAmount)}
        after = background = self._synthesize(plain)
        for mask, amounts in split_into_cells(changes):
            weights = project_masks([mask], self._view, self._model.size)
            after = after + weights * (self._synthesize(plain | amounts) - background)
        layer = make_difference_layer(self._reconstruction, after, frame)
        if view is not None:  # attributes correlate with the background, which was not requested
            layer = layer.multiply(make_object_mask(view, self._model.size))
        return composite_layer(photo, layer, frame)

    def _resolve(self, changes: dict[str, float]) -> Tensor:
        values = self._model.conditions.apply_changes(self.values, changes)
        return self._model.resolve_requests([values], [0])

    def _synthesize(self, changes: dict[str, float]) -> Tensor:
        images = self._model.synthesize(
            self._resolve(changes), self._latents.w, self._latents.noise
        )
        return images.clamp(-1, 1).cpu()


def find_piece_segmenter(model: Model, name: str, backbones: Path | str | None) -> Segmenter | None:
    """Return the segmenter of the attribute `name`, if that consists of pieces on the object."""
    if not any(a.name == name and a.is_binary and not a.category for a in model.attributes):
        return None
    segmenter = get_segmenter(model, name, backbones)
    return segmenter if segmenter.has_pieces else None


@torch.inference_mode(False)
@torch.enable_grad()
def invert(
    model: Model,
    photo: Image.Image,
    *,
    predictor: Predictor | None = None,
    known: Request = (),
    fit: str = "crop",
    draft: bool = False,
    progress: Progress = ignore_progress,
) -> Inversion:
    """Find the attributes, latents and noise of `photo`. The model's weights do not change.

    `known` overrides the predictor. A view in it refers to the central square that `fit` selects.
    `draft` fits the latents only roughly, which suffices to add or remove pieces.
    """
    model.require_mpg_generator("Editing")
    check_fit(fit)
    known = model.conditions.validate_request(known)
    progress("Reading the photo", 0)
    predictor, photo = predictor or Predictor(model), photo.convert("RGB")
    frame = find_frame(photo, fit, predictor if known.keys().isdisjoint(VIEW_RANGES) else None)
    original = crop_frame(photo, frame, model.size)
    prediction = predictor.read([original])[0]
    values = {
        a.name: round(prediction[a.name]) if a.is_binary else a.clamp(prediction[a.name])
        for a in predictor.attributes
    }
    for names in get_class_names(predictor.attributes).values():
        best = max(names, key=lambda name: (name not in known, prediction[name]))
        values |= {name: float(name == best) for name in names}
    values = model.conditions.apply_changes(values, known)
    target = image_to_tensor(original).to(model.runtime.device)
    latents = project_image(
        model, PerceptualLoss(model, target, predictor.backbones), values, progress, draft
    )
    has_known_view = model.conditions.has_view and VIEW_RANGES.keys() <= values.keys()
    return Inversion(original, frame, model, latents, has_known_view, predictor.backbones)
