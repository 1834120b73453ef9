"""Upload a model to the Hugging Face Hub, with a generated model card."""

import html
import io
import re
from pathlib import Path

from forno.errors import FornoError
from forno.imaging.grid import format_caption, make_image_grid
from forno.inference.label_sampler import LabelSampler
from forno.inference.summary import format_model_summary
from forno.models.gan import Model, load
from forno.storage.model_paths import MODEL_FILE, resolve_model_path

SAMPLE_COUNT = 16
_CARD = """---
library_name: forno
tags:
- gan
- stylegan2
- conditional-image-generation
---

# {repository}

A conditional GAN for Forno that generates images from attributes.

![Samples](samples.jpg)

The samples are seeds 0 to {last_seed}, with no selection.

## Usage

```sh
forno generate --model {repository} --count 8 --out images
```

Add `--with NAME` for a binary attribute or a class, and `--set NAME=VALUE` for a continuous one.

## Attributes and training

<pre>
{summary}
</pre>

## Limitations

The images can resemble the training images and share their biases. The terms of the training data,
and of any model that this one was fine-tuned from, apply to it.
"""


def push(
    model: Path | str, repository: str, *, public: bool = False, overwrite: bool = False
) -> str:
    """Upload `model`, a card and a sample grid to `repository` (OWNER/NAME). Return its URL.

    A new repository is private unless `public`. An existing one needs `overwrite`, and keeps its
    visibility. The token is that of `huggingface_hub`.
    """
    from huggingface_hub import CommitOperationAdd, HfApi

    if not isinstance(model, Path | str):
        raise FornoError(f"model must be a path, got {type(model).__name__}. Save the model first.")
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", str(repository), re.ASCII):
        raise FornoError(f"The repository must be OWNER/NAME, got {repository!r}.")
    path = resolve_model_path(model)
    loaded_model = load(path, device="cpu")
    files = {
        MODEL_FILE: path.read_bytes(),
        "README.md": _format_card(loaded_model, repository).encode(),
        "samples.jpg": _encode_samples(loaded_model),
    }
    api, operations = HfApi(), [CommitOperationAdd(*item) for item in files.items()]
    try:
        url = api.create_repo(repository, private=not public, exist_ok=overwrite)
        api.create_commit(repository, operations, commit_message="Upload a Forno model")
    except Exception as error:  # the Hub's and its HTTP client's errors share no base class
        status = getattr(getattr(error, "response", None), "status_code", 0)
        hint = {
            401: "Log in with `hf auth login`, or set HF_TOKEN.",
            403: "The token needs write access to it.",
            409: "It exists. Replace its model and card with --overwrite.",
        }.get(status, f"{type(error).__name__}: {error}")
        raise FornoError(f"The upload to {repository} failed. {hint}") from error
    return str(url)


def _format_card(model: Model, repository: str) -> str:
    summary = html.escape(format_model_summary(model))
    return _CARD.format(repository=repository, last_seed=SAMPLE_COUNT - 1, summary=summary)


def _encode_samples(model: Model) -> bytes:
    sampler = LabelSampler(model.conditions, None, any(a.is_binary for a in model.attributes))
    requests = [sampler.sample((), seed) for seed in range(SAMPLE_COUNT)]
    images = [model.generate(request, seed=seed) for seed, request in enumerate(requests)]
    captions = [format_caption(model.attributes, request) for request in requests]
    make_image_grid(images, captions, 4).save(buffer := io.BytesIO(), "JPEG", quality=92)
    return buffer.getvalue()
