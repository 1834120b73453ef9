"""Time the commands, the Python API and the HTTP API on a small input and one ten times larger.

python benchmarks/interfaces.py [--photos DIRECTORY] [--rows 'generate*' 'POST /api/blend'] [--list]

DIRECTORY holds labels.csv and images/, with at least 900 images; the default is synthetic. Pin it
to one core with `taskset`: a command's seconds are its CPU time, and the others' are wall time.
It needs Forno's `test` extra.
"""

import argparse
import csv
import http.client
import io
import json
import os
import re
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from fnmatch import fnmatchcase
from functools import cache, partial
from itertools import count
from pathlib import Path
from unittest import mock
from urllib.parse import urlsplit

import numpy as np
import torch
from huggingface_hub.constants import HF_HOME
from PIL import Image
from prepare import LABEL_COUNT, write_images

import forno
from forno.data.csv_writer import write_table
from forno.data.dataset import CORRECTIONS_FILE, write_metadata
from forno.data.photos import read_photo
from forno.storage.run_directory import RunDirectory

IMAGE_COUNT = 90  # in the small dataset
CORRECTED_LABEL_COUNT = 3  # per image
REPEATS = 20  # of a quick request
BUDGET = "--kimg 0.032"

# A row's name: what it counts, how many the small input has (None: there is one size), and its
# arguments, where {name} is that method of `Inputs`.
COMMANDS = {
    "--help": ("", None, "--help"),
    "info": ("", None, "info"),
    "generate": ("images", 10, "generate --count {n} --out {out}"),
    "generate --from": ("rows", 10, "generate --from {requests} --out {out}"),
    "predict": ("images", 30, "predict {photos} --out {out}.csv"),
    "edit": ("megapixels", 1, "edit {photo} --with corn --out {out}"),
    "export": ("", None, "export --out {out}.onnx"),
    "prepare": ("images", IMAGE_COUNT, "prepare {photos} --out {out}"),
    "label --subject": (
        "images", 8, "label {photos} --attributes corn,ham --subject pizza --out {out}.csv",
    ),
    "label": ("", None, "label {few} --attributes corn,ham --out {out}.csv"),
    "audit": ("images", IMAGE_COUNT, "audit {dataset} --out {out}.csv"),
    "relabel": ("images", 3000, "relabel {labels} --corrections {corrections} --out {out}.csv"),
    "render": ("images", 4, "render --count {n} --out {out}"),
    "evaluate": (
        "generated and real images", 20,
        "evaluate {dataset} --count {n} --view-count 0 --sweep-count 0 --out {out}",
    ),
    "compare": ("images per directory", 10, "compare {photos} {others} --out {out}.json"),
    "traverse": ("images", 10, "traverse --across angle --steps {n} --out {out}.png"),
    "sefa": ("images", 10, "sefa --directions 1 --steps {n} --out {out}.png"),
    "import": ("million weights", 2, "import {checkpoint} --out {out}.safetensors"),
    "train": ("", None, f"train {{small}} {BUDGET} --out {{out}}"),
    "train-view": ("", None, f"train-view {{renders}} {BUDGET} --out {{out}}.safetensors"),
    "train-classifier": (
        "", None, f"train-classifier {{small}} {BUDGET} --out {{out}}.safetensors",
    ),
    "train-retrieval": ("", None, f"train-retrieval {{small}} {BUDGET} --out {{out}}.safetensors"),
}  # fmt: skip


class Inputs:
    """Files of size n, each created once, and outside the timing."""

    def __init__(self, directory, source):
        self.directory, self.source, self.counter = directory, source, count()
        self.model = forno.load()
        self.binary_names = [a.name for a in self.model.attributes if a.is_binary][:LABEL_COUNT]
        for name in ("table", "images", "others", "dataset", "labels_only", "predictor"):
            setattr(self, name, cache(getattr(self, name)))

    def n(self, n):
        return n

    def out(self, _=None):
        return self.directory / f"out-{next(self.counter)}"

    def table(self):
        """Return the directory of all the photos, and the rows of their labels."""
        if self.source:
            with (self.source / "labels.csv").open() as file:
                return self.source / "images", list(csv.reader(file))
        directory, text = self.out(), io.StringIO()
        write_images(directory, range(10 * IMAGE_COUNT), 320, csv.writer(text))
        return directory, [
            ["file_name", *self.binary_names],
            *csv.reader(text.getvalue().splitlines()),
        ]

    def photos(self, n, step=1):
        source, (header, *rows) = self.table()
        directory, rows = self.out(), rows[::step][:n]
        if len(rows) < n:
            sys.exit(f"{source} has fewer than {n} photos.")
        directory.mkdir()
        with (directory / "labels.csv").open("w") as file:
            table = csv.writer(file)
            table.writerow(header)
            for name, *labels in rows:
                table.writerow([Path(shutil.copy(source / name, directory)).name, *labels])
        return directory

    def others(self, n):
        return self.photos(n, -1)

    def few(self, _):
        return self.photos(8)

    def files(self, n):
        return sorted(path for path in self.photos(n).iterdir() if path.suffix != ".csv")

    def photo(self, megapixels):
        path, size = self.out().with_suffix(".jpg"), round(1000 * megapixels**0.5)
        read_photo(self.files(1)[0]).resize((size, size), Image.Resampling.BICUBIC).save(path)
        return path

    def dataset(self, n):
        return forno.prepare(self.photos(n), self.out(), size=64).dataset.directory

    def small(self, _):
        return self.dataset(IMAGE_COUNT)

    def renders(self, _):
        from forno.render import render

        return render(self.out(), count=12, size=64).directory

    def labels(self, n):
        """A dataset without images, for commands that read only its labels."""
        directory, attributes = self.out(), list(map(forno.Attribute, self.binary_names))
        labels = np.random.default_rng(0).integers(0, 2, (n, len(attributes)))
        write_metadata(directory, [f"images/{row}.png" for row in range(n)], attributes, labels)
        return directory

    def corrections(self, n):
        return write_corrections(self.labels(n), self.out().with_suffix(".csv"))

    def requests(self, n):
        path, rng = self.out().with_suffix(".csv"), np.random.default_rng(0)
        write_table(path, {name: map(str, rng.integers(0, 2, n)) for name in self.binary_names})
        return path

    def checkpoint(self, millions):
        sys.path.append(str(Path(__file__).parents[1] / "tests"))
        from helpers import checkpoints

        # Five 3×3 convolutions, of width × width, hold nearly all the weights.
        path, width = self.out(), round((millions * 1e6 / 45) ** 0.5)
        with mock.patch.object(checkpoints, "CHANNELS", (8, width, width, width)):
            torch.save(checkpoints.make_generator_checkpoint(), path)
        return path

    def run(self, lines):
        directory = RunDirectory(self.out())
        directory.write_samples(0, Image.new("RGB", (1024, 1024)))
        entries = ({"step": i, "images": 16 * i, "minutes": i / 60} for i in range(lines))
        directory.log_path.write_text("".join(f"{json.dumps(entry)}\n" for entry in entries))
        return directory.path

    def predictor(self):
        predictor = forno.Predictor(self.model)
        predictor.read([self.model.generate()])
        return predictor


def write_corrections(dataset, path):
    data = forno.open_dataset(dataset)
    pairs = [
        (file, a.name)
        for file in data.source_names
        for a in data.attributes[:CORRECTED_LABEL_COUNT]
    ]
    sources, names = zip(*pairs, strict=True)
    write_table(path, {"source": sources, "attribute": names, "correction": ["1"] * len(pairs)})
    return path


def measure_seconds(call, *arguments, **options):
    start = time.perf_counter()
    call(*arguments, **options)
    return time.perf_counter() - start


def get_child_cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def time_command(inputs, template, n):
    """Return the CPU seconds of the real command, and the fraction of its time spent importing."""

    def expand_placeholders(word):
        return re.sub(r"{(\w+)}", lambda name: str(getattr(inputs, name[1])(n)), word)

    argv = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "forno",
        *map(expand_placeholders, template.split()),
    ]
    # Features are cached only from the same command, and pretrained networks stay where they are.
    environment = {
        "XDG_CACHE_HOME": str(inputs.directory / str(hash((template, n)))),
        "HF_HOME": HF_HOME,
    }
    start, before = time.perf_counter(), get_child_cpu_seconds()
    process = subprocess.run(argv, capture_output=True, text=True, env=os.environ | environment)
    if process.returncode:
        sys.exit(re.sub(r"import time:.*\n", "", process.stderr))
    imports = sum(map(int, re.findall(r"import time: +(\d+)", process.stderr))) / 1e6
    return get_child_cpu_seconds() - before, imports / (time.perf_counter() - start)


def make_command_rows(inputs):
    first = cache(partial(time_command, inputs))

    def time_second_call(template, n):
        first(template, n)
        return time_command(inputs, template, n)

    rows = {}
    for name, (unit, small, template) in COMMANDS.items():
        rows[name] = (unit, small, partial(first, template))
        if name == "label":
            rows["label, again"] = (unit, small, partial(time_second_call, template))
    return rows


def make_python_rows(inputs):
    """Calls on a loaded model, in this process. None of them changes how it keeps memory."""
    model = inputs.model

    def generate_one_by_one(n):
        model.generate()
        return measure_seconds(lambda: [model.generate(seed=seed) for seed in range(n)])

    def generate(n):
        return measure_seconds(forno.generate, inputs.out(), [()] * n, model=model)

    def read(n):
        return measure_seconds(inputs.predictor().read, list(map(read_photo, inputs.files(n))))

    return {
        "Model.generate": ("calls", 10, generate_one_by_one),
        "forno.generate": ("images", 10, generate),
        "Predictor.read": ("images", 30, read),
    }


class Studio:
    """The real command on 127.0.0.1, with a corrected dataset and a run, and one connection."""

    def __init__(self, inputs, stack, photos):
        dataset = shutil.copytree(inputs.dataset(photos), inputs.out())
        write_corrections(dataset, dataset / CORRECTIONS_FILE)
        argv = [sys.executable, "-m", "forno", "studio", "--port", "0", "--dataset", dataset]
        argv += ["--run", inputs.run(photos)]
        start = time.perf_counter()
        server = stack.enter_context(subprocess.Popen(argv, stdout=subprocess.PIPE, text=True))
        stack.callback(server.terminate)
        if not (first_line := server.stdout.readline()):
            sys.exit("The studio did not start.")
        port = urlsplit(first_line.split()[-1]).port
        self.connection = http.client.HTTPConnection("127.0.0.1", port)
        stack.enter_context(closing(self.connection))
        self.attribute_name = json.loads(self.send_request("GET /api/studio"))["dataset"][
            "attributes"
        ][0]["name"]
        self.startup_seconds = time.perf_counter() - start

    def send_request(self, route, body=None):
        headers = {"Content-Type": "application/json"} if isinstance(body, dict) else {}
        self.connection.request(*route.split(), json.dumps(body) if headers else body, headers)
        response = self.connection.getresponse()
        content = response.read()
        if response.status >= 300:
            sys.exit(f"{route}: {response.status} {content[:200]!r}")
        return content

    def run_job(self, path, body=None):
        """Start a job, wait for it, and return the path of its status."""
        status = json.loads(self.send_request(f"POST {path}", body))
        path += f"/{status['id']}" if "id" in status else ""
        while status["state"] == "running":
            time.sleep(0.05)
            status = json.loads(self.send_request(f"GET {path}"))
        if status["error"]:
            sys.exit(f"{path}: {status['error']}")
        return path


def make_http_rows(inputs, stack):
    servers = cache(partial(Studio, inputs, stack))

    def studio(photos=IMAGE_COUNT):
        servers(photos).connection.close()  # the server drops one that has been idle
        return servers(photos)

    def time_requests(route, bodies):
        server = studio()
        return measure_seconds(lambda: [server.send_request(route, body) for body in bodies])

    def generate(n):
        return time_requests("POST /api/generate", [{"seed": seed} for seed in range(n)])

    def blend(n):
        return time_requests(
            "POST /api/blend", [{"first": {}, "second": {"seed": s}} for s in range(n)]
        )

    def batch(n):
        return time_requests("POST /api/batch", [{"requests": [{}] * n}])

    def predict(n):
        photos = [file.read_bytes() for file in inputs.files(n)]
        studio().send_request("POST /api/predict", photos[0])  # it waits for the predictor
        return time_requests("POST /api/predict", photos)

    @cache
    def edited():
        photo, server = inputs.photo(1).read_bytes(), studio()
        server.run_job("/api/predictor")
        start = time.perf_counter()
        return server.run_job("/api/edits", photo), time.perf_counter() - start

    def render(n):
        changes = [{"attributes": {"corn": 1, "angle": 60 * step / n}} for step in range(n)]
        return time_requests(f"POST {edited()[0]}/render", changes)

    def time_job(path, photos=IMAGE_COUNT):
        return measure_seconds(studio(photos).run_job, path)

    def time_quick_route(route, photos):
        server, method, seconds = studio(photos), route.split()[0], []
        for index in range(REPEATS):  # each correction changes the file
            body = {
                "POST": {},
                "PATCH": {"attribute": server.attribute_name, "value": index % 2},
            }.get(method)
            seconds.append(measure_seconds(server.send_request, route, body))
        return np.median(seconds)

    quick_routes = (
        "GET /api/studio", "POST /api/labels/search", "GET /api/labels/photos/0",
        "PATCH /api/labels/photos/0", "GET /api/labels/photos/0/picture", "GET /api/run",
        "GET /api/run/samples/0",
    )  # fmt: skip
    return {
        "studio": ("images", IMAGE_COUNT, lambda n: studio(n).startup_seconds),
        "POST /api/generate": ("requests", 10, generate),
        "POST /api/blend": ("requests", 5, blend),
        "POST /api/batch": ("images", 6, batch),
        "POST /api/predictor": ("", None, lambda _: time_job("/api/predictor")),
        "POST /api/predict": ("requests", 10, predict),
        "POST /api/edits": ("", None, lambda _: edited()[1]),
        "POST /api/edits/ID/render": ("requests", 3, render),
        "POST /api/labels/audit": ("images", IMAGE_COUNT, partial(time_job, "/api/labels/audit")),
        "POST /api/labels/views": ("images", IMAGE_COUNT, partial(time_job, "/api/labels/views")),
        **{
            route: ("images", IMAGE_COUNT, partial(time_quick_route, route))
            for route in quick_routes
        },
    }


def format_table_row(name, unit, small, measure):
    sizes = [small, 10 * small] if small else [None]
    results = [np.atleast_1d(measure(n)) for n in sizes]
    seconds = [result[0] for result in results]
    cells = [f"`{name}`", "", f"{seconds[0]:#.3g}", "", "", ""]
    if small:
        cells[1] = f"{small:,} and {10 * small:,} {unit}"
        cells[3] = f"{seconds[1]:#.3g}"
        cells[4] = f"{1000 * (seconds[1] - seconds[0]) / (9 * small):z.2f}"
    if len(results[0]) > 1:
        cells[5] = f"{results[0][1]:.0%}"
    return f"| {' | '.join(cells)} |"


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--photos", type=Path, metavar="DIRECTORY")
    parser.add_argument("--rows", nargs="+", default=["*"], help="names, or patterns with *")
    parser.add_argument("--list", action="store_true", help="only name the rows")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory, ExitStack() as servers:
        inputs = Inputs(Path(directory), args.photos)
        rows = (
            make_command_rows(inputs) | make_python_rows(inputs) | make_http_rows(inputs, servers)
        )
        selected = [name for name in rows if any(fnmatchcase(name, row) for row in args.rows)]
        if args.list or not selected:
            sys.exit("\n".join(rows))
        print("| Interface | Inputs | Small, s | Large, s | Each further item, ms | Imports |")
        print("|---" * 6 + "|")
        for name in selected:
            print(format_table_row(name, *rows[name]), flush=True)


if __name__ == "__main__":
    main()
