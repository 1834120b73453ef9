"""Rebuild the classifier that a model's generator was trained against."""

from collections.abc import Callable

import torch
from torch import Tensor

from forno.errors import FornoError
from forno.imaging.conversion import limit_resolution
from forno.models.gan import Model
from forno.nets.backbones import Backbone, WeightSource
from forno.nets.classifier import Classifier
from forno.nets.projected import (
    BACKBONE_STAGES,
    CLASSIFIER_STAGES,
    AttributeHead,
    FeatureNormalizer,
)
from forno.runtime.device import Runtime


def load_training_classifier(
    model: Model, runtime: Runtime, backbones: WeightSource = True
) -> Callable[[Tensor], Tensor] | None:
    """Return a function from images to N×A outputs, or None if the model holds no classifier.

    The outputs are logits for binary attributes and normalized values for the others.
    """
    if (stored := model.classifier) is None:
        return None
    output_count = model.conditions.content_slice.stop
    try:
        if not 32 <= stored.input_size <= 512:
            raise ValueError(f"input_size must be in [32, 512], got {stored.input_size}")
        if stored.recipe == "paper":
            classifier = Classifier(stored.backbone, stored.input_size, output_count, weights=False)
            classifier.load_state_dict(stored.tensors)
            classifier.to(runtime.device).backbone.freeze(runtime.dtype)
            return torch.no_grad()(classifier.forward)
        backbone = Backbone(stored.backbone, stored.input_size, BACKBONE_STAGES, backbones)
        normalizer = FeatureNormalizer(backbone.channels)
        head = AttributeHead(backbone.channels[CLASSIFIER_STAGES], output_count)
        modules = torch.nn.ModuleList([normalizer, head])
        modules.load_state_dict(stored.tensors)
    except (RuntimeError, TypeError, ValueError) as error:
        raise FornoError(f"The model's classifier is corrupt: {error}") from error
    modules.to(runtime.device)
    backbone.to(runtime.device).freeze(runtime.dtype)

    @torch.no_grad()
    def classify(images: Tensor) -> Tensor:
        images = limit_resolution(images, stored.size)
        with runtime.autocast():
            return head(normalizer(backbone(images))[CLASSIFIER_STAGES])

    return classify
