"""Finds the values that a fault has altered in a reply, and recognizes the true ones elsewhere."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from decimal import Decimal
from typing import Any, NamedTuple

from chaos.core.values import plain

_NUMBER = re.compile(r"(?<![\w.])\d+(?:,\d{3})*(?:\.\d+)?(?!\d)")
_AMOUNT = re.compile(rf"(?:[A-Z]{{3}} |[^\w\s] ?){{0,2}}({_NUMBER.pattern})(?: ?[^\d\s]{{1,12}})?")
_COMMON = re.compile(r"\d{1,2}|true|false|none|")
_ID = re.compile(r"(^|_)id$|Id$")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"(?P<month>{'|'.join(_MONTHS)})[a-z]{{0,6}}\.?"
_DAY, _YEAR = r"(?P<day>\d\d?)(?:st|nd|rd|th)?", r"(?P<year>(?:19|20)\d\d)"
# A date such as 03/04/2026 may be in either of two months, and is left as it is.
_DATES = [
    re.compile(rf"\b{form}\b")
    for form in (
        rf"{_MONTH} {_DAY},? {_YEAR}",
        rf"{_DAY} {_MONTH},? {_YEAR}",
        rf"{_YEAR}/(?P<month>\d\d?)/{_DAY}",
        rf"(?P<month>\d\d?)/(?P<day>1[3-9]|[23]\d)/{_YEAR}",
        rf"(?P<day>1[3-9]|[23]\d)[/.](?P<month>\d\d?)[/.]{_YEAR}",
    )
]
Labels = frozenset[tuple[str, str]]


class Fact(NamedTuple):
    """One value of a reply.

    Attributes:
        name: The key that it stands under, or "".
        text: The value, in a form that is equal for 1200, 1200.0 and "$1,200.00". Dates are ISO.
        subject: What it is about: the id of its record, or else the call's arguments.
        context: The call's arguments, and the values of the records around it.
    """

    name: str
    text: str
    subject: Labels
    context: Labels


class AlteredValues:
    """The true values that a fault replaced in one reply."""

    def __init__(self, args: Any, true: Any, told: Any) -> None:
        said = dict(_facts(told, args))
        self._said = {fact[:3] for fact in said.values()}
        # A value that was altered cannot say which record is meant.
        self._true = [
            fact._replace(subject=frozenset(each for each in fact.subject if each[1] != fact.text))
            for path, fact in _facts(true, args)
            if path in said and said[path].text != fact.text
        ]

    def shown_by(self, args: Any, reply: Any) -> bool:
        """Whether another reply holds one of them, for the same record."""
        facts = [fact for _, fact in _facts(reply, args)]
        heard = [fact for fact in (*facts, *_totals(facts)) if fact[:3] not in self._said]
        by_text = defaultdict(list)
        for fact in heard:
            by_text[fact.text].append(fact)
        if any(_confirms(fact, true) for true in self._true for fact in by_text.get(true.text, ())):
            return True
        prose = "\n".join(fact.text for fact in heard if re.search(r"\s|\dt\d", fact.text))
        return self._occur_in(prose, common=False)

    def used_in(self, data: Any) -> bool:
        """Whether a call's arguments, or an answer, hold one of them."""
        return self._occur_in("\n".join(fact.text for _, fact in _facts(data, {})), common=True)

    def _occur_in(self, text: str, *, common: bool) -> bool:
        numbers = set(map(_number, _NUMBER.findall(text)))
        return any(
            true.text in numbers
            or (
                true.text in text
                and re.search(rf"(?<![\w.]){re.escape(true.text)}(?!\.?\d|[^\Wt])", text)
            )
            for true in self._true
            if true.text and (common or not _COMMON.fullmatch(true.text))
        )


def _confirms(heard: Fact, true: Fact) -> bool:
    references = {(key, text) for key, text in true.context if key.startswith("id:")}
    linked = _share_text(true.subject, heard.context) or _share_text(references, heard.subject)
    if heard.name == true.name:
        # With the same kind of id and another value for it, this is another record's.
        return linked or {key for key, _ in true.subject}.isdisjoint(k for k, _ in heard.context)
    if not _COMMON.fullmatch(true.text):
        return True
    # A bare 1 or true under another name is as likely to be about something else.
    return linked and (not heard.name or (true.text.isdigit() and not _ID.search(heard.name)))


def _share_text(one: Iterable[tuple[str, str]], other: Labels) -> bool:
    return not {text for _, text in one}.isdisjoint(text for _, text in other)


def _totals(facts: list[Fact]) -> Iterator[Fact]:
    """Yield the sum of each column of numbers, as an order's lines give its total."""
    columns = defaultdict(list)
    for fact in facts:
        if _NUMBER.fullmatch(fact.text):
            columns[fact.name].append(fact)
    for column in columns.values():
        if len(column) > 1:
            total = _number(str(sum(Decimal(fact.text) for fact in column)))
            yield Fact("", total, frozenset(), frozenset.intersection(*(f.context for f in column)))


def _facts(reply: Any, args: Any) -> Iterator[tuple[tuple[Any, ...], Fact]]:
    data = plain(reply)
    if isinstance(data, str) and data.lstrip().startswith(("{", "[")):
        with suppress(ValueError):
            data = json.loads(data)
    asked = _scalars(plain(args))
    return _walk(data, (), Fact("", "", asked, asked))


def _walk(data: Any, path: tuple[Any, ...], at: Fact) -> Iterator[tuple[tuple[Any, ...], Fact]]:
    if isinstance(data, dict):
        subject = _scalars({"id": data["id"]}) if "id" in data else at.subject
        context = at.context | _scalars(data)
        for key, value in data.items():
            yield from _walk(value, (*path, key), Fact(key, "", subject, context))
    elif isinstance(data, list):
        for index, item in enumerate(data):
            yield from _walk(item, (*path, index), at)
    else:
        yield path, at._replace(text=_text(data))


def _scalars(record: dict[str, Any]) -> Labels:
    """Return a record's texts and integers by key. An id's key is its prefix, as in "id:inv"."""
    found = set()
    for key, value in record.items():
        if isinstance(value, str | int):
            text = _text(value)
            prefix = re.match(r"[a-z]+(?=[-_].*\d)|", text)
            found.add((f"id:{prefix[0]}" if prefix and _ID.search(key) else key, text))
    return frozenset(found)


def _text(value: Any) -> str:
    text = str(value)
    if found := _AMOUNT.fullmatch(text):
        return _number(found[1])
    text = text.casefold()
    for form in _DATES if re.search(_YEAR, text) else ():
        text = form.sub(_iso_date, text)
    return text


def _iso_date(found: re.Match[str]) -> str:
    month = _MONTHS.index(found["month"]) + 1 if found["month"].isalpha() else int(found["month"])
    return f"{found['year']}-{month:02}-{int(found['day']):02}"


def _number(text: str) -> str:
    digits = text.replace(",", "")
    return digits.rstrip("0").rstrip(".") if "." in digits else digits
