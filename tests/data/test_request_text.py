"""The request grammar, short names, and both in request tables."""

from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from forno import Attribute, FornoError, read_requests
from forno.attributes import VIEW_RANGES, find_attribute_index
from forno.data.regions import REGION_NAMES, RegionalAmount
from forno.data.request_text import format_request, parse_request_text

NAMES = ("pepperoni", "peppers", "black_olives", "fresh_basil", "tomatoes", "no_crust", "half_egg",
         "red_onions", "white_onions", "salt_&_oil", "jalapeño")  # fmt: skip
ATTRIBUTES = [
    *map(Attribute, NAMES),
    Attribute("large", category="size"),
    Attribute("slices", "number", 0, 12),
    *(Attribute(name, "number", *limits) for name, limits in VIEW_RANGES.items()),
]
LEFT, RIGHT = RegionalAmount("left"), RegionalAmount("right")
SEEDED = settings(derandomize=True, deadline=None, max_examples=60)
FRAGMENTS = st.text("abe019-+.:=% é(")


def parse(text):
    return dict(parse_request_text(text, ATTRIBUTES))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("pepperoni and basil, seen from 40°, a little to the left",
         {"pepperoni": 1, "fresh_basil": 1, "angle": 40, "dx": -0.1}),
        ("A Fresh-Basil pizza, from above.", {"fresh_basil": 1, "angle": 0}),
        ("half olives, half tomato", {"black_olives": LEFT, "tomatoes": RIGHT}),
        ("basil, olives and peppers on the left and pepperoni on the right",
         {"fresh_basil": 1, "black_olives": LEFT, "peppers": LEFT, "pepperoni": RIGHT}),
        ("left half basil, right half light olives",
         {"fresh_basil": LEFT, "black_olives": RegionalAmount("right", 0.5)}),
        ("basil and olives:left", {"fresh_basil": 1, "black_olives": LEFT}),
        ("no basil, olives", {"fresh_basil": 0, "black_olives": 1}),
        ("no basil, olives or peppers", {"fresh_basil": 0, "black_olives": 0, "peppers": 0}),
        ("without basil, olives but extra peppers",
         {"fresh_basil": 0, "black_olives": 0, "peppers": 1}),
        ("a little basil, 30% olives, 8 slices, dy=-0.25, size: large",
         {"fresh_basil": 0.5, "black_olives": 0.3, "slices": 8, "dy": -0.25, "large": 1}),
        ("no crust and half egg on top", {"no_crust": 1, "half_egg": 1}),
    ],
)  # fmt: skip
def test_sentences_are_parsed(text, expected):
    assert parse(text) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("pineapple", r"Unknown attribute 'pineapple'\. The attributes"),
        ("peperoni", "Did you mean 'pepperoni'"),
        ("onions", "'red_onions' or 'white_onions'"),
        ("fresh tomatoes", "Unknown attribute 'fresh'"),
        ("crust", "Unknown attribute 'crust'"),
        ("basil, no", "'no' must be followed"),
        ("not from above", "cannot follow 'not'"),
        ("no extra basil", "cannot be followed"),
        ("no basil=1", "contradicts"),
        ("basil or olives", "cannot choose"),
        ("slices", "is a number"),
        ("half basil, half olives, half peppers", "two halves"),
        ("basil " * 400, "at most 2000"),
    ],
    ids=lambda value: value[:20],
)
def test_invalid_sentences_are_rejected(text, message):
    with pytest.raises(FornoError, match=message):
        parse(text)


def test_a_view_phrase_needs_a_model_with_views():
    with pytest.raises(FornoError, match="'from above' needs a model with views"):
        parse_request_text("lid from above", [Attribute("lid")])


def test_a_full_name_wins_over_a_short_name():
    assert find_attribute_index("Olives", [Attribute("black_olives"), Attribute("olives")]) == 1


amounts = st.sampled_from([0.0, 0.25, 1.0])
requests = st.dictionaries(
    st.sampled_from(NAMES),
    amounts | st.builds(RegionalAmount, st.sampled_from(REGION_NAMES), amounts),
    min_size=1,
)


@SEEDED
@given(requests, st.integers(-50, 50))
def test_a_formatted_request_parses_to_itself(request_values, offset):
    request_values |= {"dx": offset / 100}
    assert parse(format_request(request_values, ATTRIBUTES)) == request_values


@SEEDED
@given(requests, st.data())
def test_an_unknown_word_is_never_dropped(request_values, data):
    words = format_request(request_values, ATTRIBUTES).split()
    words.insert(data.draw(st.integers(0, len(words))), "anchovy")
    with pytest.raises(FornoError):
        parse(" ".join(words))


@SEEDED
@given(st.lists(st.sampled_from([*NAMES, "no", "half", "left", "or", ",", "3", "°"]) | FRAGMENTS))
def test_any_text_gives_known_names_or_a_forno_error(words):
    with suppress(FornoError):
        assert parse(" ".join(words)).keys() <= {attribute.name for attribute in ATTRIBUTES}


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ("basil,olives\n1,left\n0,\n",

      [{"fresh_basil": 1, "black_olives": LEFT}, {"fresh_basil": 0}]),
        ('with,without\n"basil:left,olives:right",tomato\n',
         [{"fresh_basil": LEFT, "black_olives": RIGHT, "tomatoes": 0}]),
        ('request\n"half basil and half olives, seen from 40°"\nno peppers\n',
         [{"fresh_basil": LEFT, "black_olives": RIGHT, "angle": 40}, {"peppers": 0}]),
        ("with\nbasil:mask.png; olives\n",
         [{"fresh_basil": RegionalAmount(Image.new("L", (4, 4), 255)), "black_olives": 1}]),
    ],
)  # fmt: skip
def test_tables_hold_short_names_regions_and_words(tmp_path, table, expected):
    Image.new("L", (4, 4), 255).save(tmp_path / "mask.png")
    (tmp_path / "requests.csv").write_text(table, "utf-8")
    assert read_requests(tmp_path / "requests.csv", ATTRIBUTES) == expected


@pytest.mark.parametrize(
    "table", ["basil on the left\nolives\n", "basil\nolives\n", "with\nbasil:up\n"]
)
def test_no_request_in_a_table_is_dropped(tmp_path, table):
    (tmp_path / "requests.csv").write_text(table, "utf-8")
    with pytest.raises(FornoError):
        read_requests(tmp_path / "requests.csv", ATTRIBUTES)
