"""Measure the time and peak memory of `forno prepare` as the images grow in number (Linux).

python benchmarks/prepare.py [--counts 10000 100000] [--size 32]
"""

import argparse
import csv
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

LABEL_COUNT = 10


def write_images(directory, numbers, size, table):
    """Write JPEGs that all differ, a thousand to a subdirectory, each with a row of labels."""
    rng = np.random.default_rng(numbers.start)
    for number in numbers:
        name = f"{number // 1000}/{number}.jpg"
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        colors = Image.fromarray(rng.integers(0, 256, (4, 4, 3), np.uint8))
        colors.resize((size, size), Image.Resampling.BILINEAR).save(directory / name)
        table.writerow([name, *rng.integers(0, 2, LABEL_COUNT)])


def measure_prepare(*arguments):
    start_time = time.perf_counter()
    command = [sys.executable, "-m", "forno", "prepare", *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, process.returncode, usage = os.wait4(process.pid, 0)
    if process.returncode:
        sys.exit("forno prepare failed.")
    return (
        f"{time.perf_counter() - start_time:.1f} s, {usage.ru_utime + usage.ru_stime:.1f} CPU s, "
        f"peak memory {usage.ru_maxrss / 1024:.0f} MB"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--counts", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--size", type=int, default=32, help="of the images and the dataset")
    args = parser.parse_args()
    print(f"Cores: {len(os.sched_getaffinity(0))}")
    with tempfile.TemporaryDirectory() as name, Path(name, "labels.csv").open("w") as file:
        source, table, written_count = Path(name, "images"), csv.writer(file), 0
        table.writerow(["file_name", *(f"flag_{index}" for index in range(LABEL_COUNT))])
        for count in sorted(args.counts):
            write_images(source, range(written_count, count), args.size, table)
            file.flush()
            written_count, output_directory = count, Path(name, str(count))
            result = measure_prepare(
                source, "--labels", file.name, "--size", args.size, "--out", output_directory
            )
            print(f"{count:,} images: {result}", flush=True)


if __name__ == "__main__":
    main()
