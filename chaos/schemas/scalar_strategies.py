"""Hypothesis strategies for the numbers and strings that a JSON Schema allows."""

import base64
import json
import math
import re
from datetime import UTC, datetime, timedelta, timezone
from fractions import Fraction
from typing import Any

from hypothesis import strategies as st
from hypothesis.errors import InvalidArgument

from chaos.schemas.schema_expansion import Shape

_CHARACTERS = st.characters(codec="utf-8")
_PLAIN = (
    st.characters(codec="ascii", categories=("L", "N"), include_characters="-._/:@"),
    st.characters(min_codepoint=33, max_codepoint=126),
)
# A Unicode property is hundreds of ranges, and Hypothesis takes seconds over them.
_RANGE = r"(?:\\[uU][0-9a-f]+-\\[uU][0-9a-f]{4}(?:(?<=U....)[0-9a-f]{4})?)"
_MANY_RANGES = re.compile(f"({_RANGE}{{12}}){_RANGE}+")
_LONG = 200
_LONGEST_TEXT = 300
_RARELY = st.sampled_from([False] * 7 + [True])


def _sometimes_leap(days: st.SearchStrategy[Any]) -> st.SearchStrategy[Any]:
    """Make leap days common, since chance alone gives one in 1,461."""
    return st.builds(
        lambda day, leap: day.replace(year=2000, month=2, day=29) if leap else day, days, _RARELY
    )


_WORDS = st.text("abcdefghijklmnopqrstuvwxyz", min_size=1, max_size=8)
_JSON_SCALARS = st.integers(-9, 99) | _WORDS | st.booleans() | st.none()
_JSON_TEXTS = st.one_of(
    st.dictionaries(_WORDS, _JSON_SCALARS, max_size=2),
    st.lists(_JSON_SCALARS, max_size=2),
    _JSON_SCALARS,
).map(json.dumps)
# These names are reserved, so a tool that is handed one reaches nobody.
_HOSTS = _WORDS.map("{}.test".format)
_URLS = st.builds("https://{}/{}".format, _HOSTS, st.just("") | _WORDS)
_EMAILS = st.builds("{}@{}".format, _WORDS, _HOSTS)
_ZONES = st.sampled_from([UTC, timezone(timedelta(hours=-8)), timezone(timedelta(minutes=330))])
_DATETIMES = st.builds(
    lambda moment, zone: moment.replace(tzinfo=zone).isoformat().replace("+00:00", "Z"),
    _sometimes_leap(st.datetimes(datetime(1900, 1, 1), datetime(2200, 1, 1))),
    _ZONES,
)
_BASE64 = st.binary(max_size=24).map(lambda data: base64.b64encode(data).decode())
FORMATS: dict[str, st.SearchStrategy[str]] = {
    "date": _sometimes_leap(st.dates()).map(str),
    "date-time": _DATETIMES,
    "time": _DATETIMES.map(lambda text: text.partition("T")[2]),
    "duration": st.builds(
        str.format, st.sampled_from(["PT{}S", "PT{}H", "P{}D"]), st.integers(0, 999)
    ),
    "uuid": st.uuids(version=4).map(str),
    "uuid4": st.uuids(version=4).map(str),
    "ipv4": st.ip_addresses(network="192.0.2.0/24").map(str),
    "ipv6": st.ip_addresses(network="2001:db8::/32").map(str),
    **dict.fromkeys(("email", "idn-email"), _EMAILS),
    **dict.fromkeys(("hostname", "idn-hostname"), _HOSTS),
    **dict.fromkeys(("uri", "url", "iri", "uri-reference", "iri-reference", "uri-template"), _URLS),
    **dict.fromkeys(("byte", "base64"), _BASE64),
    **dict.fromkeys(("int32", "int64", "uint32", "uint64"), st.integers(0, 2**31 - 1).map(str)),
    "decimal": st.decimals(-(10**9), 10**9, places=2).map(str),
    "json": st.dictionaries(_WORDS, st.integers() | _WORDS, max_size=3).map(json.dumps),
    "json-pointer": st.lists(_WORDS.map("/{}".format), max_size=3).map("".join),
    "relative-json-pointer": st.builds("{}/{}".format, st.integers(0, 9), _WORDS),
    "regex": _WORDS,
}


def strings(shape: Shape) -> st.SearchStrategy[str]:
    least, most = shape.span("Length")
    if least > most:
        return st.nothing()
    patterns = shape.values_of("pattern")
    formats = [FORMATS[name] for name in shape.values_of("format") if name in FORMATS]
    if not patterns and not formats:
        if least > _LONG:
            return st.text(_CHARACTERS, min_size=1).map(lambda text: (text * least)[:least])
        texts = st.text(_CHARACTERS, min_size=least, max_size=None if most > 10**4 else int(most))
        return _free_text(texts, least, most)
    sources = formats + [matching(pattern, plain=bool(formats)) for pattern in patterns]

    def resized(text: str) -> str:
        if least <= len(text) <= most:
            return text
        tries = (_resized(text, at, least, most) for at in range(len(text) + 1))
        return next((t for t in tries if all(re.search(p, t) for p in patterns)), text)

    return st.one_of(sources).map(resized).filter(lambda text: least <= len(text) <= most)


def _free_text(texts: st.SearchStrategy[str], least: float, most: float) -> st.SearchStrategy[str]:
    """Mix in plain words and text that holds JSON, which random characters never form."""
    longest = int(min(most, _LONGEST_TEXT))
    sources = [sometimes_long(texts, longest)] * 5 + [sometimes_long(_WORDS, longest), _JSON_TEXTS]

    @st.composite
    def mixed(draw: st.DrawFn) -> str:
        text: str = draw(sources[draw(st.integers(0, len(sources) - 1))])
        return text if least <= len(text) <= most else draw(texts)

    return mixed()


def sometimes_long(short: st.SearchStrategy[Any], most: int) -> st.SearchStrategy[Any]:
    """Sometimes repeat the drawn items up to `most`, since Hypothesis seldom draws over 20."""

    @st.composite
    def stretched(draw: st.DrawFn) -> Any:
        items = draw(short)
        if 0 < len(items) < most and draw(_RARELY):
            length = max(min(draw(lengths), most), len(items))
            return (items * length)[:length]
        return items

    lengths = st.integers(0, 2 * most)  # So that the very longest is likely.
    return stretched()


def _resized(text: str, at: int, least: int, most: float) -> str:
    if len(text) > most:
        return text[:at] + text[at + len(text) - int(most) :]
    return text[:at] + (text[at : at + 1] or "a") * (least - len(text)) + text[at:]


def matching(pattern: str, *, plain: bool = False) -> st.SearchStrategy[str]:
    """Return a strategy for text that matches the pattern under ECMA-262 rules.

    With `plain`, prefer the characters that any string format allows.
    """
    shortened = _MANY_RANGES.sub(r"\1", pattern)
    compiled = re.compile(shortened, 0 if pattern.startswith("(?u") else re.ASCII)
    # A lookahead adds text of its own, so the whole of the text may never match.
    loose = not pattern.endswith("$") or "(?=" in pattern
    for alphabet in (*_PLAIN[: 2 * plain], _CHARACTERS):
        options = [
            st.from_regex(compiled, fullmatch=whole, alphabet=alphabet)
            for whole in (True, False)[: 1 + loose]
        ]
        try:
            st.one_of(options).validate()
        except InvalidArgument:
            continue
        # In Python alone, `$` also matches before a last newline.
        return st.one_of(options).filter(lambda t: "$" not in pattern or not t.endswith("\n"))
    return st.nothing()


def numbers(shape: Shape, *, whole: bool) -> st.SearchStrategy[Any]:
    (low, above), (high, below) = shape.bounds
    steps = [Fraction(str(step)) for step in shape.values_of("multipleOf")] + [Fraction(1)] * whole
    if steps:
        step = Fraction(
            math.lcm(*(s.numerator for s in steps)), math.gcd(*(s.denominator for s in steps))
        )
        first, last = _first_multiple(low, above, step), _first_multiple(-high, below, step)
        last = None if last is None else -last
        if first is not None and last is not None and first > last:
            return st.nothing()
        counts = st.integers(first, last)
        return counts.map(lambda n: (int if step.denominator == 1 else float)(n * step))
    least, most = _first_float(low, above), -_first_float(-high, below)
    return st.floats(least + 0.0, most + 0.0) if least <= most else st.nothing()


def _first_multiple(bound: float, excluded: bool, step: Fraction) -> int | None:
    if bound == -math.inf:
        return None
    count = (Fraction(bound) if bound == int(bound) else Fraction(str(bound))) / step
    return math.floor(count) + 1 if excluded else math.ceil(count)


def _first_float(bound: float, excluded: bool) -> float:
    near = float(bound)
    outside = excluded or near < bound or near == -math.inf
    return math.nextafter(near, math.inf) if outside else near
