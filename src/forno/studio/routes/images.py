"""Routes that generate images and predict their attributes."""

import io
import tempfile
import zipfile
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field

from forno.data.photos import read_photo
from forno.data.regions import RegionalAmount
from forno.data.request_text import format_request
from forno.errors import FornoError
from forno.inference.generate import generate
from forno.inference.interpolation import interpolate_images
from forno.models.gan import Model
from forno.studio.jobs import BoundedExecutor, JobStatus
from forno.studio.models import ModelRegistry
from forno.studio.schemas import (
    IMAGE_BODY,
    AttributeRequest,
    Attributes,
    Seed,
    StrictBody,
    Text,
    Truncation,
    declare_response,
    make_sample_response,
    read_upload,
)

MAX_BATCH_SIZE = 64

Fraction = Annotated[float, Field(ge=0, le=1)]


class SamplingOptions(StrictBody):
    seed: Seed = 0
    truncation: Truncation = 1


class ImageRequest(SamplingOptions, AttributeRequest):
    pass


class ParseRequest(StrictBody):
    text: Text


class ParsedRequest(BaseModel):
    attributes: dict[str, float]
    regions: dict[str, str]
    description: str


class BatchRequest(SamplingOptions):
    requests: list[Attributes] = Field(min_length=1, max_length=MAX_BATCH_SIZE)


class BlendRequest(StrictBody):
    first: ImageRequest
    second: ImageRequest
    attribute_mix: Fraction = 0.5
    style_mix: Fraction = 0.5


def create_router(registry: ModelRegistry) -> APIRouter:
    router = APIRouter()

    def select_model(index: int, preview: bool) -> tuple[Model, BoundedExecutor]:
        served = registry.get_model(index)
        if preview:
            return served.preview_model, registry.preview_executor
        return served.model, registry.image_executor

    @router.post("/generate", **declare_response("image/png"))
    async def generate_image(body: ImageRequest, model: int = 0, preview: bool = False) -> Response:
        """Return the image that `forno generate` writes for this request, or its `preview`."""
        gan, executor = select_model(model, preview)

        def make_response() -> Response:
            request = body.resolve_regions(gan)
            image = gan.generate(request, seed=body.seed, truncation=body.truncation)
            return make_sample_response(image, gan, gan.values(request, seed=body.seed))

        return await executor.run(make_response)

    @router.post("/parse")
    def parse_text(body: ParseRequest, model: int = 0) -> ParsedRequest:
        """Return the attributes and regions of a request in words."""
        gan = registry.get_model(model).model
        request = gan.conditions.validate_request(body.text)
        return ParsedRequest(
            attributes={name: float(value) for name, value in request.items()},
            regions=_get_regions(request),
            description=format_request(request, gan.attributes),
        )

    @router.post("/blend", **declare_response("image/png"))
    async def blend_images(body: BlendRequest, model: int = 0, preview: bool = False) -> Response:
        """Return an interpolation between two requests, or its `preview`."""
        gan, executor = select_model(model, preview)
        endpoints = body.first, body.second

        def make_response() -> Response:
            requests = [endpoint.resolve_regions(gan) for endpoint in endpoints]
            if any(map(_get_regions, requests)):
                raise FornoError("first and second cannot have regions.")
            image, values = interpolate_images(
                gan,
                requests,
                [endpoint.seed for endpoint in endpoints],
                [endpoint.truncation for endpoint in endpoints],
                body.attribute_mix,
                body.style_mix,
            )
            return make_sample_response(image, gan, values)

        return await executor.run(make_response)

    @router.post("/batch", **declare_response("application/zip"))
    async def generate_batch(body: BatchRequest, model: int = 0) -> Response:
        """Return the directory that `forno generate` writes, as a ZIP file."""
        gan = registry.get_model(model).model

        def make_response() -> Response:
            file = io.BytesIO()
            with tempfile.TemporaryDirectory() as directory, zipfile.ZipFile(file, "w") as archive:
                generate(
                    directory, body.requests, model=gan, seed=body.seed, truncation=body.truncation
                )
                for path in sorted(Path(directory).iterdir()):
                    archive.write(path, path.name)
            return Response(file.getvalue(), media_type="application/zip")

        return await registry.batch_executor.run(make_response)

    @router.post("/predict", openapi_extra=IMAGE_BODY)
    async def predict_attributes(
        request: Request, model: int = 0, name: str = "The image"
    ) -> dict[str, float]:
        """Predict the attributes of the image in the body."""
        served, file = registry.get_model(model), await read_upload(request, name)
        predictor = await served.predictor_job.wait_for_result()
        return await registry.prediction_executor.run(lambda: predictor.read([read_photo(file)])[0])

    @router.get("/predictor")
    async def get_predictor_status(model: int = 0) -> JobStatus:
        """Return the status of the job that loads the predictor."""
        return registry.get_model(model).predictor_job.status

    @router.post("/predictor", status_code=202)
    async def load_predictor(model: int = 0) -> JobStatus:
        """Start loading the predictor, or retry after a failure."""
        return registry.get_model(model).predictor_job.start()

    return router


def _get_regions(request: dict[str, float]) -> dict[str, str]:
    return {name: v.region_name for name, v in request.items() if isinstance(v, RegionalAmount)}
