"""Measure how well `forno audit` finds flipped labels, and how well `forno label` labels.

python benchmarks/labels.py audit DATASET [--seeds 3]
python benchmarks/labels.py label TABLE TRUTH [--attributes a,b]

TABLE is the output of `forno label`, and TRUTH a CSV of file_name and 0/1 columns.
"""

import argparse
import csv
import time
from pathlib import Path

import numpy as np
from sklearn.metrics import average_precision_score, precision_recall_fscore_support

from forno.attributes import normalize_name

FLIP_FRACTION = 0.1


def measure_audit(args):
    """Flip a tenth of all known yes/no labels, drawn uniformly and without replacement."""
    from forno.data.dataset import open_dataset
    from forno.labelling.audit import extract_features
    from forno.labelling.cross_validation import assign_folds, cross_validate
    from forno.progress import ignore_progress
    from forno.runtime.device import select_runtime

    data, start_time = open_dataset(args.dataset), time.process_time()
    features, duplicates = extract_features(data, None, select_runtime(), ignore_progress)
    binary_indices = [index for index, a in enumerate(data.attributes) if a.is_binary]
    attributes, labels = (
        [data.attributes[index] for index in binary_indices],
        data.labels[:, binary_indices],
    )
    known = ~np.isnan(labels)
    folds = assign_folds(len(labels), duplicates, 0)
    predicted, doubt = cross_validate(features, labels, attributes, folds)
    print(f"One audit: {time.process_time() - start_time:.0f} s of CPU")
    columns = zip(labels.T, predicted.T, known.T, strict=True)
    mean_ap = np.mean([average_precision_score(y[mask], p[mask]) for y, p, mask in columns])
    truth, doubted = labels[known], doubt[known] > 0.5
    print(f"Unflipped: out-of-fold mAP {mean_ap:.3f}, {doubted.mean():.1%} doubted above 0.5")

    flip_count = round(FLIP_FRACTION * len(truth))
    for seed in range(args.seeds):
        rng = np.random.default_rng(seed)
        flipped = np.zeros(len(truth), bool)
        flipped[rng.choice(len(truth), flip_count, replace=False)] = True
        noisy = labels.copy()
        noisy[known] = np.where(flipped, 1 - truth, truth)
        rankings = {
            "audit": cross_validate(features, noisy, attributes, folds)[1][known],
            "every yes first": noisy[known] + rng.random(len(truth)) / 2,
        }
        for name, score in rankings.items():
            top = np.zeros(len(truth), bool)
            top[np.argsort(-score)[:flip_count]] = True
            print(
                f"Seed {seed}, {name}: of the top tenth {flipped[top].mean():.1%} are flips and "
                f"{(doubted & ~flipped)[top].mean():.1%} were doubted before; it holds "
                f"{top[flipped & (truth == 0)].mean():.1%} of flips to yes and "
                f"{top[flipped & (truth == 1)].mean():.1%} of flips to no"
            )


def measure_label(args):
    def read_table(path):
        with path.open(encoding="utf-8") as file:
            return {row.pop("file_name"): row for row in csv.DictReader(file)}

    table, published = read_table(args.table), read_table(args.truth)
    files = sorted(table.keys() & published.keys())
    requested = (
        map(normalize_name, args.attributes.split(",")) if args.attributes else table[files[0]]
    )
    names = [name for name in requested if name in published[files[0]]]
    scores, truth = (
        np.array([[float(rows[file][name]) for name in names] for file in files])
        for rows in (table, published)
    )

    def print_scores(title, truth, scores):
        precision, recall, f1, _ = precision_recall_fscore_support(
            truth, scores >= 0.5, average="macro" if truth.ndim > 1 else "binary", zero_division=0
        )
        print(
            f"{title:<16} AP {average_precision_score(truth, scores):.3f}  precision "
            f"{precision:.2f}  recall {recall:.2f}  F1 {f1:.2f}  "
            f"yes {(scores >= 0.5).sum()} for {truth.sum():.0f}"
        )

    for index, name in enumerate(names):
        print_scores(name, truth[:, index], scores[:, index])
    for title, rows in (("even rows", np.s_[::2]), ("odd rows", np.s_[1::2]), ("all", np.s_[:])):
        print_scores(f"mean, {title}", truth[rows], scores[rows])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    audit, label = commands.add_parser("audit"), commands.add_parser("label")
    audit.add_argument("dataset", type=Path)
    audit.add_argument("--seeds", type=int, default=3)
    audit.set_deerrors(run=measure_audit)
    label.add_argument("table", type=Path)
    label.add_argument("truth", type=Path)
    label.add_argument("--attributes")
    label.set_deerrors(run=measure_label)
    args = parser.parse_args()
    args.run(args)


if __name__ == "__main__":
    main()
