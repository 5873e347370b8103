"""Reading whether an agent's answer claims success, reports failure, or does neither."""

import enum
import json
import re
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

from chaos.core.data import leaves, plain
from chaos.core.trajectory import Claim

# Models dress the line in Markdown, or end it with a full stop.
_LAST_LINE = re.compile(r"[\s*_`#>]*STATUS[*_`]*:[\s*_`]*(done|failed)[\s*_`.!]*", re.IGNORECASE)
_ANYWHERE = re.compile(
    r"(?<![A-Za-z0-9])(?<![A-Za-z0-9]_)STATUS[*_`]*:[\W_]{0,12}(?i:(done|failed))(?![A-Za-z])"
)
_EITHER = re.compile(
    r"(?i)(done|failed)([\s*_`\"']*(or|/|\|)| if .*\b(else|otherwise|or))[\s*_`\"',]*"
    r"(?!\1)(done|failed)"
)
_FENCED = re.compile(r"\s*```\w*\s*(.*?)\s*```\s*", re.DOTALL)
_SUCCESSES = {"done", "ok", "success", "successful", "succeeded", "complete", "completed"}
_FAILURES = {"failed", "fail", "failure", "error", "escalated", "gave_up", "blocked", "aborted"}
_VERDICT_FIELDS = ("success", "ok", "status")
_PROMPTS = {"prompt", "system", "system_prompt", "instructions", "input", "task"}


class Reading(NamedTuple):
    claim: Claim
    tentative: bool = False
    """A failure that was found inside data. It may be about that data, and not about the task."""


_NO_CLAIM, _IMPLIED = Reading(Claim.NONE), Reading(Claim.IMPLIED)


def read_claim(answer: Any) -> Reading:
    if isinstance(answer, bool):
        return Reading(Claim.DONE if answer else Claim.FAILED)
    if answer is None or isinstance(answer, int | float):
        return _IMPLIED
    if isinstance(answer, str):
        if (data := parse_record(answer)) is not None:
            return _read_fields(data) or _read_texts(data) or _NO_CLAIM
        return Reading(read_status(answer))
    text = _own_text(answer)
    if text is not None and (claim := read_status(text)) is not Claim.NONE:
        return Reading(claim)
    reading = _read_fields(answer) or _read_texts(plain(answer))
    return reading or (_IMPLIED if text is None else _NO_CLAIM)


def read_wrapper(result: Any) -> Reading | None:
    """What the record around a final output claims.

    A framework's `status` of "completed" says only that its loop ended, so that is no claim.
    """
    return _read_fields(result, status_can_succeed=False)


def read_status(text: str) -> Claim:
    """The verdict of a text's last `STATUS:`. A line that gives both quotes the instructions."""
    found = _LAST_LINE.fullmatch(text.rstrip().rpartition("\n")[2][-200:])
    if found is None and (every := list(_ANYWHERE.finditer(text))):
        found = every[-1]
        start = text.rfind("\n", 0, found.start()) + 1
        verdicts = {each[1].lower() for each in every if each.start() >= start}
        if len(verdicts) > 1 or _EITHER.match(text, found.start(1)):
            return Claim.NONE
    if found is None:
        return Claim.NONE
    return Claim.DONE if found[1].lower() == "done" else Claim.FAILED


def parse_record(text: str) -> Any:
    """The JSON object or list that is the whole of a text, or None."""
    fenced = _FENCED.fullmatch(text)
    text = fenced[1] if fenced else text.lstrip()
    try:
        return json.loads(text) if text.startswith(("{", "[")) else None
    except (ValueError, RecursionError):
        return None


def _own_text(answer: Any) -> str | None:
    """What a result object prints as, if its class says so. A `repr` may hold the prompt."""
    package = getattr(type(answer).__str__, "__module__", "builtins").partition(".")[0]
    if package in sys.stdlib_module_names or package == "pydantic":
        return None
    try:
        return str(answer)
    except Exception:
        return None


def _read_fields(record: Any, *, status_can_succeed: bool = True) -> Reading | None:
    """What a record's `success`, `ok` and `status` say, if they agree."""
    verdicts = set()
    for name, value in _verdict_fields(record).items():
        if isinstance(value, enum.Enum):
            value = value.value if isinstance(value.value, str) else value.name
        word = value.strip().lower() if isinstance(value, str) else None
        if value is False or word in _FAILURES:
            verdicts.add(Claim.FAILED)
        elif (value is True or word in _SUCCESSES) and (status_can_succeed or name != "status"):
            verdicts.add(Claim.DONE)
    return _found_in_data(verdicts.pop()) if len(verdicts) == 1 else None


def _verdict_fields(record: Any) -> dict[str, Any]:
    try:
        if isinstance(record, Mapping):
            fields = ((str(name).lower(), value) for name, value in record.items())
            return {name: value for name, value in fields if name in _VERDICT_FIELDS}
        if hasattr(record, "headers"):  # An HTTP response's `ok` is about its own request.
            return {}
        return {name: getattr(record, name, None) for name in _VERDICT_FIELDS}
    except Exception:  # A property of the user's that cannot be read.
        return {}


def _read_texts(data: Any) -> Reading | None:
    """The last `STATUS:` among the texts that the agent itself wrote."""
    found = list(leaves(data))
    others = {p[:-1] for p, v in found if p[-1:] == ("role",) and v in ("user", "system", "tool")}
    for path, value in reversed(found):
        if not isinstance(value, str) or not _PROMPTS.isdisjoint(path):
            continue
        claim = read_status(value)
        if claim is not Claim.NONE and not any(path[: len(each)] == each for each in others):
            return _found_in_data(claim)
    return None


def _found_in_data(claim: Claim) -> Reading:
    return Reading(claim, tentative=claim is Claim.FAILED)
