"""Measure editing: add or remove binary attributes in held-out photos, and write the pairs.

python benchmarks/editing.py PHOTOS LABELS.csv --out DIR [--remove a,b] [--count 30]

LABELS.csv has `file_name` and a 0/1 column for each attribute. List only photos that the model did
not train on. DIR gets sheets of numbered before-and-after pairs, in an order that differs for each
run. For a blind judgment, write DIR/answers.csv with the columns `attribute` and `damaged` (0 or 1)
and a row for each pair, without reading DIR/key.json. The same command then scores the answers.
"""

import argparse
import json
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import pandas as pd

import forno
from forno.data.photos import read_photo
from forno.editing.framing import crop_frame
from forno.editing.inversion import invert
from forno.imaging.grid import make_image_grid

TOLERANCE = 4  # of 255
PAIRS_PER_SHEET = 10


def select_cases(labels, names, label, count, rng):
    """Pair the attributes in turn with photos that have `label` for them, and few others."""
    labels = labels.sample(frac=1, random_state=rng)
    labels, cases = labels.iloc[np.argsort(labels.sum(axis=1), kind="stable")], {}
    for name in islice(cycle(names), count):
        files = [file for file in labels.index[labels[name] == label] if file not in cases]
        cases |= dict.fromkeys(files[:1], name)
    return [
        (str(file), str(name))
        for file, name in np.random.default_rng().permutation(list(cases.items()))
    ]


def measure_changes(photo, edited, inversion):
    """Return the fractions of pixels within `TOLERANCE`, inside and outside the object."""
    is_unchanged = abs(np.asarray(photo, int) - np.asarray(edited)).max(2) <= TOLERANCE
    (left, top, right, bottom), view = inversion.frame, inversion.values
    y, x = np.indices(is_unchanged.shape) + 0.5
    x = (x / photo.width - left) / (right - left) - 0.5 - view["dx"]
    y = (y / photo.height - top) / (bottom - top) - 0.5 - view["dy"]
    is_inside = np.hypot(x, y / np.cos(np.radians(view["angle"]))) < view["scale"] / 4
    return [is_unchanged[mask].mean() if mask.any() else 1 for mask in (is_inside, ~is_inside)]


def print_scores(directory):
    answers = pd.read_csv(directory / "answers.csv")
    answers["expected"] = [name for _, name in json.loads((directory / "key.json").read_text())]
    answers["named"] = answers["attribute"] == answers["expected"]
    scores = answers.groupby("expected")[["named", "damaged"]].sum()
    print(f"{scores}\nOf {len(answers)} edits: {scores.sum().to_dict()}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("labels")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--model")
    parser.add_argument("--count", type=int, default=30)
    parser.add_argument("--remove", help="the attributes to remove. Default: add each attribute")
    args = parser.parse_args()
    if (args.out / "answers.csv").exists():
        print_scores(args.out)
        return
    model = forno.load(args.model)
    predictor, label = forno.Predictor(model), int(bool(args.remove))
    names = args.remove.split(",") if label else [a.name for a in model.attributes if a.is_binary]
    labels = pd.read_csv(args.labels, index_col="file_name")
    cases = select_cases(labels, names, label, args.count, np.random.default_rng(0))
    pairs, fractions = [], []
    for file, name in cases:
        photo = read_photo(args.photos / file)
        inversion = invert(model, photo, predictor=predictor, known={name: label}, draft=True)
        edited = inversion.apply(photo, {name: 1 - label})
        fractions.append(measure_changes(photo, edited, inversion))
        pairs.append([crop_frame(image, inversion.frame, 256) for image in (photo, edited)])
    args.out.mkdir(parents=True, exist_ok=True)
    for start in range(0, len(pairs), PAIRS_PER_SHEET):
        images = [image for pair in pairs[start : start + PAIRS_PER_SHEET] for image in pair]
        captions = [str(start + index // 2) for index in range(len(images))]
        make_image_grid(images, captions, 4).save(args.out / f"pairs-{start:02}.png")
    (args.out / "key.json").write_text(json.dumps(cases))
    for title, column in zip(("inside", "outside"), np.transpose(fractions), strict=True):
        print(f"Unchanged {title} the object: mean {column.mean():.3f}, minimum {column.min():.3f}")


if __name__ == "__main__":
    main()
