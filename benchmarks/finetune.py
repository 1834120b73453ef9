"""Fine-tune the bundled model on a few images with new attribute names, against a new model.

python benchmarks/finetune.py DATASET WORK [--only scratch|tuned] [--images N] [--kimg X]

The images come from the held-out split, which the bundled model never saw. Both models are scored
against the whole dataset. Finished runs in WORK are kept.
"""

import argparse
import json
import shutil
from pathlib import Path

import numpy as np

import forno
from forno.data.dataset import write_metadata
from forno.evaluation.bench import open_bench
from forno.evaluation.control import control
from forno.evaluation.realism import score_realism

RUNS = {"scratch": {"minutes": 15}, "tuned": {"minutes": 5, "init": "bundled"}}


def copy_images(dataset, indices, directory):
    files = [dataset.files[index] for index in indices]
    for file in files:
        (directory / file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(dataset.directory / file, directory / file)
    return files


def copy_with_new_names(dataset, indices, directory, held_out=None):
    if not directory.exists():
        files = copy_images(dataset, indices, directory)
        attributes = [forno.Attribute(f"new_{a.name}") for a in dataset.attributes]
        write_metadata(directory, files, attributes, dataset.labels[indices], held_out=held_out)
    return directory


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("work", type=Path)
    parser.add_argument("--only", choices=RUNS)
    parser.add_argument("--images", type=int, default=300, help="training images")
    parser.add_argument("--count", type=int, default=1000, help="generated images")
    parser.add_argument("--kimg", type=float, help="replaces the time budgets")
    args = parser.parse_args()
    dataset = forno.open_dataset(args.dataset)
    subset = copy_with_new_names(
        dataset, np.flatnonzero(dataset.held_out)[: args.images], args.work / "few"
    )
    full = copy_with_new_names(
        dataset, np.arange(len(dataset.files)), args.work / "whole", dataset.held_out
    )
    for name in [args.only] if args.only else RUNS:
        if not (args.work / name).exists():
            budget = {"minutes": None, "kimg": args.kimg} if args.kimg else {}
            forno.train(subset, args.work / name, **RUNS[name] | budget)
        evaluator = open_bench(full, args.work / name)
        sample = evaluator.sample(evaluator.requests(args.count), evaluator.judges)
        scores = score_realism(evaluator.reference.features, sample.features, evaluator.extractor)
        scores = scores["generated"]
        scores["map"] = control(evaluator, sample)["judges"]["judge"]["generated"]["map"]
        print(name, evaluator.model.training["images"], json.dumps(scores))


if __name__ == "__main__":
    main()
