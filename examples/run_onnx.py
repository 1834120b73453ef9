"""Generate an image from a file that `forno export` wrote. Needs onnxruntime, NumPy and Pillow.

python examples/run_onnx.py pizza.onnx pizza.png pepperoni fresh_basil=0.5 angle=40 --seed 7
"""

import argparse
import json
import os
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime
from PIL import Image

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model")
parser.add_argument("out", type=Path, help="a new PNG file")
parser.add_argument("attributes", nargs="*", metavar="NAME[=VALUE]")
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()
if args.out.exists():
    parser.error(f"{args.out} exists")

session = onnxruntime.InferenceSession(args.model)
metadata = json.loads(session.get_modelmeta().custom_metadata_map["forno"])
rng = np.random.default_rng(args.seed)
style = rng.standard_normal((1, session.get_inputs()[1].shape[1]), np.float32)

# Unspecified binary attributes are 0, and continuous ones follow the training distribution.
values = {a["name"]: rng.choice(a.get("quantiles", [0])) for a in metadata["attributes"]}
for name, _, value in (argument.partition("=") for argument in args.attributes):
    if name not in values:
        parser.error(f"{name} is not one of: {', '.join(values)}")
    values[name] = float(value or 1)

# Each image has one class of each category, so sample one where none is named.
for category in sorted({a.get("category") for a in metadata["attributes"]} - {None}):
    classes = {
        a["name"]: a["frequency"] for a in metadata["attributes"] if a["category"] == category
    }
    if not any(values[name] for name in classes):
        weights = np.array(list(classes.values()))
        values[rng.choice(list(classes), p=weights / weights.sum())] = 1

attributes = np.array([list(values.values())], np.float32)
(images,) = session.run(["picture"], {"attributes": attributes, "style": style})
pixels = ((images[0].transpose(1, 2, 0) + 1) * 127.5).round().astype(np.uint8)
Image.fromarray(pixels).save(args.out)
