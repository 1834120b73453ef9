"""Touch input and phone layouts."""

import pytest
from helpers.browser import (
    PHONE,
    StudioServer,
    assert_displayed,
    get_button,
    get_point,
    get_slider,
    read_displayed_pixels,
    select_tab,
    swipe,
)
from playwright.sync_api import expect

pytestmark = pytest.mark.slow

FIND_COVERED_BUTTONS = """() => {
    const toast = document.getElementById("toast").getBoundingClientRect();
    return [...document.querySelectorAll("button")].filter((button) => {
        const box = button.getBoundingClientRect();
        return box.right > toast.left && box.left < toast.right
            && box.bottom > toast.top && box.top < toast.bottom;
    }).map((button) => button.outerHTML);
}"""


def test_a_slider_ignores_a_vertical_swipe_but_not_a_drag_or_tap(open_page, server, model):
    page = open_page(server.url + "#seed=1", **PHONE)
    slider = get_slider(page, "red, amount")
    read_displayed_pixels(page)
    slider.scroll_into_view_if_needed()
    swipe(page, get_point(slider, 0.3), get_point(slider, 1.2))
    expect(slider).to_have_value("1")
    page.touchscreen.tap(*get_point(slider, 0.5))
    expect(slider).to_have_value("0.5")
    scroll_y, (x, y) = page.evaluate("scrollY"), get_point(slider, 0.9)
    swipe(page, (x, y), (x - 4, y - 200))
    assert page.evaluate("scrollY") > scroll_y + 100
    expect(slider).to_have_value("0.5")
    assert_displayed(page, model.generate({"red": 0.5}, seed=1))
    expect(page.get_by_role("img", name="Generated image")).to_be_in_viewport(ratio=0.99)


def test_every_tab_fits_a_phone(open_page, models, view_dataset, backbones, tmp_path):
    with StudioServer(models, dataset=view_dataset, run=tmp_path, backbones=backbones) as server:
        page = open_page(server.url + "#seed=1&set.unknown=1", **PHONE)
        expect(page.get_by_text("Ignored in the link")).to_be_visible()
        page.evaluate("() => new Promise(requestAnimationFrame)")
        assert page.evaluate(FIND_COVERED_BUTTONS) == []
        expect(page.get_by_text("pinch to resize")).to_be_visible()
        visible_selectors = {
            "Blend": ".blend .image",
            "Edit": ".drop-zone",
            "Labels": ".filter-panel, .question .actions",
            "Runs": ".badge",
        }
        for name, selector in visible_selectors.items():
            page.get_by_role("tab", name=name).tap()
            expect(page.locator(selector).last).to_be_visible()
            for element in page.locator(selector).all():
                expect(element).to_be_in_viewport(ratio=0.99)
            assert page.evaluate("document.documentElement.scrollWidth") == 390, name
        page.set_viewport_size({"width": 720, "height": 390})
        select_tab(page, "Make")
        for element in (get_button(page, "Download"), page.get_by_label("Generated image")):
            expect(element).to_be_in_viewport(ratio=0.99)
        get_button(page, "Paint").tap()
        page.evaluate("scrollTo(0, 100)")
        for label in ("Generated image", "Attribute to paint", "Brush size"):
            expect(page.get_by_label(label)).to_be_in_viewport(ratio=0.99)
        page.evaluate("scrollTo(0, 0)")
        select_tab(page, "Blend")
        expect(get_button(page, "Download")).to_be_in_viewport(ratio=0.99)
