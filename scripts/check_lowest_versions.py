"""Run pytest with each dependency pinned to its lower bound in pyproject.toml.

Run it from an environment that has `.[test]` installed; the arguments go to pytest. A temporary
virtual environment overlays that one, so PyTorch is reused and its own bound is not checked.
The `label` extra needs newer releases than the bounds, so deselect its tests.
"""

import os
import site
import subprocess
import sys
import sysconfig
import tempfile
import tomllib
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# pip downgrades these to match the pins, and older FastAPI tests with httpx.
DEPENDENTS = ["httpx", "ml-dtypes", "pandas", "pillow-heif"]


def main() -> int:
    requirements = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    pins = [text.replace(">=", "==") for text in requirements if not text.startswith("torch>")]
    with tempfile.TemporaryDirectory() as directory:
        venv.create(directory)
        paths = sysconfig.get_paths("venv", {"base": directory})
        search_path = [str(ROOT / "src"), *site.getsitepackages()]
        Path(paths["purelib"], "overlay.pth").write_text("\n".join(search_path))
        python = Path(paths["scripts"], "python")
        subprocess.run(
            [python, "-m", "pip", "install", "-q", "--no-compile", *pins, *DEPENDENTS], check=True
        )
        os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"  # the replaced releases register plugins
        return subprocess.run([python, "-m", "pytest", *sys.argv[1:]], cwd=ROOT).returncode


if __name__ == "__main__":
    sys.exit(main())
