"""Measure view control: the regressor on real images, and a model's view errors and realism.

python benchmarks/views.py DATASET --judge SECOND_REGRESSOR [--model M] [--sheet ellipses.png]
"""

import argparse
import json

import numpy as np
from forno.data.images import resize_to_square
from PIL import Image, ImageDraw

import forno
from forno.attributes import VIEW_RANGES
from forno.evaluation.bench import open_bench
from forno.evaluation.conditional import get_training_views
from forno.imaging.grid import make_image_grid
from forno.metrics.distances import make_frechet_distance

WIDE_RANGE = np.array([[0, 1.1, -0.3, -0.3], [65, 2.6, 0.3, 0.3]])


def name_view_values(values):
    return dict(zip(VIEW_RANGES, values.astype(float).round(4).tolist(), strict=True))


def compute_rmse(error):
    return name_view_values(np.sqrt(np.square(error).mean(0)))


def measure_warp_error(regressor, images_uint8, rng):
    """Zoom and shift images with Pillow, and compare the predicted change with the true one."""
    size, before = images_uint8.shape[1], regressor.read(images_uint8)
    zooms, shifts = (
        rng.uniform(0.75, 1.25, len(images_uint8)),
        rng.uniform(-0.15, 0.15, (len(images_uint8), 2)),
    )
    warped = []
    for image, zoom, shift in zip(images_uint8, zooms, shifts, strict=True):
        left, top = size * (0.5 - (0.5 + shift) / zoom)
        matrix = (1 / zoom, 0, left, 0, 1 / zoom, top)
        warped.append(
            Image.fromarray(image).transform(
                (size, size),
                Image.Transform.AFFINE,
                matrix,
                Image.Resampling.BICUBIC,
                fillcolor="gray",
            )
        )
    expected = np.hstack([before[:, :1], before[:, 1:] * zooms[:, None]]) + np.pad(
        shifts, [(0, 0), (2, 0)]
    )
    low, high = np.array(list(VIEW_RANGES.values())).T
    error = regressor.read(np.stack(warped)) - expected.clip(low, high)
    is_visible = before[:, 1] <= 2.2  # most of the boundary is in the frame
    return {
        "photos": len(images_uint8),
        "true change": compute_rmse(expected.clip(low, high) - before),
        "error": compute_rmse(error),
        "photos with scale up to 2.2": int(is_visible.sum()),
        "error on those": compute_rmse(error[is_visible]),
    }


def draw_ellipses(regressor, images_uint8):
    images, views = [], regressor.read(images_uint8)
    for image, (angle, scale, dx, dy) in zip(images_uint8, views, strict=True):
        images.append(Image.fromarray(image).resize((128, 128)))
        x, y, radius_x = 64 + 128 * dx, 64 + 128 * dy, 32 * scale
        radius_y = radius_x * np.cos(np.radians(angle))
        ImageDraw.Draw(images[-1]).ellipse(
            [x - radius_x, y - radius_y, x + radius_x, y + radius_y], outline="cyan"
        )
    return make_image_grid(images, [f"{v[0]:.0f} deg, {v[1]:.2f}" for v in views], 10)


def measure_view_errors(evaluator, regressors, values):
    batches = np.array_split(np.arange(len(values)), -(-len(values) // 32))
    images = (image for indices in batches for image in evaluator.generate_images(values, indices))
    images_uint8 = np.stack([resize_to_square(image, evaluator.reference.size) for image in images])
    errors = {
        name: regressor.read(images_uint8) - values[:, evaluator.model.conditions.view_slice]
        for name, regressor in regressors.items()
    }
    return {
        name: {
            "rmse": compute_rmse(error),
            "mean absolute": name_view_values(np.abs(error).mean(0)),
        }
        for name, error in errors.items()
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("--judge", required=True, help="a regressor that took no part in training")
    parser.add_argument("--model")
    parser.add_argument("--sheet", help="an image file for the ellipses of 40 held-out images")
    args = parser.parse_args()
    rng, dataset = np.random.default_rng(0), forno.open_dataset(args.dataset)
    regressor, judge = forno.load_view_reader(), forno.load_view_reader(args.judge)
    held_out = dataset.pixels()[dataset.held_out]
    if args.sheet:
        draw_ellipses(regressor, held_out[:40]).save(args.sheet)

    evaluator = open_bench(args.dataset, args.model)
    view_slice = evaluator.model.conditions.view_slice
    real_values = evaluator.requests(len(held_out))
    real_values[:, view_slice] = regressor.read(held_out)
    wide = real_values.copy()
    wide[:, view_slice] = rng.uniform(*WIDE_RANGE, (len(wide), 4))

    # The paper's c-FID: one attribute is fixed at ten values, the others within 1σ.
    views = np.stack(list(get_training_views(evaluator.model).values()), 1)
    one_sigma = views.mean(0) + np.outer([-1, 1], views.std(0))
    base = real_values[:64].copy()
    base[:, view_slice] = rng.uniform(*one_sigma, (len(base), 4))
    distance = make_frechet_distance(evaluator.reference.features)

    def score_fixed_views(ranges):
        distances = {}
        for index, name in enumerate(VIEW_RANGES):
            samples = evaluator.sweep_attribute(
                base, view_slice.start + index, np.linspace(*ranges[:, index], 10), [], ""
            )
            distances[name] = round(np.mean([distance(sample.features) for sample in samples]), 1)
        return distances

    regressors = {"training regressor": regressor, "judge": judge}
    result = {
        "regressor on held-out renders": regressor.training["rmse"],
        "judge on held-out renders": judge.training["rmse"],
        "regressor on warped images": measure_warp_error(regressor, held_out, rng),
        "real views": measure_view_errors(evaluator, regressors, real_values),
        "wide range": measure_view_errors(evaluator, regressors, wide),
        "mean ± 1σ": one_sigma.round(2).tolist(),
        "conditional distance, mean ± 1σ": score_fixed_views(one_sigma),
        "conditional distance, wide range": score_fixed_views(WIDE_RANGE),
    }
    print(json.dumps(result, indent=2, ensure_ascii=False))


if __name__ == "__main__":
    main()
