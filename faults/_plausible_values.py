"""Makes a value that could be mistaken for a given one: of its type, format and rough size."""

import datetime
import enum
import math
import re
import string
from collections.abc import Iterable
from contextlib import suppress
from decimal import Decimal
from random import Random
from typing import Any, TypeVar
from uuid import UUID

from chaos import Call
from faults._traversal import is_id

T = TypeVar("T")

_DATE = re.compile(r"(?<!\d)(\d{4})([-/])(\d\d)\2(\d\d)(?!\d)")
_LOCAL_DATE = re.compile(r"(\d\d?)([/.-])(\d\d?)\2\d{4}\b")
_MONTH = r"\b(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*\.?"
_SPELLED_DATE = re.compile(rf"\d\d?(?= {_MONTH},? \d{{4}})|{_MONTH} (\d\d?)(?=,? \d{{4}})")
_TIME = re.compile(r"(\d\d?):[0-5]\d(:[0-5]\d(\.\d+)?)?( ?[AaPp][Mm]|Z|[+-]\d\d:?\d\d)?")
_QUANTITY = re.compile(
    r"(?:[A-Z]{3} |[A-Z]{0,2}[$€£¥₹] ?|[(+-]){0,3}"
    r"(?P<number>0[.,]\d+|[1-9](?:\d|[.,' \u00a0](?=\d)){0,30}|0)"
    r"(?: ?[%$€£¥₹)]| ?°?[A-Za-z/]{1,12})?"
)
_EMAIL = re.compile(r"([A-Za-z]*)[\w.+-]*@[\w-]+(\.[\w-]+)+")
_NAME = re.compile(r"(?:(?:Dr|Mr|Mrs|Ms|Miss|Prof)\.? )?([^\W\d_][\w'-]*)(?:,? [^\s\d]+){0,3}")
_NAME_FIELD = re.compile(r"name|owner|assignee|manager|author|customer|user|contact|recipient|_by$")
_TIME_FIELD = re.compile(r"(^|_)(at|on|ts|time|timestamp|date|created|updated|expires|due)(_|$)")

# Each passes for a first name, a surname or a brand.
_NAMES = ("Morgan", "Parker", "Taylor", "Jordan", "Cameron", "Riley", "Spencer", "Bailey", "Quinn")
_CHOICES = [
    line.split()
    for line in (
        "open closed",
        "pending approved rejected",
        "paid unpaid overdue",
        "active inactive suspended",
        "succeeded failed",
        "processing shipped delivered",
        "confirmed cancelled",
        "enabled disabled",
        "available unavailable",
        "low medium high urgent",
        "public private",
        "production staging",
        "yes no",
        "true false",
        "usd eur gbp cad",
        "monday tuesday wednesday thursday friday",
        "saturday sunday",
        "london paris berlin madrid rome lisbon oslo",
    )
]


def plausible_other(value: Any, name: str, call: Call) -> Any:
    """Return a wrong value for the field `name`, or None if no plausible one can be made.

    It depends only on the trial's seed, the name and the value, so every read tells the same lie.
    """
    if isinstance(value, bool):
        return not value
    known = enum.Enum | str | int | float | Decimal | datetime.date | datetime.time | UUID
    if not isinstance(value, known | datetime.timedelta):
        return None
    with suppress(OverflowError, ValueError):  # Such as a date at the end of the calendar.
        return _other(value, name, call.random_for(str(value)))
    return None


def _other(value: Any, name: str, random: Random) -> Any:
    match value:
        case enum.Enum():
            return _another(value, type(value), random)
        case str():
            return _text(value, name, random)
        case datetime.date():
            return value + _days(random)
        case datetime.time():
            return value.replace(hour=_near(value.hour, 0, 23, random))
        case datetime.timedelta():
            return value * random.choice((0.5, 1.5, 2)) if value else None
        case UUID():
            return UUID(_code(str(value), random))
        case int() if 19_000_101 <= value <= 21_001_231 and _TIME_FIELD.search(name):
            return int(_compact_date(str(value), random))
        case int() | float() if 1e9 <= value < 4e12 and _TIME_FIELD.search(name):
            seconds = int(_days(random).total_seconds())
            return value + seconds * (1000 if value > 1e11 else 1)
        case int() if 1900 <= value <= 2100 and "year" in name:
            return _near(value, 1900, 2100, random)
        case int():
            return _whole(abs(value), random) * (-1 if value < 0 else 1)
    return _fraction(value, random) if math.isfinite(value) else None


def _another(value: T, among: Iterable[T], random: Random) -> T | None:
    others = [each for each in among if each != value]
    return random.choice(others) if others else None


def _days(random: Random) -> datetime.timedelta:
    return datetime.timedelta(days=random.choice((-1, 1)) * random.randint(1, 9))


def _near(value: int, low: int, high: int, random: Random) -> int:
    near = [n for n in range(value - 3, value + 4) if low <= n <= high and n != value]
    return random.choice(near or [low])


def _whole(value: int, random: Random) -> int:
    """Return a number with as many digits, about as round, and within a third where that can be."""
    digits = str(value)
    if value < 10:
        return random.choice([n for n in (value - 1, value + 1) if 1 <= n <= 9])
    step: int = 10 ** min(len(digits) - len(digits.rstrip("0")), len(digits) - 2)
    change = max(value * random.randint(5, 30) // 100 // step, 1) * step
    fitting = [n for n in (value - change, value + change) if len(str(n)) == len(digits)]
    return random.choice(fitting)


def _fraction(value: float | Decimal, random: Random) -> float | Decimal:
    sign, digits, exponent = Decimal(str(value)).as_tuple()
    whole = int("".join(map(str, digits)))
    other = _whole(whole, random)
    if isinstance(value, float):
        if value.is_integer() and abs(value) < 1e15:
            return math.copysign(_whole(abs(int(value)), random), value)
        other += other % 10 == 0  # A float would drop a last zero, and so lose a decimal place.
        other += 2 * (other == whole)
    return type(value)(f"{'-' * sign}{other}e{exponent}")


def _text(text: str, name: str, random: Random) -> str | None:
    if len(text) > 100:
        return None
    if found := _DATE.match(text):
        day = datetime.date(int(found[1]), int(found[3]), int(found[4])) + _days(random)
        return day.isoformat().replace("-", found[2]) + text[found.end() :]
    if found := _LOCAL_DATE.match(text):
        # Either part may be the month. A part above 12 is the day, and one below stays below.
        part = 3 if int(found[3]) > 12 else 1
        low, high = (13, 28) if int(found[part]) > 12 else (1, 12)
        return _with_number(text, found, part, _near(int(found[part]), low, high, random))
    if found := _SPELLED_DATE.search(text):
        part = 1 if found[1] else 0
        return _with_number(text, found, part, _near(int(found[part]), 1, 28, random))
    if found := _TIME.fullmatch(text):
        low, high = (1, 12) if text[-1] in "Mm" else (0, 23)
        return _with_number(text, found, 1, _near(int(found[1]), low, high, random))
    if re.fullmatch(r"(19|20)\d{6}", text) and _TIME_FIELD.search(name):
        return _compact_date(text, random)
    is_code = is_id(name) or re.search("phone|code|zip|number|version", name)
    if not is_code and (found := _QUANTITY.fullmatch(text)):
        digits = re.sub(r"\D", "", found["number"])
        other = iter(str(_whole(int(digits), random)).zfill(len(digits)))
        number = re.sub(r"\d", lambda _: next(other), found["number"])
        return text[: found.start("number")] + number + text[found.end("number") :]
    if found := _EMAIL.fullmatch(text):
        return _with_name(text, found, random)
    if re.search("[0-9]", text):
        return _code(text, random) if text.count(" ") < 6 else None
    for words in _CHOICES:
        if text.lower() in words:
            return _cased(str(_another(text.lower(), words, random)), text)
    found = _NAME.fullmatch(text)
    if found and (_NAME_FIELD.search(name) or (text.istitle() and "stat" not in name)):
        return _with_name(text, found, random)
    return None


def _compact_date(text: str, random: Random) -> str:
    return (datetime.date.fromisoformat(text) + _days(random)).strftime("%Y%m%d")


def _with_number(text: str, found: re.Match[str], part: int, number: int) -> str:
    padded = found[part].startswith("0") or (len(found[part]) == 2 and " " not in text)
    return text[: found.start(part)] + str(number).zfill(1 + padded) + text[found.end(part) :]


def _with_name(text: str, found: re.Match[str], random: Random) -> str:
    name = str(_another(found[1].title(), _NAMES, random))
    return text[: found.start(1)] + _cased(name, found[1] or "a") + text[found.end(1) :]


def _cased(word: str, like: str) -> str:
    return word.upper() if like.isupper() else word.lower() if like.islower() else word.title()


def _code(text: str, random: Random) -> str:
    """Change the last digit of an id or a code. It stays a digit, and a lone one is never 0."""
    at = max(text.rfind(digit) for digit in string.digits)
    return text[:at] + str(_near(int(text[at]), 1, 9, random)) + text[at + 1 :]
