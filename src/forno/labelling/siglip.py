"""SigLIP, which embeds images and text in one space."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from forno.errors import FornoError
from forno.imaging.conversion import uint8_to_tensor
from forno.runtime.device import Runtime

SIGLIP = "google/siglip-base-patch16-224"
_REGION_FRACTION = 3 / 7  # of the image's width; three overlapping regions span it


class Siglip:
    """`scale` times the product of two embeddings is a logit, up to a constant."""

    def __init__(self, directory: Path | None, runtime: Runtime) -> None:
        if directory is not None and not directory.is_dir():
            raise FornoError(f"There is no directory at {directory}.")
        try:
            import transformers
        except ImportError as error:
            raise FornoError("Labelling needs Forno's `label` extra (transformers).") from error
        transformers.logging.set_verbosity_error()  # it warns of settings that SigLIP never uses
        transformers.logging.disable_progress_bar()
        source = str(directory or SIGLIP)
        try:
            loaded: Any = transformers.SiglipModel.from_pretrained(
                source, use_safetensors=True, dtype=runtime.dtype, output_loading_info=True
            )
            self._tokenizer: Any = transformers.AutoTokenizer.from_pretrained(
                source, trust_remote_code=False
            )
        except Exception as error:  # downloads and corrupt files raise almost anything
            raise FornoError(
                f"SigLIP could not be loaded from {source} ({str(error)[:300]}). Without a "
                f"network, give --siglip a directory with the files of {SIGLIP}."
            ) from error
        model, report = loaded
        if report["missing_keys"]:  # those weights would be random
            raise FornoError(f"{source} does not contain a complete SigLIP model.")
        for tensor in model.state_dict(keep_vars=True).values():
            tensor.data = tensor.data.to(runtime.device, copy=True)  # or it stays memory-mapped
        self._model, self._runtime = model.to(runtime.device).eval(), runtime
        self.name = directory.resolve().name if directory else SIGLIP
        self.input_size: int = model.config.vision_config.image_size
        self.scale = math.exp(model.logit_scale.item())

    @torch.inference_mode()
    def embed_texts(self, prompts: Sequence[str]) -> Tensor:
        """Return N×D unit vectors."""
        # SigLIP reads its last position, so it needs the padding that it was trained with.
        length = self._model.config.text_config.max_position_embeddings
        ids = self._tokenizer(
            list(prompts), padding="max_length", max_length=length, truncation=True,
            return_tensors="pt",
        ).input_ids  # fmt: skip
        embeddings = self._model.text_model(self._runtime.to_device(ids)).pooler_output
        return F.normalize(embeddings.float(), dim=-1).cpu()

    @torch.inference_mode()
    def embed_images(self, images_uint8: np.ndarray) -> Tensor:
        """Return N×10×D unit vectors: of the whole image, and then of nine regions of it.

        A region pools only its own patches, which costs far less than encoding a crop.
        """
        vision = self._model.vision_model
        images = uint8_to_tensor(self._runtime.to_device(torch.tensor(images_uint8)))
        output = vision(pixel_values=images.to(self._runtime.dtype))
        size = math.isqrt(output.last_hidden_state.shape[1])
        grid = output.last_hidden_state.unflatten(1, (size, size))
        width = round(_REGION_FRACTION * size)
        spans = [slice(start, start + width) for start in (0, (size - width) // 2, size - width)]
        regions = torch.stack([grid[:, y, x].flatten(1, 2) for y in spans for x in spans], 1)
        pooled = vision.head(regions.flatten(0, 1)).unflatten(0, regions.shape[:2])
        embeddings = torch.cat([output.pooler_output[:, None], pooled], 1)
        return F.normalize(embeddings.float(), dim=-1).cpu()
