"""Regions and requests in words, over HTTP and in Chromium."""

import base64
import io
from functools import partial

import numpy as np
import pytest
from helpers.browser import (
    PHONE,
    assert_displayed,
    get_button,
    get_point,
    read_displayed_pixels,
    run_shown_command,
    swipe,
)
from helpers.studio import decode_pixels, shorten_inversion
from PIL import Image
from playwright.sync_api import expect

from forno.data.regions import RegionalAmount
from forno.editing.inversion import invert

PREFIX = "data:image/png;base64,"


def encode_mask(image):
    image.save(file := io.BytesIO(), "PNG")
    return PREFIX + base64.b64encode(file.getvalue()).decode()


def test_regions_and_words_give_the_same_pixels_as_python(client, model):
    mask = Image.fromarray(np.tri(20, dtype=bool))
    cases = [
        ({"regions": {"Red": "left"}}, {"red": "left"}),
        ({"attributes": "red on the left"}, {"red": "left"}),
        (
            {"attributes": {"red": 0.5}, "regions": {"red": encode_mask(mask)}},
            {"red": RegionalAmount(mask, 0.5)},
        ),
    ]
    for body, request in cases:
        actual = decode_pixels(client.post("/api/generate", json=body).content)
        np.testing.assert_array_equal(actual, model.generate(request))
        assert (actual != np.asarray(model.generate(["red"]))).any()
    parsed = client.post("/api/parse", json={"text": "red on the left, angle 40"}).json()
    assert (parsed["attributes"], parsed["regions"]) == ({"red": 1, "angle": 40}, {"red": "left"})


@pytest.mark.parametrize(
    ("path", "body", "message"),
    [
        ("generate", {"regions": {"red": "mask.png"}}, "Unknown region"),
        ("generate", {"regions": {"angle": "left"}}, "angle"),
        ("generate", {"regions": {"red": PREFIX + "AAAA"}}, "must be data:"),
        ("generate", {"regions": {"red": encode_mask(Image.new("1", (2000, 8), 1))}}, "1024 px"),
        ("generate", {"regions": {"red": encode_mask(Image.new("1", (8, 8)))}}, "selects nothing"),
        ("blend", {"first": {"attributes": {"red": "left"}}, "second": {}}, "cannot have regions"),
        ("parse", {"text": "red and pineapple"}, "pineapple"),
    ],
)
def test_invalid_regions_and_words_are_rejected(client, path, body, message):
    response = client.post(f"/api/{path}", json=body)
    assert response.status_code == 400
    assert message in response.json()["detail"]


@pytest.mark.slow
def test_a_touch_stroke_is_reproduced_by_its_link_and_command(open_page, server, model, tmp_path):
    view = {"angle": 60, "scale": 1.6, "dx": 0.1, "dy": 0}
    fragment = "".join(f"&set.{name}={value}" for name, value in view.items())
    page = open_page(f"{server.url}#seed=2{fragment}", **PHONE)
    get_button(page, "Paint").tap()
    layer, bodies = page.locator(".brush"), []
    page.on("request", lambda r: "/generate" in r.url and bodies.append(r.post_data_json))
    swipe(page, get_point(layer, 0.4, 0.5), get_point(layer, 0.6, 0.5))
    painted = read_displayed_pixels(page)
    url = [body for body in bodies if body["seed"] == 2][-1]["regions"]["red"]
    mask = Image.open(io.BytesIO(base64.b64decode(url.removeprefix(PREFIX)))).convert("L")
    # The stroke spans x in [-0.2, 0.2] with radius 0.22; the object's box is 0.2 ± 0.8 by ±0.4.
    expected_box = 16 + 16 * np.array([-0.62 / 0.8, -0.22 / 0.4, 0.22 / 0.8, 0.22 / 0.4])
    np.testing.assert_allclose(mask.getbbox(), expected_box, atol=1)
    np.testing.assert_array_equal(painted, model.generate({"red": mask, **view}, seed=2))
    np.testing.assert_array_equal(Image.open(run_shown_command(page, tmp_path)), painted)
    page.wait_for_url("**region.red=*")
    assert_displayed(open_page(page.url), painted)
    get_button(page, "Erase").tap()
    page.get_by_label("Brush size").fill("0.5")
    swipe(page, get_point(layer, 0.4, 0.5), get_point(layer, 0.6, 0.5))
    assert_displayed(page, model.generate(view, seed=2))


@pytest.mark.slow
def test_words_and_half_and_half_set_the_controls(open_page, server, model, tmp_path):
    page = open_page(server.url + "#seed=3")
    get_button(page, "Half and half").click()
    assert_displayed(page, model.generate({"red": "left"}, seed=3))
    text = page.get_by_label("Request in words")
    text.fill("red and pineapple")
    text.press("Enter")
    expect(page.locator(".request-form .field-error")).to_contain_text("pineapple")
    text.fill("red on the right, seen from 40°")
    text.press("Enter")
    expect(page.get_by_text("Read as: red on the right")).to_be_visible()
    expected = model.generate({"red": "right", "angle": 40}, seed=3)
    assert_displayed(page, expected)
    np.testing.assert_array_equal(Image.open(run_shown_command(page, tmp_path)), expected)


@pytest.mark.slow
def test_painting_edits_a_photo(open_page, server, view_dataset, monkeypatch):
    shorten_inversion(monkeypatch)
    page = open_page(server.url + "#tab=edit")
    page.locator("[type=file]").set_input_files(view_dataset.directory / "0.png")
    get_button(page, "Paint").click()
    with page.expect_response("**/render") as response:
        page.locator(".brush").click()
    body = response.value.request.post_data_json
    assert response.value.ok
    assert (body["attributes"], body["regions"]["red"][: len(PREFIX)]) == ({"red": 1}, PREFIX)
    edited = read_displayed_pixels(page, "Edited photo")
    assert (edited != read_displayed_pixels(page, "Original photo")).any()


@pytest.mark.slow
def test_erasing_removes_an_attribute_of_the_photo(open_page, server, view_dataset, monkeypatch):
    shorten_inversion(monkeypatch)
    monkeypatch.setattr("forno.studio.routes.edits.invert", partial(invert, known=["red"]))
    page = open_page(server.url + "#tab=edit")
    page.locator("[type=file]").set_input_files(view_dataset.directory / "1.png")
    get_button(page, "Erase").click()
    with page.expect_response("**/render") as response:
        page.locator(".brush").click()
    body = response.value.request.post_data_json
    assert (response.value.ok, body["attributes"], list(body["regions"])) == (
        True,
        {"red": 0},
        ["red"],
    )
    get_button(page, "Undo all changes").click()
    assert_displayed(page, read_displayed_pixels(page, "Original photo"), "Edited photo")
