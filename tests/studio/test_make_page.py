"""The Make and Blend tabs in Chromium."""

import numpy as np
import pytest
from helpers.browser import (
    StudioServer,
    assert_displayed,
    download_pixels,
    get_button,
    get_point,
    get_slider,
    read_displayed_pixels,
    run_shown_command,
    select_tab,
)
from helpers.categories import build_categorical_model
from helpers.studio import MARKUP_NAME, TOKEN
from PIL import Image
from playwright.sync_api import expect

import forno
from forno.studio.middleware import AccessPolicy

pytestmark = pytest.mark.slow


def test_keyboard_input_produces_an_image_that_its_link_restores(open_page, server, model):
    permissions = ["clipboard-read", "clipboard-write"]
    page = open_page(server.url + "#seed=0&set.red=1", permissions=permissions)
    read_displayed_pixels(page)

    def tab_to(control):
        for _ in range(60):
            page.keyboard.press("Tab")
            if control.evaluate("node => node === document.activeElement"):
                return page.keyboard
        raise AssertionError(f"Tab does not reach {control}")

    tab_to(get_slider(page, "red, amount")).press("ArrowLeft")
    tab_to(get_slider(page, "angle")).press("End")
    tab_to(page.get_by_label("seed", exact=True)).type("42")
    tab_to(get_slider(page, "truncation")).press("ArrowLeft")
    expected = model.generate({"red": 0.99, "angle": 75}, seed=42, truncation=0.99)
    assert_displayed(page, expected)
    get_button(page, "Copy link").press("Enter")
    expect(page.get_by_text("Copied the link")).to_be_visible()
    assert_displayed(open_page(page.evaluate("navigator.clipboard.readText()")), expected)
    page.get_by_role("tab", name="Make").press("ArrowRight")
    expect(page.get_by_role("img", name="Blended image")).to_be_visible()


def test_a_drag_has_one_request_in_flight(open_page, server, model):
    page = open_page(server.url + "#seed=3&set.dx=0&set.dy=0")
    expect(page.locator(".thumbnail [aria-busy=false]")).to_have_count(6)
    blocked_routes, stage = [], page.get_by_role("application")
    page.route("**/api/generate*", lambda route: blocked_routes.append(route))
    page.mouse.move(*get_point(stage))
    page.mouse.down()
    page.mouse.move(*get_point(stage, 0.75, 0.4), steps=20)
    page.mouse.up()
    expect(page.get_by_text("Loading", exact=True)).to_be_visible()
    assert len(blocked_routes) == 1
    with page.expect_request("**/api/generate*") as next_request:
        page.unroute("**/api/generate*")
    assert next_request.value.post_data_json["attributes"] == {"dx": 0.25, "dy": -0.1}
    stage.press("ArrowDown")
    assert_displayed(page, model.generate({"dx": 0.25, "dy": -0.08}, seed=3))


def test_download_saves_the_typed_request_before_it_is_displayed(open_page, server, model):
    page = open_page(server.url + "#seed=2")
    expect(page.locator(".thumbnail [aria-busy=false]")).to_have_count(6)
    page.route("**/api/generate*", lambda route: None, times=1)  # the display's request hangs
    page.get_by_label("angle, exact value").fill("61")
    np.testing.assert_array_equal(download_pixels(page), model.generate({"angle": 61}, seed=2))


def test_number_inputs_keep_typed_text_and_report_invalid_values(open_page, server, model):
    page = open_page(server.url + "#seed=1005&set.angle=10")
    seed, angle = page.get_by_label("seed", exact=True), page.get_by_label("angle, exact value")
    for key in ("Home", "Delete", "2"):
        seed.press(key)
    expect(seed).to_have_value("2005")
    angle.select_text()
    angle.press_sequentially("33")
    angle.press("Escape")
    expect(angle).to_have_value("10")
    for field, text, message in ((seed, "-4", "2005"), (seed, "1.5", "2005"), (angle, "99", "10")):
        field.fill(text)
        field.blur()
        expect(field).to_have_value(text)
        expect(page.get_by_text(f"Still using {message}.")).to_be_visible()
    assert_displayed(page, model.generate({"angle": 10}, seed=2005))


def test_the_command_runs_twice_and_names_stay_text(open_page, server, tmp_path):
    page = open_page(server.url + "#model=1")
    expect(page.get_by_role("checkbox", name=MARKUP_NAME)).to_be_checked()
    assert page.locator("main img, b").count() == 0
    images = [run_shown_command(page, tmp_path) for _ in range(2)]
    assert len(set(images)) == 2
    for path in images:
        assert_displayed(page, Image.open(path))


def test_invalid_link_parameters_are_ignored_and_reported(open_page, server, model):
    page = open_page(server.url + "#seed=5&set.red=1&set.angle=900&set.constructor=1")
    expect(page.locator("#toast")).to_contain_text("set.angle (it must be from 0 to 75), set.con")
    assert_displayed(page, model.generate(["red"], seed=5))


def test_tabs_keep_their_state_across_models_and_reloads(open_page, server, models):
    model, other = models.values()
    page = open_page(server.url + "#tab=blend&both.seed=0&both.set.red=1&a.seed=1&b.seed=2")
    page.get_by_label("Settings of A").get_by_role("checkbox", name="red").check()
    get_slider(page, "attributes").press("Home")
    get_slider(page, "style").press("End")
    page.get_by_role("checkbox", name=MARKUP_NAME).check()
    select_tab(page, "Make")
    page.get_by_label("angle, exact value").fill("55")
    expected_make = read_displayed_pixels(page)
    page.get_by_label("Model", exact=True).select_option(index=1)
    expect(page.get_by_text("This model has no red, angle")).to_be_visible()
    assert_displayed(page, other.generate(truncation=0.7))
    select_tab(page, "Blend")
    page.get_by_label("Model", exact=True).select_option(index=0)
    page.reload()
    assert_displayed(page, model.generate(model.values(["red"], seed=1), seed=2), "Blended image")
    assert_displayed(page, model.generate(["red"]), "discs.safetensors")
    assert_displayed(page, other.generate([MARKUP_NAME]), "a model")
    select_tab(page, "Make")
    assert_displayed(page, expected_make)


def test_a_category_is_a_select_of_its_classes(open_page, backbones):
    model = build_categorical_model()
    with StudioServer({"pets": model}, backbones=backbones) as server:
        page = open_page(server.url + "#seed=3&set.cat=0.7&set.dog=0.3")
        select = page.get_by_role("combobox", name="class")
        expect(select.locator("option:checked")).to_have_text("cat 70%, dog 30%")
        expect(page.get_by_role("checkbox")).to_have_count(1)  # collar
        for name in ("dog", "fish", ""):
            select.select_option(name)
            assert_displayed(page, model.generate(name, seed=3))
        sampled = next(name for name, value in model.values(seed=3).items() if value)
        expect(select.locator("option:checked")).to_have_text(f"Automatic ({sampled})")


def test_the_token_is_read_from_the_form_or_the_url(open_page, model):
    with StudioServer({"discs": model}, access=AccessPolicy(TOKEN)) as server:
        page = open_page(server.url)
        page.get_by_label("Token").fill(TOKEN)
        page.keyboard.press("Enter")
        expected = read_displayed_pixels(page)
        page = open_page(f"{server.url}#token={TOKEN}")
        assert_displayed(page, expected)
        assert TOKEN not in page.url


def test_the_meters_show_the_classifiers_predictions(open_page, backbones):
    model = forno.load()
    with StudioServer({"bundled": model}, backbones=backbones) as server:
        page = open_page(server.url + "#seed=1&set.corn=0.5")
        image = Image.fromarray(read_displayed_pixels(page))
        meter = page.get_by_role("meter", name="corn")
        expect(meter).to_be_visible()
        expected = forno.Predictor(model, backbones=backbones).read([image])[0]["corn"]
        assert float(meter.get_attribute("aria-valuenow")) == pytest.approx(expected, abs=1e-3)
        assert "50% requested" in meter.get_attribute("aria-valuetext")
