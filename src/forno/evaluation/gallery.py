"""The image grids of a report."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from PIL import Image

from forno.evaluation.bench import Evaluator, Sample
from forno.imaging.grid import format_caption, make_image_grid
from forno.inference.sefa import sefa
from forno.inference.traversal import STYLE_AXIS, traverse
from forno.models.gan import Model

COLUMN_COUNT, MAX_TRAVERSALS = 8, 16
FULL_GRIDS_COUNT = 200  # with a smaller sample, full traversals would take most of the time
Grids = dict[str, Image.Image]


def render_grids(evaluator: Evaluator, sample: Sample, report: Mapping[str, Any]) -> Grids:
    """Return the grids by name. They hold no real image, because reports are shared."""
    model, generate = evaluator.model, evaluator.generate_images
    names = [attribute.name for attribute in model.attributes]
    binary = [attribute for attribute in model.attributes if attribute.is_binary]
    values, closest = sample.values[: 2 * COLUMN_COUNT], report["memorisation"]["closest"]
    captions = [format_caption(binary, dict(zip(names, row, strict=True))) for row in values]
    grids = {
        "generated": make_image_grid(generate(values, range(len(values))), captions, COLUMN_COUNT)
    }
    images = generate(sample.values, [pair["picture"] for pair in closest])
    captions = [f"{pair['distance']:.3g} from {pair['file']}" for pair in closest]
    grids["closest"] = make_image_grid(images, captions, len(closest))
    images, captions = [], []
    for request in report["variety"]["requests"][:3]:
        values = np.tile(list(request["request"].values()), (COLUMN_COUNT, 1))
        images += generate(values, range(COLUMN_COUNT))
        captions += [request["name"]] * COLUMN_COUNT
    grids["variety"] = make_image_grid(images, captions, COLUMN_COUNT)
    return grids | _render_traversals(model, evaluator.seed, len(sample.values) >= FULL_GRIDS_COUNT)


def _render_traversals(model: Model, seed: int, is_full: bool) -> Grids:
    step_count, row_count, sefa_step_count = (9, 4, 11) if is_full else (3, 2, 3)
    # Start from the medians, because a sampled value may be too extreme to show the subject.
    continuous = [model.attributes[column] for column in model.conditions.continuous_indices]
    medians = zip(continuous, model.conditions.quantiles.median(1).values.tolist(), strict=True)
    request = {a.name: min(max(median, a.low), a.high) for a, median in medians}
    make_grid = partial(
        traverse, model, request=request, steps=step_count, rows=row_count, seed=seed
    )
    names = dict.fromkeys(a.category or a.name for a in model.attributes)
    axes = [name for name in names if not set(name) & set(",=")]  # separators in an axis string
    across, down = (axes[0], STYLE_AXIS) if axes else (STYLE_AXIS, None)
    if len(axes) > 1:
        down = "angle" if model.conditions.has_view and across != "angle" else axes[1]
    grids = {"independence": make_grid(across, down).render()}
    grids["sefa"] = sefa(model, request=request, steps=sefa_step_count, seed=seed).render()
    if rows := [make_grid(name) for name in axes[:MAX_TRAVERSALS]]:
        images = [image for row in rows for image in row.images]
        grids["sweeps"] = make_image_grid(images, [c for r in rows for c in r.captions], step_count)
    return grids
