"""The tables in Markdown."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from forno.attributes import VIEW_RANGES
from forno.reproduction.published import FIXED_VIEWS
from forno.reproduction.study import GRID_FILE
from forno.reproduction.tables import TABLES

HEADINGS = {
    "2020": "2020, Tables 2 and 3: baselines and ablations",
    "2021": "2021, Table 1: baselines and ablations",
    "2021 views": "2021, Table 1: view errors",
    "2021 c-FID": "2021, Table 2: distance at fixed views (c-FID)",
    "2021 c-mAP": "2021, Table 3: mAP at fixed views (c-mAP)",
}
NOTES = {
    "2020": "Only two of this paper's scores were available.",
    "2021 views": "The paper calls its errors RMSE, and its code computes MAE. Angles are in "
    "degrees, and shifts in pixels of a 224 px frame. The regressor that predicts them also trains "
    "these rows.",
    "2021 c-FID": "Fewer images give a larger distance, so compare within this table alone.",
}
GAPS_CAPTION = (
    "Each cell is the ablation's mean over its seeds minus the full system's, ± the half-width of "
    "its 95% confidence interval (Student's t, with the two rows' pooled variance). **Bold** gaps "
    "exceed the spread between seeds. One in twenty would do so by chance."
)
GRID_CAPTION = (
    "A tile shows each of the dataset's first nine binary attributes alone, in row-major order. "
    f"The samples are not curated.\n\n![Nine images from each run]({GRID_FILE})"
)
COLUMNS = {
    "frechet": "Distance ↓",
    "frechet_all": "Distance, all real images ↓",
    "map": "mAP, paper's protocol ↑",
    "judge_map": "mAP, independent judge ↑",
    "medr": "MedR ↓",
    "c_judge_map": "Mean, independent judge",
    **{f"{kind}_{n}": f"{kind.upper()} {n} ↓" for kind in ("mae", "rmse") for n in VIEW_RANGES},
    **{
        f"{kind}_{name}": {"mean": "Mean", "usual": "Mean within 3σ"}.get(
            name, name.replace("usual_", "3σ ")
        )
        for kind in ("c_frechet", "c_map")
        for name in FIXED_VIEWS
    },
}


def render_markdown(results: Mapping[str, Any]) -> str:
    blocks = ["# The MPG papers' tables, rerun", *_render_preamble(results)]
    for title, rows in results["tables"].items():
        columns = TABLES[title][1]
        lines = [[name, *(_format_cell(row, c) for c in columns)] for name, row in rows.items()]
        lines += [
            [f"*Deviation of {name}*", *(_format_score(seeds["deviation"].get(c)) for c in columns)]
            for name, seeds in results["spread"].items()
            if name in rows
        ]
        blocks += [f"## {HEADINGS[title]}", _render_table(["Row", *columns], lines)]
        blocks += [NOTES[title]] if title in NOTES else []
    if gaps := results["gaps"]:
        blocks += ["## Ablation gaps", render_gaps(gaps), GAPS_CAPTION]
    for name, seeds in results["spread"].items():
        columns = [c for c in seeds["deviation"] if not c.startswith(("c_", "rmse"))]
        lines = [[s, *(_format_score(r[c]) for c in columns)] for s, r in seeds["seeds"].items()]
        blocks += [f"## {name}, by seed", _render_table(["Seed", *columns], lines)]
    costs = [
        [c["preset"], str(c["seed"]), *(_format_score(c[k]) for k in ("minutes", "cores", "kimg"))]
        for c in results["costs"]
    ]
    header = ["Row", "Seed", "Minutes", "Cores used", "kimg"]
    blocks += ["## Training cost", _render_table(header, costs), "## Samples", GRID_CAPTION]
    return "\n\n".join(blocks) + "\n"


def _render_preamble(results: Mapping[str, Any]) -> Iterator[str]:
    config, protocol = results["terms"], results["protocol"]
    budget = f"{config['minutes']:g} minutes" if config["minutes"] else f"{config['kimg']:g} kimg"
    yield (
        "Each cell holds our score, then the published one in brackets; – is not measured. "
        "**Data, size and budget differ from the papers', so compare the order of the rows, not "
        "the scores.** The papers trained at 256 px and width 512, for days on GPUs, on Pizza10's "
        "relabelled photos, with ResNet-50."
    )
    yield (
        f"Here each row had {budget} ({config['runtime']}, threads: {config['threads']}), at "
        f"{config['size']} px and width {config['width']}, on {config['photos']:,} real images, "
        f"with `{config['backbone']}`. Each was scored on {protocol['count']:,} images, and "
        f"{protocol['view_count']:,} at each fixed view. Our distance is the "
        f"{protocol['distance']} in the features of {protocol['features']}; the published one is "
        "FID."
    )
    yield (
        "The paper's protocol scores every row with one classifier. The MPG rows with a "
        "regulariser were trained against that network, and no row was trained against the "
        "independent judge. `photos` are real images."
    )
    if results["spread"]:
        yield (
            "Rows show their lowest seed. *Deviation* is the standard deviation between one row's "
            "seeds."
        )
    if pool := results["medr_pool"]:
        yield (
            f"MedR ranks {pool:,} images with one retrieval model, which also trains `stackgan2` "
            "and `cookgan`. Guessing scores half of that count."
        )


def render_gaps(gaps: Mapping[str, Any]) -> str:
    def format_gap(gap: Mapping[str, Any] | None) -> str:
        if gap is None:
            return "–"
        sign = "−" if gap["gap"] < 0 else "+"
        text = f"{sign}{_format_score(abs(gap['gap']))} ± {_format_score(gap['margin'])}"
        return f"**{text}**" if gap["exceeds_spread"] else text

    columns = list(dict.fromkeys(column for row in gaps.values() for column in row["scores"]))
    lines = [
        [name, "{} and {}".format(*row["seed_counts"])]
        + [format_gap(row["scores"].get(column)) for column in columns]
        for name, row in gaps.items()
    ]
    return _render_table(["Ablation", "Seeds, ablated and full", *columns], lines)


def _format_cell(row: Mapping[str, Mapping[str, float]], column: str) -> str:
    measured, paper = (row[source].get(column) for source in ("ours", "published"))
    return _format_score(measured) + ("" if paper is None else f" ({paper:g})")


def _format_score(value: float | None) -> str:
    if value is None:
        return "–"
    decimals = sum(value < limit for limit in (100, 10, 1))
    return f"{value:,.{decimals}f}"


def _render_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ([COLUMNS.get(name, name) for name in header], ["---"] * len(header), *rows)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
