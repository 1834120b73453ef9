"""Run every measurement, and write `report.json` and `report.html`."""

import logging
from pathlib import Path
from typing import Any

from forno.errors import FornoError
from forno.evaluation import plots
from forno.evaluation.bench import Evaluator, open_bench
from forno.evaluation.conditional import get_training_views, score_views
from forno.evaluation.control import control
from forno.evaluation.dependence import dependence
from forno.evaluation.diagnostics import diagnose_report
from forno.evaluation.gallery import render_grids
from forno.evaluation.html import render_html
from forno.evaluation.realism import check_sample_count, score_realism
from forno.evaluation.utility import score_utility
from forno.evaluation.variety import memorisation, variety
from forno.models.gan import Model
from forno.storage.atomic import atomic_write, check_overwrite, lock_output_directory, write_json

VERSION = 1
JSON_FILE, HTML_FILE = "report.json", "report.html"

logger = logging.getLogger("forno")


def evaluate(
    dataset: Path | str,
    out: Path | str,
    *,
    model: Model | Path | str | None = None,
    count: int = 2000,
    view_count: int = 64,
    sweep_count: int = 24,
    repeats: int = 5,
    overwrite: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Write the report to the directory `out`, and return its scores. `options` are `open_bench`'s.

    `count` images measure realism, control and memorisation. `view_count` images are generated at
    each fixed view and `sweep_count` at each value of each attribute. `repeats` classifiers are
    trained on each mix of real and generated images. For these three, 0 omits that section.
    """
    check_sample_count(count, view_count, sweep_count)
    if repeats and not 2 <= repeats <= 100:
        raise FornoError(f"repeats must be 0 or in [2, 100], got {repeats}.")
    json_path, html_path = Path(out, JSON_FILE), Path(out, HTML_FILE)
    with lock_output_directory(Path(out)):
        check_overwrite([json_path, html_path], overwrite)
        logger.info("Reading the real images and fitting the judge.")
        evaluator = open_bench(dataset, model, **options)
        report, html = _build_report(
            evaluator, Path(dataset), count, view_count, sweep_count, repeats
        )
        with atomic_write(html_path) as temporary_path:
            temporary_path.write_text(html, encoding="utf-8", errors="backslashreplace")
        write_json(json_path, report)
    return report


def _build_report(
    evaluator: Evaluator, dataset: Path, count: int, view_count: int, sweep_count: int, repeats: int
) -> tuple[dict[str, Any], str]:
    """Return the scores and the HTML page."""
    model, real, judges = evaluator.model, evaluator.reference, evaluator.judges
    logger.info("Scoring %d generated images against %d real images.", count, len(real.files))
    sample = evaluator.sample(evaluator.requests(count), judges, "Scoring images")
    judged = {column for judge in judges if judge.independent for column in judge.columns}
    unjudged = [a.name for column, a in enumerate(model.attributes) if column not in judged]
    dataset_name, charts = dataset.resolve().name, {}
    report: dict[str, Any] = {
        "version": VERSION,
        "model": {"size": model.size, "training": dict(model.training)},
        "dataset": {"name": dataset_name, "photos": len(real.files), "compared_at": real.size},
        "runtime": str(model.runtime),
        "realism": score_realism(
            real.features, sample.features, evaluator.extractor, evaluator.seed
        ),
        "control": {**control(evaluator, sample), "unjudged": unjudged},
        "variety": variety(evaluator, max_images=count),
        "memorisation": memorisation(evaluator, sample),
        "utility": score_utility(evaluator, sample, repeats) if repeats else None,
        "views": None,
        "dependence": None,
    }
    for pair in report["memorisation"]["closest"]:
        pair["file"] = real.files[pair["photo"]].relative_to(dataset).as_posix()
    if view_count and model.conditions.has_view:
        logger.info("Scoring fixed views.")
        report["views"], metric = (
            score_views(evaluator, view_count),
            evaluator.extractor.frechet_name,
        )
        charts["views"] = plots.plot_views(report["views"], get_training_views(model), metric)
    if sweep_count and judges:
        logger.info("Sweeping each attribute.")
        sweep = dependence(evaluator, sweep_count)
        report["dependence"] = {**evaluator.describe_sample(sweep_count), **sweep.summary()}
        charts.update(heat_map=plots.plot_heat_map(sweep), scatter=plots.plot_scatter_matrix(sweep))
    report["findings"] = diagnose_report(report)
    evaluator.progress("Rendering the report", 0)
    return report, render_html(report, charts, render_grids(evaluator, sample, report))
