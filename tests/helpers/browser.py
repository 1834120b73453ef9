"""A restartable studio server, and page operations for the browser tests."""

import base64
import socket
import subprocess
import threading
from contextlib import chdir
from urllib.parse import urlsplit

import numpy as np
import uvicorn
from PIL import Image
from playwright.sync_api import expect

from forno.studio.app import create_app
from helpers.models import run_cli
from helpers.studio import decode_pixels

PHONE = {"viewport": {"width": 390, "height": 720}, "has_touch": True, "is_mobile": True}


class StudioServer:
    """An HTTP server on a loopback port. `start` keeps the port, but no application state."""

    def __init__(self, models, **options):
        self.models, self.options, self.url = models, options, "http://127.0.0.1:0/"

    def start(self, models=None):
        app = create_app(models or self.models, **self.options)
        self._server = uvicorn.Server(uvicorn.Config(app, log_level="error"))
        listener = socket.create_server(("127.0.0.1", urlsplit(self.url).port))
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}/"
        self._thread = threading.Thread(target=self._server.run, args=[[listener]])
        self._thread.start()
        return self

    def stop(self, *_):
        self._server.should_exit = True
        self._thread.join()

    def restart(self, models=None):
        self.stop()
        self.start(models)

    __enter__, __exit__ = start, stop


def read_displayed_pixels(page, label="Generated image"):
    """Return an image's pixels, once it matches the controls."""
    canvas = page.get_by_role("img", name=label).first
    expect(canvas).to_have_attribute("aria-busy", "false")
    data_url = canvas.evaluate("canvas => canvas.toDataURL()")
    return decode_pixels(base64.b64decode(data_url.split(",")[1]))[..., :3]


def assert_displayed(page, expected, label="Generated image"):
    np.testing.assert_array_equal(read_displayed_pixels(page, label), expected)


def download_pixels(page):
    with page.expect_download() as download:
        get_button(page, "Download").click()
    return np.asarray(Image.open(download.value.path()))


def get_slider(page, name):
    return page.get_by_role("slider", name=name, exact=True)


def get_button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def select_tab(page, name):
    page.get_by_role("tab", name=name).click()


def get_point(locator, x_fraction=0.5, y_fraction=0.5):
    box = locator.bounding_box()
    return box["x"] + x_fraction * box["width"], box["y"] + y_fraction * box["height"]


def swipe(page, start, end, step_count=8):
    """Send touch events through Chromium's input pipeline, which also scrolls the page."""
    session = page.context.new_cdp_session(page)
    points = [[{"x": x, "y": y}] for x, y in np.linspace(start, end, step_count + 1).tolist()]
    types = ["touchStart", *["touchMove"] * step_count, "touchEnd"]
    for event_type, touches in zip(types, [*points, []], strict=True):
        session.send("Input.dispatchTouchEvent", {"type": event_type, "touchPoints": touches})
    session.detach()


def run_shown_command(page, directory):
    """Expand the page's command with `sh` in `directory`, run it in-process, and return its PNG."""
    script = 'forno() { printf "%s\\n" "$@"; }; ' + page.locator(".command").text_content()
    output = subprocess.check_output(["sh", "-c", script], cwd=directory, text=True)
    arguments = output.splitlines()
    with chdir(directory):
        assert not run_cli(*arguments)
    return directory / arguments[-1] / "000000.png"
