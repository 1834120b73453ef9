"""Grids in which attributes or the latent vary along each axis (MPG 2021, appendix B)."""

from dataclasses import dataclass, field

import numpy as np

from forno.attributes import find_attribute_index, normalize_name
from forno.data.categories import get_class_names
from forno.errors import FornoError
from forno.imaging.conversion import tensor_to_images
from forno.imaging.grid import ImageGrid, check_grid_shape, format_caption
from forno.models.conditioning import Request
from forno.models.gan import Model
from forno.progress import Progress, ignore_progress

STYLE_AXIS, SEED_AXIS = "@style", "@seed"


@dataclass
class _AxisPoint:
    values: dict[str, float] = field(default_factory=dict)
    latent: tuple[int, int, float] | None = None  # two seeds, and the weight of the second


def traverse(
    model: Model,
    across: str,
    down: str | None = None,
    *,
    request: Request = (),
    steps: int = 7,
    rows: int = 5,
    seed: int = 0,
    truncation: float = 1.0,
    captions: bool = True,
    progress: Progress = ignore_progress,
) -> ImageGrid:
    """Vary `across` in `steps` columns and `down` in `rows` rows. Without `down`, return one row.

    An axis is a comma-separated list of `NAME` (its whole range), `NAME=FROM:TO`, a category
    (its classes), `style` (interpolate from `seed` to the next), `style=SEED:SEED` or `seed`
    (a new seed at each step). Other inputs are those of `generate` for `request` and `seed`.
    """
    check_grid_shape(rows if down else 1, steps)
    x_axis = _parse_axis(model, across, steps, seed)
    y_axis = _parse_axis(model, down, rows, seed) if down else [_AxisPoint()]
    if x_axis[0].values.keys() & y_axis[0].values.keys() or (x_axis[0].latent and y_axis[0].latent):
        raise FornoError(f"The axes {across!r} and {down!r} must vary different inputs.")
    fixed = model.values(request, seed=seed)
    images, texts = [], []
    for y in y_axis:
        for x in x_axis:
            changed, latent = y.values | x.values, y.latent or x.latent
            w, noise = model.interpolate_latents(*(latent or (seed, seed, 0)))
            cell_request = model.conditions.apply_changes(fixed, changed)
            values = model.resolve_requests([cell_request], [seed])
            images += tensor_to_images(model.synthesize(values, w, noise, truncation))
            parts = [format_caption(model.attributes, changed), latent and _format_latent(*latent)]
            texts.append(", ".join(filter(None, parts)))
            progress("Traversing", len(images) / (len(y_axis) * steps))
    return ImageGrid(images, texts if captions else [], steps)


def _parse_axis(model: Model, text: str, steps: int, seed: int) -> list[_AxisPoint]:
    points = [_AxisPoint() for _ in range(steps)]
    names = [attribute.name for attribute in model.attributes]
    for term in text.split(","):
        name, _, range_text = term.partition("=")
        name = normalize_name(name)
        # An attribute or category named "style" or "seed" takes precedence over those axes.
        classes = None if name in names else get_class_names(model.attributes).get(name)
        latent_axis = None if classes or name in names else f"@{name.removeprefix('@')}"
        if range_text and (classes or latent_axis == SEED_AXIS):
            raise FornoError(f"The axis {name} takes no range, got {term!r}.")
        if latent_axis == SEED_AXIS:
            for index, point in enumerate(points):
                point.latent = (seed + index, seed + index, 0)
        elif latent_axis == STYLE_AXIS:
            first, second = _parse_range(term, int) if range_text else (seed, seed + 1)
            for point, weight in zip(points, np.linspace(0, 1, steps).tolist(), strict=True):
                point.latent = (int(first), int(second), weight)
        elif classes:
            for point, x in zip(points, np.linspace(0, len(classes) - 1, steps), strict=True):
                point.values |= {c: max(0, 1 - abs(x - i)) for i, c in enumerate(classes)}
        else:
            attribute = model.attributes[find_attribute_index(name, model.attributes)]
            limits = _parse_range(term, float) if range_text else (attribute.low, attribute.high)
            for limit in limits:
                model.conditions.validate_request({name: limit})
            for point, value in zip(points, np.linspace(*limits, steps).tolist(), strict=True):
                point.values[attribute.name] = value
    return points


def _parse_range(term: str, number_type: type[float]) -> tuple[float, float]:
    try:
        start, end = map(number_type, term.partition("=")[2].split(":"))
    except ValueError:
        hint = "such as angle=0:60, or two integer seeds as in style=3:8"
        raise FornoError(f"An axis takes NAME=FROM:TO, {hint}, not {term!r}.") from None
    return start, end


def _format_latent(first_seed: int, second_seed: int, weight: float) -> str:
    if weight in (0, 1):
        return f"seed {second_seed if weight else first_seed}"
    return f"{weight:.0%} to seed {second_seed}"
