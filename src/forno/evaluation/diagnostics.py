"""Thresholds that turn a report's scores into named findings."""

from collections.abc import Iterator, Mapping
from typing import Any

from forno.metrics.diversity import COLLAPSE_THRESHOLD

MIN_PRECISION_RATIO = 0.25  # generated over real
MIN_AP_GAIN_RATIO = 0.25  # AP above chance, generated over real
MIN_CORRELATION = 0.3
MIN_DIVERSITY_RATIO = 0.5
MAX_TOO_CLOSE_FRACTION = 0.05


def diagnose_report(report: Mapping[str, Any]) -> dict[str, str]:
    """Return a message for each finding, under a stable key."""
    findings, realism, copying = {}, report["realism"], report["memorisation"]
    generated, real = realism["generated"], realism["real"]
    # In a small sample, even real images can score above their own variance.
    is_distant = generated["frechet"] > max(realism["real_variance"], 2 * real["frechet"])
    if is_distant or generated["precision"] < MIN_PRECISION_RATIO * real["precision"]:
        findings["unrealistic"] = "The generated images do not resemble the real images."
    judges = [judge for judge in report["control"]["judges"].values() if judge["independent"]]
    if names := ", ".join(dict.fromkeys(n for j in judges for n in _find_ignored_attributes(j))):
        findings["ignores_labels"] = f"The generated images barely follow the request for {names}."
    if names := ", ".join(report["control"]["unjudged"]):
        findings["unjudged"] = f"No independent judge predicts {names}: the dataset lacks labels."
    if (ratio := report["variety"]["structural"]) is not None and ratio < COLLAPSE_THRESHOLD:
        findings["mode_collapse"] = (
            "Mode collapse: the seeds of one request give nearly the same image. Apart from tint, "
            f"they differ only {ratio:.0%} as much as real images do."
        )
    if (ratio := report["variety"]["ratio"]) is not None and ratio < MIN_DIVERSITY_RATIO:
        findings["little_variety"] = f"Images of one request vary {ratio:.0%} as much as real ones."
    # The margin allows for the variance of a threshold that is estimated from few images.
    if (rate := copying["too_close"]) > MAX_TOO_CLOSE_FRACTION + 3 / (
        copying["held_out_count"] + 3
    ):
        findings["repeats_photos"] = f"{rate:.0%} of the images are too close to a training image."
    if (rate := copying["copies"]["generated"]) > MAX_TOO_CLOSE_FRACTION + 2 * copying["copies"][
        "photos"
    ]:
        findings["repeats_photos"] = f"{rate:.0%} of the images are copies of a training image."
    return findings


def _find_ignored_attributes(judge: Mapping[str, Any]) -> Iterator[str]:
    """Yield the attributes that `judge` predicts well in real images, but not in generated ones."""
    held_out = judge["photos"] or {"flags": {}, "numbers": {}}
    for name, generated in judge["generated"]["flags"].items():
        real = held_out["flags"].get(name, {"ap": None})
        if generated["ap"] is not None and real["ap"] is not None:
            gain, real_gain = (scores["ap"] - scores["chance"] for scores in (generated, real))
            if real_gain > 0.1 and gain < MIN_AP_GAIN_RATIO * real_gain:
                yield name
    for name, generated in judge["generated"]["numbers"].items():
        real = held_out["numbers"].get(name, {"correlation": 1})
        if (generated["correlation"] or 0) < MIN_CORRELATION < (real["correlation"] or 0) / 2:
            yield name
