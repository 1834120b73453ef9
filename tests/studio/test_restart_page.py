"""The page while its server stops, hangs and restarts."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest
from helpers.browser import (
    StudioServer,
    assert_displayed,
    get_button,
    read_displayed_pixels,
    select_tab,
)
from playwright.sync_api import expect

pytestmark = pytest.mark.slow


@contextmanager
def run_studio_process(model_path, port, cache_directory):
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(cache_directory)}
    options = ["--model", model_path, "--port", str(port), "--precision", "float32"]
    command = [sys.executable, "-m", "forno", "studio", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            yield process, process.stdout.readline().split()[-1]
        finally:
            process.kill()


def test_the_page_recovers_from_a_hung_and_killed_process(open_page, models, model, tmp_path):
    model_path = next(iter(models))
    with run_studio_process(model_path, 0, tmp_path) as (process, url):
        page = open_page(url + "#seed=4")
        read_displayed_pixels(page)
        downloads, banner = [], page.locator("#offline")
        page.on("download", lambda download: downloads.append(download))
        process.send_signal(signal.SIGSTOP)
        page.get_by_role("checkbox", name="red").check()
        expect(page.locator(".pinned .image")).to_have_css("opacity", "0.35")
        expect(banner).to_be_visible()
    get_button(page, "Download").click()
    expect(page.get_by_text("Nothing was downloaded")).to_be_visible()
    select_tab(page, "Blend")
    expect(page.get_by_text("Out of date")).to_have_count(3)
    with run_studio_process(model_path, urlsplit(url).port, tmp_path) as (process, _):
        expect(banner).to_be_hidden()
        assert read_displayed_pixels(page, "Blended image").std() > 0
        select_tab(page, "Make")
        assert_displayed(page, model.generate(["red"], seed=4))
        select_tab(page, "Labels")
        expect(page.get_by_text("--dataset")).to_be_visible()
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0
    assert downloads == []


def test_the_selected_model_is_found_by_name_after_a_restart(open_page, models, backbones):
    (path, model), (other_path, other) = models.items()
    with StudioServer(models, backbones=backbones) as server:
        page = open_page(server.url + "#seed=1")
        read_displayed_pixels(page)
        server.restart({other_path: other, path: model})
        page.get_by_label("seed", exact=True).fill("2")
        expect(page.locator("#tools option").first).to_have_text(other_path)
        assert_displayed(page, model.generate(seed=2))
        expect(page.locator(".command")).to_contain_text(path)
        server.restart({other_path: other})
        expect(page.get_by_text("no longer serves")).to_be_visible()
        assert_displayed(page, other.generate(seed=2))
        expect(page.locator(".command")).to_contain_text(other_path)
