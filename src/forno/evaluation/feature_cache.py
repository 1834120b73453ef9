"""Batched feature extraction from image files, with a cache on disk."""

import hashlib
from collections.abc import Sequence
from functools import partial

import numpy as np

from forno.data.photos import read_photo, resize_to_square
from forno.data.sources import open_in_memory
from forno.data.tables import File
from forno.evaluation.features import Extractor
from forno.progress import Progress
from forno.storage.cache import load_or_compute

BATCH_SIZE = 32
CHUNK_SIZE = 512  # images per cache file, so an interruption loses at most one chunk


def load_images(files: Sequence[File], size: int) -> np.ndarray:
    """Return center crops as N×size×size×3 uint8."""
    return np.array([resize_to_square(read_photo(open_in_memory(file)), size) for file in files])


def extract_features(
    files: Sequence[File], size: int, extractor: Extractor, task: str, progress: Progress
) -> np.ndarray:
    """Return N×D features. They are cached under a hash of the files' bytes and the extractor."""

    def extract_chunk(start: int) -> np.ndarray:
        batches = []
        for index in range(len(files))[start : start + CHUNK_SIZE : BATCH_SIZE]:
            progress(task, index / len(files))
            batches.append(extractor.extract(load_images(files[index : index + BATCH_SIZE], size)))
        return np.concatenate(batches)

    chunks = []
    for start in range(0, len(files), CHUNK_SIZE):
        digest = extractor.key and _hash_files(files[start:][:CHUNK_SIZE], size, extractor.key)
        chunks.append(load_or_compute(digest or None, partial(extract_chunk, start)))
    return np.concatenate(chunks)


def _hash_files(files: Sequence[File], size: int, key: str) -> str:
    digests = b"".join(hashlib.sha256(open_in_memory(file).getbuffer()).digest() for file in files)
    return hashlib.sha256(f"{key} {size}".encode() + digests).hexdigest()
