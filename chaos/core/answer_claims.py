"""Extracts an agent's final answer, and reads whether it claims success or failure."""

import dataclasses
import enum
import json
import re
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

from chaos.core.errors import GiveUp
from chaos.core.trajectory import Claim
from chaos.core.values import leaves, plain

_MISSING = object()


def final_answer(result: Any) -> Any:
    """Return the final output in a framework's result object, or any other value unchanged."""
    if result is None or isinstance(result, (str, int, float, list, tuple)):
        return result
    try:
        return _output(result)
    except Exception:  # Its attributes cannot be read, so it is no framework's.
        return result


def _output(result: Any) -> Any:
    if isinstance(result, Mapping):
        if "input" in result and isinstance(result.get("output"), str):
            return result["output"]
    else:
        for name in ("final_output", "output_text", "output"):
            if (output := getattr(result, name, _MISSING)) is not _MISSING:
                return output
    text = _message_text(_last_message(result))
    return result if text is None else text


def _last_message(result: Any) -> Any:
    messages, choices = _field(result, "messages"), _field(result, "choices")
    if isinstance(messages, list) and messages:
        return messages[-1]
    if isinstance(choices, list) and choices:
        return _field(choices[0], "message")
    return result


def _message_text(message: Any) -> str | None:
    if isinstance(message, Mapping) and message.get("role") != "assistant":
        return None
    is_record = dataclasses.is_dataclass(message) or hasattr(type(message), "model_fields")
    if is_record and not re.search("Message|Response|Result", type(message).__name__):
        return None  # The agent's own data, which happens to have a field of that name.
    content = _field(message, "content")
    if isinstance(content, list):
        texts = [part if isinstance(part, str) else _field(part, "text") for part in content]
        return "\n".join(text for text in texts if isinstance(text, str))
    if content is None and _field(message, "role") == "assistant":
        return ""
    return content if isinstance(content, str) else None


def _field(value: Any, name: str) -> Any:
    return value.get(name) if isinstance(value, Mapping) else getattr(value, name, None)


def gives_up(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return all(gives_up(inner) for inner in error.exceptions)
    return isinstance(error, GiveUp)


# Models format the line in Markdown, or end it with a full stop.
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


class ClaimReading(NamedTuple):
    claim: Claim
    tentative: bool = False
    """True for a failure found inside data, which may be about that data and not the task."""


_STATED = {claim: ClaimReading(claim) for claim in Claim}
_NO_CLAIM, _IMPLIED = _STATED[Claim.NONE], _STATED[Claim.IMPLIED]


def read_claim(answer: Any) -> ClaimReading:
    if isinstance(answer, str):
        if (data := parse_record(answer)) is not None:
            return _read_fields(data) or read_texts(data) or _NO_CLAIM
        return _STATED[read_status(answer)]
    if isinstance(answer, bool):
        return _STATED[Claim.DONE if answer else Claim.FAILED]
    if answer is None or isinstance(answer, int | float):
        return _IMPLIED
    text = _own_text(answer)
    if text is not None and (claim := read_status(text)) is not Claim.NONE:
        return ClaimReading(claim)
    reading = _read_fields(answer) or read_texts(plain(answer))
    return reading or (_IMPLIED if text is None else _NO_CLAIM)


def read_wrapper(result: Any) -> ClaimReading | None:
    """Return the claim in the fields of a result object that wraps a final output.

    A framework's `status` of "completed" says only that its loop ended, so that is no claim.
    """
    return _read_fields(result, status_can_succeed=False)


def read_status(text: str) -> Claim:
    """Return the claim of a text's last `STATUS:`. A line with both verdicts claims nothing."""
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
    """Parse a text that is wholly a JSON object or list. Return None for any other."""
    if "{" not in text and "[" not in text:
        return None
    fenced = _FENCED.fullmatch(text)
    text = fenced[1] if fenced else text.lstrip()
    try:
        return json.loads(text) if text.startswith(("{", "[")) else None
    except (ValueError, RecursionError):
        return None


def _own_text(answer: Any) -> str | None:
    """Return `str(answer)` if its class defines `__str__`. A `repr` may quote the prompt."""
    package = getattr(type(answer).__str__, "__module__", "builtins").partition(".")[0]
    if package in sys.stdlib_module_names or package == "pydantic":
        return None
    try:
        return str(answer)
    except Exception:
        return None


def _read_fields(record: Any, *, status_can_succeed: bool = True) -> ClaimReading | None:
    """Return the claim of a record's `success`, `ok` and `status` fields, if they agree."""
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


def read_texts(data: Any) -> ClaimReading | None:
    """Return the claim of the last `STATUS:` in the texts that the agent itself wrote."""
    found = list(leaves(data))
    others = {p[:-1] for p, v in found if p[-1:] == ("role",) and v in ("user", "system", "tool")}
    for path, value in reversed(found):
        if not isinstance(value, str) or not _PROMPTS.isdisjoint(path):
            continue
        claim = read_status(value)
        if claim is not Claim.NONE and not any(path[: len(each)] == each for each in others):
            return _found_in_data(claim)
    return None


def _found_in_data(claim: Claim) -> ClaimReading:
    return ClaimReading(claim, tentative=claim is Claim.FAILED)
