"""Request and response types that several routes share."""

import base64
import io
import json
from collections.abc import Mapping
from typing import Annotated, Any

from fastapi import Request, Response
from PIL import Image
from pydantic import BaseModel, ConfigDict, Field

from forno.data.regions import RegionalAmount
from forno.errors import FornoError
from forno.imaging.conversion import save_png
from forno.models.gan import Model

Seed = Annotated[int, Field(ge=0, lt=2**53)]  # the integers that JavaScript represents exactly
Truncation = Annotated[float, Field(ge=0, le=2)]
Text = Annotated[str, Field(max_length=1000)]
Attributes = dict[str, float | str] | list[str] | Text

VALUES_HEADER = "Forno-Values"
MASK_PREFIX, MAX_MASK_SIZE = "data:image/png;base64,", 1024
_BINARY = {"schema": {"type": "string", "format": "binary"}}
IMAGE_BODY: dict[str, Any] = {"requestBody": {"required": True, "content": {"image/*": _BINARY}}}


class StrictBody(BaseModel):
    """A request body that rejects unknown fields and non-finite numbers."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class AttributeRequest(StrictBody):
    attributes: Attributes = Field(default_factory=dict)
    regions: dict[str, str] = Field(default_factory=dict)

    def resolve_regions(self, model: Model) -> dict[str, float]:
        """Return the validated `attributes`, restricted to `regions`. An amount defaults to 1."""
        validate_request = model.conditions.validate_request
        values = validate_request(self.attributes)
        for key, text in self.regions.items():
            region = _decode_mask(key, text) if text.startswith("data:") else text
            [name] = validate_request({key: 1})
            values[name] = RegionalAmount(region, values.get(name, 1))
        return validate_request(values)


def _decode_mask(name: str, url: str) -> Image.Image:
    try:
        content = base64.b64decode(url.removeprefix(MASK_PREFIX), validate=True)
        mask = Image.open(io.BytesIO(content), formats=["PNG"])
        if max(mask.size) <= MAX_MASK_SIZE:
            return mask.copy()  # decodes the pixels
    except (ValueError, OSError, SyntaxError, Image.DecompressionBombError):
        pass
    raise FornoError(
        f"regions[{name!r}] must be {MASK_PREFIX} and a PNG of at most {MAX_MASK_SIZE} px a side."
    )


def declare_response(media_type: str) -> dict[str, Any]:
    """Return the route options that document a binary response of `media_type`."""
    return {"response_class": Response, "responses": {200: {"content": {media_type: _BINARY}}}}


async def read_upload(request: Request, name: str) -> io.BytesIO:
    """Return the request's body as a file. Error messages refer to it as `name`."""
    file = io.BytesIO(await request.body())
    file.name = name
    return file


def make_png_response(image: Image.Image) -> Response:
    save_png(image, file := io.BytesIO())
    return Response(file.getvalue(), media_type="image/png")


def make_sample_response(image: Image.Image, model: Model, values: Mapping[str, float]) -> Response:
    """Return a PNG, with its continuous and nonzero binary `values` in a header."""
    names = [a.name for a in model.attributes if not a.is_binary or values[a.name]]
    response = make_png_response(image)
    response.headers[VALUES_HEADER] = json.dumps({name: values[name] for name in names})
    return response
