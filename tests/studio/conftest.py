"""Tiny models, and one Chromium for all tests. FORNO_REQUIRE_BROWSER=1 forbids skipping it."""

import os
import shutil
from contextlib import ExitStack

import pytest
from helpers.browser import StudioServer
from helpers.datasets import write_discs
from helpers.models import build_untrained_model
from helpers.studio import MARKUP_NAME, make_client
from playwright.sync_api import expect, sync_playwright

import forno

TIMEOUT_MS = int(os.environ.get("FORNO_BROWSER_TIMEOUT_MS", 60_000))


@pytest.fixture(scope="package")
def view_dataset(tmp_path_factory):
    return forno.open_dataset(write_discs(tmp_path_factory.mktemp("views") / "d", 16, views=True))


@pytest.fixture(scope="package")
def model(view_dataset):
    return build_untrained_model(view_dataset)


@pytest.fixture(scope="package")
def models(model, tmp_path_factory):
    """Saved models by path. The second has no view, and markup in its path and an attribute."""
    directory = tmp_path_factory.mktemp("models")
    dataset = forno.open_dataset(write_discs(directory / "d", 8, names=(MARKUP_NAME, "light")))
    by_name = {"discs": model, "<b>a model": build_untrained_model(dataset)}
    by_path = {f"{directory / name}.safetensors": value for name, value in by_name.items()}
    for path, value in by_path.items():
        value.save(path)
    return by_path


@pytest.fixture(scope="package")
def client(model, backbones):
    with make_client({"discs": model}, backbones=backbones) as client:
        yield client


@pytest.fixture(scope="package")
def server(models, backbones):
    with StudioServer(models, backbones=backbones) as server:
        yield server


@pytest.fixture(scope="package")
def browser():
    executable = shutil.which("chromium") or shutil.which("chromium-browser")
    if not executable:
        report = pytest.fail if os.environ.get("FORNO_REQUIRE_BROWSER") else pytest.skip
        report("chromium is not on PATH")
    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=["--disable-gpu"])


@pytest.fixture
def open_page(browser):
    """Open pages that must raise no error, open no dialog and request no other server."""
    errors = []

    def open_page(url, **options):
        context = stack.enter_context(browser.new_context(reduced_motion="reduce", **options))
        page, base_url = context.new_page(), url.partition("#")[0]
        own_urls = (base_url, f"blob:{base_url}")
        page.set_default_timeout(TIMEOUT_MS)
        page.on("pageerror", lambda error: errors.append(error.stack))
        page.on("dialog", lambda dialog: errors.append(dialog.message) or dialog.dismiss())
        page.on("request", lambda r: r.url.startswith(own_urls) or errors.append(r.url))
        page.on("console", lambda m: "Content Security" in m.text and errors.append(m.text))
        page.goto(url)
        return page

    with ExitStack() as stack:
        yield open_page
    assert errors == []
