"""Measure the studio's latency in Chromium and its throughput, or take its screenshot.

python benchmarks/studio.py [--model M] [--gestures 10] [--clients 8] [--seconds 0] [--json]
python benchmarks/studio.py --screenshot [FILE] [--link 'seed=3&set.corn=1'] [--dark]

Without FILE, --screenshot replaces the README's image. It needs `chromium` on PATH, and
Forno's `test` extra.
"""

import argparse
import http.client
import json
import math
import shutil
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import count
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import psutil
from playwright.sync_api import expect, sync_playwright

DOCS = Path(__file__).parents[1] / "docs"


GESTURE_MOVE_COUNT, MOVE_SECONDS = 30, 1 / 60

# Records the time from each input that changes the request to the frame that draws an image
# requested after it, and from each release of the pointer to the full-resolution image.
INSTALL_RECORDER = """() => {
  const main = document.querySelector(".pinned canvas"), originalFetch = fetch;
  const command = document.querySelector(".command"), fullSize = main.width;
  const { drawImage } = CanvasRenderingContext2D.prototype;
  window.resetRecorder = () => (window.recorder = { input: [], release: [], sizes: [] });
  const requestTimes = {};
  let pending = [], previousCommand = command.textContent, releaseTime;
  for (const type of ["input", "pointerdown", "pointermove"]) {
    addEventListener(type, () => (previousCommand = command.textContent), true);
  }
  const recordInput = ({ timeStamp }) => {
    if (command.textContent === previousCommand) return;
    previousCommand = command.textContent;
    pending.push(timeStamp);
  };
  addEventListener("input", recordInput);
  for (const type of ["pointerdown", "pointermove"]) {
    document.querySelector(".brush").addEventListener(type, recordInput);
  }
  addEventListener("pointerup", ({ timeStamp }) => {
    releaseTime = main.ariaBusy === "true" && timeStamp;
  });
  window.fetch = (url, options) => {
    if (url.includes("generate") && JSON.parse(options.body).seed === 0) {
      requestTimes[url.includes("preview")] = performance.now();
    }
    return originalFetch(url, options);
  };
  CanvasRenderingContext2D.prototype.drawImage = function (...args) {
    drawImage.apply(this, args);
    if (this.canvas !== main) return;
    const requestTime = requestTimes[main.width < fullSize];
    const times = pending.filter((time) => time <= requestTime);
    pending = pending.slice(times.length);
    recorder.sizes.push(main.width);
    requestAnimationFrame(() => {
      recorder.input.push(...times.map((time) => performance.now() - time));
      if (!releaseTime || main.ariaBusy === "true") return;
      recorder.release.push(performance.now() - releaseTime);
      releaseTime = null;
    });
  };
}"""
READ_RECORDER = """async () => {
  await new Promise((next) => requestAnimationFrame(() => setTimeout(next)));
  return recorder;
}"""


@contextmanager
def run_studio(model):
    """Run `forno studio`, and yield its URL and process."""
    command = [sys.executable, "-m", "forno", "studio", "--port", "0", "--model", model]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            if not (line := server.stdout.readline()):
                sys.exit("The studio did not start.")
            yield line.split()[-1], psutil.Process(server.pid)
        finally:
            server.terminate()


@contextmanager
def open_make_tab(url, **options):
    """Yield the page once its image, thumbnails and predictions have loaded."""
    if not (chromium := shutil.which("chromium")):
        sys.exit("chromium is not on PATH.")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])
        page = browser.new_page(viewport={"width": 1280, "height": 890}, **options)
        page.goto(url)
        page.locator(".meters, .details :is(.failed, .hint)").locator("visible=true").wait_for()
        expect(page.locator("[aria-busy=true]:visible")).to_have_count(0, timeout=60_000)
        yield page


def wait_for_image(page):
    page.wait_for_function("() => document.querySelector('.pinned canvas').ariaBusy === 'false'")


def compute_percentiles(milliseconds):
    return {f"p{p}_ms": round(float(np.percentile(milliseconds, p)), 1) for p in (50, 95)}


def measure_gestures(page, target, get_position, gesture_count, reset=lambda: None):
    """Drag along `get_position(fraction)` on `target`, with one random pause in each gesture.

    Some moves therefore arrive during a full-resolution, thumbnail or prediction request.
    """
    rng, box, results = np.random.default_rng(0), target.bounding_box(), []
    for _ in range(gesture_count):
        page.evaluate("resetRecorder()")
        delays, phase = np.full(GESTURE_MOVE_COUNT, MOVE_SECONDS), rng.random()
        delays[[0, rng.integers(1, len(delays))]] = rng.uniform(0.1, 0.6, 2)
        for index, event_time in enumerate(time.perf_counter() + np.cumsum(delays)):
            time.sleep(max(0, event_time - time.perf_counter()))
            x, y = get_position(phase + 0.8 * index / len(delays))
            page.mouse.move(box["x"] + x * box["width"], box["y"] + y * box["height"])
            if index == 0:
                page.mouse.down()
        page.mouse.up()
        wait_for_image(page)
        results.append(page.evaluate(READ_RECORDER))
        reset()
    inputs, releases, sizes = ([x for r in results for x in r[key]] for key in results[0])
    return {
        **compute_percentiles(inputs),
        "inputs": len(inputs),
        "images_by_size": dict(Counter(sizes)),
        "full_image_after_release": compute_percentiles(releases) if releases else None,
    }


def measure_latency(url, gesture_count):
    """Drag the first attribute's slider, and then paint another attribute in arcs."""

    def get_arc_position(fraction):
        return 0.5 + 0.27 * math.cos(math.tau * fraction), 0.5 + 0.27 * math.sin(
            math.tau * fraction
        )

    def get_slider_position(fraction):
        return 0.05 + 0.9 * abs(2 * (fraction % 1) - 1), 0.5

    def clear_region():
        page.get_by_label("Region", exact=True).select_option("unchanged")
        wait_for_image(page)

    with open_make_tab(url) as page:
        results = {"predictions": page.locator(".meters").is_visible()}
        page.evaluate(INSTALL_RECORDER)
        slider = page.locator(".settings").get_by_role("slider").first
        results["slider"] = measure_gestures(page, slider, get_slider_position, gesture_count)
        if (button := page.get_by_role("button", name="Paint", exact=True)).count():
            button.click()
            brush = page.locator(".brush")
            results["brush"] = measure_gestures(
                page, brush, get_arc_position, gesture_count, clear_region
            )
    return results


def measure_throughput(url, server, clients, seconds):
    """Each client requests images continuously, and a prediction for every tenth."""
    deadline, latencies, errors, megabytes = time.monotonic() + seconds, [], [], []

    def post_request(connection, path, body, content_type):
        connection.request("POST", path, body, {"Content-Type": content_type})
        response = connection.getresponse()
        content = response.read()
        if response.status != 200:
            raise http.client.HTTPException(f"{path}: {response.status} {content[:200]!r}")
        return content

    def run_client(client_index):
        with closing(http.client.HTTPConnection(urlsplit(url).netloc)) as connection:
            for iteration in count():
                if (start_time := time.monotonic()) > deadline:
                    return
                try:
                    body = json.dumps({"seed": iteration * clients + client_index})
                    image = post_request(connection, "/api/generate", body, "application/json")
                    latencies.append(1000 * (time.monotonic() - start_time))
                    if iteration % 10 == 0:
                        post_request(connection, "/api/predict", image, "image/png")
                except (OSError, http.client.HTTPException) as error:
                    errors.append(str(error))
                    connection.close()

    with ThreadPoolExecutor(clients) as pool:
        results = pool.map(run_client, range(clients))
        for _ in range(6):
            time.sleep(seconds / 6)
            megabytes.append(round(server.memory_info().rss / 2**20))
        list(results)
    return {
        "clients": clients,
        "images_per_second": round(len(latencies) / seconds, 1),
        **compute_percentiles(latencies),
        "errors": len(errors),
        **({"first_error": errors[0]} if errors else {}),
        "memory_mb": megabytes,
    }


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--model", default="bundled")
    parser.add_argument("--gestures", type=int, default=10, help="per control; 0 skips them")
    parser.add_argument("--clients", type=int, default=8)
    parser.add_argument("--seconds", type=float, default=0, help="of the throughput test")
    parser.add_argument("--json", action="store_true")
    parser.add_argument(
        "--screenshot",
        metavar="FILE",
        nargs="?",
        const=next(DOCS.glob("*/studio.jpg"), None),
        help="only save an image of the Make tab",
    )
    parser.add_argument("--link", default="", help="the screenshot's URL fragment")
    parser.add_argument("--dark", action="store_true", help="the screenshot's theme")
    args = parser.parse_args()
    with run_studio(args.model) as (url, server):
        if args.screenshot:
            theme = "dark" if args.dark else "light"
            with open_make_tab(f"{url}#{args.link}", color_scheme=theme) as page:
                page.screenshot(path=args.screenshot, animations="disabled")
            return
        result = measure_latency(url, args.gestures) if args.gestures else {}
        if args.seconds:
            result["load"] = measure_throughput(url, server, args.clients, args.seconds)
    print(json.dumps(result) if args.json else "\n".join(f"{k}: {v}" for k, v in result.items()))


if __name__ == "__main__":
    main()
