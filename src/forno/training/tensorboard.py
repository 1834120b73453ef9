"""Copy a run's log entries and sample grids to TensorBoard event files."""

from collections.abc import Mapping

import numpy as np
from PIL import Image

from forno.errors import FornoError
from forno.storage.run_directory import RunDirectory

# Log entries under other keys are losses.
GROUPS = dict.fromkeys(("distance", "variety", "diversity"), "quality")
GROUPS |= dict.fromkeys(("step", "seconds", "retries", "progress"), "run")


class TensorBoardLog:
    """Events are indexed by the number of images seen."""

    def __init__(self, run_directory: RunDirectory) -> None:
        try:
            from torch.utils.tensorboard import SummaryWriter
        except ImportError as error:
            raise FornoError("--tensorboard needs Forno's `tensorboard` extra.") from error
        self.writer_class, self.path = SummaryWriter, run_directory.path / "tensorboard"
        self.writer: SummaryWriter | None = None

    def write(self, entry: Mapping[str, float], samples: Image.Image) -> None:
        image_count = int(entry["images"])
        # purge_step hides the events of any steps that a resumed run has rolled back.
        self.writer = self.writer or self.writer_class(self.path, purge_step=image_count)
        for name in entry.keys() - {"images"}:
            self.writer.add_scalar(f"{GROUPS.get(name, 'loss')}/{name}", entry[name], image_count)
        self.writer.add_image("samples", np.asarray(samples), image_count, dataformats="HWC")
        self.writer.flush()

    def close(self) -> None:
        if self.writer:
            self.writer.close()
