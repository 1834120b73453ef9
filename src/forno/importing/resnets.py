"""The authors' classifier and view regressor: torchvision networks with a new last layer."""

from collections.abc import Mapping, Sequence
from functools import partial

from torch import Tensor

from forno.attributes import Attribute
from forno.models.classifier import ClassifierConfig
from forno.nets.classifier import PAPER_INPUT_SIZE, Classifier
from forno.nets.view_regressor import PooledRegressor
from forno.storage.weights import build_with_weights

IMAGE_SIZE = 256  # of Pizza10


def infer_backbone(weights: Mapping[str, Tensor]) -> str:
    """Return timm's name for whichever of the authors' two choices this is."""
    is_grouped = weights["layer1.0.conv2.weight"].shape[1] == 8
    return "resnext101_32x8d.tv_in1k" if is_grouped else "resnet50.tv_in1k"


def convert_classifier(
    weights: Mapping[str, Tensor], ingredients: Sequence[Attribute]
) -> tuple[Classifier, ClassifierConfig]:
    attributes, count = tuple(ingredients), len(ingredients)
    sizes, normalization = (PAPER_INPUT_SIZE, IMAGE_SIZE), ((0.0,) * count, (1.0,) * count)
    config = ClassifierConfig(infer_backbone(weights), *sizes, attributes, *normalization)
    return build_with_weights(config.build, _rename_weights(weights)), config


def convert_regressor(weights: Mapping[str, Tensor], scale_factor: float) -> PooledRegressor:
    """Their scale times `scale_factor` is Forno's."""
    build = partial(PooledRegressor, infer_backbone(weights), PAPER_INPUT_SIZE, False)
    network = build_with_weights(build, _rename_weights(weights))
    for weight in network.head.requires_grad_(False).parameters():
        weight[1] *= scale_factor
    return network


def _rename_weights(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {
        f"head.{name[3:]}" if name.startswith("fc.") else f"backbone.network.{name}": tensor
        for name, tensor in weights.items()
    }
