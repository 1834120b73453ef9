"""A trained conditional GAN: generation, saving and loading."""

import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from PIL import Image

from forno.attributes import Attribute
from forno.data.regions import RegionalAmount
from forno.errors import FornoError
from forno.imaging.conversion import image_to_tensor, tensor_to_images
from forno.imaging.geometry import make_object_mask
from forno.models.blending import project_masks, synthesize_cells
from forno.models.conditioning import Conditions, Request
from forno.nets.generator import Generator, GeneratorConfig
from forno.runtime.device import Runtime, select_runtime
from forno.runtime.rng import derive_seed
from forno.storage.model_paths import resolve_model_path
from forno.storage.weights import cast_kernels_to_half, load_weights, save_weights, wrap_load_errors

if TYPE_CHECKING:
    from forno.nets.stacked import StackedGenerator

_LATENT_STREAM, _NOISE_STREAM, _VALUE_STREAM = range(3)  # independent random streams
BATCH_PIXELS = {"cpu": 2**16}  # larger batches overflow the CPU's cache, and are slower


@dataclass(frozen=True)
class StoredClassifier:
    """The classifier that the generator was trained against. Only evaluation needs it."""

    recipe: str
    backbone: str
    input_size: int
    tensors: Mapping[str, torch.Tensor]
    size: int | None = None  # of its training images, if the model's are larger


class Model:
    """A generator with its attributes. `training` records how it was trained."""

    def __init__(
        self,
        generator: "Generator | StackedGenerator",
        conditions: Conditions,
        runtime: Runtime,
        training: Mapping[str, Any],
        classifier: StoredClassifier | None = None,
    ) -> None:
        self.classifier = classifier
        self.generator = generator.to(runtime.device).requires_grad_(False).eval()
        self.conditions, self.runtime, self.training = conditions, runtime, training

    def __repr__(self) -> str:
        return f"<Model: {self.size} px, {len(self.attributes)} attributes, {self.runtime}>"

    @property
    def attributes(self) -> tuple[Attribute, ...]:
        return self.conditions.attributes

    @property
    def size(self) -> int:
        """The width and height of the images, in pixels."""
        return self.generator.config.size

    def require_mpg_generator(self, purpose: str) -> Generator:
        """Return the generator for a `purpose` that needs MPG's layers, or reject a baseline."""
        if not isinstance(self.generator, Generator):
            raise FornoError(
                f"{purpose} needs an MPG generator, and this model is a text-to-image baseline."
            )
        return self.generator

    def values(self, request: Request = (), *, seed: int = 0) -> dict[str, float]:
        """Return every attribute of the image that `generate` makes for this request."""
        return self.conditions.to_dict(self.resolve_requests([request], [seed])[0])

    @torch.inference_mode()
    def generate(
        self,
        request: Request = (),
        *,
        seed: int = 0,
        truncation: float = 1.0,
        mix_seed: int | None = None,
        mix_from: int = 32,
    ) -> Image.Image:
        """Generate the image that this request and seed determine.

        `truncation` below 1 moves the latent towards the mean. With `mix_seed`, the layers of
        `mix_from` pixels and finer take that seed's latent (style mixing).
        """
        w = self.sample_latents([seed])
        if mix_seed is not None:
            generator = self.require_mpg_generator("Style mixing")
            resolutions = [4 << level for level in range(len(generator.blocks))]
            if mix_from not in resolutions:
                raise FornoError(
                    f"Styles can be mixed from one of {resolutions} px, not {mix_from}."
                )
            w = generator.mix_styles(
                w, self.sample_latents([mix_seed]), 2 * resolutions.index(mix_from)
            )
        # Always a batch of one: kernels round differently for other batch sizes.
        return tensor_to_images(self._synthesize_requests([request], [seed], w, truncation))[0]

    def generate_masks(
        self,
        request: Request = (),
        *,
        seed: int = 0,
        backbones: Path | str | None = None,
        **style: Any,
    ) -> dict[str, Image.Image]:
        """Return the mask of each requested binary attribute, and with views of the "object"."""
        from forno.models.segmenter import get_segmenter  # it imports timm

        image = image_to_tensor(self.generate(request, seed=seed, **style))
        view, masks = self.conditions.select_view(self.resolve_requests([request], [seed])), {}
        if view is not None:
            masks["object"] = make_object_mask(view, self.size) > 0
        binary_names = {attribute.name for attribute in self.attributes if attribute.is_binary}
        for name, value in self.conditions.validate_request(request).items():
            if name in binary_names and value:
                masks[name] = get_segmenter(self, name, backbones).predict_mask(image, view)
                if isinstance(value, RegionalAmount):
                    masks[name] &= project_masks([value.rasterize()], view, self.size) > 0
        return {name: Image.fromarray(m[0, 0].numpy()).convert("L") for name, m in masks.items()}

    def generate_batch(
        self,
        requests: Sequence[Request],
        *,
        seeds: Iterable[int] | None = None,
        truncation: float = 1.0,
    ) -> torch.Tensor:
        """Return N×3×H×W float32 images in [0, 1], on the CPU. `seeds` defaults to 0 to N − 1.

        Image i equals `generate(requests[i], seed=seeds[i])` up to rounding.
        """
        if isinstance(requests, str) or not isinstance(requests, Sequence):
            raise FornoError("requests must be a list that has one request for each image.")
        try:
            seeds = list(map(operator.index, range(len(requests)) if seeds is None else seeds))
        except TypeError:
            raise FornoError("seeds must be a list of integers, one for each request.") from None
        if len(seeds) != len(requests):
            raise FornoError(f"There are {len(requests)} requests, but {len(seeds)} seeds.")
        images = torch.empty(len(requests), 3, self.size, self.size)
        batch_size = max(1, BATCH_PIXELS.get(self.runtime.device.type, 2**21) // self.size**2)
        for start in range(0, len(requests), batch_size):
            rows = slice(start, start + batch_size)
            w = self.sample_latents(seeds[rows])
            images[rows] = self._synthesize_requests(requests[rows], seeds[rows], w, truncation)
        return images.add_(1).div_(2).clamp_(0, 1)

    @torch.inference_mode()
    def _synthesize_requests(
        self, requests: Sequence[Request], seeds: Sequence[int], w: torch.Tensor, truncation: float
    ) -> torch.Tensor:
        pairs = zip(requests, _make_rngs(seeds, _VALUE_STREAM), strict=True)
        cells, noise = (
            [self.conditions.resolve_cells(*pair) for pair in pairs],
            self.sample_noise(seeds),
        )
        if not any(masks for _, masks in cells):
            return self.synthesize(torch.cat([values for values, _ in cells]), w, noise, truncation)
        return torch.cat([
            synthesize_cells(self, *cell, w[[i]], [maps[[i]] for maps in noise], truncation)
            for i, cell in enumerate(cells)
        ])  # fmt: skip

    def resolve_requests(self, requests: Sequence[Request], seeds: Sequence[int]) -> torch.Tensor:
        """Return N×A values: each request, completed as `generate` does for its seed."""
        pairs = zip(requests, _make_rngs(seeds, _VALUE_STREAM), strict=True)
        return torch.stack([self.conditions.resolve_request(*pair) for pair in pairs])

    def fill_unknown(self, values: torch.Tensor, seeds: Sequence[int]) -> torch.Tensor:
        """Replace NaN among N×A `values`, as `resolve_requests` does, but without validation."""
        pairs = zip(values, _make_rngs(seeds, _VALUE_STREAM), strict=True)
        return torch.stack([self.conditions.fill_unknown(*pair) for pair in pairs])

    def sample_latents(self, seeds: Sequence[int]) -> torch.Tensor:
        """Return the seeds' latents w, N×z_dim."""
        z_dim, rngs = self.generator.config.z_dim, _make_rngs(seeds, _LATENT_STREAM)
        z = torch.cat([torch.randn(1, z_dim, generator=rng) for rng in rngs])
        return self.generator.map_latents(z.to(self.runtime.device))

    def sample_noise(self, seeds: Sequence[int]) -> list[torch.Tensor]:
        """Return the seeds' noise maps, which hold the rest of an image's randomness."""
        samples = [self.generator.sample_noise(1, rng) for rng in _make_rngs(seeds, _NOISE_STREAM)]
        return [torch.cat(maps).to(self.runtime.device) for maps in zip(*samples, strict=True)]

    def interpolate_latents(
        self, first: int, second: int, fraction: float
    ) -> tuple[torch.Tensor, list[torch.Tensor]]:
        """Return the latent and noise at `fraction` of the way from one seed's to another's."""
        # One seed at a time, as in `generate`: kernels round differently for other batches.
        w = self.sample_latents([first]).lerp(self.sample_latents([second]), fraction)
        # The mean of two noise maps has less variance than either, which would blur the midpoint.
        norm = math.hypot(1 - fraction, fraction) if first != second else 1
        noise = self.sample_noise([first, second])
        return w, [maps[:1].lerp(maps[1:], fraction) / norm for maps in noise]

    @torch.inference_mode()
    def synthesize(
        self,
        values: torch.Tensor,
        w: torch.Tensor,
        noise: Sequence[torch.Tensor],
        truncation: float = 1.0,
        **options: Any,
    ) -> torch.Tensor:
        """Generate N×3×size×size images from N×A `values`, latents `w` and `noise` maps."""
        check_truncation(truncation)
        if truncate := getattr(self.generator, "truncate", None):
            w, noise = truncate(w, noise, truncation)
        else:
            w = self.generator.w_avg.lerp(w, truncation)
        values, dtype = values.to(self.runtime.device), self.runtime.dtype
        return self.conditions.run_generator(self.generator, values, w, noise, dtype, **options)

    def save(self, path: Path | str) -> None:
        """Write the model as one safetensors file."""
        family = "generator" if isinstance(self.generator, Generator) else "stacked"
        header: dict[str, Any] = {
            family: asdict(self.generator.config),
            "attributes": [asdict(attribute) for attribute in self.attributes],
            "has_view": self.conditions.has_view,
            "training": dict(self.training),
        }
        tensors = self.conditions.get_tensors() | self.generator.state_dict(prefix="generator.")
        # A baseline's text encoder can be most of the file.
        tensors |= {k: v.half() for k, v in tensors.items() if k.startswith("generator.text.")}
        if stored := self.classifier:
            header["classifier"] = {k: v for k, v in vars(stored).items() if k != "tensors"}
            weights = cast_kernels_to_half(stored.tensors)
            tensors |= {f"classifier.{name}": weight for name, weight in weights.items()}
        save_weights(Path(path), "model", header, tensors)


def check_truncation(truncation: float) -> None:
    if not 0 <= truncation <= 2:
        raise FornoError(f"Truncation must be from 0 to 2, not {truncation:g}.")


def load(path: Path | str | None = None, *, device: str = "auto", precision: str = "auto") -> Model:
    """Load a model file, a run directory, a Hugging Face repository or the bundled pizza model."""
    path = resolve_model_path(path)
    header, tensors = load_weights(path, "model")
    with wrap_load_errors(path):
        generator = _build_generator(header, sum(tensor.numel() for tensor in tensors.values()))
        names = generator.state_dict()
        generator.load_state_dict({name: tensors.pop(f"generator.{name}") for name in names})
        classifier = None
        if "classifier" in header:
            keys = [name for name in tensors if name.startswith("classifier.")]
            weights = {name.removeprefix("classifier."): tensors.pop(name) for name in keys}
            classifier = StoredClassifier(**header["classifier"], tensors=weights)
        attributes = tuple(Attribute(**attribute) for attribute in header["attributes"])
        conditions = Conditions(attributes, header["has_view"], **tensors)
        has_map = isinstance(generator, Generator) and generator.config.has_coordinate_map
        label_count = conditions.content_slice.stop if has_map else len(attributes)
        if generator.config.label_count != label_count:
            raise ValueError("its attributes do not match its generator")
        training = dict(header["training"])
    return Model(generator, conditions, select_runtime(device, precision), training, classifier)


def resolve_model(model: Model | Path | str | None, *, device: str = "auto") -> Model:
    """Return `model` if it is loaded already, and otherwise `load` it."""
    return model if isinstance(model, Model) else load(model, device=device)


def _build_generator(header: Mapping[str, Any], stored_count: int) -> Any:
    config: Any
    build: Callable[[Any], Any]
    if fields := header.get("stacked"):
        from forno.nets import stacked  # it imports timm, which would double every start-up

        config = stacked.StackedConfig(**{**fields, "token_counts": tuple(fields["token_counts"])})
        build = stacked.StackedGenerator
    else:
        fields = header["generator"]
        config = GeneratorConfig(**{**fields, "channels": tuple(fields["channels"])})
        build = Generator
    if config.min_parameter_count > stored_count:
        raise ValueError("it claims larger networks than it holds")
    with torch.random.fork_rng([]):
        return build(config)


def _make_rngs(seeds: Sequence[int], stream: int) -> list[torch.Generator]:
    return [torch.Generator().manual_seed(derive_seed(seed, stream)) for seed in seeds]
