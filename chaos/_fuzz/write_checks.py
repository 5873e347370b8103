"""The checks on a successful write: `write_changes_nothing` and `idempotency`."""

from collections.abc import Iterator, Mapping
from typing import Any

from chaos._fuzz import heuristics, lost_writes, state_changes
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
    elif message := lost_writes.check_no_op(session, call, sent, outcome):
        yield lost_writes.CHECK, "", message
    is_first = (call.tool, _key(sent)) not in session.used_keys
    session.used_keys.update(
        (call.tool, str(v)) for n, v in sent.items() if v and is_idempotency_key(n)
    )
    if not (key := _key(sent)):
        return
    earlier = session.last_keyed_write.get(call.tool)
    session.last_keyed_write = {call.tool: sent}
    if session.state is None or not session.fuzz_state.is_enabled("idempotency"):
        return
    first = heuristics.differences(before, session.state) if is_first else {}
    if effect := _repeat(session, call.tool, sent, first):
        yield "idempotency", "", f"was sent twice, and the second time {effect}"
    elif (
        earlier and _key(earlier) != key and (effect := _repeat(session, call.tool, earlier, first))
    ):
        again = as_call(call.tool, earlier)
        yield "idempotency", "", f"came before a repeat of {again}, and that time {effect}"


def _repeat(
    session: FuzzSession, tool: str, sent: Mapping[str, Any], first: heuristics.Differences
) -> str:
    """Send a write again, and describe its effect, or return "". `first` is a first call's."""
    once, seconds = session.state, session.fuzz_state.seconds
    again = session.target.call(session.world, session.target.tools[tool], sent, None, seconds)
    if again.kind in ("crash", "hang"):
        session.ended = True
        return str(again)
    session.refresh_state()
    if not (changes := state_changes.caused_changes(session, once)):
        return ""
    data = state_changes.without_bookkeeping(changes, tool, writes=True)
    effect = heuristics.change(once, session.state, data or changes)
    # If a first call does no more than this, then this is the write's effect, whatever its name.
    if data or (first and _places(first) <= _places(changes)):
        return effect
    session.doubt("idempotency", f"was repeated, and {effect}, which may be bookkeeping")
    return ""


def _places(changes: heuristics.Differences) -> set[tuple[Any, ...]]:
    return {path[:1] for path in changes}


def _key(sent: Mapping[str, Any]) -> str:
    """Return the call's idempotency key, or "" if it is absent or blank."""
    keys = (str(v) for n, v in sent.items() if v and v is not True and is_idempotency_key(n))
    return next((key for key in keys if key.strip()), "")
