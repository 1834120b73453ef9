"""Routes that report on a training run."""

import math
import time
from pathlib import Path
from typing import Any, Literal

import filelock
from fastapi import APIRouter, HTTPException, Response
from pydantic import BaseModel

from forno.errors import FornoError
from forno.metrics.diversity import COLLAPSE_THRESHOLD
from forno.storage.atomic import LOCK_FILE
from forno.storage.run_directory import RunDirectory, is_collapsed
from forno.studio.schemas import declare_response


class RunStatus(BaseModel):
    state: Literal["empty", "running", "stopped", "finished"]
    seconds_since_save: float | None
    retries: int
    collapsed: bool


def create_router(run: RunDirectory) -> APIRouter:
    router = APIRouter(prefix="/run")

    def find_sample_grids() -> dict[int, Path]:
        paths = run.path.glob("samples/*.jpg")
        return {int(path.stem): path for path in paths if path.stem.isdecimal()}

    @router.get("")
    def get_run() -> dict[str, Any]:
        """Return the log, and the number of images seen at each sample grid."""
        return {"log": _read_finite_log(run), "samples": sorted(find_sample_grids())}

    @router.get("/status")
    def get_run_status() -> RunStatus:
        """Report whether training is running, when it last saved, and any instability."""
        # The lock is tested first: training writes its last log entry before it releases the lock.
        is_running, log = _is_locked(run.path / LOCK_FILE), _read_finite_log(run)
        latest = log[-1] if log else {}
        measured = [entry for entry in log if {"variety", "step"} <= entry.keys()]
        is_finished = latest.get("progress") == 1
        return RunStatus(
            state="running"
            if is_running
            else "finished"
            if is_finished
            else "stopped"
            if log
            else "empty",
            seconds_since_save=max(0, time.time() - run.log_path.stat().st_mtime) if log else None,
            retries=int(latest.get("retries", 0)),
            collapsed=bool(measured) and is_collapsed(measured[-1], COLLAPSE_THRESHOLD),
        )

    @router.get("/samples/{images}", **declare_response("image/jpeg"))
    def get_sample_grid(images: int) -> Response:
        """Return the sample grid that was saved after `images` training images."""
        if (path := find_sample_grids().get(images)) is None:
            raise HTTPException(404, f"There is no sample grid at {images} images.")
        return Response(path.read_bytes(), media_type="image/jpeg")

    return router


def _read_finite_log(run: RunDirectory) -> list[dict[str, float]]:
    log = run.read_log()
    if not all(isinstance(entry, dict) for entry in log):
        raise FornoError(f"{run.log_path} is corrupt: a line is not a JSON object.")
    return [
        {name: v for name, v in entry.items() if isinstance(v, int | float) and math.isfinite(v)}
        for entry in log
    ]


def _is_locked(path: Path) -> bool:
    """A killed process leaves its lock file, so the file's existence is not sufficient."""
    if not path.exists():
        return False
    try:
        with filelock.FileLock(path, blocking=False):
            return False
    except (filelock.Timeout, PermissionError):  # the latter: another user's lock
        return True
