"""The Labels tab in Chromium."""

import threading
from types import SimpleNamespace

import numpy as np
import pytest
from helpers.browser import (
    StudioServer,
    get_button,
    get_slider,
)
from helpers.studio import write_mislabelled_discs
from playwright.sync_api import expect

from forno.labelling.audit import Audit
from forno.labelling.corrections import Corrections

pytestmark = pytest.mark.slow


@pytest.fixture
def dataset(tmp_path):
    return write_mislabelled_discs(tmp_path / "discs", 48)


@pytest.fixture
def audit_gate(monkeypatch):
    """Replace the audit with one that waits for this event, and ranks 5.png's red label first."""

    def audit_when_released(dataset, **_):
        assert gate.wait(120)
        doubt = np.zeros(dataset.labels.shape)
        doubt[5, 0] = 1
        return Audit(dataset, dataset.labels, doubt)

    monkeypatch.setattr("forno.studio.label_store.audit", audit_when_released)
    gate = threading.Event()
    gate.set()
    return gate


@pytest.fixture
def label_server(model, dataset, audit_gate):
    with StudioServer({"discs": model}, dataset=dataset) as server:
        yield server
        audit_gate.set()


@pytest.fixture
def open_labels(open_page, label_server):
    def open_labels():
        page = open_page(label_server.url + "#tab=labels")
        page.get_by_label("Order", exact=True).select_option("file")
        page.get_by_label("Attribute to check").select_option("red")
        expect(page.locator(".gallery")).to_have_attribute("aria-busy", "false")
        expect_photo(page, 0)
        return page

    return open_labels


def expect_photo(page, index):
    expect(page.locator(".file-name")).to_have_text(f"{index}.png")


def read_saved(page, dataset):
    expect(page.get_by_text("Saved to disk")).to_be_visible()
    return Corrections(dataset).read()


def test_undo_restores_another_tabs_answer_and_never_overwrites_one(open_labels, dataset):
    first, second = open_labels(), open_labels()
    first.keyboard.press("y")
    assert read_saved(first, dataset) == {("0.png", "red"): 1}
    second.keyboard.press("u")
    second.keyboard.press("z")
    assert read_saved(second, dataset) == {("0.png", "red"): 1}
    second.keyboard.press("u")
    assert np.isnan(read_saved(second, dataset)["0.png", "red"])
    first.keyboard.press("z")
    expect(first.get_by_text("has set red to unknown")).to_be_visible()
    assert np.isnan(Corrections(dataset).read()["0.png", "red"])


def test_undo_shows_its_photo_after_a_filter_change_and_can_be_redone(open_labels, dataset):
    page = open_labels()
    page.keyboard.press("y")
    expect(page.locator("[data-state=changed]")).to_have_count(1)
    page.get_by_label("Filter by red").select_option("no")
    expect_photo(page, 2)
    page.keyboard.press("z")
    expect_photo(page, 0)
    expect(page.get_by_text("Undo: set red to no in 0.png")).to_be_visible()
    assert read_saved(page, dataset) == {("0.png", "red"): 0}
    page.keyboard.press("Shift+Z")
    assert read_saved(page, dataset) == {("0.png", "red"): 1}
    page.get_by_label("Filter by red").select_option("any")
    page.get_by_label("Changed only").check()
    expect(page.locator(".gallery button")).to_have_count(1)
    expect(page.get_by_text("Labelled yes, changed from no")).to_be_visible()


def test_answers_outlast_a_corrupt_file_and_a_restart(open_labels, label_server, dataset):
    page, path = open_labels(), dataset.directory / "corrections.csv"
    path.write_text("source,attribute,correction\n9.png,red,perhaps so\n")
    for key in "yn":
        page.keyboard.press(key)
    expect(page.get_by_text("2 corrections not saved")).to_contain_text("perhaps so")
    path.write_text("source,attribute,correction\n9.png,red,1\n")
    page.keyboard.press("y")
    assert len(read_saved(page, dataset)) == 4
    label_server.stop()
    page.keyboard.press("n")
    expect(page.get_by_text("1 correction not saved")).to_be_visible()
    label_server.start()
    expected = {9: 1, 0: 1, 1: 0, 2: 1, 3: 0}
    assert read_saved(page, dataset) == {(f"{i}.png", "red"): v for i, v in expected.items()}


def test_the_audit_keeps_the_current_question(open_page, label_server, audit_gate, dataset):
    audit_gate.clear()
    page = open_page(label_server.url + "#tab=labels")
    expect_photo(page, 0)
    audit_gate.set()
    expect(page.locator(".gallery canvas").nth(1)).to_have_attribute("aria-label", "5.png")
    page.keyboard.press("n")
    assert read_saved(page, dataset) == {("0.png", "red"): 0}
    expect_photo(page, 5)

    page.get_by_label("Filter by red").select_option("yes")
    expect(page.locator(".tag")).to_have_text(["red?"] * 23)


def test_escape_cancels_a_typed_label_and_enter_saves_it(open_labels, dataset):
    page = open_labels()
    light = page.get_by_role("spinbutton", name="light", exact=True)
    light.fill("77")
    light.press("Escape")
    expect(light).to_have_value(f"{dataset.labels[0, 1]:g}")
    page.keyboard.press("ArrowRight")
    light.fill("99")
    light.press("Enter")
    assert read_saved(page, dataset) == {("1.png", "light"): 99}


def test_40_rapid_answers_reach_40_photos(open_labels, dataset):
    page, blocked_routes = open_labels(), []
    page.route("**/labels/search", lambda route: blocked_routes.append(route))
    page.keyboard.type("y" * 40)
    page.unroute("**/labels/search")
    expect_photo(page, 40)
    assert read_saved(page, dataset) == {(f"{index}.png", "red"): 1 for index in range(40)}


def test_a_view_filter_is_restored_after_a_restart(open_labels, label_server, monkeypatch):
    views = np.column_stack([np.arange(48), np.ones(48), np.zeros((48, 2))])
    regressor = SimpleNamespace(read=lambda _: views)
    monkeypatch.setattr("forno.studio.label_store.load_view_reader", lambda _: regressor)
    page = open_labels()
    get_button(page, "Estimate views").click()
    get_slider(page, "angle, from").fill("30")
    expect(page.get_by_text("18 photos")).to_be_visible()
    label_server.restart()
    page.get_by_label("Filter by red").select_option("yes")
    expect(page.get_by_text("9 photos")).to_be_visible()
    expect(page.locator(".gallery button")).to_have_count(9)
