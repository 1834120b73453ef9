"""The papers' tables as data, built from the scores of a study's runs."""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from forno.attributes import VIEW_RANGES
from forno.metrics.prediction import mean_of_known
from forno.reproduction import published
from forno.reproduction.gaps import compute_gaps
from forno.reproduction.published import BASELINES, FAST_ABLATIONS, FIXED_VIEWS, MPG2020, MPG2021

Scores = Mapping[str, Any]
CLASSIFIER, REGRESSOR = "training_classifier", "training_regressor"

_MAIN_COLUMNS = ["frechet", "frechet_all", "map", "judge_map"]
_FORNO_PRESETS = (*FAST_ABLATIONS, "long", "polish", "finish")
MEDR_PRESETS = (*BASELINES, *MPG2020, *_FORNO_PRESETS)
_VIEW_PRESETS = (*MPG2021, "pizza")
_ERROR_COLUMNS = [f"{kind}_{name}" for kind in ("mae", "rmse") for name in VIEW_RANGES]
TABLES: dict[str, tuple[Sequence[str], list[str], published.Table]] = {
    "2020": ((*MEDR_PRESETS, "photos"), [*_MAIN_COLUMNS, "medr"], published.TABLES_2020),
    "2021": (
        (*BASELINES, *_VIEW_PRESETS, *_FORNO_PRESETS, "photos"),
        _MAIN_COLUMNS,
        published.TABLE_1,
    ),
    "2021 views": (_VIEW_PRESETS, _ERROR_COLUMNS, published.TABLE_1),
    "2021 c-FID": (
        _VIEW_PRESETS,
        [f"c_frechet_{name}" for name in FIXED_VIEWS],
        published.TABLE_2,
    ),
    "2021 c-mAP": (
        _VIEW_PRESETS,
        [*(f"c_map_{n}" for n in FIXED_VIEWS), "c_judge_map"],
        published.TABLE_3,
    ),
}
"""Each table's rows, columns and published scores."""


def build_tables(runs: Sequence[Scores]) -> dict[str, Any]:
    """Return the tables, which show each preset's lowest seed, and statistics over seeds."""
    by_seed: dict[str, dict[int, dict[str, float]]] = {}
    real: dict[str, float] = {}
    for run in sorted(runs, key=lambda run: run["seed"]):
        by_seed.setdefault(run["preset"], {})[run["seed"]] = _flatten_scores(run, "generated")
        real = _flatten_scores(run, "photos") | real
    measured = {name: seeds[min(seeds)] for name, seeds in by_seed.items()} | {"photos": real}
    tables = {
        title: {
            name: {
                source: {c: table[name][c] for c in columns if c in table.get(name, {})}
                for source, table in (("ours", measured), ("published", paper))
            }
            for name in names
            if name in measured or name in published.DEFAULT_PRESETS
        }
        for title, (names, columns, paper) in TABLES.items()
    }
    return {
        "tables": tables,
        "spread": {
            name: _summarize_seeds(seeds) for name, seeds in by_seed.items() if len(seeds) > 1
        },
        "gaps": compute_gaps(by_seed),
        "costs": [{key: run[key] for key in ("preset", "seed")} | run["cost"] for run in runs],
        "medr_pool": next((run["medr"]["pool"] for run in runs if run["medr"]), None),
    }


def _flatten_scores(run: Scores, source: str) -> dict[str, float]:
    """Flatten the scores of a run for `source`, which is "generated" or "photos"."""
    judges = {key: judge[source] or {} for key, judge in run["control"]["judges"].items()}
    flat = {
        "frechet": run["realism"]["real" if source == "photos" else source]["frechet"],
        "frechet_all": run["realism"].get("all", {}).get("frechet")
        if source == "generated"
        else None,
        "map": judges.get(CLASSIFIER, {}).get("map"),
        "judge_map": judges.get("judge", {}).get("map"),
        "medr": run["medr"] and run["medr"][source],
    }
    for name, errors in judges.get(REGRESSOR, {}).get("numbers", {}).items():
        unit = published.PAPER_RESOLUTION if name in ("dx", "dy") else 1
        flat |= {f"{k}_{name}": errors[k] and unit * errors[k] for k in ("mae", "rmse")}
    if run["views"] and source == "generated":
        full, three_sigma = (run["views"][ranges]["attributes"] for ranges in ("full", "usual"))
        for key, get_score in (
            ("c_frechet", lambda scores: scores["c_frechet"]),
            ("c_map", lambda scores: scores["c_map"].get(CLASSIFIER)),
        ):
            flat |= {f"{key}_{name}": get_score(scores) for name, scores in full.items()}
            flat |= {f"{key}_usual_{name}": get_score(s) for name, s in three_sigma.items()}
            flat[f"{key}_mean"] = mean_of_known(map(get_score, full.values()))
            flat[f"{key}_usual"] = mean_of_known(map(get_score, three_sigma.values()))
        flat["c_judge_map"] = mean_of_known(s["c_map"].get("judge") for s in full.values())
    return {name: value for name, value in flat.items() if value is not None}


def _summarize_seeds(seeds: Mapping[int, Mapping[str, float]]) -> dict[str, Any]:
    runs = list(seeds.values())
    columns = [column for column in runs[0] if all(column in run for run in runs)]
    deviation = {column: statistics.stdev(run[column] for run in runs) for column in columns}
    return {"seeds": {str(seed): run for seed, run in seeds.items()}, "deviation": deviation}
