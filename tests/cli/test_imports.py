"""The package's exports, and the libraries that each entry point loads."""

import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

import forno


def test_every_export_is_listed_importable_and_documented():
    manual = (Path(__file__).parents[2] / "docs/python-api.md").read_text("utf-8")
    assert {"generate", "Model", "render"} <= set(forno.__all__) <= set(dir(forno))
    for name in forno.__all__:
        assert getattr(forno, name).__doc__, name
        assert f"`forno.{name}" in manual
    assert forno.__version__ == version("forno")


@pytest.mark.slow
def test_help_imports_no_numerical_library():
    command = [sys.executable, "-X", "importtime", "-m", "forno", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "generate" in result.stdout
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert not imported & {"torch", "numpy", "timm"}


@pytest.mark.slow
def test_entry_points_import_only_the_libraries_that_they_use():
    program = """
import sys, forno
forno.generate, forno.load().generate()
assert not {"timm", "forno.training"} & set(sys.modules)
forno.render.render, forno.compare, forno.predict, forno.edit
assert not {"sklearn", "matplotlib", "forno.training"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
