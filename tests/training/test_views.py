import numpy as np
import pytest
import torch
from helpers.datasets import draw_disc, write_discs
from hypothesis import given, settings
from hypothesis import strategies as st

import forno
from forno import FornoError
from forno.attributes import VIEW_RANGES, Attribute
from forno.data.dataset import write_metadata
from forno.imaging.augment import jitter_position
from forno.imaging.conversion import uint8_to_tensor
from forno.imaging.geometry import (
    compute_boundary_distance,
    compute_visible_fraction,
    make_coordinate_map,
    warp_to_view,
)
from forno.progress import ignore_progress
from forno.runtime.device import CPU, select_runtime
from forno.runtime.rng import StepRNG
from forno.training.sampler import TrainingSampler

hypothesis_settings = settings(derandomize=True, max_examples=25, deadline=None)
shifts = st.floats(-0.1, 0.1)
whole_views = st.tuples(st.floats(0, 70), st.floats(1, 1.5), shifts, shifts)  # all in the frame
any_views = st.tuples(*(st.floats(*span) for span in VIEW_RANGES.values()))


def render_disc(view, size=64):
    return uint8_to_tensor(torch.tensor(np.asarray(draw_disc(view, "white", "black", size)))[None])


def compute_iou(a, b):
    return float((a & b).sum() / (a | b).sum())


@hypothesis_settings
@given(whole_views, any_views)
def test_a_warped_disc_is_the_disc_of_the_target_view(source, target):
    views = torch.tensor([source]), torch.tensor([target])
    moved, visible = warp_to_view(render_disc(source, 128), *views)
    assert compute_iou(moved > 0.01, render_disc(target, 128) > 0) > 0.92
    assert float(compute_visible_fraction(*views)) == pytest.approx(float(visible.mean()), abs=0.02)


@hypothesis_settings
@given(any_views)
def test_the_coordinate_map_and_the_boundary_distance_match_the_disc(view):
    expected = render_disc(view, 128)[0, 0] > 0
    assert compute_iou(make_coordinate_map(torch.tensor([view]), 128)[0, 1] > 0, expected) > 0.93
    assert (
        compute_iou(
            compute_boundary_distance(torch.tensor([view]), 128)[0].view(128, 128) < 0, expected
        )
        > 0.93
    )


@hypothesis_settings
@given(whole_views)
def test_the_boundary_distances_gradients_match_finite_differences(view):
    view = torch.tensor([view], dtype=torch.float64)
    distance, gradients = compute_boundary_distance(view, 64)
    on_boundary = distance.abs() < 0.003
    for column, step in enumerate(1e-6 * torch.eye(4)):
        numeric = (compute_boundary_distance(view + step, 64)[0] - distance) / 1e-6
        torch.testing.assert_close(
            numeric[on_boundary], gradients[on_boundary][:, column], atol=1e-4, rtol=0.1
        )


def test_object_noise_moves_with_the_object():
    object_noise = torch.randn(1, 2, 12, 12)
    here, there = (
        make_coordinate_map(torch.tensor([[40, 1.5, dx, 0]]), 32, object_noise)
        for dx in (0.0, 0.25)
    )
    torch.testing.assert_close(here[..., :-8], there[..., 8:], atol=1e-4, rtol=0)


def test_labels_move_with_flips_warps_and_shifts(tmp_path):
    dataset = forno.open_dataset(write_discs(tmp_path / "d", 32, 64, views=True))
    sampler = TrainingSampler([dataset], None, ignore_progress)
    batch = sampler.sample(64, StepRNG(CPU, 0), select_runtime("cpu"), warp_fraction=0.5)
    moved, offsets = jitter_position(batch.images, StepRNG(CPU, 1), 0.1)
    masks = jitter_position(batch.visibility_mask, StepRNG(CPU, 1), 0.1)[0][:, 0] > 0
    views = batch.view + torch.nn.functional.pad(offsets, (2, 0))
    for image, view, inside in zip(moved, views.tolist(), masks, strict=True):
        colored = (image[0] - image[2]).abs() > 0.75
        assert compute_iou(colored, (render_disc(view)[0, 0] > 0) & inside) > 0.85
    assert batch.view[:, 1].max() > 2.5  # far beyond any training image's scale


@pytest.mark.slow
def test_a_regressor_learns_another_object(tmp_path, backbones):
    data = write_discs(tmp_path / "discs", 270, views=True)
    options = {"size": 48, "kimg": 2.4, "backbones": backbones, "photos": data}
    reader = forno.train_view_reader(data, tmp_path / "discs.safetensors", **options)
    fresh = forno.open_dataset(write_discs(tmp_path / "fresh", 50, views=True, seed=1))
    error = np.abs(reader.read(fresh.pixels()) - fresh.labels[:, -4:]).mean(0)
    assert (error < 0.6 * fresh.labels[:, -4:].std(0)).all()
    assert list(reader.training["rmse"]) == list(VIEW_RANGES)
    with pytest.raises(FornoError, match="--overwrite"):
        forno.train_view_reader(data, tmp_path / "discs.safetensors", **options)


def test_a_regressor_needs_view_labels(discs, tmp_path):
    with pytest.raises(FornoError, match="angle, scale, dx, dy"):
        forno.train_view_reader(discs, tmp_path / "r.safetensors")


def write_constant_labels(directory, attributes, value=0):
    dataset = forno.open_dataset(write_discs(directory, 8))
    write_metadata(directory, dataset.files, attributes, np.full((8, len(attributes)), value))
    return directory


@pytest.fixture
def train(backbones, tmp_path):
    def call(data, **options):
        sizes = {"kimg": 0.008, "width": 16, "batch": 4, "backbones": backbones}
        return forno.train(data, tmp_path / "run", **sizes, **options)

    return call


PIZZA = ["pepperoni", "bacon", "onions", "peppers", "corn"]
SALAD = ["tomatoes", "bacon", "onions", "peppers", "corn"]


@pytest.mark.parametrize(
    ("names", "options", "has_view"),
    [
        (PIZZA, {}, False),
        (PIZZA, {"preset": "pizza"}, True),
        (PIZZA, {"preset": "mpg2021"}, True),
        (PIZZA, {"preset": "pizza", "view": False}, False),
        (SALAD, {"preset": "pizza"}, False),
        ([], {"view": True}, True),
    ],
)
@pytest.mark.slow
def test_only_pizza_gets_views_by_default(train, tmp_path, names, options, has_view):
    model = train(write_constant_labels(tmp_path / "data", list(map(Attribute, names))), **options)
    assert [a.name for a in model.attributes] == names + list(VIEW_RANGES) * has_view
    assert ('"view"' in (tmp_path / "run/log.jsonl").read_text()) == has_view


def test_a_dataset_with_its_own_views_needs_no_regressor(train, tmp_path):
    model = train(write_discs(tmp_path / "data", 8, views=True))
    assert model.conditions.has_view
    assert model.generate({"dx": -0.5}) != model.generate({"dx": 0.5})


@pytest.mark.slow
def test_a_column_that_only_shares_a_views_name_is_never_replaced(train, tmp_path):
    data = write_constant_labels(tmp_path / "data", [Attribute("scale", "number")], 40)
    with pytest.raises(FornoError, match="'scale'"):
        train(data, view=True)
    (attribute,) = train(data).attributes
    assert attribute.name == "scale" and 3 < attribute.low <= 40 <= attribute.high
