"""Routes that invert photos and render them with changed attributes."""

import io
import secrets
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from fastapi import APIRouter, HTTPException, Request, Response

from forno.data.photos import read_photo
from forno.editing.inversion import Inversion, invert
from forno.models.gan import Model
from forno.progress import Progress
from forno.studio.jobs import Job, JobStatus
from forno.studio.models import ModelRegistry
from forno.studio.schemas import (
    IMAGE_BODY,
    AttributeRequest,
    declare_response,
    make_png_response,
    read_upload,
)

MAX_RUNNING_EDITS, MAX_CACHED_EDITS = 2, 8


class EditStatus(JobStatus):
    id: str
    values: dict[str, float] | None


class EditJob(Job[Inversion]):
    """An inversion, with its model and the encoded photo, which is smaller than its pixels."""

    def __init__(
        self, model: Model, content: bytes, function: Callable[[Progress], Inversion]
    ) -> None:
        super().__init__(function)
        self.model, self.content = model, content


def create_router(registry: ModelRegistry) -> APIRouter:
    jobs: dict[str, EditJob] = {}  # least recently used first

    @asynccontextmanager
    async def lifespan(_: object) -> AsyncIterator[None]:
        yield
        for job in list(jobs.values()):
            await job.stop()

    router = APIRouter(prefix="/edits", lifespan=lifespan)

    def get_job(id: str) -> EditJob:
        if id not in jobs:
            raise HTTPException(
                404, f"Edit {id!r} is not among the last {MAX_CACHED_EDITS}. Upload it again."
            )
        jobs[id] = jobs.pop(id)
        return jobs[id]

    def get_inversion(id: str) -> Inversion:
        job = get_job(id)
        if job.result is None:
            raise HTTPException(409, job.status.error or "The inversion is still running.")
        return job.result

    @router.post("", status_code=202, openapi_extra=IMAGE_BODY)
    async def start_edit(request: Request, model: int = 0, name: str = "The image") -> EditStatus:
        """Start the GAN inversion of the photo in the body."""
        served, file = registry.get_model(model), await read_upload(request, name)
        # The job pops the image, so the closure does not retain hundreds of megabytes.
        images = [await registry.prediction_executor.run(lambda: read_photo(file))]
        predictor = await served.predictor_job.wait_for_result()

        def invert_image(progress: Progress) -> Inversion:
            return invert(served.model, images.pop(), predictor=predictor, progress=progress)

        ended_ids = [id for id, job in jobs.items() if job.status.state != "running"]
        if len(jobs) - len(ended_ids) >= MAX_RUNNING_EDITS:
            raise HTTPException(429, f"{MAX_RUNNING_EDITS} edits are running. Try again shortly.")
        if len(jobs) >= MAX_CACHED_EDITS:
            del jobs[ended_ids[0]]
        id = secrets.token_hex(8)
        jobs[id] = EditJob(served.model, await request.body(), invert_image)
        jobs[id].start()
        return await get_edit_status(id)

    @router.get("/{id}")
    async def get_edit_status(id: str) -> EditStatus:
        """Return the inversion's progress and, once it is done, the photo's attributes."""
        job = get_job(id)
        status = job.status.model_dump()  # read first: a job sets its result before its status
        return EditStatus(id=id, values=job.result.values if job.result else None, **status)

    @router.get("/{id}/original", **declare_response("image/png"))
    async def get_original(id: str) -> Response:
        """Return the unedited photo."""
        inversion = get_inversion(id)
        return await registry.image_executor.run(lambda: make_png_response(inversion.original))

    @router.post("/{id}/render", **declare_response("image/png"))
    async def render_edit(id: str, body: AttributeRequest) -> Response:
        """Return the photo with `attributes` changed, within any `regions`."""
        inversion, model = get_inversion(id), get_job(id).model
        return await registry.edit_executor.run(
            lambda: make_png_response(inversion.render(body.resolve_regions(model)))
        )

    @router.post("/{id}/apply", **declare_response("image/png"))
    async def apply_edit(id: str, body: AttributeRequest) -> Response:
        """Return the whole photo at its own size, with `attributes` changed."""
        inversion, job = get_inversion(id), get_job(id)

        def make_response() -> Response:
            photo = read_photo(io.BytesIO(job.content))
            return make_png_response(inversion.apply(photo, body.resolve_regions(job.model)))

        return await registry.edit_executor.run(make_response)

    @router.delete("/{id}", status_code=204)
    async def delete_edit(id: str) -> None:
        """Cancel the inversion, and delete the photo from memory."""
        await get_job(id).stop()
        jobs.pop(id, None)

    return router
