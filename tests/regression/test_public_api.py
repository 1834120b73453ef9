"""Every name that release 0.1.0 documents is still present. Additions are allowed."""

import inspect
import pkgutil
from dataclasses import fields, is_dataclass
from importlib.metadata import metadata

import pytest
import typer
from helpers.models import build_untrained_model
from regression.cases import read_expected

import forno
from forno.cli import app
from forno.studio.app import create_app
from forno.training.presets import PRESETS

EXPECTED = read_expected("public_api")


def describe_object(path):
    """Return the positional parameters, and every name that the object accepts or has."""
    target = pkgutil.resolve_name(path)
    if inspect.isclass(target) or not callable(target):
        names = {*dir(target), *(f.name for f in (fields(target) if is_dataclass(target) else ()))}
        if inspect.isclass(target) and not issubclass(target, Exception):
            names |= inspect.signature(target).parameters.keys()
        return [], names
    parameters = inspect.signature(target).parameters
    positional = [name for name, p in parameters.items() if p.kind is p.POSITIONAL_OR_KEYWORD]
    return positional, set(parameters)


def list_command_options():
    """Return `COMMAND --OPTION` for each option, and `COMMAND INDEX` for each argument."""
    entries = set()
    for name, command in typer.main.get_command(app).commands.items():
        options = [o for p in command.params for o in (*p.opts, *p.secondary_opts) if o[0] == "-"]
        arguments = [p for p in command.params if p.opts[0][0] != "-"]
        entries |= {f"{name} {entry}" for entry in (*options, *range(len(arguments)))}
    return entries


def list_http_entries(dataset_directory):
    """Return each route's parameters, statuses and JSON keys in `openapi.json`, as flat strings."""
    dataset = forno.open_dataset(dataset_directory)
    api = create_app(
        {"m": build_untrained_model(dataset)}, dataset=dataset, run=dataset_directory
    ).openapi()

    def list_keys(node, prefix):
        if "$ref" in node:
            node = api["components"]["schemas"][node["$ref"].rpartition("/")[2]]
        for key, child in node.get("properties", {}).items():
            yield f"{prefix}.{key}"
            yield from list_keys(child, f"{prefix}.{key}")

    entries = set()
    for path, methods in api["paths"].items():
        for method, operation in methods.items():
            route = f"{method.upper()} {path}"
            entries |= {f"{route} ?{p['name']}" for p in operation.get("parameters", ())}
            bodies = {"request": operation.get("requestBody", {})} | operation["responses"]
            for status, body in bodies.items():
                entries.add(f"{route} {status}")
                for media_type, content in body.get("content", {}).items():
                    prefix = f"{route} {status} {media_type}"
                    entries |= {prefix, *list_keys(content["schema"], prefix)}
    return entries


@pytest.mark.parametrize("path", [path for path in EXPECTED if path.startswith("forno")])
def test_a_documented_object_keeps_its_path_and_signature(path):
    (positional, names), expected = describe_object(path), EXPECTED[path]
    assert positional[: len(expected["positional"])] == expected["positional"]
    assert not set(expected["names"]) - names


def test_commands_keep_their_options():
    assert not set(EXPECTED["commands"]) - list_command_options()


def test_http_routes_keep_their_parameters_and_keys(discs):
    assert not set(EXPECTED["http"]) - list_http_entries(discs)


def test_presets_and_extras_keep_their_names():
    assert not set(EXPECTED["presets"]) - set(PRESETS)
    assert not set(EXPECTED["extras"]) - set(metadata("forno").get_all("Provides-Extra"))
