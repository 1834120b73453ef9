"""Low-resolution previews."""

import time

import numpy as np
import pytest
from helpers.browser import (
    StudioServer,
    assert_displayed,
    download_pixels,
    get_point,
    get_slider,
    read_displayed_pixels,
)
from helpers.recipes import spy
from helpers.studio import decode_pixels, make_client
from playwright.sync_api import expect

import forno
from forno.studio import preview

# Timers of 200 ms never fire, so a drag never pauses.
DISABLE_PAUSE = """() => {
    const original = setTimeout;
    window.setTimeout = (callback, delay) => original(callback, delay === 200 ? 1e9 : delay);
}"""


def test_a_preview_approximates_the_downscaled_image():
    model = forno.load()
    model.generator.blocks[-1].to_rgb.bias.sub_(0.4)  # a preview skips this block
    client, request = make_client({"bundled": model}), {"attributes": ["corn"], "seed": 50}
    bodies = [
        ("generate", request),
        ("generate", request | {"regions": {"pepperoni": "left"}}),
        ("blend", {"first": request, "second": {"seed": 51}}),
    ]
    for route, body in bodies:
        full, small = (client.post(f"/api/{route}?preview={p}", json=body) for p in (False, True))
        factor = model.size // 64
        expected = decode_pixels(full.content).reshape(64, factor, 64, factor, 3).mean((1, 3))
        assert abs(decode_pixels(small.content) - expected).mean() < 0.35 * expected.std()
        assert small.headers["Forno-Values"] == full.headers["Forno-Values"]


def test_a_new_region_needs_no_generator_pass(model, monkeypatch):
    monkeypatch.setattr(preview, "PREVIEW_SIZE", 16)
    preview_model = preview.PreviewModel(model)
    calls = spy(monkeypatch, model.generator, "forward")
    left, right = (preview_model.generate({"red": region}) for region in ("left", "right"))
    assert len(calls) == 2  # with and without red
    assert left != right
    assert preview_model.generate({"red": "left"}, seed=1) != left
    assert preview_model.generate({"red": "left"}, truncation=0.5) != left


def test_a_small_model_is_its_own_preview(client, model):
    assert client.get("/api/studio").json()["models"][0]["preview_size"] == model.size
    response = client.post("/api/generate?preview=true", json={})
    np.testing.assert_array_equal(decode_pixels(response.content), model.generate())


@pytest.mark.slow
def test_a_drag_shows_previews_that_are_replaced_and_never_downloaded(
    open_page, model, monkeypatch
):
    generate = model.generate
    monkeypatch.setattr(preview, "PREVIEW_SIZE", 16)
    monkeypatch.setattr(model, "generate", lambda *a, **k: time.sleep(0.05) or generate(*a, **k))
    with StudioServer({"discs": model}, backbones="missing") as server:
        page = open_page(server.url + "#seed=1")
        read_displayed_pixels(page)
        slider, canvas = get_slider(page, "red, amount"), page.get_by_label("Generated image")

        def drag_to(fraction):
            page.mouse.move(*get_point(slider, fraction), steps=3)
            return generate({"red": float(slider.input_value())}, seed=1)

        slider.hover()
        page.mouse.down()
        assert_displayed(page, drag_to(0.3))  # after the pause, with the button still pressed
        page.evaluate(DISABLE_PAUSE)
        drag_to(0.6)
        expect(canvas).to_have_attribute("width", "16")
        expect(canvas).to_have_attribute("aria-busy", "true")
        page.mouse.up()
        assert_displayed(page, generate({"red": float(slider.input_value())}, seed=1))

        page.route("**/api/generate?model=0", lambda route: None, times=1)
        page.mouse.down()
        expected = drag_to(0.9)
        expect(canvas).to_have_attribute("width", "16")
        with page.expect_request("**/api/generate?model=0"):  # it hangs, so the preview stays
            page.mouse.up()
        np.testing.assert_array_equal(download_pixels(page), expected)
        expect(canvas).to_have_attribute("width", "16")
