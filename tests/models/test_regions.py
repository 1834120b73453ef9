"""Attributes by region."""

import pickle
from types import SimpleNamespace

import numpy as np
import pytest
from helpers.categories import build_categorical_model
from helpers.datasets import draw_disc
from helpers.models import build_painting_model, build_untrained_model
from PIL import Image

from forno import Attribute, FornoError
from forno.attributes import VIEW_RANGES
from forno.data.regions import RegionalAmount

COLORS = [Attribute(name) for name in ("red", "green", "blue")]
VIEW = {"angle": 40, "scale": 1.4, "dx": 0.125, "dy": 0}  # the center is at (20, 16) of 32 px


def make_dataset(has_view):
    views = [Attribute(name, "number", *limits) for name, limits in VIEW_RANGES.items()] * has_view
    labels = np.float32([[0, 0, 0, *VIEW.values()]] * 4)[:, : 3 + len(views)]
    return SimpleNamespace(attributes=COLORS + views, labels=labels)


def paint_flat_color(values, rng):
    return np.full((32, 32, 3), 255 * np.clip(values[:3], 0, 1)).astype(np.uint8)


@pytest.fixture(scope="module")
def flat():
    return build_painting_model(make_dataset(False), paint_flat_color)


def test_overlapping_regions_combine_their_attributes(flat):
    request = {"red": "left", "green": RegionalAmount("top", 0.5), "blue": "center"}
    pixels = np.asarray(flat.generate(request))
    assert pixels[[2, 2, 29, 29, 19], [2, 29, 2, 29, 19]].tolist() == [
        [255, 127, 0], [0, 127, 0], [255, 0, 0], [0, 0, 0], [0, 0, 255],
    ]  # fmt: skip
    assert flat.values(request) == {"red": 1, "green": 0.5, "blue": 1}
    batch = flat.generate_batch([(), request], seeds=[0, 0]).permute(0, 2, 3, 1).numpy()
    assert not batch[0].any() and abs(255 * batch[1] - pixels).max() < 0.51


def test_regions_move_with_the_object():
    model = build_painting_model(make_dataset(True), paint_flat_color)
    pixels = np.asarray(model.generate(VIEW | {"red": "left", "green": "right"}))
    assert pixels[16, [2, 17, 23]].tolist() == [[0, 0, 0], [255, 0, 0], [0, 255, 0]]


def test_labels_are_amplified_within_a_region_of_the_object():
    model = build_painting_model(make_dataset(True), paint_flat_color)
    pixels = np.asarray(model.generate(VIEW | {"red": RegionalAmount("left", 0.4), "blue": 0.4}))
    assert pixels[16, [16, 24]].tolist() == [[153, 0, 102], [0, 0, 102]]


def test_the_background_equals_the_plain_request():
    model = build_untrained_model(make_dataset(True))
    plain = np.asarray(model.generate(VIEW | {"blue": 1}, seed=3))
    halves = model.generate(VIEW | {"blue": 1, "red": "left", "green": "right"}, seed=3)
    is_object = np.asarray(draw_disc(VIEW.values(), "white", "black", 32))[..., 0] > 0
    changed = (np.asarray(halves) != plain).any(2)
    assert changed[is_object].mean() > 0.5 and not changed[~is_object].any()


@pytest.mark.parametrize(
    ("mode", "outside", "inside"),
    [("1", 0, 1), ("L", 0, 1), ("RGB", "black", "white"), ("I;16", 0, 65535),
     ("RGBA", (255, 255, 255, 0), "white"), ("RGBA", (0, 0, 0, 0), "black")],
)  # fmt: skip
def test_a_mask_in_any_mode_equals_the_named_region(flat, tmp_path, mode, outside, inside):
    mask = Image.new(mode, (300, 100), outside)
    mask.paste(Image.new(mode, (150, 100), inside))
    mask.save(path := tmp_path / "mask.png")
    expected = flat.generate("red:left")
    assert flat.generate({"red": mask}) == flat.generate({"red": path}) == expected
    assert flat.generate(pickle.loads(pickle.dumps({"red": RegionalAmount(mask)}))) == expected
    for request in ([f"red:{path}"], {"red": str(path)}):  # text never opens a file
        with pytest.raises(FornoError):
            flat.generate(request)


@pytest.mark.parametrize("mode", ["L", "LA"])
def test_a_mask_follows_its_exif_orientation(flat, tmp_path, mode):
    mask, exif = Image.new(mode, (64, 64)), Image.Exif()
    mask.paste("white", (0, 0, 32, 64))
    exif[274] = 6  # rotate clockwise
    mask.save(path := tmp_path / "mask.png", exif=exif)
    assert flat.generate({"red": path}) == flat.generate("red:top")


def test_classes_can_share_an_image_but_not_a_pixel():
    model = build_categorical_model()
    for seed in range(5):
        values = model.values("half dog, half fish", seed=seed)
        assert [values[name] for name in ("cat", "dog", "fish")] == [0, 1, 1]
    assert model.generate(["size_1:left", "size_2:right"]) != model.generate("size_1")
    with pytest.raises(FornoError, match="An image has one class"):
        model.generate(["dog:left", "fish:top"])


@pytest.mark.parametrize(
    ("request_value", "message"),
    [(["red:lefty"], "Unknown region 'lefty'"), ({"angle:left": 30}, "cannot have a region"),
     ({"red": Image.new("L", (8, 8))}, "selects nothing"), (["red", "red:left"], "given twice"),
     ({"red:left": 2}, "from 0 to 1"), (5, "A request is"), ([5], "must be a string")],
)  # fmt: skip
def test_invalid_requests_are_rejected(request_value, message):
    with pytest.raises(FornoError, match=message):
        build_untrained_model(make_dataset(True)).generate(request_value)
