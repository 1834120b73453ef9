"""Capture a step's forward and backward passes as a CUDA graph, and replay them.

Small networks launch thousands of short kernels, so the launch overhead limits their speed.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from forno.runtime.rng import StepRNG
from forno.training.sampler import Batch

WARMUP_ITERATIONS = 2  # kernels are selected and compiled on first use, which cannot be captured

Step = Callable[[Batch, StepRNG], dict[str, Tensor]]


class CudaGraphStep:
    """Replaces `step`, which computes the gradients of `parameters` and returns its losses.

    Every input that varies between steps must be the batch, the RNG or a tensor modified in place.
    Each call overwrites the gradients and losses of the previous one.
    """

    def __init__(self, step: Step, parameters: list[Tensor], batch: Batch, rng: StepRNG) -> None:
        self.parameters, self.batch, self.rng = parameters, batch, rng
        self.graph = torch.cuda.CUDAGraph()
        self.graph.register_generator_state(rng.generator)
        with torch.cuda.device(rng.device):
            stream = torch.cuda.Stream()
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):
                for _ in range(WARMUP_ITERATIONS):
                    step(batch, rng)
                    self._set_gradients([None] * len(parameters))
            with torch.cuda.graph(self.graph, stream=stream, capture_error_mode="thread_local"):
                self.losses = {name: loss.detach() for name, loss in step(batch, rng).items()}
        self.gradients = [parameter.grad for parameter in parameters]

    def __call__(self, batch: Batch, rng: StepRNG) -> dict[str, Tensor]:
        for static, new in zip(self.batch.get_tensors(), batch.get_tensors(), strict=True):
            static.copy_(new)
        self.rng.generator.manual_seed(rng.generator.initial_seed())
        self.graph.replay()
        self._set_gradients(self.gradients)
        return self.losses

    def _set_gradients(self, gradients: Sequence[Tensor | None]) -> None:
        for parameter, gradient in zip(self.parameters, gradients, strict=True):
            parameter.grad = gradient
