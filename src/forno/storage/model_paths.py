"""Resolve a model name: a file, a run directory, the bundled model or a Hub repository."""

import re
from pathlib import Path

from forno.errors import FornoError
from forno.storage.weights import BUNDLED_DIRECTORY

MODEL_FILE = "model.safetensors"
BUNDLED_NAME = "bundled"
_REPOSITORY = re.compile(
    r"((\w[\w.-]*)/\w[\w.-]*)(?:@(\w[\w./-]*))?(?<!\.safetensors)(?<!/)", re.ASCII
)


def is_bundled_name(name: Path | str | None) -> bool:
    return name is None or (str(name) == BUNDLED_NAME and not Path(name).exists())


def resolve_model_path(name: Path | str | None) -> Path:
    """Return the path of the model file, downloading it if necessary.

    Only a string `owner/name` or `owner/name@revision` is a repository, unless `owner` exists
    locally. A `Path` is always local, because it drops the "./" that marks an explicit path.
    """
    if name is None or is_bundled_name(name):
        return BUNDLED_DIRECTORY / "pizza.safetensors"
    match = _REPOSITORY.fullmatch(name) if isinstance(name, str) else None
    if match and not Path(match[2]).exists():
        return _download(match[1], match[3])
    return Path(name, MODEL_FILE) if Path(name).is_dir() else Path(name)


def _download(repository: str, revision: str | None) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(repository, MODEL_FILE, revision=revision))
    except Exception as error:  # the Hub's and its HTTP client's errors share no base class
        raise FornoError(
            f"There is no model file at {repository}, and Hugging Face returned no {MODEL_FILE} "
            f"from that repository at revision {revision or 'main'} ({type(error).__name__})."
        ) from error
