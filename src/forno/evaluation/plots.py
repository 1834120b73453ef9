"""The report's charts, as images."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from forno.attributes import VIEW_RANGES
from forno.evaluation.dependence import Dependence

MAX_ANNOTATED_SIZE = 24  # rows or columns; with more, the text does not fit in the cells
RANGES = {"full": ("full range", "tab:blue"), "usual": ("within 3σ", "tab:orange")}


@contextmanager
def _use_plain_text() -> Iterator[None]:
    """Draw attribute names literally: disable `$` math, and warnings about missing glyphs."""
    with (
        matplotlib.rc_context({"text.parse_math": False, "font.size": 9}),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph")
        yield


@_use_plain_text()
def plot_views(views: Mapping[str, Any], data: Mapping[str, Any], metric: str) -> Image.Image:
    """Plot the scores at each fixed view over the histogram of the training data's views."""
    figure = Figure((12, 7), layout="constrained")
    for name, subplots in zip(data, figure.subplots(3, len(data), sharex="col").T, strict=True):
        for axes in subplots:
            histogram = axes.twinx()
            histogram.hist(data[name], 20, range=VIEW_RANGES[name], color="0.88")
            histogram.set(yticks=[], zorder=-1)
            axes.patch.set_visible(False)
        for key, (label, color) in RANGES.items():
            scores = views[key]["attributes"][name]
            subplots[0].plot(scores["values"], scores["frechet"], ".-", color=color, label=label)
            for axes, score in zip(subplots[1:], ("map", "rmse"), strict=True):
                for judge, curve in scores[score].items():
                    line = ".--" if judge.startswith("training") else ".-"
                    axes.plot(scores["values"], curve, line, color=color)
        subplots[0].axhline(views["full"]["real_frechet"], color="0.3", ls=":", label="real images")
        subplots[0].set(ylabel=metric, ylim=(0, 1.1 * subplots[0].get_ylim()[1]))
        subplots[1].set(ylabel="mAP", ylim=(0, 1.03))
        subplots[2].set(ylabel=f"RMSE of {name}", xlabel=name, ylim=(0, None))
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    return _rasterize(figure)


@_use_plain_text()
def plot_heat_map(sweep: Dependence) -> Image.Image:
    figure, axes = _create_matrix(sweep, 0.5)
    table = np.array(sweep.compute_correlations(), float)
    figure.colorbar(axes.imshow(table, "RdBu_r", vmin=-1, vmax=1, aspect="auto"), shrink=0.7)
    for row, column, r in _list_annotations(table):
        color = "white" if abs(r) > 0.6 else "black"
        axes.text(column, row, f"{r:z.2f}", ha="center", va="center", size=7, color=color)
    return _rasterize(figure)


@_use_plain_text()
def plot_scatter_matrix(sweep: Dependence) -> Image.Image:
    """Draw every cell on one Axes, because hundreds of subplots would take many seconds."""
    figure, axes = _create_matrix(sweep, 0.8)
    x = _scale_to_cell(sweep.requested, 1) + np.arange(len(sweep.inputs))[:, None]
    y = np.arange(len(sweep.outputs))[:, None, None] - _scale_to_cell(sweep.predicted, (1, 2))
    axes.plot(np.broadcast_to(x, y.shape).ravel(), y.ravel(), ".", ms=3.5, alpha=0.4, mew=0)
    for row, column, r in _list_annotations(np.array(sweep.compute_correlations(), float)):
        ends = x[column, [0, -1]]
        trend = np.polyval(np.polyfit(x[column], y[row, column], 1), ends)
        axes.plot(ends, trend, color="tab:red", lw=1)
        axes.text(column - 0.46, row - 0.46, f"{r:z.2f}", va="top", size=7)
    axes.set_xticks(np.arange(len(sweep.inputs)) + 0.5, minor=True)
    axes.set_yticks(np.arange(len(sweep.outputs)) + 0.5, minor=True)
    axes.grid(which="minor", color="0.8")
    axes.tick_params(which="minor", length=0)
    axes.set(xlim=(-0.5, len(sweep.inputs) - 0.5), ylim=(len(sweep.outputs) - 0.5, -0.5))
    return _rasterize(figure)


@_use_plain_text()
def plot_bars(panels: Mapping[str, Mapping[str, Mapping[str, float | None]]]) -> Image.Image:
    """Plot grouped horizontal bars, given by panel title, then series, then row name."""
    rows = [list(dict.fromkeys(n for s in panel.values() for n in s)) for panel in panels.values()]
    height = min(30, 1.5 + 0.35 * max(map(len, rows)))
    figure = Figure((4.5 * len(panels), height), layout="constrained")
    subplots = figure.subplots(1, len(panels), squeeze=False)[0]
    for axes, names, (title, panel) in zip(subplots, rows, panels.items(), strict=True):
        thickness = 0.8 / len(panel)
        for index, (label, series) in enumerate(panel.items()):
            positions = np.arange(len(names)) - 0.4 + thickness * index
            values = np.array([series.get(name) for name in names], float)
            axes.barh(positions, values, thickness, align="edge", label=label)
        axes.set_yticks(range(len(names)), list(map(_shorten_name, names)))
        axes.set(title=title, ylim=(max(map(len, rows)) - 0.5, -0.5))
    figure.legend(*subplots[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    return _rasterize(figure)


def _shorten_name(name: str) -> str:
    return name if len(name) <= 18 else f"{name[:17]}…"


def _create_matrix(sweep: Dependence, cell_size: float) -> tuple[Figure, Axes]:
    """Return a figure with a column for each input and a row for each output."""
    width, height = (min(30, 2.5 + cell_size * len(n)) for n in (sweep.inputs, sweep.outputs))
    figure = Figure((width, height - 0.7), layout="constrained")
    axes = figure.subplots()
    for axis, names in ((axes.xaxis, sweep.inputs), (axes.yaxis, sweep.outputs)):
        axis.set_ticks(range(len(names)), list(map(_shorten_name, names)))
    for label in axes.get_xticklabels():
        label.set(rotation=45, ha="right")
    axes.set(xlabel="requested", ylabel="predicted")
    return figure, axes


def _list_annotations(table: np.ndarray) -> list[tuple[int, int, float]]:
    cells = np.argwhere(np.isfinite(table) & (max(table.shape) <= MAX_ANNOTATED_SIZE)).tolist()
    return [(row, column, table[row, column]) for row, column in cells]


def _scale_to_cell(values: np.ndarray, axis: int | tuple[int, ...]) -> np.ndarray:
    low, span = values.min(axis, keepdims=True), np.ptp(values, axis, keepdims=True)
    return 0.8 * (values - low) / np.where(span > 0, span, 1) - 0.4


def _rasterize(figure: Figure) -> Image.Image:
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
