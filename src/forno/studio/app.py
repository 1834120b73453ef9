"""The studio's page and HTTP API, as one ASGI application."""

import mimetypes
import secrets
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles

from forno.data.dataset import Dataset
from forno.errors import FornoError
from forno.models.gan import Model
from forno.storage.run_directory import RunDirectory
from forno.studio.label_store import LabelStore
from forno.studio.middleware import MAX_IMAGE_BYTES, AccessMiddleware, AccessPolicy
from forno.studio.models import ModelRegistry, ServedModel
from forno.studio.routes import edits, images, labels, runs

API_VERSION = 1


def create_app(
    models: Mapping[str, Model],
    *,
    dataset: Dataset | None = None,
    run: Path | None = None,
    backbones: Path | None = None,
    view_model: Path | None = None,
    access: AccessPolicy | None = None,
) -> FastAPI:
    """Serve `models`, each keyed by the value that `--model` would take for it."""
    if run is not None and not run.is_dir():
        raise FornoError(f"There is no run directory at {run}.")
    registry = ModelRegistry([ServedModel(*item, backbones, view_model) for item in models.items()])
    label_store = LabelStore(dataset, backbones, view_model) if dataset else None
    description = {
        "api": API_VERSION,
        "forno": version("forno"),
        "instance": (instance := secrets.token_hex(8)),
        "models": [served.describe() for served in registry.models],
        "dataset": label_store.describe_dataset() if label_store else None,
        "run": str(run) if run else None,
        "limits": {"photo_bytes": MAX_IMAGE_BYTES, "batch": images.MAX_BATCH_SIZE},
    }

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        for model in models.values():  # warmup: each thread selects its kernels on first use
            await registry.image_executor.run(model.generate)
        yield
        for served in registry.models:
            await served.predictor_job.stop()

    app = FastAPI(
        title="Forno studio",
        version=str(API_VERSION),
        lifespan=lifespan,
        openapi_url="/api/openapi.json",
        docs_url=None,  # both viewers load their scripts from other hosts
        redoc_url=None,
        exception_handlers={
            FornoError: _handle_input_error,
            OSError: _handle_os_error,
            RequestValidationError: _handle_validation_error,
        },
    )
    app.add_middleware(AccessMiddleware, policy=access or AccessPolicy(), instance=instance)

    @app.get("/api/studio")
    async def describe_studio() -> dict[str, Any]:
        """Describe the models, dataset and run that this process serves."""
        return description

    app.include_router(images.create_router(registry), prefix="/api")
    app.include_router(edits.create_router(registry), prefix="/api")
    if label_store:
        app.include_router(labels.create_router(label_store), prefix="/api")
    if run:
        app.include_router(runs.create_router(RunDirectory(run)), prefix="/api")

    mimetypes.add_type("text/javascript", ".js")  # Windows may map it to text/plain
    static_files = StaticFiles(directory=Path(__file__).with_name("static"))
    app.mount("/static", static_files)

    @app.get("/", include_in_schema=False)
    async def get_page(request: Request) -> Any:
        return await static_files.get_response("index.html", request.scope)

    return app


async def _handle_input_error(_: Request, error: FornoError) -> JSONResponse:
    return JSONResponse({"detail": str(error)}, 400)


async def _handle_os_error(_: Request, error: OSError) -> JSONResponse:
    return JSONResponse({"detail": f"The studio could not read or write a file: {error}"}, 500)


async def _handle_validation_error(_: Request, error: RequestValidationError) -> JSONResponse:
    """Return one sentence, as for other errors. FastAPI's default echoes the whole input."""
    messages = [f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()[:3]]
    return JSONResponse({"detail": "; ".join(messages) + "."}, 422)
