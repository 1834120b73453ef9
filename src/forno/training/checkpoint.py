"""Save and restore the networks and optimizers of a run."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from forno.runtime.distributed import DistributedContext
from forno.storage.run_directory import RunDirectory
from forno.storage.weights import wrap_load_errors
from forno.training.optimizers import Optimizers, get_parameters


@dataclass(frozen=True)
class Checkpointer:
    """Reads and writes a run's checkpoint, whose header holds `settings` and one stage's state.

    The header key `stage` is "pretraining", or "position" once the GAN trains.
    """

    run_directory: RunDirectory
    settings: Mapping[str, Any]
    distributed: DistributedContext

    def save(self, stage: str, state: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> None:
        if self.distributed.is_main_process:
            self.run_directory.write_checkpoint({"settings": self.settings, stage: state}, tensors)

    def restore(self, stage: str, network: nn.Module, optimizers: Optimizers) -> Any:
        """Load `network` and `optimizers`, and return the state. Return None for another stage."""
        checkpoint = self.distributed.broadcast_result(lambda: self.run_directory.read_stage(stage))
        if checkpoint is None:
            return None
        with wrap_load_errors(self.run_directory.checkpoint_path):
            _load_tensors(network, optimizers, checkpoint[1])
        return checkpoint[0][stage]


def collect_tensors(network: nn.Module, optimizers: Optimizers) -> dict[str, Tensor]:
    """Optimizer state is keyed by index, so the order of optimizers and parameters is stored."""
    tensors = network.state_dict(prefix="networks.")
    for index, optimizer in enumerate(optimizers):
        for parameter_index, state in optimizer.state_dict()["state"].items():
            tensors |= {f"optimizer{index}.{parameter_index}.{k}": v for k, v in state.items()}
    return tensors


def _load_tensors(network: nn.Module, optimizers: Optimizers, stored: Mapping[str, Tensor]) -> None:
    network.load_state_dict({name: stored[f"networks.{name}"] for name in network.state_dict()})
    for index, optimizer in enumerate(optimizers):
        parameters = get_parameters(optimizer)
        state: dict[int, dict[str, Tensor]] = {}
        for name, tensor in stored.items():
            if name.startswith(f"optimizer{index}."):
                _, parameter_index, key = name.split(".")
                if tensor.ndim:  # fused Adam needs its state in the parameter's memory format
                    tensor = torch.empty_like(parameters[int(parameter_index)]).copy_(tensor)
                state.setdefault(int(parameter_index), {})[key] = tensor.clone()
        optimizer.load_state_dict({**optimizer.state_dict(), "state": state})
