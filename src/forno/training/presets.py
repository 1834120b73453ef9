"""Named hyperparameters. Each recipe has a subclass of `Preset` with only the fields it uses."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar, Literal, Self

import torch

from forno.errors import FornoError
from forno.models.conditioning import Conditions
from forno.nets.backbones import DEFAULT_BACKBONE
from forno.nets.classifier import PAPER_BACKBONE
from forno.nets.generator import EncoderKind, GeneratorConfig
from forno.runtime.device import Runtime

PRESET_TYPES: dict[str, type["Preset"]] = {}
"""The subclass for each value of `recipe`."""


@dataclass(frozen=True)
class Preset:
    """The fields of every recipe. A `width` or `batch` of None is selected for the device."""

    recipe: ClassVar[str]  # the key in `RECIPES`, which checkpoints store
    mixed_resolution: ClassVar[bool] = False  # whether the recipe uses images below the full size

    name: str
    width: int | None = 512  # channels of the low-resolution layers
    batch: int | None = None
    z_dim: int = 100  # in the MPG generator, also the size of w and of the label embeddings
    backbone: str = PAPER_BACKBONE
    mirror: bool = True
    oversample_rare_labels: bool = False

    def __init_subclass__(cls) -> None:
        if "recipe" in vars(cls):
            PRESET_TYPES[cls.recipe] = cls

    def with_sizes(self, width: int | None, batch: int | None) -> Self:
        """Return a copy with those of `width` and `batch` that are not None."""
        for name, value, low, high in (("width", width, 4, 1024), ("batch", batch, 2, 4096)):
            if value is not None and not low <= value <= high:
                raise FornoError(f"--{name} must be in [{low}, {high}], got {value}.")
        return replace(self, width=width or self.width, batch=batch or self.batch)

    def with_default_sizes(self, runtime: Runtime) -> Self:
        is_slow = runtime.device.type == "cpu" and runtime.dtype == torch.float32
        width, batch = (256, 32) if runtime.device.type == "cuda" else (96 if is_slow else 128, 12)
        return replace(self, width=self.width or width, batch=self.batch or batch)


@dataclass(frozen=True)
class MpgPreset(Preset):
    """The fields of every recipe that trains the MPG generator."""

    full_width_up_to: int = 64  # a resolution; each higher one halves the channel count
    mapping_layers: int = 8
    mapping_lr_multiplier: float = 0.01
    encoder: EncoderKind = "many"
    style_mixing: float = 0  # probability per batch
    attribute_weight: float = 1
    pizza: bool = False  # use the bundled view regressor if the attributes are pizza toppings

    def make_generator_config(self, size: int, conditions: Conditions) -> GeneratorConfig:
        assert self.width is not None
        resolutions = [4 << level for level in range(size.bit_length() - 2)]
        # The fast convolution kernels process 16 channels at a time.
        widths = [16 * math.ceil(self.width * self.full_width_up_to / r / 16) for r in resolutions]
        return GeneratorConfig(
            channels=tuple(min(self.width, width) for width in widths),
            label_count=len(conditions.attributes),
            z_dim=self.z_dim,
            embedding_dim=self.z_dim,
            mapping_layers=self.mapping_layers,
            mapping_lr_multiplier=self.mapping_lr_multiplier,
            encoder=self.encoder,
        )


@dataclass(frozen=True)
class ProjectedPreset(MpgPreset):
    recipe = "fast"
    mixed_resolution = True

    width: int | None = None
    z_dim: int = 64
    backbone: str = DEFAULT_BACKBONE
    oversample_rare_labels: bool = True
    full_width_up_to: int = 16
    mapping_layers: int = 2
    mapping_lr_multiplier: float = 0.1
    full_edges: bool = True
    attribute_weight: float = 1.2  # of the sum over attributes; the papers use their mean
    negative_label_weight: float = 1  # in the generator's attribute loss
    transformer: str | None = None  # a second backbone for the discriminator
    head_width: int = 64
    generator_lr_multiplier: float = 1
    discriminator_lr_multiplier: float = 1  # for the heads
    lr_schedule: Literal["decay", "constant"] = "decay"  # also controls the view loss weight
    init_warmup_fraction: float = 0.25  # of the budget: the longest that a parent stays frozen
    view_warp_fraction: float = 1 / 3  # of each batch, warped to uniformly sampled views
    # Without views, generate from codes and reconstruct real images. A checkpoint may lack it.
    code_prior: bool = False
    semantic_backbone: str | None = None  # a ViT whose tokens the reconstructions also match

    def make_generator_config(self, size: int, conditions: Conditions) -> GeneratorConfig:
        """The view is an input as a coordinate map, not as labels."""
        return replace(
            super().make_generator_config(size, conditions),
            label_count=conditions.content_slice.stop,
            has_coordinate_map=conditions.has_view,
            full_edges=self.full_edges,
        )


@dataclass(frozen=True)
class StyleGan2Preset(MpgPreset):
    recipe = "paper"

    batch: int | None = 8
    z_dim: int = 256
    unconditional: bool = True  # the discriminator's two branches
    conditional: bool = False
    mismatch_weight: float = 1
    view_weight: float = 1
    augment: bool = False  # adaptive discriminator augmentation
    ema_ramp_up: bool = False  # start with a short half-life. A checkpoint may lack this field.

    def __post_init__(self) -> None:
        if not (self.unconditional or self.conditional):
            raise FornoError("At least one of unconditional and conditional must be True.")


@dataclass(frozen=True)
class StackGanPreset(Preset):
    recipe = "stackgan"

    cycle_weight: float = 0


@dataclass(frozen=True)
class AttnGanPreset(Preset):
    recipe = "attngan"


_FAST = ProjectedPreset("fast", code_prior=True, semantic_backbone="vit_small_patch16_224.dino")
_LONG = replace(_FAST, name="long", transformer="vit_tiny_patch16_224.augreg_in21k_ft_in1k")
_POLISH = replace(_LONG, name="polish", head_width=112, negative_label_weight=0.15)
_FINISH = replace(
    _POLISH, name="finish", attribute_weight=0.7, lr_schedule="constant",
    generator_lr_multiplier=0.5, discriminator_lr_multiplier=2,
)  # fmt: skip
_MPG2021 = StyleGan2Preset("mpg2021", pizza=True, ema_ramp_up=True)
_MPG2020 = StyleGan2Preset("mpg2020", conditional=True, style_mixing=0.9, ema_ramp_up=True)

PRESETS: dict[str, Preset] = {
    preset.name: preset
    for preset in (
        _FAST,
        replace(_FAST, name="pizza", pizza=True),
        _LONG,
        _POLISH,
        _FINISH,
        replace(_FAST, name="fast-no-mapping", mapping_layers=0),
        replace(_FAST, name="fast-no-sle", encoder="one"),
        replace(_FAST, name="fast-no-sle-star", encoder="cat_z"),
        replace(_FAST, name="fast-no-cr", attribute_weight=0),
        _MPG2021,
        replace(_MPG2021, name="mpg2021-no-msmae", encoder="one"),
        replace(_MPG2021, name="mpg2021-no-msmae-star", encoder="cat_z"),
        replace(_MPG2021, name="mpg2021-no-ar", attribute_weight=0, view_weight=0),
        _MPG2020,
        replace(_MPG2020, name="mpg2020-no-mapping", mapping_layers=0),
        replace(_MPG2020, name="mpg2020-no-sle", encoder="one"),
        replace(_MPG2020, name="mpg2020-no-sle-star", encoder="cat_z"),
        replace(_MPG2020, name="mpg2020-no-cr", attribute_weight=0),
        replace(_MPG2020, name="mpg2020-no-uncond", unconditional=False),
        StackGanPreset("stackgan2", batch=24),
        StackGanPreset("cookgan", batch=24, cycle_weight=1),
        AttnGanPreset("attngan", batch=20),
    )
}


def get_preset(name: str) -> Preset:
    if name not in PRESETS:
        raise FornoError(f"Unknown preset {name!r}. The presets are: {', '.join(PRESETS)}.")
    return PRESETS[name]
