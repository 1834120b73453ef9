"""The Runs tab in Chromium."""

import subprocess
import sys

import pytest
from helpers.browser import (
    StudioServer,
    get_slider,
    read_displayed_pixels,
)
from PIL import Image
from playwright.sync_api import expect

from forno.storage.run_directory import RunDirectory

pytestmark = pytest.mark.slow

TRAINING_SCRIPT = """
import sys, forno
from forno.training import monitor
monitor.BATCH_SIZE = monitor.BATCH_COUNT = monitor.GRID_ROWS = monitor.GRID_COLUMNS = 2
dataset, output_directory, backbones = sys.argv[1:]
forno.train(
    dataset, output_directory, kimg=100, width=16, batch=4, backbones=backbones, device="cpu",
    progress=lambda task, _: "kimg" in task and print(task, flush=True),
)
"""


def test_the_status_follows_a_training_process(open_page, model, discs, backbones, tmp_path):
    with StudioServer({"discs": model}, run=tmp_path) as server:
        page = open_page(server.url + "#tab=runs")
        badge = page.locator(".badge")
        expect(badge).to_have_text("Not started")
        command = [sys.executable, "-c", TRAINING_SCRIPT, discs, tmp_path, backbones]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as training:
            try:
                assert training.stdout.readline(), "training ended before its first step"
                expect(badge).to_have_text("Running")
                training.terminate()
                training.communicate(timeout=180)
            finally:
                training.kill()
        expect(badge).to_have_text("Stopped")
        expect(page.locator(".statistics")).to_contain_text("Last saved")
        expect(page.get_by_role("region", name="generator")).to_contain_text("Generator loss")
        assert read_displayed_pixels(page, "Sample grid").std() > 0


def test_charts_and_warnings_follow_the_log(open_page, model, tmp_path):
    with StudioServer({"discs": model}, run=tmp_path) as server:
        page, run = open_page(server.url + "#tab=runs"), RunDirectory(tmp_path)
        expect(page.get_by_text("Nothing is logged yet")).to_be_visible()
        for step, loss in ((500, 3), (1000, 1.5)):
            run.write_samples(2 * step, Image.new("RGB", (40, 20), "red"))
            counters = {"step": step, "images": 2 * step, "retries": 1, "progress": step / 1000}
            run.append_log(counters | {"new_loss": loss, "variety": 0.02})
        chart = page.get_by_role("img", name="new loss: from 3 to 1.5")
        ticks = ["1.5", "2", "2.5", "3", "0", "500", "1K", "1.5K", "2K", "images seen"]
        expect(chart.locator("text")).to_have_text(ticks)
        expect(page.locator(".badge")).to_have_text("Finished")
        expect(page.locator(".warning")).to_contain_text(["has collapsed", "1 time to retry"])
        slider = get_slider(page, "Training progress")
        expect(slider).to_have_attribute("aria-valuetext", "2,000 images seen")
        slider.press("ArrowLeft")
        expect(slider).to_have_attribute("aria-valuetext", "1,000 images seen")
