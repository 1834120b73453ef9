"""A deterministic grammar for requests in words, over a model's own attribute names."""

import difflib
import re
import unicodedata
from collections.abc import Mapping, Sequence
from functools import lru_cache

from forno.attributes import VIEW_RANGES, Attribute, find_attribute_index, get_aliases
from forno.data.regions import REGION_NAMES, REGION_SYNONYMS, RegionalAmount
from forno.errors import FornoError

MAX_TEXT_LENGTH = 2000
LIGHT_AMOUNT = 0.5
OFFSETS = {"slight": 0.1, "plain": 0.2, "far": 0.3}  # dx and dy, in image widths
VIEW_PHRASES: dict[str, dict[str, float]] = {
    r"(seen )?from (straight |directly )?(above|the top|overhead)|top down|overhead": {"angle": 0},
    r"(seen )?from the side|side view": {"angle": 65},
    r"(seen )?at an angle|tilted": {"angle": 45},
    r"close ?up|up close|zoomed in": {"scale": 2.6},
    r"(seen )?from (afar|a distance|far away)|far away|zoomed out": {"scale": 1.3},
    r"centered|centred": {"dx": 0, "dy": 0},
}
_NUMBER = r"(?P<number>[-+]?(\d+(\.\d+)?|\.\d+)(e[-+]?\d+)?)"
_DEGREES = r" ?(°|º|degrees?|deg)"
_REGION = f"(?P<region>{'|'.join([*REGION_NAMES, *REGION_SYNONYMS])})"
_SLIGHTLY = r"a little( bit)?|a bit|slightly"
_PATTERNS = {  # of equally long matches, the first is used
    "setting": rf"NAME( ?[=:] ?| (of |is |at )?){_NUMBER}(?P<percent> ?%)?({_DEGREES})?",
    "quantity": rf"{_NUMBER}(?P<percent> ?%)? NAME",
    "name": rf"NAME( ?: ?{_REGION}( ?= ?{_NUMBER})?)?",
    "angle": rf"((seen |viewed )?(from|at)( an angle of)? |tilted (by )?)?{_NUMBER}{_DEGREES}",
    "offset": rf"(shifted |moved )?((?P<slight>{_SLIGHTLY}) |(?P<far>far) )?"
    r"(to the (?P<x>left|right)|(?P<y>up|down))",
    "filler": r"an?|the|some|please|on top|(pizza|image|photo|picture)( of)?|half and half",
    "region": rf"((on|in|at|from) )?(the |its )?{_REGION}( half| side)?( only)?( ?:)?",
    "half": r"(on )?((one|the other) half|the other|half)( of it)?",
    "no": r"no|not|neither",
    "without": r"without|hold|remove|minus|except",
    "with": r"(topped )?with|add|plus|but",
    "light": r"light( on)?|a little|a bit of|a few|less|easy on",
    "extra": r"extra|double|lots of|plenty of|more",
    "and": r"and|or|nor|[&+/]",
    "comma": r"[,;.!]",
}


def parse_request_text(text: str, attributes: Sequence[Attribute]) -> list[tuple[str, float]]:
    """Return the (name, value) pairs that `text` states. Ranges and conflicts are not checked."""
    tokens = _tokenize(text, tuple(attributes))
    known = {attribute.name: attribute for attribute in attributes}
    aliases = _compile_rules(tuple(attributes))[1]
    items: list[tuple[str, float]] = []
    clause: list[int] = []  # the indices of the items that a following region applies to
    halves = iter(("left", "right"))
    negation = region = modifier = previous = ""  # `modifier` is text that awaits an attribute
    amount = 1.0
    for index, (kind, match) in enumerate(tokens):
        groups = match.groupdict()
        if kind in ("name", "setting", "quantity"):
            name = aliases[_split_words(match["name"])]
            value = _parse_number(groups, 0.0 if negation else amount)
            if not known[name].is_binary and not groups["number"]:
                limits = f"from {known[name].low:g} to {known[name].high:g}"
                raise FornoError(f"{name} is a number: set it to a value {limits}.")
            if modifier and (groups["number"] and (negation or amount != 1)):
                raise FornoError(f"{modifier!r} contradicts the number in {match[0]!r}.")
            if known[name].is_binary and (own_region := groups.get("region") or region):
                value = RegionalAmount(own_region, value)
            elif known[name].is_binary:
                clause.append(len(items))
            items.append((name, value))
            modifier, amount, kind = "", 1.0, "name"
        elif kind in ("region", "half"):
            if not (region := groups.get("region") or next(halves, "")):
                raise FornoError("A request can have two halves, but this one has more.")
            if previous == "name" and clause:
                for i in clause:
                    items[i] = items[i][0], RegionalAmount(region, items[i][1])
                region = negation = ""
            else:
                modifier, negation = match[0], ""
            clause = []
        elif kind in ("no", "without", "light", "extra"):
            if modifier and (negation or amount != 1):
                raise FornoError(f"{modifier!r} cannot be followed by {match[0]!r}.")
            negation = kind if kind in ("no", "without") else ""
            modifier, amount = match[0], LIGHT_AMOUNT if kind == "light" else 1.0
        elif match[0] == "or" and not negation:
            raise FornoError("A request cannot choose with 'or'. Use 'and', or make two requests.")
        elif kind == "with":
            negation, clause = "", []
        elif kind == "comma" and not modifier:
            is_listed = negation == "without" or _ends_in_or(tokens[index:])
            negation, region, clause = negation if is_listed else "", "", []
        elif kind not in ("and", "comma", "filler"):
            if modifier or not VIEW_RANGES.keys() <= known.keys():
                cause = f"cannot follow {modifier!r}" if modifier else "needs a model with views"
                raise FornoError(f"{match[0]!r} {cause}.")
            items += _parse_view(kind, groups).items()
        previous = previous if kind == "filler" else kind
    if modifier:
        raise FornoError(f"{modifier!r} must be followed by an attribute.")
    return items


def format_request(request: Mapping[str, float], attributes: Sequence[Attribute]) -> str:
    """Describe a validated request. Unless it has a mask, the text parses to the same request."""
    binary_names, phrases = {a.name for a in attributes if a.is_binary}, []
    for name, value in request.items():
        phrase = f"{name}={value:g}"
        if name in binary_names and float(value) in (0, 1):
            phrase = name if value else f"no {name}"
        if isinstance(value, RegionalAmount):
            phrase += f" {'in' if value.region_name in ('center', 'mask') else 'on'} the "
            phrase += value.region_name
        phrases.append(phrase)
    return ", ".join(phrases) or "no attributes"


def _parse_number(groups: Mapping[str, str | None], default: float) -> float:
    number = groups["number"]
    return float(number) / (100 if groups.get("percent") else 1) if number else default


def _parse_view(kind: str, groups: Mapping[str, str | None]) -> Mapping[str, float]:
    if kind == "offset":
        distance = OFFSETS[next((key for key in ("slight", "far") if groups[key]), "plain")]
        sign = -1 if (groups["x"] or groups["y"]) in ("left", "up") else 1
        return {"dx" if groups["x"] else "dy": sign * distance}
    return {"angle": _parse_number(groups, 0)} if kind == "angle" else VIEW_PHRASES[kind]


def _ends_in_or(tokens: Sequence[tuple[str, re.Match[str]]]) -> bool:
    """Whether a list goes on to "or", so that "no a, b or c" negates all of it."""
    words = (match[0] for kind, match in tokens if kind not in ("name", "comma"))
    return next(words, "") in ("or", "nor")


def _normalize_text(text: str) -> str:
    text = unicodedata.normalize("NFC", text).lower().replace("\N{MINUS SIGN}", "-")
    return re.sub(r"([\s_]|(?<=\w)(?<!\de)-)+", " ", text).strip()


def _split_words(name: str) -> tuple[str, ...]:
    return tuple(re.split("[ =:]+", _normalize_text(name)))


@lru_cache(8)
def _compile_rules(
    attributes: tuple[Attribute, ...],
) -> tuple[dict[str, re.Pattern[str]], dict[tuple[str, ...], str]]:
    """Return the pattern of each kind of token, and the attribute name for each spelling."""
    spellings = {f"{a.category} {a.name}": a.name for a in attributes if a.category}
    aliases = {_split_words(a): name for a, name in (spellings | get_aliases(attributes)).items()}
    longest_first = sorted(aliases, key=lambda words: -len(" ".join(words)))
    names = "|".join("[ =:]+".join(map(re.escape, words)) for words in longest_first) or "(?!)"
    patterns = _PATTERNS | {phrase: phrase for phrase in VIEW_PHRASES}
    return {
        kind: re.compile(rf"({pattern.replace('NAME', f'(?P<name>{names})')})((?<!\w)|(?!\w))")
        for kind, pattern in patterns.items()
    }, aliases


def _tokenize(text: str, attributes: tuple[Attribute, ...]) -> list[tuple[str, re.Match[str]]]:
    if len(text) > MAX_TEXT_LENGTH:
        raise FornoError(f"A request has at most {MAX_TEXT_LENGTH} characters, not {len(text)}.")
    rules, text, tokens = _compile_rules(attributes)[0], _normalize_text(text), []
    while text := text.lstrip():
        matches = [(kind, match) for kind, rule in rules.items() if (match := rule.match(text))]
        if not matches:
            word, phrase = (re.split(f"(?<=.)[{ends}]", text)[0] for ends in (" ,;:=", ",;:="))
            is_misspelled = difflib.get_close_matches(phrase, [a.name for a in attributes], 1, 0.8)
            find_attribute_index(phrase if is_misspelled else word, attributes)  # raises
            raise FornoError(f"The request cannot be parsed at {text!r}.")
        tokens.append(max(matches, key=lambda token: token[1].end()))
        text = text[tokens[-1][1].end() :]
    return tokens
