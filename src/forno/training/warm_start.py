"""Initialize a run from a parent model, at another size or width, or with other attributes."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor, nn

from forno.attributes import Attribute
from forno.errors import FornoError
from forno.models.conditioning import Conditions
from forno.models.gan import Model, load, resolve_model
from forno.models.view_reader import load_view_reader
from forno.nets.generator import Generator, GeneratorConfig
from forno.runtime.distributed import DistributedContext
from forno.storage.migrations import FIRST_BUNDLED_FINGERPRINT
from forno.storage.model_paths import BUNDLED_NAME, is_bundled_name
from forno.storage.run_directory import RunDirectory
from forno.storage.weights import compute_fingerprint
from forno.training.presets import MpgPreset

NEW_BLOCK_GAIN = 0.1  # so that a model with added blocks starts near its parent's output
# The tensors of the prior that have a row per attribute, and what their products are added to.
PRIOR_BIASES = {"prior.regression": "prior.means", "prior.class_logits": "prior.logits"}


def find_parent(
    init: Model | Path | str | None,
    stored_name: str | None,
    run_directory: RunDirectory,
    distributed: DistributedContext,
) -> tuple[Model | None, str | None]:
    """Return the parent and its name. A resumed run, which has a `stored_name`, needs no `init`."""
    was_bundled = stored_name in (BUNDLED_NAME, FIRST_BUNDLED_FINGERPRINT)
    if init and (isinstance(init, Model) or not is_bundled_name(init)):
        model = resolve_model(init, device="cpu")
        return model, compute_fingerprint(model.generator)
    name = BUNDLED_NAME if init and not was_bundled else stored_name
    if name is None:
        return None, None
    path = run_directory.model_path
    parent = distributed.broadcast_result(lambda: _load_as_parent(path))
    if not (parent or init or was_bundled):
        raise FornoError(f"{path} is missing or corrupt: repeat --init to resume.")
    return parent or load(device="cpu"), name


def _load_as_parent(path: Path) -> Model | None:
    """A resumed run needs only its parent's architecture and metadata, which its own model has."""
    with suppress(FornoError):  # a corrupt model file is rewritten from the checkpoint
        if path.exists() and "parent" in (model := load(path, device="cpu")).training:
            model.training = model.training["parent"]
            return model
    return None


def adapt_preset(preset: MpgPreset, parent: Model, requested_width: int | None) -> MpgPreset:
    """Return `preset` with the parent's width, and with pizza views if the parent has them."""
    width = parent.require_mpg_generator("--init").config.channels[0]
    if requested_width and requested_width < width:
        raise FornoError(f"The model given as --init has width {width}: --width cannot be less.")
    pizza = preset.pizza or has_bundled_view_regressor(parent)
    return replace(preset, width=requested_width or width, pizza=pizza)


def has_bundled_view_regressor(model: Model) -> bool:
    fingerprint = model.training.get("view_regressor")
    return bool(fingerprint) and fingerprint == load_view_reader(device="cpu").fingerprint


def adapt_generator_config(
    parent: Model, new: GeneratorConfig, conditions: Conditions
) -> GeneratorConfig:
    """Return the parent's architecture with the resolution and at least the width of `new`."""
    old = parent.require_mpg_generator("--init").config
    for name, is_ablated in (
        ("encoder", new.encoder not in ("many", old.encoder)),
        ("mapping_layers", old.mapping_layers and not new.mapping_layers),
    ):
        if is_ablated:
            raise FornoError(
                f"init has {name}={getattr(old, name)}, "
                f"but the preset requires {name}={getattr(new, name)}."
            )
    has_map = old.has_coordinate_map or (new.has_coordinate_map and not parent.conditions.has_view)
    channels = (old.channels + new.channels[len(old.channels) :])[: len(new.channels)]
    if new.channels[0] > channels[0]:
        channels = tuple(map(max, channels, new.channels))
    label_count = conditions.content_slice.stop if has_map else len(conditions.attributes)
    return replace(old, channels=channels, label_count=label_count, has_coordinate_map=has_map)


@torch.no_grad()
def copy_parent_weights(generator: Generator, conditions: Conditions, parent: Model) -> None:
    """Copy every weight that the parent has. Attributes are matched by name."""
    source, target, old = parent.generator.state_dict(), generator.state_dict(), parent.conditions
    for name, weight in target.items():
        if name not in source:
            if name.endswith(("to_rgb.weight", "coordinate_conv.weight")):
                weight.mul_(NEW_BLOCK_GAIN)
            elif name.startswith("code_inputs"):
                weight.zero_()
        elif name.startswith("prior"):  # one with another component count is about to be refitted
            if name not in PRIOR_BIASES and weight.shape == source[name].shape:
                weight.copy_(source[name])
        elif not (name.startswith("encoders") and name.endswith("weight")):
            _copy_leading_channels(name, weight, source[name])
    pairs = match_attributes(
        conditions.attributes[: generator.config.label_count],
        old.attributes[: parent.generator.config.label_count],
    )
    for name in target.keys() & source.keys():
        if name in PRIOR_BIASES and target[name].shape[1] == source[name].shape[1]:
            for index, old_index in pairs:
                slope = source[name][old_index] / old.scale[old_index]
                target[name][index] = slope * conditions.scale[index]
                offset = conditions.center[index] - old.center[old_index]
                target[PRIOR_BIASES[name]] += slope * offset
        if name.startswith("encoders") and name.endswith("weight"):
            for index, old_index in pairs:  # the normalization of a value depends on its dataset
                slope = source[name][:, old_index] / old.scale[old_index]
                offset = conditions.center[index] - old.center[old_index]
                target[name][:, index] = slope * conditions.scale[index]
                target[name.replace("weight", "bias")] += slope * offset


def copy_parent_classifier(
    classifier: nn.Module, conditions: Conditions, parent: Model, backbone: str
) -> None:
    """Copy the hidden layer, and the outputs of binary attributes with the same name."""
    stored, attributes = parent.classifier, conditions.attributes[conditions.content_slice]
    if not stored or (stored.recipe, stored.backbone) != ("fast", backbone):
        return
    for name, weight in classifier.state_dict().items():
        if name.startswith("stage_convs"):
            weight.copy_(stored.tensors[f"1.{name}"])
            continue
        for index, parent_index in match_attributes(attributes, parent.attributes):
            if attributes[index].is_binary:
                weight[index] = stored.tensors[f"1.{name}"][parent_index]


def _copy_leading_channels(name: str, target: Tensor, source: Tensor) -> None:
    """The weights from any added channels start at zero, so the output is unchanged."""
    if name.endswith("weight"):
        target[: len(source)] = 0
    if name.endswith("to_rgb.weight"):  # its gain depends on the fan-in, and is not demodulated
        source = source * (target.shape[1] / source.shape[1]) ** 0.5
    target[tuple(map(slice, source.shape))] = source


def match_attributes(new: Sequence[Attribute], old: Sequence[Attribute]) -> list[tuple[int, int]]:
    """Return the indices in `new` and in `old` of the attributes with equal name and kind."""
    indices = {(attribute.name, attribute.kind): index for index, attribute in enumerate(old)}
    return [(i, indices[a.name, a.kind]) for i, a in enumerate(new) if (a.name, a.kind) in indices]
