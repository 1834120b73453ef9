"""Train with the default settings on each dataset, and print a Markdown table of the scores.

python benchmarks/subjects.py WORK DATASET... [--minutes 15] [--seeds 1 2]

The run for a dataset and a seed is WORK/DATASET-SEED. An existing run is scored, not trained again.
"""

import argparse
from pathlib import Path

import forno
from forno.evaluation.bench import open_bench
from forno.evaluation.control import control
from forno.evaluation.realism import score_realism
from forno.evaluation.variety import memorisation, variety

GENERATED_COUNT, REAL_COUNT = 500, 1500
COLUMNS = ("Dataset", "Seed", "kimg", "Fréchet distance", "Coverage", "mAP", "Diversity", "Copies")


def score_run(dataset, run_directory):
    """Return the cells from kimg on. The scores of real images are in parentheses."""
    evaluator = open_bench(dataset, run_directory, photos=REAL_COUNT)
    sample = evaluator.sample(evaluator.requests(GENERATED_COUNT), evaluator.judges)
    realism = score_realism(evaluator.reference.features, sample.features, evaluator.extractor)
    generated, real = realism["generated"], realism["real"]
    copies = memorisation(evaluator, sample)["copies"]
    return [
        f"{evaluator.model.training['images'] / 1000:.1f}",
        f"{generated['frechet']:,.0f} ({real['frechet']:,.0f})",
        f"{generated['coverage']:.2f} ({real['coverage']:.2f})",
        f"{control(evaluator, sample)['judges']['judge']['generated']['map']:.2f}",
        f"{variety(evaluator)['structural']:.2f}",
        f"{copies['generated']:.1%} ({copies['photos']:.1%})",
    ]


def print_row(cells):
    print("|", " | ".join(cells), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("datasets", type=Path, nargs="+")
    parser.add_argument("--minutes", type=float, default=15)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2])
    args = parser.parse_args()
    print_row(COLUMNS)
    print_row(["---"] * len(COLUMNS))
    for dataset in args.datasets:
        for seed in args.seeds:
            run_directory = args.work / f"{dataset.name}-{seed}"
            if not run_directory.exists():
                forno.train(dataset, run_directory, minutes=args.minutes, seed=seed)
            print_row([dataset.name, str(seed), *score_run(dataset, run_directory)])


if __name__ == "__main__":
    main()
