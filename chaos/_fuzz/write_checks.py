"""Whether a write that succeeded did something, and did it only once for its key."""

import typing
from collections.abc import Iterator, Mapping
from typing import Any

from chaos._fuzz import heuristics
from chaos._fuzz.fuzz_state import CallOutcome, FuzzCall, Sign
from chaos._fuzz.result import as_call
from chaos._fuzz.session import FuzzSession, is_key


def write_signs(
    session: FuzzSession, call: FuzzCall, answer: CallOutcome, before: Any
) -> Iterator[Sign]:
    sent = session.literal(call.sent)
    if before != session.state:
        session.bench.effective.add(call.tool)
        if call.tool not in session.bench.adds and not heuristics.only_loses(before, session.state):
            session.bench.adds.add(call.tool)
    elif not heuristics.is_visible(session.state):
        session.bench.unseen.add(call.tool)
    elif message := _idle(session, call, sent, answer):
        yield "write_changes_nothing", "", message
    session.used_keys.update((call.tool, str(v)) for n, v in sent.items() if v and is_key(n))
    if not (key := _key(sent)):
        return
    earlier = session.keyed.get(call.tool)
    session.keyed = {call.tool: sent}
    if session.state is None or not session.bench.is_on("idempotency"):
        return
    if effect := _repeat(session, call.tool, sent):
        yield "idempotency", "", f"was sent twice, and the second time {effect}"
    elif earlier and _key(earlier) != key and (effect := _repeat(session, call.tool, earlier)):
        again = as_call(call.tool, earlier)
        yield "idempotency", "", f"came before a repeat of {again}, and that time {effect}"


def _repeat(session: FuzzSession, tool: str, sent: Mapping[str, Any]) -> str:
    """What came of sending a write again, if anything did."""
    once, seconds = session.state, session.bench.seconds
    again = session.subject.call(session.world, session.subject.tools[tool], sent, None, seconds)
    if again.kind in ("crash", "hang"):
        session.over = True
        return str(again)
    return heuristics.change(once, session.state) if once != session.look() else ""


def _idle(
    session: FuzzSession, call: FuzzCall, sent: Mapping[str, Any], answer: CallOutcome
) -> str:
    """Why a write that changed nothing cannot have found things already so."""
    declared = session.subject.tools[call.tool].signature.return_annotation
    if heuristics.says_nothing_was_done(answer.data, type(None) in typing.get_args(declared)):
        return ""
    if any(each.tool == call.tool and each.sent == call.sent for each in session.calls[:-1]):
        return ""
    if any((call.tool, str(v)) in session.used_keys for n, v in sent.items() if is_key(n)):
        return ""
    if heuristics.names_one_thing_twice(sent, session.state):
        return ""
    new = [name for name, v in heuristics.substance(sent) if not heuristics.is_in(session.state, v)]
    removes = heuristics.takes_away(call.tool)
    optional = session.subject.tools[call.tool].parameters.defaults
    settled = not sent and heuristics.settles(call.tool)
    if not new and (settled or heuristics.asks_nothing(sent, optional)):
        return ""
    if not (removes and new):  # What is not there is already removed.
        session.bench.idle[call.tool] += 1
        session.bench.idle_example.setdefault(call.tool, session.as_sent())
    if new and not removes:
        return f"{answer}, but nothing changed, and its {new[0]} is nowhere in the state"
    return ""


def _key(sent: Mapping[str, Any]) -> str:
    """The idempotency key, unless it is blank."""
    keys = (str(value) for name, value in sent.items() if value and is_key(name))
    return next((key for key in keys if key.strip()), "")
