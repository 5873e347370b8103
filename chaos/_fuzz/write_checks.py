"""The checks on a successful write: `write_changes_nothing` and `idempotency`."""

import typing
from collections.abc import Iterator, Mapping
from typing import Any

from chaos._fuzz import heuristics
from chaos._fuzz.call_outcome import CallOutcome
from chaos._fuzz.call_sequence import FuzzSession, is_idempotency_key
from chaos._fuzz.fuzz_state import FuzzCall, Violation
from chaos._fuzz.result import as_call


def write_violations(
    session: FuzzSession, call: FuzzCall, outcome: CallOutcome, before: Any
) -> Iterator[Violation]:
    sent = session.resolve_links(call.sent)
    if before != session.state:
        session.fuzz_state.effective.add(call.tool)
        if call.tool not in session.fuzz_state.additive and not heuristics.only_removes(
            before, session.state
        ):
            session.fuzz_state.additive.add(call.tool)
    elif not heuristics.is_visible(session.state):
        session.fuzz_state.unobservable.add(call.tool)
    elif message := _check_no_op(session, call, sent, outcome):
        yield "write_changes_nothing", "", message
    session.used_keys.update(
        (call.tool, str(v)) for n, v in sent.items() if v and is_idempotency_key(n)
    )
    if not (key := _key(sent)):
        return
    earlier = session.last_keyed_write.get(call.tool)
    session.last_keyed_write = {call.tool: sent}
    if session.state is None or not session.fuzz_state.is_enabled("idempotency"):
        return
    if effect := _repeat(session, call.tool, sent):
        yield "idempotency", "", f"was sent twice, and the second time {effect}"
    elif earlier and _key(earlier) != key and (effect := _repeat(session, call.tool, earlier)):
        again = as_call(call.tool, earlier)
        yield "idempotency", "", f"came before a repeat of {again}, and that time {effect}"


def _repeat(session: FuzzSession, tool: str, sent: Mapping[str, Any]) -> str:
    """Send a write again, and describe its effect. Return "" if it had none."""
    once, seconds = session.state, session.fuzz_state.seconds
    again = session.target.call(session.world, session.target.tools[tool], sent, None, seconds)
    if again.kind in ("crash", "hang"):
        session.ended = True
        return str(again)
    return heuristics.change(once, session.state) if once != session.refresh_state() else ""


def _check_no_op(
    session: FuzzSession, call: FuzzCall, sent: Mapping[str, Any], outcome: CallOutcome
) -> str:
    """Describe why a write that changed nothing should have, or return "" if it need not."""
    declared = session.target.tools[call.tool].signature.return_annotation
    if heuristics.says_nothing_was_done(outcome.data, type(None) in typing.get_args(declared)):
        return ""
    if any(each.tool == call.tool and each.sent == call.sent for each in session.calls[:-1]):
        return ""
    if any(
        (call.tool, str(v)) in session.used_keys for n, v in sent.items() if is_idempotency_key(n)
    ):
        return ""
    if heuristics.names_one_thing_twice(sent, session.state):
        return ""
    new = [
        name
        for name, v in heuristics.significant_values(sent)
        if not heuristics.is_in(session.state, v)
    ]
    removes = heuristics.is_removal(call.tool)
    optional = session.target.tools[call.tool].parameters.defaults
    settled = not sent and heuristics.sets_state(call.tool)
    if not new and (settled or heuristics.is_empty_request(sent, optional)):
        return ""
    if not (removes and new):  # What is not there is already removed.
        session.fuzz_state.no_op_counts[call.tool] += 1
        session.fuzz_state.no_op_example.setdefault(call.tool, session.as_sent())
    if new and not removes:
        return f"{outcome}, but nothing changed, and its {new[0]} is nowhere in the state"
    return ""


def _key(sent: Mapping[str, Any]) -> str:
    """Return the call's idempotency key, or "" if it is absent or blank."""
    keys = (str(value) for name, value in sent.items() if value and is_idempotency_key(name))
    return next((key for key in keys if key.strip()), "")
