"""Identify a checkpoint of the MPG authors, and convert it to Forno's file of that kind."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from forno.attributes import VIEW_RANGES, Attribute, normalize_name, parse_names
from forno.data.dataset import check_attribute_names
from forno.errors import FornoError
from forno.importing.checkpoint import Checkpoint, read_checkpoint
from forno.importing.generator import build_paper_conditions, convert_generator
from forno.importing.resnets import convert_classifier, convert_regressor, infer_backbone
from forno.models.classifier import load_classifier_network, save_classifier
from forno.models.gan import Model, StoredClassifier
from forno.models.view_reader import load_view_reader, save_pooled_regressor
from forno.runtime.device import select_runtime
from forno.storage.weights import check_weights_path, wrap_load_errors

TOPPINGS = (
    "pepperoni", "bacon", "mushrooms", "onions", "peppers", "black_olives", "tomatoes",
    "fresh_basil", "arugula", "corn",
)  # fmt: skip
SCALE_UNITS = {"half-frame": 1.0, "frame": 2.0}  # multiples of Forno's unit
_UNSUPPORTED = {"txt_encoder": "their retrieval model", "netG": "a StackGAN2 or CookGAN baseline"}


@dataclass(frozen=True)
class Imported:
    kind: Literal["generator", "classifier", "view regressor"]
    attributes: tuple[str, ...]


def import_checkpoint(
    checkpoint: Path | str,
    out: Path | str,
    *,
    attributes: Sequence[str] | str | None = None,
    scale_unit: str = "half-frame",
    classifier: Path | str | None = None,
    view_model: Path | str | None = None,
    overwrite: bool = False,
) -> Imported:
    """Convert a generator, classifier or view regressor to the file `out`. No pickled code runs.

    `attributes` names the ingredients, in the checkpoint's order. `scale_unit` is the diameter
    that its scale of 1 means. `classifier` and `view_model` are the imported networks that a
    generator was trained against, for evaluation by the papers' protocol.
    """
    path, target = Path(checkpoint), Path(out)
    if scale_unit not in SCALE_UNITS:
        raise FornoError(f"scale_unit must be {' or '.join(SCALE_UNITS)}, got {scale_unit!r}.")
    if target.exists() and path.exists() and target.samefile(path):
        raise FornoError(f"{out} is the checkpoint itself. Choose another --out.")
    check_weights_path(target, overwrite)
    declared = None if attributes is None else _parse_ingredients(attributes)
    source, scale_factor = read_checkpoint(path), SCALE_UNITS[scale_unit]
    if {"g_ema", "label_encoder"} <= source.entries.keys():
        return _import_generator(source, target, declared, scale_factor, classifier, view_model)
    if "model" not in source.entries:
        contents = [name for key, name in _UNSUPPORTED.items() if key in source.entries]
        raise FornoError(
            f"Forno imports the MPG authors' generator, classifier and view regressor, and {path} "
            f"contains {contents[0] if contents else 'something else'}."
        )
    if classifier or view_model:
        raise FornoError(f"--classifier and --view-model need a generator, and {path} is not one.")
    return _import_resnet(source, target, declared, scale_factor)


def _import_generator(
    source: Checkpoint,
    target: Path,
    declared: Sequence[Attribute] | None,
    scale_factor: float,
    classifier: Path | str | None,
    view_model: Path | str | None,
) -> Imported:
    generator, stored = convert_generator(source), None
    ingredients = declared or _parse_ingredients(TOPPINGS)
    label_count = generator.config.label_count
    if classifier is not None:
        network, config, _ = load_classifier_network(Path(classifier))
        ingredients = declared or config.attributes
        if tuple(ingredients) != config.attributes or not all(a.is_binary for a in ingredients):
            raise FornoError(f"{classifier} must read the same yes/no attributes, in that order.")
        stored = StoredClassifier("paper", config.backbone, config.input_size, network.state_dict())
    has_view = label_count == len(ingredients) + len(VIEW_RANGES)
    if not has_view:
        _check_count(source, len(ingredients), label_count, " Omit the four view attributes.")
    if view_model is not None and not has_view:
        raise FornoError(f"{source.path} has no view control, so omit --view-model.")
    training: dict[str, Any] = {
        "imported": "mpg2021" if has_view else "mpg2020",
        **source.get_history(),
    }
    if view_model is not None:
        training["view_regressor"] = load_view_reader(view_model, device="cpu").fingerprint
    conditions = build_paper_conditions(ingredients, has_view, scale_factor)
    Model(generator, conditions, select_runtime("cpu"), training, stored).save(target)
    return Imported("generator", tuple(attribute.name for attribute in conditions.attributes))


def _import_resnet(
    source: Checkpoint, target: Path, declared: Sequence[Attribute] | None, scale_factor: float
) -> Imported:
    with wrap_load_errors(source.path):
        weights = source.get_tensors("model")
        if declared is None and "categories" in source.args:
            declared = _parse_ingredients(source.args["categories"])
    if not {"fc.bias", "layer1.0.conv2.weight", "layer1.0.conv3.weight"} <= weights.keys():
        raise FornoError(f"{source.path} contains neither a ResNet-50 nor a ResNeXt-101.")
    output_count, training = weights["fc.bias"].numel(), {"imported": "mpg", **source.get_history()}
    if output_count == len(VIEW_RANGES) and declared is None:
        with wrap_load_errors(source.path):
            regressor = convert_regressor(weights, scale_factor)
        save_pooled_regressor(target, regressor, infer_backbone(weights), training)
        return Imported("view regressor", tuple(VIEW_RANGES))
    ingredients = declared or _parse_ingredients(TOPPINGS)
    _check_count(source, len(ingredients), output_count)
    with wrap_load_errors(source.path):
        network, config = convert_classifier(weights, ingredients)
    save_classifier(target, config, network.state_dict(), training)
    return Imported("classifier", tuple(attribute.name for attribute in ingredients))


def _parse_ingredients(names: Sequence[str] | str) -> list[Attribute]:
    names = list(filter(None, map(normalize_name, parse_names(names))))
    if not names or len(set(names)) < len(names):
        raise FornoError("Give each attribute's name once.")
    check_attribute_names(names, reserved=VIEW_RANGES)
    return [Attribute(name) for name in names]


def _check_count(source: Checkpoint, name_count: int, expected: int, hint: str = "") -> None:
    if name_count != expected:
        raise FornoError(
            f"{source.path} has {expected} attributes, and there are {name_count} names. Give them "
            f"in order, as --attributes a,b,c.{hint}"
        )
