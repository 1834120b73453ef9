"""The report as one self-contained HTML page."""

import base64
import io
from collections.abc import Mapping
from typing import Any

import jinja2
from PIL import Image

from forno.evaluation.formatting import format_mean_std, format_number, format_utility
from forno.evaluation.gallery import Grids


def render_html(report: Mapping[str, Any], charts: Grids, grids: Grids) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("forno.evaluation", "."),
        autoescape=True,  # attribute and file names are user input
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters |= {f.__name__: f for f in (format_number, format_mean_std, format_utility)}
    images = {name: _encode_data_url(chart, "png") for name, chart in charts.items()}
    images |= {name: _encode_data_url(grid, "jpeg") for name, grid in grids.items()}
    return environment.get_template("report.html").render(report, images=images)


def _encode_data_url(image: Image.Image, image_format: str) -> str:
    image.save(buffer := io.BytesIO(), image_format, quality=92)
    return f"data:image/{image_format};base64,{base64.b64encode(buffer.getvalue()).decode()}"
