"""Write a model as one ONNX file, which runs without Forno or PyTorch."""

import copy
import json
import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from forno.attributes import shorten_float32
from forno.errors import FornoError
from forno.models.gan import Model, check_truncation, resolve_model
from forno.progress import Progress, ignore_progress
from forno.storage.atomic import atomic_write, check_overwrite

VERSION, OPSET = 1, 18
TOLERANCE = 1e-3
TRACE_BATCH_SIZE, TEST_BATCH_SIZES = 2, (1, 3)
INPUTS, OUTPUT = ("attributes", "style"), "picture"


class ExportableGenerator(nn.Module):
    """A model as a function of N×A attributes in users' units, and N×D standard normal samples.

    `style` contains all random inputs: the latent z, and then each noise map, flattened.
    """

    def __init__(self, model: Model, truncation: float) -> None:
        super().__init__()
        self.generator = copy.deepcopy(model.require_mpg_generator("Export")).cpu()
        self.conditions, self.truncation = model.conditions, truncation
        self.shapes = [x.shape[1:] for x in (model.sample_latents([0]), *model.sample_noise([0]))]
        self.lengths = [shape.numel() for shape in self.shapes]
        self.low = torch.tensor([attribute.low for attribute in model.attributes])
        self.high = torch.tensor([attribute.high for attribute in model.attributes])

    def forward(self, attributes: Tensor, style: Tensor) -> Tensor:
        parts = zip(style.split(self.lengths, 1), self.shapes, strict=True)
        z, *noise = (part.unflatten(1, shape) for part, shape in parts)
        values = attributes.clamp(self.low, self.high)  # a graph cannot raise an error
        w, noise = self.generator.truncate(self.generator.map_latents(z), noise, self.truncation)
        return self.conditions.run_generator(self.generator, values, w, noise).clamp(-1, 1)

    def sample_inputs(self, batch_size: int) -> tuple[Tensor, Tensor]:
        """Return `attributes`, uniform over their ranges, and `style`."""
        rng = torch.Generator().manual_seed(batch_size)
        attributes = self.low.lerp(self.high, torch.rand(batch_size, len(self.low), generator=rng))
        return attributes, torch.randn(batch_size, sum(self.lengths), generator=rng)


def export(
    out: Path | str,
    *,
    model: Model | Path | str | None = None,
    truncation: float = 1.0,
    overwrite: bool = False,
    progress: Progress = ignore_progress,
) -> float:
    """Write `out`, and return its maximum difference from float32 PyTorch (pixels span −1 to 1).

    The file is written only if that is within `TOLERANCE`.
    """
    path = Path(out)
    if path.suffix.lower() != ".onnx" or path.is_dir():
        raise FornoError(f"--out must be a file whose name ends in .onnx, got {path}.")
    check_truncation(truncation)
    check_overwrite([path], overwrite)
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    try:
        from onnxruntime import InferenceSession

        from forno.inference.onnx_webgpu import limit_operand_counts
    except ImportError as error:
        raise FornoError("Export needs Forno's `onnx` extra (onnxruntime, onnxscript).") from error
    model = resolve_model(model, device="cpu")
    network = ExportableGenerator(model, truncation).eval()
    cases = [(inputs, network(*inputs)) for inputs in map(network.sample_inputs, TEST_BATCH_SIZES)]

    progress("Exporting", 0)
    with warnings.catch_warnings(action="ignore"), _suppress_exporter_logs():
        program = torch.onnx.export(
            network, network.sample_inputs(TRACE_BATCH_SIZE), input_names=INPUTS, verbose=False,
            output_names=[OUTPUT], dynamic_shapes=({0: "batch"}, {0: "batch"}), opset_version=OPSET,
        )  # fmt: skip
    assert program is not None
    limit_operand_counts(program.model)
    program.model.metadata_props["forno"] = json.dumps(build_metadata(model, truncation))
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, which contain local paths

    progress("Checking", 0.9)
    with atomic_write(path) as partial:
        program.save(partial, external_data=False)
        session = InferenceSession(partial.read_bytes(), providers=["CPUExecutionProvider"])
        errors = []
        for inputs, expected in cases:
            feed = dict(zip(INPUTS, (tensor.numpy() for tensor in inputs), strict=True))
            errors.append(np.abs(session.run([OUTPUT], feed)[0] - expected.numpy()).max())
        if not (max_error := float(np.max(errors))) <= TOLERANCE:
            raise FornoError(
                f"The export differs from PyTorch by {max_error:.2g}, over the tolerance of "
                f"{TOLERANCE:g}, so it was not written."
            )
    return max_error


def build_metadata(model: Model, truncation: float) -> dict[str, Any]:
    conditions, attributes = model.conditions, [asdict(a) for a in model.attributes]
    for index, row in zip(conditions.continuous_indices, conditions.quantiles.numpy(), strict=True):
        attributes[index]["quantiles"] = list(map(shorten_float32, row[::8]))
    for attribute, frequency in zip(attributes, conditions.frequencies.numpy(), strict=True):
        if attribute["category"]:
            attribute["frequency"] = shorten_float32(frequency)
    metadata = {"kind": "export", "version": VERSION, "attributes": attributes}
    return metadata | {"z_dim": model.generator.config.z_dim, "truncation": truncation}


@contextmanager
def _suppress_exporter_logs() -> Iterator[None]:
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
