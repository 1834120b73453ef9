"""Rendering in worker processes.

They are plain subprocesses: `multiprocessing` would run the caller's script again, and joblib's
workers outlive a killed parent and import modules from the working directory.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections import deque
from contextlib import ExitStack
from pathlib import Path
from queue import SimpleQueue
from threading import Thread
from typing import Any

from PIL import Image

from forno.data.staging import format_image_name
from forno.errors import FornoError
from forno.progress import Progress
from forno.render.discovery import open_source
from forno.storage.atomic import atomic_write

_SAVED, _ERROR = "forno:saved", "forno:error "
_COMMAND = "from forno.render.pool import run_worker; run_worker()"


def render_images(job: dict, indices: list[int], workers: int, progress: Progress) -> None:
    """Render `indices`. Any exception, including one from `progress`, kills the workers."""
    workers = min(workers, len(indices))
    events: SimpleQueue[str | None] = SimpleQueue()  # None per saved image, or an error message
    with ExitStack() as stack:
        for rank in range(workers):
            # Contiguous shards, because consecutive indices show the same model.
            shard = indices[len(indices) * rank // workers : len(indices) * (rank + 1) // workers]
            process = stack.enter_context(_start_worker({**job, "indices": shard}))
            reader = Thread(target=_read_events, args=(process, len(shard), events), daemon=True)
            reader.start()
            stack.callback(reader.join)
            stack.callback(process.kill)
        for index in range(len(indices)):
            if (message := events.get()) is not None:
                raise FornoError(message)
            progress("Rendering", (index + 1) / len(indices))


def run_worker() -> None:
    """Read a job as JSON from stdin, and print a line for each saved image."""
    job = json.load(sys.stdin)
    try:
        source = open_source([Path(path) for path in job["models"]])
        for index in job["indices"]:
            image = Image.fromarray(source.render_image(job["seed"], index, job["size"]))
            with atomic_write(Path(job["out"], format_image_name(index)), durable=False) as partial:
                image.save(partial)
            print(_SAVED, flush=True)  # fails once the parent is dead, which ends this process too
    except (FornoError, OSError) as error:
        print(_ERROR + json.dumps(str(error)), flush=True)


def _start_worker(job: dict[str, Any]) -> subprocess.Popen[str]:
    # The same imports as this process has, and none from the working directory (-P).
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    environment |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    with tempfile.TemporaryFile() as file:  # a pipe would block until the worker has started
        file.write(json.dumps(job).encode())
        file.seek(0)
        return subprocess.Popen(
            [sys.executable, "-P", "-c", _COMMAND], stdin=file, stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT, env=environment, text=True, errors="replace",
        )  # fmt: skip


def _read_events(process: subprocess.Popen[str], pending_count: int, events: SimpleQueue) -> None:
    last_lines: deque[str] = deque(maxlen=8)
    for line in process.stdout or ():
        if _SAVED in line:
            pending_count -= 1
            events.put(None)
        elif line.startswith(_ERROR):
            events.put(json.loads(line.removeprefix(_ERROR)))
        else:
            last_lines.append(line)
    if pending_count:
        message = f"A rendering process exited with status {process.wait()}. Run again to resume."
        events.put(f"{message}\n{''.join(last_lines)}".strip())
