"""Segmentation and editing of an attribute that consists of pieces, and layer geometry."""

import copy
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers.datasets import draw_disc
from helpers.models import build_painting_model
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw

import forno
from forno import Attribute
from forno.attributes import VIEW_RANGES
from forno.editing.compositing import Box, Layer, composite_layer, crop_box
from forno.editing.framing import find_frame
from forno.editing.inversion import Inversion
from forno.editing.projector import Latents
from forno.imaging.conversion import image_to_tensor
from forno.models.color_ranking import rank_pixels
from forno.models.segmenter import Segmenter, get_segmenter

VIEW = {"angle": 30.0, "scale": 1.6, "dx": 0.05, "dy": 0.0}
VIEW_ATTRIBUTES = [Attribute(name, "number", *limits) for name, limits in VIEW_RANGES.items()]


def paint_dotted_disc(values, rng, size=32):
    """`dots` adds green pieces to a yellow disc, and `blue` colors the whole disc."""
    dots, blue, _, scale, dx, dy = values
    image = draw_disc(values[2:], "blue" if blue else (230, 190, 110), "gray", size)
    for index in range(5 * round(dots)):
        offset = scale / 8 * np.exp(1j * (1.26 * index + rng.uniform(0, 0.3)))
        center = size * np.array([0.5 + dx + offset.real, 0.5 + dy + 0.87 * offset.imag])
        radius = 0.03 * scale * size
        ImageDraw.Draw(image).ellipse([*(center - radius), *(center + radius)], (20, 130, 30))
    return image


def find_green(image):
    red, green, _ = np.asarray(image, int).transpose(2, 0, 1)
    return green > red + 40


@pytest.fixture(scope="module", autouse=True)
def _isolate_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="module")
def model(backbones):
    attributes = [Attribute("dots"), Attribute("blue"), *VIEW_ATTRIBUTES]
    dataset = SimpleNamespace(
        attributes=attributes, labels=np.float32([[0, 0, *VIEW.values()]] * 4)
    )
    model = build_painting_model(dataset, paint_dotted_disc)
    assert get_segmenter(model, "dots", backbones).has_pieces
    return model


def edit_photo(model, dots, changes):
    photo = paint_dotted_disc([dots, 0, *VIEW.values()], np.random.default_rng(5), 200)
    values = model.resolve_requests([VIEW | {"dots": dots}], [0])
    latents = Latents(values, model.sample_latents([0]), model.sample_noise([0]))
    return photo, Inversion(photo, Box(), model, latents, True, None).apply(photo, changes)


@pytest.mark.slow
def test_added_pieces_leave_the_other_pixels_unchanged(model):
    photo, edited = edit_photo(model, 0, "dots")
    is_disc = np.asarray(draw_disc(VIEW.values(), "white", "black", 200))[..., 0] > 0
    changed = (np.asarray(photo) != np.asarray(edited)).any(2)
    assert not changed[~is_disc].any() and changed[is_disc].mean() < 0.4
    assert find_green(edited)[is_disc].mean() > 0.04
    assert 0 < find_green(edit_photo(model, 0, "light dots")[1]).sum() < find_green(edited).sum()
    columns = find_green(edit_photo(model, 0, "dots on the left")[1]).nonzero()[1]
    assert columns.size and columns.max() < 122  # the center is at 110, and no piece is cut


@pytest.mark.slow
def test_removed_pieces_are_filled_from_their_surroundings(model):
    photo, edited = edit_photo(model, 1, "no dots")
    plain = edit_photo(model, 0, ())[1]
    assert abs(np.asarray(edited, int) - np.asarray(plain))[find_green(photo)].mean() < 10
    green = find_green(edit_photo(model, 1, "no dots on the right")[1])
    assert (
        green[:, :100].sum() > 0.9 * find_green(photo)[:, :100].sum() and not green[:, 115:].any()
    )


@pytest.mark.slow
def test_generated_masks_cover_the_object_and_the_pieces(model, tmp_path):
    forno.generate(tmp_path, [VIEW | {"dots": 1, "blue": 0}], model=model, seed=50, masks=True)
    masks = {path.stem[7:]: Image.open(path).copy() for path in tmp_path.glob("masks/*")}
    assert masks.keys() == {"object", "dots"}
    is_disc = np.asarray(draw_disc(VIEW.values(), "white", "black", 32))[..., 0] > 127
    is_green = find_green(Image.open(tmp_path / "000000.png"))
    for mask, expected in ((masks["object"], is_disc), (masks["dots"], is_green)):
        actual = np.asarray(mask.resize(expected.shape)) > 127
        assert (actual & expected).sum() > 0.7 * (actual | expected).sum()


@pytest.mark.slow
def test_an_attribute_of_the_whole_object_has_no_pieces(model, backbones):
    assert not get_segmenter(model, "blue", backbones).has_pieces


@pytest.mark.slow
def test_the_disk_cache_is_keyed_by_the_weights(model, backbones, monkeypatch):
    def fail(*_):
        raise LookupError("cache miss")

    other = copy.deepcopy(model)
    monkeypatch.setattr(other, "synthesize", fail)
    monkeypatch.setattr(Segmenter, "_fit", fail)
    cached, trained = (get_segmenter(x, "dots", backbones) for x in (other, model))
    assert cached is not trained and torch.equal(cached.alphas, trained.alphas)
    assert torch.equal(*(x.predict_logits(trained.samples[:1]) for x in (cached, trained)))
    other.generator.constant += 1
    with pytest.raises(LookupError, match="cache miss"):
        Segmenter(other, "dots", backbones)


@pytest.mark.slow
def test_an_edit_of_pieces_needs_only_a_draft_inversion(model, backbones, tmp_path, monkeypatch):
    predictor = SimpleNamespace(
        attributes=VIEW_ATTRIBUTES, size=32, backbones=backbones, read=lambda _: [VIEW]
    )
    monkeypatch.setattr("forno.editing.api.Predictor", lambda *_, **__: predictor)
    monkeypatch.setattr("forno.editing.projector.STEP_COUNT", None)  # a full inversion fails
    photo, expected = edit_photo(model, 0, "dots")
    photo.save(path := tmp_path / "photo.png")
    forno.edit(path, tmp_path / "out", "dots", model=model, backbones=backbones)
    assert Image.open(tmp_path / "out/edit.png").tobytes() == expected.tobytes()


def test_the_classifier_selects_among_correlated_colors():
    image = Image.new("RGB", (64, 64), "wheat")
    negatives = image_to_tensor(image).repeat(2, 1, 1, 1)
    image.paste("red", (0, 0, 64, 24))
    image.paste("green", (0, 52, 64, 64))
    inputs = image_to_tensor(image).repeat(2, 1, 1, 1), negatives, torch.ones(64, 64, dtype=bool)
    assert rank_pixels(*inputs, None)[0, 0, :, 32].argmax() < 24
    assert (
        rank_pixels(*inputs, lambda x: (x[:, 1] > x[:, 0]).sum((1, 2)) * 1.0)[0, 0, :, 32].argmax()
        >= 52
    )


@settings(derandomize=True, deadline=None, max_examples=30)
@given(*[st.floats(-0.5, 0.6)] * 2, *[st.floats(0.6, 1.5)] * 2)
def test_compositing_a_crop_restores_the_photo(left, top, width, height):
    y, x = np.indices((90, 120))
    photo = Image.fromarray(np.uint8(np.stack([2 * x, 2 * y, x + y], 2)))
    box = Box(left, top, left + width, top + height)
    layer = Layer(crop_box(photo, box, 128), torch.ones(1, 1, 128, 128))
    assert abs(np.asarray(composite_layer(photo, layer, box), int) - photo)[3:-3, 3:-3].max() <= 4
    assert composite_layer(photo, layer.multiply(torch.zeros(())), box).tobytes() == photo.tobytes()


def test_the_frame_is_centered_on_an_object_at_the_end_of_a_wide_photo():
    def read_views(images):
        y, x = (np.asarray(images[0])[..., 0] < 128).nonzero()
        return [{"scale": 2 * np.ptp(x) / 64, "dx": x.mean() / 64 - 0.5, "dy": y.mean() / 64 - 0.5}]

    photo = Image.new("RGB", (600, 200), "white")
    ImageDraw.Draw(photo).ellipse([400, 20, 560, 180], "black")
    frame = find_frame(
        photo, "crop", SimpleNamespace(attributes=VIEW_ATTRIBUTES, size=64, read=read_views)
    )
    assert np.multiply(frame, [600, 200] * 2) == pytest.approx([380, 0, 580, 200], abs=6)
    assert find_frame(photo, "crop", None) == pytest.approx([1 / 3, 0, 2 / 3, 1])
