"""Time StyleGAN2's training step (logistic loss, lazy R1) and image generation.

python benchmarks/throughput.py [--size 64] [--precision float32] [--avx2] [--cpu-time] [--json]
python benchmarks/throughput.py --onnx pizza.onnx
python benchmarks/throughput.py --gpu

The fractions of peak FLOP/s are always those of the 256 px networks of the paper. `--gpu` times
their training with batch size 32, eager and compiled. `--onnx` compares the bundled model with
ONNX Runtime, on the file that `forno export --out pizza.onnx` writes.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

from forno.data.dataset import open_dataset, write_metadata
from forno.inference.onnx_export import INPUTS, TOLERANCE, ExportableGenerator
from forno.models.gan import Model, load
from forno.nets import convolution
from forno.runtime.cpu import retain_freed_memory
from forno.runtime.device import configure_for_training, select_runtime
from forno.storage.run_directory import RunDirectory
from forno.training.config import RunConfig
from forno.training.presets import PRESETS
from forno.training.recipes import build_recipe
from forno.training.recipes.stylegan2 import R1_INTERVAL

PAPER_SIZES = (256, 512, 64)  # size, width, and the highest resolution with that width
AVX2_ENVIRONMENT = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}

read_clock = time.perf_counter


def build_paper_recipe(size, width, full_width_up_to, batch, runtime, compile=False):
    """The paper's networks and adversarial losses, on noise: content does not change the time."""
    with tempfile.TemporaryDirectory() as name:
        files = [f"{index}.png" for index in range(32)]
        for file in files:
            noise = np.random.default_rng().integers(0, 256, (size, size, 3), np.uint8)
            Image.fromarray(noise).save(Path(name) / file)
        write_metadata(Path(name), files, [], np.zeros((len(files), 0)))
        preset = replace(PRESETS["mpg2021"], full_width_up_to=full_width_up_to, pizza=False)
        preset, directory = preset.with_sizes(width, batch), RunDirectory(Path(name))
        configure_for_training(runtime)
        config = RunConfig(preset, [open_dataset(name)], directory, runtime, compile=compile)
        return build_recipe(config)


def measure_seconds(function):
    start = read_clock()
    function()
    return read_clock() - start


class FlopCounter(TorchDispatchMode):
    """PyTorch's FlopCounterMode, without the module tracking that fails on R1."""

    flops = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **kwargs or {})
        if formula := flop_registry.get(operation.overloadpacket):
            self.flops += formula(*args, **kwargs or {}, out_val=result)
        return result


def count_flops(function):
    """Return the FLOPs of its matrix products and direct convolutions, with their gradients."""
    with FlopCounter() as counter, patch.object(convolution, "IS_WINOGRAD_SUPPORTED", False):
        function()
    return counter.flops


def make_step_function(recipe, steps):
    """Whole steps, data included. Every sixteenth holds an R1 step, as in training."""

    def function():
        for step in steps:
            losses = recipe.train_step(recipe.sample_micro_batches(step), step, 0)
        losses["generator"].item()  # waits for a GPU

    return function


def measure_training_throughput(recipe, rounds=1):
    make_step_function(
        recipe, range(3)
    )()  # kernels are chosen, and memory is allocated, on first use
    steps = range(rounds * R1_INTERVAL)
    return len(steps) * recipe.preset.batch / measure_seconds(make_step_function(recipe, steps))


def measure_generation(recipe):
    """Return the median seconds of `Model.generate`, and its FLOPs."""
    model = Model(recipe.generator_ema, recipe.sampler.conditions, recipe.runtime, {})
    inputs = model.sample_latents([0]), model.resolve_requests([()], [0]), model.sample_noise([0])
    seconds = statistics.median(measure_seconds(model.generate) for _ in range(21))
    return seconds, count_flops(lambda: model.generator(*inputs))  # inference mode hides operations


def compare_with_onnx_runtime(path, precision, repeats=40):
    """Time one image from the same inputs on both sides, in alternation. Report the minima."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    retain_freed_memory()
    model = load(device="cpu", precision=precision)
    network = ExportableGenerator(model, truncation=1).eval()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry("session.force_spinning_stop", "1")  # frees the cores
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    inputs = network.sample_inputs(1)
    feed = {name: tensor.numpy() for name, tensor in zip(INPUTS, inputs, strict=True)}
    np.testing.assert_allclose(session.run(None, feed)[0], network(*inputs), atol=TOLERANCE)
    functions = {
        "onnx_runtime": lambda: session.run(None, feed),
        "float32_network": torch.inference_mode()(lambda: network(*inputs)),
        "generate": model.generate,  # also samples the inputs, and converts to a PIL image
    }
    seconds = np.min([list(map(measure_seconds, functions.values())) for _ in range(repeats)], 0)
    result = {
        f"{n}_milliseconds": round(1000 * s, 1) for n, s in zip(functions, seconds, strict=True)
    }
    return result | {"speedup_over_onnx_runtime": round(seconds[0] / seconds[1], 2)}


def measure_peak_flops(runtime, batch):
    """Return the best FLOP/s of a bare 3×3 convolution, over the paper's three largest layers."""
    tensor_options = {
        "device": runtime.device,
        "dtype": runtime.dtype,
        "memory_format": torch.channels_last,
    }
    repeats, rates = 20 if runtime.device.type == "cuda" else 1, []
    for channels, resolution in ((512, 64), (256, 128), (128, 256)):
        x = torch.randn(batch, channels, resolution, resolution).to(**tensor_options)
        kernel = torch.randn(channels, channels, 3, 3).to(**tensor_options)

        def function(x=x, kernel=kernel):
            for _ in range(repeats):
                y = F.conv2d(x, kernel, padding=1)
            y[0, 0, 0, 0].item()

        rates.append(count_flops(function) / min(measure_seconds(function) for _ in range(8)))
    return max(rates)


def measure_utilization(runtime):
    """A CPU takes minutes for sixteen of these steps, so time one with R1 and one without."""
    batch = 32 if runtime.device.type == "cuda" else 8
    recipe = build_paper_recipe(*PAPER_SIZES, batch, runtime)
    kinds = [
        (1, make_step_function(recipe, [0])),
        (R1_INTERVAL - 1, make_step_function(recipe, [1])),
    ]
    flops = sum(count * count_flops(function) for count, function in kinds)  # also the warm-up
    seconds = sum(count * measure_seconds(function) for count, function in kinds)
    peak = measure_peak_flops(runtime, batch)
    image_seconds, image_flops = measure_generation(recipe)
    return {
        "peak_gflops": round(peak / 1e9),
        "paper_train_images_per_second": round(R1_INTERVAL * batch / seconds, 2),
        "paper_generate_milliseconds": round(1000 * image_seconds, 1),
        "train_share_of_peak": round(flops / seconds / peak, 3),
        "generate_share_of_peak": round(image_flops / image_seconds / peak, 3),
    }


def main():
    global read_clock
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=64)
    parser.add_argument("--width", type=int, default=256)
    parser.add_argument("--full-width-up-to", type=int, default=16)
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--gpu", action="store_true")
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--avx2", action="store_true", help="limit PyTorch to AVX2 and float32")
    parser.add_argument("--cpu-time", action="store_true", help="one thread, in process CPU time")
    parser.add_argument("--onnx", metavar="FILE")
    args = parser.parse_args()
    if args.avx2:
        args.device, args.precision = "cpu", "float32"
        if not AVX2_ENVIRONMENT.items() <= os.environ.items():  # the libraries read it on loading
            os.execve(sys.executable, sys.orig_argv, os.environ | AVX2_ENVIRONMENT)
    if args.cpu_time:
        args.device, read_clock = "cpu", time.process_time
        torch.set_num_threads(1)
    runtime = select_runtime("cuda" if args.gpu else args.device, args.precision)
    result = {"runtime": str(runtime), "threads": torch.get_num_threads()}

    def report(**values):
        result.update(values)
        if not args.json:  # at once, in case a later part fails
            print("\n".join(f"{name}: {value}" for name, value in values.items()), flush=True)

    report(**result, instruction_set=torch.backends.cpu.get_cpu_capability())
    if args.onnx:
        report(**compare_with_onnx_runtime(args.onnx, args.precision))
    elif args.gpu:
        report(gpu=torch.cuda.get_device_name())
        for name, compile in (("plain", False), ("compiled", True)):
            rate = measure_training_throughput(
                build_paper_recipe(*PAPER_SIZES, 32, runtime, compile), rounds=4
            )
            report(**{f"{name}_images_per_second": round(rate, 1)})
    else:
        sizes = (args.size, args.width, args.full_width_up_to, args.batch)
        recipe = build_paper_recipe(*sizes, runtime, args.compile)
        report(
            channels=recipe.generator.config.channels,
            train_images_per_second=round(measure_training_throughput(recipe), 1),
            generate_milliseconds=round(1000 * measure_generation(recipe)[0], 1),
        )
    if not args.onnx:
        report(**measure_utilization(runtime))
    if args.json:
        print(json.dumps(result))


if __name__ == "__main__":
    main()
