"""Select the images that a run trains on, and their resolutions. No image is upsampled."""

import logging
from collections.abc import Sequence

import numpy as np
from PIL import Image

from forno.data.dataset import Dataset
from forno.data.splitting import find_duplicates, make_thumbnail
from forno.errors import FornoError
from forno.nets.generator import RESOLUTIONS
from forno.progress import Progress
from forno.training.datasets import ReplayDataset

MIN_RESOLUTION_RATIO = 0.85  # an image with this fraction of a resolution counts as having it
MAX_EXCLUDED_FRACTION = 0.1  # of small images, excluded so that they do not lower `size`

logger = logging.getLogger("forno")


class ImageStore:
    """The training images of several datasets, marked by `is_used` among all their rows.

    All are stored at `size`, and those with `is_full_size` also at the model's `full_size`.
    """

    def __init__(
        self, datasets: Sequence[Dataset], is_mixed: bool, progress: Progress, strict_leaks: bool
    ) -> None:
        if invalid := [dataset for dataset in datasets if dataset.size not in RESOLUTIONS]:
            raise FornoError(
                f"Training needs images of {', '.join(map(str, RESOLUTIONS))} px, and those of "
                f"{invalid[0].directory} have {invalid[0].size}. Use `forno prepare --size`."
            )
        is_train = ~np.concatenate([dataset.held_out for dataset in datasets])
        is_replayed = np.concatenate([[isinstance(d, ReplayDataset)] * len(d) for d in datasets])
        if not (is_train & ~is_replayed).any():
            raise FornoError("There is nothing to train on: every image is held out.")
        self.full_size = limit = max(dataset.size for dataset in datasets)
        sizes = _get_effective_sizes(datasets, is_train, self.full_size)
        if is_mixed:
            real_sizes = sizes[is_train & ~is_replayed]
            limit = np.quantile(real_sizes, MAX_EXCLUDED_FRACTION, method="higher")
            limit = min([limit, *(d.base_size for d in datasets if isinstance(d, ReplayDataset))])
        self.size = max((size for size in RESOLUTIONS if size <= limit), default=RESOLUTIONS[0])
        self._images = {
            (index, size): dataset.pixels(size, progress)
            for index, dataset in enumerate(datasets)
            for size in {self.size, self.full_size}
            if size <= dataset.size
        }
        self.is_used = is_train & (sizes >= self.size)
        if small_count := (is_train & ~self.is_used).sum():
            logger.warning("%d images are excluded: they are below %d px.", small_count, self.size)
        self._indices = np.array(
            [(index, row) for index, d in enumerate(datasets) for row in range(len(d.files))]
        )
        if not is_train.all() and (len(datasets) > 1 or strict_leaks):
            rows = np.flatnonzero(((sizes >= self.size) | strict_leaks) & ~is_replayed)
            is_leaked = self._find_leaks(datasets, is_train, rows, match_flips=strict_leaks)
            # If all of one dataset's images look alike, its split is the only evidence.
            has_several = len(datasets) - is_replayed.any() > 1
            if has_several or (self.is_used & ~is_replayed & ~is_leaked).any():
                if leaked_count := (self.is_used & is_leaked).sum():
                    logger.warning("%d copies of held-out images are excluded.", leaked_count)
                self.is_used &= ~is_leaked
        self._indices = self._indices[self.is_used]
        self.is_replayed = is_replayed[self.is_used]
        has_one_source = len(np.unique(self.is_replayed)) == 1
        if is_replayed.any() and has_one_source:
            raise FornoError(
                f"--keep-attributes needs images of {self.size} px from both the datasets and "
                "--init. Prepare the datasets at that model's resolution, or use --preset fast."
            )
        self.is_full_size = sizes[self.is_used] >= self.full_size
        if not self.is_full_size.any():
            raise FornoError(f"Every image of {self.full_size} px is held out in another dataset.")

    def __str__(self) -> str:
        text = f"{len(self._indices):,} images of {self.size} px"
        suffix = f", {self.is_full_size.sum():,} of them also at {self.full_size} px"
        replay_suffix = (
            f", {self.is_replayed.sum():,} of them replayed" * self.is_replayed.any().item()
        )
        return text + suffix * (self.size < self.full_size) + replay_suffix

    def get_images(self, rows: Sequence[int], size: int) -> np.ndarray:
        """Return the images of `rows`, as N×size×size×3 uint8."""
        return np.stack([self._images[index, size][row] for index, row in self._indices[rows]])

    def _find_leaks(
        self, datasets: Sequence[Dataset], is_train: np.ndarray, rows: np.ndarray, match_flips: bool
    ) -> np.ndarray:
        """Return a mask of the images among `rows` that have a held-out copy among `rows`."""
        images = [
            self._images[index, self.size] if dataset.size >= self.size else dataset.pixels()
            for index, dataset in enumerate(datasets)
        ]
        thumbnails = [make_thumbnail(Image.fromarray(images[i][r])) for i, r in self._indices[rows]]
        is_leaked = np.zeros(len(is_train), bool)
        for group in find_duplicates(np.stack(thumbnails), match_flips):
            is_leaked[rows[group]] = not is_train[rows[group]].all()
        return is_leaked


def _get_effective_sizes(
    datasets: Sequence[Dataset], is_train: np.ndarray, full_size: int
) -> np.ndarray:
    """Return the highest resolution that each image has without upsampling."""
    stored = np.concatenate([np.full(len(dataset.files), dataset.size) for dataset in datasets])
    source = np.array([d.source_resolutions.get(f, d.size) for d in datasets for f in d.files])
    effective = np.minimum(stored, source / MIN_RESOLUTION_RATIO)
    if (effective[is_train] >= full_size).any():
        return effective
    logger.warning("No source image has %d px, so generated images will be blurry.", full_size)
    return stored
