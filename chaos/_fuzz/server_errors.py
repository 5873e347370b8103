"""Tells a crash from a refusal, in an error that an MCP server returns.

| Server                | Uncaught exception                 | ToolError                        |
|-----------------------|------------------------------------|----------------------------------|
| SDK 2, `MCPServer`    | "Error executing tool t"           | "Error executing tool t: reason" |
| FastMCP               | "Error calling tool 't'[: reason]" | "reason"                         |
| SDK 1, its `FastMCP`  | "Error executing tool t: reason"   | The same                         |
| SDK 1, `Server`       | "reason"                           | The same                         |
| SDK 2, `Server`       | JSON-RPC error 0, or -32603        | Another code, or "reason"        |
"""

import re
from collections.abc import Callable
from dataclasses import replace

from chaos._fuzz.call_outcome import CallOutcome
from chaos._fuzz.python_errors import exception_named_by
from chaos.core.redaction import redact

_INTERNAL_ERROR, _HANDLER_RAISED = -32603, 0
_MOST_LOOKS = 20
_SDK_PREFIX = re.compile(r"\A(?:Error executing tool \S+: )+")
_MASKED = re.compile(r"(?:Error executing tool \S+ ?)+")
_FASTMCP_UNCAUGHT = re.compile(r"Error calling tool '[^']+'(?:: (.*))?", re.S)
_TRACEBACK = "Traceback (most recent call last)"
_BAD_OUTPUT = re.compile(r"Output validation error|\d+ validation errors? for \w+Output\n")
_BAD_INPUT = re.compile(r"Input validation error|\d+ validation errors? for (\w+Arguments|call\[)")
# SDK 2 and FastMCP log these, and SDK 1 does not. Rich may wrap a line between any two words.
_MARKS_CRASHES = re.compile(
    r"Tool\s+'\S+'\s+(failed:|rejected|raised)|Error\s+calling\s+tool\s+'|arguments\s+for\s+tool\s+'"
)
# The failing line of a traceback's frame, as Rich marks it and as Python prints it.
_FAILING_LINE = re.compile(r'❱.*|File ".*\n.*')
_LOGGED_EXCEPTION = re.compile(r"^ *((?:\w+\.)*\w*(?:Error|Exception)\b.*)", re.M)


def classify(message: str, code: int | None) -> CallOutcome:
    """Classify a JSON-RPC error, or with no `code`, the text of a result that has `isError`."""
    text = redact(message)
    reason = _SDK_PREFIX.sub("", text)
    if _BAD_OUTPUT.match(reason):
        return CallOutcome("reply", None, f"broke its output schema: {_one_line(reason):.200}")
    if uncaught := _FASTMCP_UNCAUGHT.fullmatch(text):
        explained = bool(uncaught[1]) and not exception_named_by(uncaught[1])
        return replace(_crash(text), deliberate=explained)
    if code == _INTERNAL_ERROR or _MASKED.fullmatch(text) or _TRACEBACK in text:
        return _crash(text)
    if code == _HANDLER_RAISED and exception_named_by(text):
        return _crash(text)
    certain = code not in (None, _HANDLER_RAISED) or _BAD_INPUT.match(reason)
    return CallOutcome("refusal", message, ambiguous=not certain)


class ServerLog:
    """Settles what an error leaves open, from what one server has written to stderr."""

    def __init__(self, read_tail: Callable[[], str], *, may_be_sdk_1: bool) -> None:
        self._may_be_sdk_1 = may_be_sdk_1
        self._read_tail = read_tail
        self._looks = 0
        self._marks_crashes = False
        """Whether the server's SDK is known to send a crash in another form than a refusal."""

    def settle(self, outcome: CallOutcome) -> CallOutcome:
        if outcome.kind == "crash" and not outcome.origin:
            return self._with_logged_cause(outcome)
        if not outcome.ambiguous:
            return outcome
        reason = _SDK_PREFIX.sub("", outcome.data)
        if reason != outcome.data and not self._may_be_sdk_1:
            return replace(outcome, ambiguous=False)
        kind = exception_named_by(reason) if self._may_be_sdk_1 else ""
        if not self._marks_crashes and (kind or self._looks < _MOST_LOOKS):
            self._looks += 1
            self._marks_crashes = bool(_MARKS_CRASHES.search(self._read_tail()))
        if self._marks_crashes:
            return replace(outcome, ambiguous=False)
        if kind:
            text = f"failed inside the server with Python's {kind}: {redact(reason)[:200]!r}"
            return CallOutcome("crash", text, origin=kind)
        return outcome

    def _with_logged_cause(self, outcome: CallOutcome) -> CallOutcome:
        log = self._read_tail()
        if outcome.deliberate:
            # FastMCP sends the message of `raise ValueError(...)` on, so many tools refuse by it.
            lines = _FAILING_LINE.findall(log)
            refuses = bool(lines) and "raise ValueError" in lines[-1]
            return CallOutcome("refusal", outcome.data, ambiguous=True) if refuses else outcome
        causes = [line for line in _LOGGED_EXCEPTION.findall(log) if " tool " not in line]
        if causes and _MARKS_CRASHES.search(log):
            return replace(outcome, data=f"{outcome.data}. Its log has {causes[-1].strip():.200}")
        return outcome


def _crash(text: str) -> CallOutcome:
    return CallOutcome("crash", f"failed inside the server: {text[-200:]!r}")


def _one_line(text: str) -> str:
    return " ".join(text.split())
