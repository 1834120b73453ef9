"""The papers' presets, and their published scores."""

from forno.attributes import VIEW_RANGES

BASELINES = ("stackgan2", "cookgan", "attngan")
MPG2020 = ("mpg2020", *(f"mpg2020-no-{x}" for x in ("mapping", "sle", "sle-star", "cr", "uncond")))
MPG2021 = ("mpg2021", *(f"mpg2021-no-{x}" for x in ("msmae", "msmae-star", "ar")))
DEFAULT_PRESETS = (*MPG2021, *MPG2020, *BASELINES, "fast")
FAST_ABLATIONS = ("fast", *(f"fast-no-{x}" for x in ("mapping", "sle", "sle-star", "cr")))
ROW_GROUPS = {"ablations": FAST_ABLATIONS}
PAPER_RESOLUTION = 224  # the papers give dx and dy in pixels of this resolution
FIXED_VIEWS = (*VIEW_RANGES, "mean", *(f"usual_{name}" for name in VIEW_RANGES), "usual")

Table = dict[str, dict[str, float]]


def _make_table(columns: list[str], rows: dict[str, tuple[float, ...]]) -> Table:
    return {row: dict(zip(columns, values, strict=False)) for row, values in rows.items()}


# The rest of the 2020 paper's tables was not available.
TABLES_2020: Table = {"mpg2020": {"frechet": 8.43}, "mpg2020-no-uncond": {"map": 0.9856}}

# The paper calls its view errors RMSE. Its code computes the mean absolute error.
TABLE_1 = _make_table(
    ["frechet", "map", *(f"mae_{name}" for name in VIEW_RANGES)],
    {
        "stackgan2": (63.51, 0.3219),
        "cookgan": (45.64, 0.2796),
        "attngan": (74.46, 0.5729),
        "mpg2021": (7.44, 0.9998, 3.39, 0.09, 4.28, 4.09),
        "mpg2021-no-msmae": (8.13, 0.9987, 3.69, 0.16, 4.76, 4.24),
        "mpg2021-no-msmae-star": (9.37, 0.9867, 5.32, 0.21, 6.94, 9.12),
        "mpg2021-no-ar": (7.48, 0.2404, 17.04, 0.34, 15.54, 14.94),
        "photos": (8.20, 0.6804),
    },
)
TABLE_2 = _make_table(
    [f"c_frechet_{name}" for name in FIXED_VIEWS],
    {
        "mpg2021": (26.75, 22.07, 39.26, 66.34, 38.61, 20.21, 15.98, 14.56, 15.39, 16.54),
        "mpg2021-no-msmae": (28.18, 22.74, 39.04, 67.20, 39.29),
        "mpg2021-no-msmae-star": (27.95, 22.89, 40.11, 68.63, 39.90),
        "mpg2021-no-ar": (16.19, 12.25, 12.96, 13.12, 13.63),
    },
)
TABLE_3 = _make_table(
    [f"c_map_{name}" for name in FIXED_VIEWS],
    {
        "mpg2021": (0.9416, 0.9663, 0.9221, 0.9377, 0.9419, 0.9654, 0.9651, 0.9659, 0.9664, 0.9657),
        "mpg2021-no-msmae": (0.9378, 0.9611, 0.9232, 0.9204, 0.9356),
        "mpg2021-no-msmae-star": (0.9496, 0.9441, 0.9133, 0.9280, 0.9338),
        "mpg2021-no-ar": (0.2043, 0.1907, 0.2161, 0.2166, 0.2069),
    },
)
