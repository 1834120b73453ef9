"""Matching the file names of a table to images."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from posixpath import splitext
from urllib.parse import unquote

_IMAGE_SUFFIX = re.compile(r"\.(jpe?g|jfif|png|webp|bmp|gif|tiff?|hei[cf]|avif)(\?.*)?$", re.I)


def has_image_suffix(name: str) -> bool:
    return bool(_IMAGE_SUFFIX.search(name))


class ImageIndex:
    """Finds images by any ending of their path, in any case, with or without the suffix."""

    def __init__(self, images: Sequence[str], directory: str = "") -> None:
        # As a table holds them: a name that is not valid Unicode is written with escapes.
        self._exact = {
            image.encode(errors="backslashreplace").decode(): index
            for index, image in enumerate(images)
        }
        self._images, self._directory = images, directory

    # Built lazily: they take most of the memory, and exact names never need them.
    @cached_property
    def _by_path(self) -> dict[str, list[int]]:
        by_path = defaultdict(list)
        for index, image in enumerate(self._images):
            for spelling in {_normalize_path(image), _normalize_path(splitext(image)[0])}:
                by_path[spelling].append(index)
        return by_path

    @cached_property
    def _by_ending(self) -> dict[str, list[int]]:
        by_ending: dict[str, list[int]] = defaultdict(list)
        for spelling, images in self._by_path.items():
            for ending in _list_endings(_normalize_path(f"{self._directory}/{spelling}")):
                by_ending[ending] += images
        return by_ending

    @cached_property
    def _by_upload(self) -> dict[str, list[int]]:
        by_upload = defaultdict(list)
        for index, image in enumerate(self._images):
            by_upload[_sanitize_upload(image.rpartition("/")[2])].append(index)
        return by_upload

    def find(self, name: str) -> list[int]:
        """Return the images whose path is `name`, or else ends with it."""
        if name in self._exact:
            return [self._exact[name]]
        path = _normalize_path(name)
        return self._by_path.get(path) or self._by_ending.get(path, [])

    def guess(self, name: str) -> list[int]:
        """Return the images that `name` would be after a move or a change of format."""
        if "://" in name or name.startswith("/data/"):  # a URL, or a path on a Label Studio server
            name = unquote(re.sub(r"\?.*", "", name.replace("/local-files/?d=", "/")))
            if upload := re.search(r"/upload/(?:\d+/)?[0-9a-f]{8}-([^/]+)$", name):
                return self.find(upload[1]) or self._by_upload.get(_sanitize_upload(upload[1]), [])
        stem, suffix = splitext(name)
        spellings = [name, stem] if suffix[1:].isalpha() else [name]
        for spelling in spellings:
            for ending in _list_endings(_normalize_path(spelling)):
                if ending in self._by_path:
                    return self._by_path[ending]
        return self.find(spellings[-1])

    def match(self, names: Sequence[str]) -> list[list[int]]:
        """Return the images for each name of one table, guessing where the others allow it."""
        exact = [self.find(name) for name in names]
        if all(exact):
            return exact
        claimed = {images[0] for images in exact if len(images) == 1}
        matches = [images or self.guess(name) for name, images in zip(names, exact, strict=True)]
        # If some names give their image's directory, a name in another directory is another image.
        has_directories = any(
            _list_directories(name) and self._has_directory(name, image)
            for name, images in zip(names, matches, strict=True)
            for image in images
        )
        for index, name in enumerate(names):
            guesses = [image for image in matches[index] if image not in claimed]
            guesses = [i for i in guesses if not has_directories or self._has_directory(name, i)]
            matches[index] = exact[index] or guesses
        return matches

    def _has_directory(self, name: str, image: int) -> bool:
        """Return whether the directories in `name` are the image's, as far as both are known."""
        actual = _list_directories(f"{self._directory}/{self._images[image]}")[::-1]
        return all(a == b for a, b in zip(_list_directories(name)[::-1], actual, strict=False))


def _list_directories(name: str) -> list[str]:
    return _normalize_path(name).split("/")[:-1]


def _normalize_path(name: str) -> str:
    parts = unicodedata.normalize("NFC", name).casefold().replace("\\", "/").split("/")
    parts = [part for part in parts if part not in ("", ".")]
    if parts and parts[-1].isdecimal():
        parts[-1] = parts[-1].lstrip("0") or "0"  # a spreadsheet turns 00012 into 12
    return "/".join(parts)


def _list_endings(path: str) -> list[str]:
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _sanitize_upload(name: str) -> str:
    """Return a file name as Label Studio stores it."""
    return re.sub(r"[^-\w.]", "", _normalize_path(name).replace(" ", "_"))
