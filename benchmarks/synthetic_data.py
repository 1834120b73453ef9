"""Compare generated training images with ordinary augmentation, on real test images.

python benchmarks/synthetic_data.py DATASET [--model MODEL] [--kimg X] [--per-class N ...]

With --model, all repeats share that generator, which must not have trained on DATASET's test
split. With --kimg, a generator is also trained for each of the first --trained-repeats repeats, on
only the real images of that repeat. docs/synthetic-data.md has the method and the results.
"""

import argparse
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import torch
from finetune import copy_images
from sklearn.preprocessing import StandardScaler
from torchvision.transforms import v2

import forno
from forno.data.dataset import write_metadata
from forno.evaluation.utility import sample_per_class, score_classifier
from forno.nets.backbones import Backbone

POOL_PER_CLASS, SYNTHETIC_COUNT, INPUT_SIZE = 200, 500, 96


class Experiment:
    """Training sets, as features and labels. Each real or augmented image is encoded once."""

    def __init__(self, dataset, backbone):
        self.dataset = dataset.filter_attributes(lambda attribute: attribute.is_binary)
        self.backbone = Backbone(backbone, INPUT_SIZE, (-1,)).freeze(torch.float32)
        crop = v2.RandomResizedCrop(dataset.size, (0.6, 1))
        self.augment = v2.Compose([crop, v2.RandomHorizontalFlip(), v2.ColorJitter(0.2, 0.2, 0.2)])
        self.features = {}
        self.pool = self.sample_rows(np.flatnonzero(~dataset.held_out), POOL_PER_CLASS, 0)
        rows = np.random.default_rng(0).permutation(self.pool)[:300]
        self.scale = StandardScaler().fit(self.encode_rows([(row, 0) for row in rows])).transform
        self.test_set = self.load_real_set(np.flatnonzero(dataset.held_out))

    def sample_rows(self, rows, per_class, seed):
        rng = np.random.default_rng([seed, per_class])
        return rows[sample_per_class(self.dataset.labels[rows], per_class, rng)]

    def extract_features(self, images):
        batches = torch.stack(images).split(32)
        return torch.cat([self.backbone(2 * x - 1)[0].mean((2, 3)) for x in batches]).numpy()

    def encode_rows(self, keys):
        """A key is a row and a variant: 0 for the original image, or else an augmentation."""
        if missing := [key for key in dict.fromkeys(keys) if key not in self.features]:
            images = [(self.dataset[row][0], variant) for row, variant in missing]
            images = [self.augment(image) if variant else image for image, variant in images]
            self.features.update(zip(missing, self.extract_features(images), strict=True))
        return np.stack([self.features[key] for key in keys])

    def load_real_set(self, rows, variants=(0,)):
        keys = [(row, variant) for variant in variants for row in rows]
        return self.scale(self.encode_rows(keys)), self.dataset.labels[[row for row, _ in keys]]

    def load_augmented_set(self, rows, per_class):
        variants = range(1, 1 + max(2, 40 // per_class))
        features, labels = self.load_real_set(rows, variants)
        # The ridge penalty depends on the row count, so it is at least that of a synthetic set.
        indices = np.resize(np.arange(len(labels)), max(len(labels), SYNTHETIC_COUNT))
        return features[indices], labels[indices]

    def generate_set(self, model, like, count):
        generated = forno.GeneratedDataset(
            model, count, like=like, balance=True, transform=v2.Resize(self.dataset.size)
        )
        images, labels = zip(*generated, strict=True)
        names = [attribute.name for attribute in generated.attributes]
        columns = [names.index(attribute.name) for attribute in self.dataset.attributes]
        return self.scale(self.extract_features(images)), torch.stack(labels)[:, columns].numpy()

    def train_and_generate_set(self, rows, **options):
        with tempfile.TemporaryDirectory() as name:
            directory, dataset = Path(name, "dataset"), self.dataset
            files = copy_images(dataset, rows, directory)
            write_metadata(directory, files, dataset.attributes, dataset.labels[rows])
            model = forno.train(directory, Path(name, "run"), **options)
            return self.generate_set(model, directory, SYNTHETIC_COUNT)

    def score_repeat(self, per_class, seed, make_synthetic_set):
        """Return the mAP of real images alone, and the change in it for each other training set."""
        rows = self.sample_rows(self.pool, per_class, seed)
        real, augmented = self.load_real_set(rows), self.load_augmented_set(rows, per_class)
        synthetic = make_synthetic_set(rows, seed)
        options = [[real], [real, augmented], [real, synthetic], [synthetic]]
        baseline, *others = (score_classifier(sets, self.test_set) for sets in options)
        return [baseline, *(score - baseline for score in others)]


def format_scores(scores, sign):
    spread = f" ± {np.std(scores, ddof=1):.3f}" if len(scores) > 1 else ""
    return f"{np.mean(scores):{sign}.3f}{spread}"


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("--model")
    parser.add_argument("--per-class", type=int, nargs="+", default=[5, 20, 100])
    parser.add_argument("--repeats", type=int, default=10)
    parser.add_argument("--kimg", type=float)
    parser.add_argument("--trained-per-class", type=int, nargs="+", default=[20])
    parser.add_argument("--trained-repeats", type=int, default=1)
    parser.add_argument("--backbone", default="resnet18.a1_in1k")
    return parser.parse_args()


def main():
    args = parse_arguments()
    torch.manual_seed(0)
    experiment = Experiment(forno.open_dataset(args.dataset), args.backbone)

    @cache
    def generate_pool():
        return experiment.generate_set(args.model, args.dataset, 2 * SYNTHETIC_COUNT)

    def sample_pool(rows, seed):
        indices = np.random.default_rng(seed).permutation(2 * SYNTHETIC_COUNT)[:SYNTHETIC_COUNT]
        return tuple(array[indices] for array in generate_pool())

    def train_on_rows(rows, seed):
        return experiment.train_and_generate_set(rows, kimg=args.kimg, seed=seed)

    def print_rows(name, sizes, repeat_count, source):
        for per_class in sizes:
            runs = [experiment.score_repeat(per_class, i, source) for i in range(repeat_count)]
            cells = map(format_scores, np.transpose(runs), ["", "+", "+", "+"])
            print(f"| {name} | {per_class} | {' | '.join(cells)} |", flush=True)

    print(f"mAP on {len(experiment.test_set[1])} test images, and its change.\n")
    print("| Generator | Per class | Real | With augmented | With synthetic | Only synthetic |")
    print("|---" * 6 + "|")
    if args.model:
        print_rows(args.model, args.per_class, args.repeats, sample_pool)
    if args.kimg:
        print_rows(
            f"{args.kimg:g} kimg", args.trained_per_class, args.trained_repeats, train_on_rows
        )


if __name__ == "__main__":
    main()
