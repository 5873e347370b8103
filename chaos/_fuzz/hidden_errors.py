"""The `hidden_error` check: whether a reply that reads as an error reports this call's failure.

It may be data instead, such as a failed build, a line of a log, or a validator's verdict.
"""

import json
import re
from collections.abc import Mapping
from typing import Any

from chaos._fuzz import heuristics
from chaos._fuzz.call_outcome import CallOutcome
from chaos._fuzz.call_sequence import FuzzSession
from chaos._fuzz.heuristics import stems
from chaos.core.error_replies import holds_error

_MADE_UP_TEXT, _MADE_UP_NUMBER = "zqxv7k", 987_654_321
_JUDGES = stems("validate validation check verify lint parse compile test diagnose is has can")
_REPORTS = _JUDGES | stems(
    "log error exception traceback stderr stdout output failure crash build job run deploy "
    "deployment pipeline health status alert incident diagnostic tail last latest"
)
_UNKNOWN = re.compile(r"(?i)not.?found|no such|unknown|does ?n.t exist|does not exist")
_REJECTS = re.compile(
    rf"{_UNKNOWN.pattern}|invalid|must |required|cannot be|not allowed|syntax error"
)
_SAYS_ERROR = re.compile(r"(?i)error|exception|traceback|failed to")


def is_own_failure(
    session: FuzzSession, tool: str, sent: Mapping[str, Any], outcome: CallOutcome, before: Any
) -> bool:
    """Return whether there is evidence that the error is about the call itself."""
    if stems(tool) & _JUDGES:
        return False
    text, reports = _text(outcome.data), bool(stems(tool) & _REPORTS)
    if session.target.writes(tool):
        if heuristics.is_visible(before) and before == session.state and not reports:
            return True
        return _rejects(text, reports)
    if not sent:
        return False
    keys = {
        name: made_up
        for name, value in sent.items()
        if (made_up := _made_up(name, value))
        and session.target.accepts(tool, {**sent, name: made_up})
    }
    # Nothing is stored under a made-up key, so an error that comes back for one is no record.
    for changed in [keys, *({name: keys[name]} for name in keys if len(keys) > 1)] if keys else ():
        other = _probe(session, tool, {**sent, **changed})
        if other.kind == "reply" and holds_error(other.data, [sent, session.state]):
            answer = _text(other.data)
            about_key = changed is keys or answer != text or _UNKNOWN.search(answer)
            if about_key and _rejects(answer, reports):
                return True
    if reports:
        return False
    if keys:
        return any(_objects_to(name, sent[name], text) for name in keys)
    # With no key to look a record up by, an error that other numbers avoid is about these.
    for number in (1, 2):
        ordinary = heuristics.map_numbers(dict(sent), lambda old, new=number: type(old)(new))  # type: ignore[misc]
        if ordinary != sent and session.target.accepts(tool, ordinary):
            other = _probe(session, tool, ordinary)
            if other.kind == "reply" and not holds_error(other.data, []):
                return _rejects(text, reports)
    return bool(_REJECTS.search(text))


def _rejects(text: str, reports: bool) -> bool:
    """Whether the text turns a call down. A tool that `reports` on failures must be plainer."""
    if reports:
        return bool(_UNKNOWN.search(text))
    return bool(_REJECTS.search(text) or _SAYS_ERROR.search(text) or _MADE_UP_TEXT in text)


def _objects_to(name: str, value: Any, text: str) -> bool:
    """Whether the text turns down a blank value, or one that it quotes."""
    if value == "":
        return name in text or "empty" in text or bool(_REJECTS.search(text))
    return (repr(value) in text or f'"{value}"' in text) and bool(_REJECTS.search(text))


def _made_up(name: str, value: Any) -> Any:
    if isinstance(value, str):
        return _MADE_UP_TEXT
    if type(value) is int and stems(name) & {"id", "number", "index"}:
        return _MADE_UP_NUMBER
    if isinstance(value, list) and value and (item := _made_up(name, value[0])):
        return [item]
    return None


def _probe(session: FuzzSession, tool: str, sent: Mapping[str, Any]) -> CallOutcome:
    target = session.target
    outcome = target.call(session.world, target.tools[tool], sent, None, session.fuzz_state.seconds)
    if outcome.kind == "hang":
        session.ended = True
    else:
        session.refresh_state()
    return outcome


def _text(reply: Any) -> str:
    return reply if isinstance(reply, str) else json.dumps(reply, ensure_ascii=False)
