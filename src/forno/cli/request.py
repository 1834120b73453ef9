"""The request argument, `--with`, `--without` and `--set`, which together make a request."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, echo

from forno.attributes import parse_names
from forno.errors import FornoError

if TYPE_CHECKING:
    from forno.models.gan import Model

Text = Annotated[
    str | None,
    Argument(metavar="[REQUEST]", help='In words, such as "basil on the left, seen from 40°".'),
]
Present = Annotated[
    list[str] | None,
    Option(
        "--with", metavar="A,B:REGION", help="Binary attributes or classes to include. "
        "REGION is left, right, top, bottom, center or a mask file.",
    ),
]  # fmt: skip
Absent = Annotated[
    list[str] | None, Option("--without", metavar="A,B:REGION", help="Attributes to remove.")
]
Amounts = Annotated[
    list[str] | None,
    Option("--set", metavar="NAME=VALUE", help="A number, an amount from 0 to 1, or a class."),
]


def parse_request(
    model: "Model", present: Present, amounts: Amounts, absent: Absent = None, text: Text = None
) -> dict[str, float]:
    """Return the validated request. If there is a `text`, print how the request was parsed."""
    from forno.data.regions import replace_amount
    from forno.data.request_text import format_request

    def parse_options(items: list[tuple[str, str | None]]) -> dict[str, float]:
        request: dict[str, float] = {}
        for item in items:
            name, value = model.conditions.parse_item(*item, mask_directory=Path())
            request = merged(
                request, {name: value}, "Two --set options" if item[1] else "Two names"
            )
        return request

    settings = [setting.rpartition("=") for setting in amounts or []]
    for name, separator, value in settings:
        if not name:
            raise FornoError(
                f"--set takes NAME=VALUE, such as angle=40, not {separator + value!r}."
            )
    assigned = parse_options([(name, value) for name, _, value in settings])
    added, removed = (
        parse_options([(name, None) for name in parse_names(",".join(option or []))])
        for option in (present, absent)
    )
    removed = {name: replace_amount(value, 0.0) for name, value in removed.items()}
    merged(added, removed, "--with and --without")
    request = merged(removed, merged(added, assigned, "--with and --set"), "--without and --set")
    validate = model.conditions.validate_request
    request = validate(merged(validate(text or ""), request, "The request and its options"))
    if text:
        echo(f"Request: {format_request(request, model.attributes)}.")
    return request


def merged(first: dict[str, float], second: dict[str, float], sources: str) -> dict[str, float]:
    """Return the union of two requests, or raise an error that names their `sources`."""
    for name in first.keys() & second.keys():
        if first[name] != second[name]:
            regions = [getattr(r[name], "region_name", "everywhere") for r in (first, second)]
            options = (
                regions if len(set(regions)) > 1 else [f"{r[name]:g}" for r in (first, second)]
            )
            raise FornoError(f"{sources} disagree on {name}: {' or '.join(options)}?")
    return first | second
