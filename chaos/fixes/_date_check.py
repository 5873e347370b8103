"""The `DateCheck` guard, which refuses a date or a time that is used as a number."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from typing import Any

from chaos.core.errors import ToolError
from chaos.core.guard import Guard, GuardedCall
from chaos.core.names import words
from chaos.core.values import leaves, plain

_DATE_WORDS = {"date", "day", "due", "deadline", "birthday", "dob", "expiry", "on", "at"}
_TIME_WORDS = {"time", "start", "end", "starts", "ends", "opens", "closes", "at"}
_ARITHMETIC_WORDS = {
    "calculate",
    "calculator",
    "calc",
    "sum",
    "subtract",
    "multiply",
    "divide",
    "math",
}
_FORMATTED = re.compile(r"\b(?:\d{4}-\d\d-\d\d|\d\d?:\d\d)(?!\d)")
_COMPACT = re.compile(r"(19|20)\d{6}")
_NUMBER = re.compile(r"(?<![\w.])\d+(?!\w|\.\d)")
_EXPRESSION = re.compile(r"[\s(]*\d[\d\s.:()]*(?:[-+*/%]+[\d\s.:()]+)+")


@dataclass(frozen=True)
class DateCheck(Guard):
    """Refuses arithmetic on a date or time with no separators, and such a number as a date."""

    def handle(self, call: GuardedCall) -> None:
        dates = _known_dates(call)
        calculates = call.tool == "add" or not _ARITHMETIC_WORDS.isdisjoint(words(call.tool))
        for name, text in _fields(call.args):
            if calculates or _EXPRESSION.fullmatch(text):
                for number in _NUMBER.findall(_FORMATTED.sub(" ", text)):
                    if formatted := dates.get(number.lstrip("0")):
                        kind = "time" if ":" in formatted else "date"
                        raise ToolError(
                            f"{number} is a {kind}, not a number. Write it as {formatted}.", 422
                        )
            elif _COMPACT.fullmatch(text) and _wants_a_date(call, name):
                form = _as_date(text) or "YYYY-MM-DD"
                raise ToolError(f"{text} is a number, not a date. Write it as {form}.", 422)


def _known_dates(call: GuardedCall) -> dict[str, str]:
    """Map the digits of each date and time that the agent has seen to its proper form.

    Digits that it has also seen as a plain number are left out.
    """
    dates, numbers = {}, set()
    for name, text in _fields([call.task, *(earlier.reply for earlier in call.history)]):
        dated, timed = (not kind.isdisjoint(name[-1:]) for kind in (_DATE_WORDS, _TIME_WORDS))
        if formatted := ((dated or timed) and _as_date(text)) or (timed and _as_time(text)):
            dates[text.lstrip("0")] = formatted
            continue
        dates |= {re.sub(r"\D", "", each).lstrip("0"): each for each in _FORMATTED.findall(text)}
        numbers.update(_NUMBER.findall(_FORMATTED.sub(" ", text)))
    return {n: formatted for n, formatted in dates.items() if n not in numbers and len(n) > 2}


def _fields(data: Any) -> Iterator[tuple[list[str], str]]:
    """Yield (words of the field's name, text) for each string and integer."""
    for path, value in leaves(plain(data)):
        if type(value) in (str, int):
            yield words(next((p for p in reversed(path) if isinstance(p, str)), "")), str(value)


def _wants_a_date(call: GuardedCall, name: list[str]) -> bool:
    declared = call.tools[call.tool].schema.get("properties", {}) if call.tool in call.tools else {}
    numeric = (words(n) for n, schema in declared.items() if schema.get("type") == "integer")
    return name[-1:] == ["date"] and name not in numeric and not _asks_for_digits(call)


def _asks_for_digits(call: GuardedCall) -> bool:
    """Return whether the tool's declaration says that it takes dates with no separators."""
    tool = call.tools.get(call.tool)
    return bool(
        tool and re.search(r"(?i)yyyymmdd|%Y%m%d|\{8\}", f"{tool.description} {tool.schema}")
    )


def _as_date(text: str) -> str | None:
    try:
        return date.fromisoformat(text).isoformat() if _COMPACT.fullmatch(text) else None
    except ValueError:
        return None


def _as_time(text: str) -> str | None:
    found = re.fullmatch(r"([01]?\d|2[0-3])([0-5]\d)", text)
    return f"{found[1]:0>2}:{found[2]}" if found else None
