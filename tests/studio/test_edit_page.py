"""The Edit tab in Chromium."""

import numpy as np
import pytest
from helpers.browser import (
    StudioServer,
    assert_displayed,
    download_pixels,
    get_button,
    select_tab,
)
from helpers.studio import shorten_inversion
from PIL import Image
from playwright.sync_api import expect

import forno

pytestmark = pytest.mark.slow


def test_an_edit_survives_invalid_files_restarts_and_reloads(
    open_page, model, view_dataset, backbones, monkeypatch
):
    shorten_inversion(monkeypatch)
    photo_path = view_dataset.directory / "1.png"
    with StudioServer({"discs": model}, backbones=backbones) as server:
        page = open_page(server.url + "#tab=edit")
        page.locator("[type=file]").set_input_files(photo_path)
        assert_displayed(page, Image.open(photo_path), "Edited photo")

        blocked_routes = []
        page.route("**/render", lambda route: blocked_routes.append(route), times=1)
        page.get_by_role("checkbox", name="red").click()
        edited = download_pixels(page)
        assert (edited != np.asarray(Image.open(photo_path))).any()
        blocked_routes[0].continue_()
        assert_displayed(page, edited, "Edited photo")

        page.evaluate("""() => {
            const dataTransfer = new DataTransfer();
            dataTransfer.items.add(new File(["plain text"], "notes.txt"));
            document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
        }""")
        expect(page.get_by_text("notes.txt cannot be read")).to_be_visible()
        np.testing.assert_array_equal(download_pixels(page), edited)

        with page.expect_response("**/render"):
            server.restart()
        assert_displayed(page, edited, "Edited photo")
        page.reload()
        assert_displayed(page, edited, "Edited photo")
        get_button(page, "Undo all changes").click()
        assert_displayed(page, Image.open(photo_path), "Edited photo")


def test_a_missing_backbone_is_reported_in_make_and_edit(open_page, tmp_path):
    with StudioServer({"bundled": forno.load()}, backbones=tmp_path) as server:
        page = open_page(server.url)
        expect(page.get_by_text("Predictions are unavailable")).to_contain_text("--backbones")
        select_tab(page, "Edit")
        expect(page.get_by_text("Editing is unavailable")).to_contain_text("--backbones")
