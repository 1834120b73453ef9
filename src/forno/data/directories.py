"""What a directory tree implies: the split, the classes, and which files are label tables."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import zip_longest

import numpy as np

from forno.data.cells import normalize_class_name
from forno.data.columns import MAX_ATTRIBUTES, Field, check_attribute_count
from forno.data.schema import ColumnKinds, parse_kinds
from forno.data.splitting import IS_TEST_SPLIT
from forno.data.summary import format_truncated_list
from forno.errors import FornoError

_SPLITS = IS_TEST_SPLIT | dict.fromkeys(("dev", "eval", "holdout"), True)
_SPLIT_WORD = re.compile(rf"(?<![a-z])({'|'.join(_SPLITS)})(?:set|data)?(?![a-z])")
_NUMBERED = re.compile(r"\D*[\d_.]+")
_TABLE_NAMES = (
    *("metadata.csv", "metadata.jsonl", "labels.csv", "dataset.json", "imagelabels.txt"),
    *("_classes.csv", "_annotations.csv"),
)
_FALLBACK_TABLE_NAME = re.compile(
    r".*(coco|annotations|instances).*\.(json|xml)|metadata\.parquet|labels\.(xlsx|tsv|jsonl)"
    rf"|({'|'.join(_SPLITS)})(_labels)?\.(csv|tsv|jsonl)"
)

Directory = tuple[str, ...]


def parse_split_name(text: str) -> bool | None:
    """Return whether a split such as "dev" or "PublicTest" is held out, or None if it is none."""
    match = re.fullmatch(rf"(public_|private_)?{_SPLIT_WORD.pattern}(_set)?", _normalize_part(text))
    return _SPLITS[match[2]] if match else None


def find_split_names(names: Collection[str]) -> dict[str, bool]:
    """Return whether each split among sibling `names` is held out.

    Names that differ only in a split word are splits: `seg_train`, `seg_test`. Beside `bus`,
    `train` is a class.
    """
    groups: dict[str, dict[str, bool]] = defaultdict(dict)
    for name in names:
        if match := _SPLIT_WORD.search(name):
            groups[_remove_split_word(name)][name] = _SPLITS[match[1]]
    return {
        name: is_held_out
        for group in groups.values()
        if len(set(group.values())) == 2 or set(names) <= IS_TEST_SPLIT.keys()
        for name, is_held_out in group.items()
    }


def parse_directories(images: Sequence[str]) -> tuple[dict[int, bool], list[Directory]]:
    """Return whether images are held out, by index, and each one's other directory levels."""
    parents = [image.rpartition("/")[0] for image in images]
    directories = {
        parent: tuple(map(_normalize_part, parent.split("/"))) for parent in set(parents)
    }
    children = defaultdict(set)
    for directory in directories.values():
        for depth, name in enumerate(directory):
            children[directory[:depth]].add(name)
    splits = {parent: find_split_names(names - {""}) for parent, names in children.items()}
    held_out: dict[str, bool] = {}
    levels = {}
    for parent, directory in directories.items():
        names = []
        for depth, name in enumerate(directory):
            above, siblings = directory[:depth], splits[directory[:depth]]
            if name in siblings:
                held_out.setdefault(parent, siblings[name])
                if len(set(map(_remove_split_word, siblings))) > 1:  # `cat_train`, `dog_test`
                    names.append(_remove_split_word(name))
                continue
            # Beside splits that contain classes, `extra` is another subset, not a class.
            is_subset = any((*above, split) in children for split in siblings)
            is_wrapper = False
            if depth and len(children[above]) == 1:
                is_wrapper = name == above[-1]
                if (outer_splits := splits[above[:-1]]).get(above[-1]):
                    # `test/images` is no class if the training split has several others.
                    training = [(*above[:-1], s) for s in outer_splits if not outer_splits[s]]
                    classes = {c for path in training for c in children.get(path, ())}
                    is_wrapper |= name not in classes and len(classes) > 1
            if name and not (is_subset or is_wrapper or name in ("unlabeled", "unlabelled")):
                names.append(name)
        levels[parent] = tuple(names)
    if len(set(held_out.values())) < 2:
        held_out = {}
    split = {index: held_out[parent] for index, parent in enumerate(parents) if parent in held_out}
    return split, [levels[parent] for parent in parents]


def _normalize_part(part: str) -> str:
    """Normalize a directory name, and separate a split word in camel case: `trainA`."""
    separated = normalize_class_name(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", part.removesuffix(".zip")))
    has_split = _SPLIT_WORD.search(separated)
    return separated if has_split else normalize_class_name(part.removesuffix(".zip"))


def _remove_split_word(name: str) -> str:
    rest = re.sub(r"\d", "", _SPLIT_WORD.sub("", name, count=1)).strip("_")
    return "" if rest in ("data", "set", "dataset", "images", "imgs", "photos") else rest


def read_directory_classes(
    directories: Sequence[Directory], declared: ColumnKinds, selection: Collection[str] | None
) -> list[Field]:
    """Return a category for the directory level that holds the classes, or each declared one."""
    columns = zip_longest(*directories, fillvalue="")
    levels = {f"directory_{depth}": np.array(names) for depth, names in enumerate(columns, 1)}
    kinds = parse_kinds(declared, levels, ("category", "ignore"))
    classes = {name: sorted(set(level.tolist()) - {""}) for name, level in levels.items()}
    chosen = [name for name in levels if kinds.get(name) == "category"]
    if not chosen:
        candidates = [name for name in levels if len(classes[name]) > 1 and name not in kinds]
        chosen = candidates[:1]
        for inner in candidates[1:]:
            outer = chosen[0]
            pairs = set(zip(levels[outer].tolist(), levels[inner].tolist(), strict=True))
            repeats = sum(all(pair) for pair in pairs) > len(classes[inner])
            is_numbered = {n: all(map(_NUMBERED.fullmatch, classes[n])) for n in (outer, inner)}
            if is_numbered[outer] or (repeats and not is_numbered[inner]):
                raise FornoError(
                    f"The classes could be {format_truncated_list(classes[outer], 3)} "
                    f"or {format_truncated_list(classes[inner], 3)}. "
                    f"Pass --column {outer}=category, --column {inner}=category, or both."
                )
    fields = []
    for name in chosen:
        names = [c for c in classes[name] if selection is None or {c, f"class_{c}"} & {*selection}]
        names = names if len(classes[name]) > MAX_ATTRIBUTES else classes[name]
        check_attribute_count(len(names), "The subdirectories")
        level = levels[name]
        values = {c: np.where(level == "", np.nan, level == c).astype(np.float32) for c in names}
        fields.append(Field(name, "category", values, alias="class" if len(chosen) == 1 else None))
    return fields


def find_label_files(tables: Collection[str], images: Sequence[str]) -> list[str]:
    """Return the path of one table above all the images, or else of one per subdirectory."""
    file_names = {path: path.rpartition("/")[2].lower() for path in sorted(tables)}
    by_directory: dict[str, str] = {}
    for known_name in _TABLE_NAMES:
        for path, file_name in file_names.items():
            if file_name == known_name:
                by_directory.setdefault(path[: -len(file_name)], path)
    for directory, path in by_directory.items():
        if all(image.startswith(directory) for image in images):
            return [path]
    paths = [path for d, path in by_directory.items() if any(i.startswith(d) for i in images)]
    if paths or len(set(parse_directories(images)[1]) - {()}) > 1:  # class directories
        return paths
    return [path for path, name in file_names.items() if _FALLBACK_TABLE_NAME.fullmatch(name)]
