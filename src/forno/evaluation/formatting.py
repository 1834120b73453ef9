"""Scores as text."""

from collections.abc import Iterator, Mapping
from typing import Any


def format_number(value: float | None) -> str:
    """Return three significant digits, or the whole integer part."""
    if value is None:
        return "–"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:#.3g}"


def format_mean_std(score: Mapping[str, float]) -> str:
    return "{mean:z.3f} ± {std:.3f}".format_map(score)


def format_utility(row: Mapping[str, Any]) -> str:
    """Say whether adding generated images changed mAP by more than its standard deviation."""
    mean, std = row["gain"]["mean"], row["gain"]["std"]
    return "no clear effect" if abs(mean) <= max(std, 0.005) else "helps" if mean > 0 else "hurts"


def format_realism(scores: Mapping[str, Any]) -> Iterator[str]:
    """Yield lines for the result of `score_realism` or `compare`."""
    names = {
        **scores["names"],
        "precision": "Precision",
        "recall": "Recall",
        "coverage": "Coverage",
    }
    sections = (scores["all"], scores["all"], None), (scores, scores["generated"], scores["real"])
    for counts, generated, real in sections:
        sizes = f"{counts['count']:,} images against {counts['reference_count']:,} real images"
        yield f"{sizes} ({scores['features']}, seed {scores['seed']}):"
        for key, name in names.items():
            baseline = f" (real images: {format_number(real[key])})" if real else ""
            yield f"  {name}: {format_number(generated[key])}{baseline}"


def format_report(report: Mapping[str, Any]) -> Iterator[str]:
    """Yield lines for a report's main scores and its findings."""
    yield from format_realism(report["realism"])
    for judge in report["control"]["judges"].values():
        generated, real = judge["generated"], judge["photos"]
        yield f"{judge['title']}:"
        if generated["flags"]:
            values = map(
                format_number, (generated["map"], generated["chance"], real and real["map"])
            )
            yield "  mAP: {} (chance: {}, held-out images: {})".format(*values)
        for name, s in generated["numbers"].items():
            yield f"  {name}: RMSE {format_number(s['rmse'])}, MAE {format_number(s['mae'])}"
    ratios = (format_number(report["variety"][key]) for key in ("structural", "ratio"))
    yield "Diversity within a request: {} in structure, {} in features (real: 1)".format(*ratios)
    copies = report["memorisation"]["copies"]
    yield "Copies of a training image: {generated:.1%} (real: {photos:.1%})".format_map(copies)
    yield f"Too close to a training image: {report['memorisation']['too_close']:.1%} (real: 1%)"
    if utility := report["utility"]:
        yield f"As training data: a classifier's mAP on {utility['test_count']:,} real test images"
        for row in utility["rows"]:
            cells = ", ".join(
                f"{k} {format_mean_std(row[k])}" for k in ("real", "synthetic", "both")
            )
            yield f"  {row['per_class'] or 'all'} per class: {cells} ({format_utility(row)})"
    yield from (f"Note: {finding}" for finding in report["findings"].values())
