"""Detection of device-to-host synchronization."""

from torch.utils._python_dispatch import TorchDispatchMode


class HostReadDetector(TorchDispatchMode):
    """Records the operations that synchronize the host with a GPU."""

    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if any(name in str(func) for name in ("local_scalar", "nonzero", "masked_select")):
            self.operations.append(str(func))
        return func(*args, **(kwargs or {}))
