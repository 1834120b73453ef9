"""Routes that search and correct a dataset's labels."""

import io
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Path, Response

from forno.data.photos import read_photo
from forno.studio.jobs import JobStatus
from forno.studio.label_store import Correction, LabelStore, SearchQuery
from forno.studio.schemas import declare_response

MAX_RESOLUTION = 512

Index = Annotated[int, Path(ge=0)]


def create_router(store: LabelStore) -> APIRouter:
    @asynccontextmanager
    async def lifespan(_: object) -> AsyncIterator[None]:
        yield
        await store.audit_job.stop()
        await store.view_job.stop()

    router, dataset = APIRouter(prefix="/labels", lifespan=lifespan), store.dataset

    def check_index(index: int) -> int:
        if index >= len(dataset.files):
            raise HTTPException(404, f"index must be below {len(dataset.files)}, got {index}.")
        return index

    @router.post("/search")
    def search_labels(query: SearchQuery) -> dict[str, Any]:
        """List images, or the labels most likely to be wrong, with histograms."""
        return store.search_labels(query)

    @router.get("/photos/{index}")
    def get_record(index: Index) -> dict[str, Any]:
        """Return one image's corrected labels."""
        return store.get_record(check_index(index))

    @router.get("/photos/{index}/picture", **declare_response("image/jpeg"))
    def get_image(index: Index) -> Response:
        """Return the image, re-encoded so that no other file content can be served."""
        path = dataset.directory / dataset.files[check_index(index)]
        image = read_photo(path, min_size=MAX_RESOLUTION)
        image.thumbnail((MAX_RESOLUTION, MAX_RESOLUTION))
        image.save(file := io.BytesIO(), "JPEG", quality=92, subsampling=0)
        return Response(file.getvalue(), media_type="image/jpeg")

    @router.patch("/photos/{index}")
    def save_correction(index: Index, correction: Correction) -> dict[str, Any]:
        """Correct or confirm one label. It is on disk before the response is sent."""
        return store.save_correction(check_index(index), correction)

    @router.get("/audit")
    async def get_audit_status() -> JobStatus:
        return store.audit_job.status

    @router.post("/audit", status_code=202)
    async def start_audit() -> JobStatus:
        """Start ranking the labels by their probability of being wrong."""
        return store.audit_job.start()

    @router.get("/views")
    async def get_view_status() -> JobStatus:
        return store.view_job.status

    @router.post("/views", status_code=202)
    async def estimate_views() -> JobStatus:
        """Start estimating each image's view, for use in filters."""
        if not store.lacks_view:
            raise HTTPException(409, "This dataset already has view columns.")
        return store.view_job.start()

    return router
