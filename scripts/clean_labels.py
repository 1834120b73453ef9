"""Write the bundled model's label tables: the published labels, corrected by model labels.

python scripts/clean_labels.py PUBLISHED.csv OUT

PUBLISHED.csv is the `metadata.csv` of the prepared 64 px photos. `toppings_seen.csv` is
model-labelled: 2 is a topping that anyone would name, 1 a faint one, 0 none in sight, and an empty
cell was not examined. It holds no test image.
"""

import csv
import sys
from pathlib import Path

# A faint example of these teaches the generator a texture that nobody can name.
ONLY_WHEN_CLEAR = ("mushrooms", "onions", "peppers")


def read_rows(path):
    with Path(path).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def merge_label(topping, published, model_label):
    """Return "1", "0", or "" for unknown, which is also what a disagreement gives."""
    if model_label == "":
        return published
    if model_label == "2" or (model_label == published == "1" and topping not in ONLY_WHEN_CLEAR):
        return "1"
    return "" if "1" in (model_label, published) else "0"


def main(published_path, output_directory):
    model_rows = read_rows(Path(__file__).with_name("toppings_seen.csv"))
    toppings = list(model_rows[0])[2:]
    tables = {"pizzagan": {row["source"]: row for row in read_rows(published_path)}, "food101": {}}
    for row in model_rows:
        labels = tables[row["photos"]].setdefault(row["file_name"], {"split": "train"})
        labels |= {name: merge_label(name, labels.get(name, ""), row[name]) for name in toppings}
    for name, table in tables.items():
        with Path(output_directory, f"{name}.csv").open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, ["file_name", *toppings, "split"], extrasaction="ignore")
            writer.writeheader()
            writer.writerows(
                {**labels, "file_name": file_name} for file_name, labels in table.items()
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
