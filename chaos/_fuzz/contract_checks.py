"""Makes a call and runs every enabled contract check on its outcome."""

from collections.abc import Iterator, Sequence
from typing import Any

from chaos._fuzz import heuristics, hidden_errors, state_changes
from chaos._fuzz.call_outcome import SERVER_DIED, CallOutcome
from chaos._fuzz.call_sequence import FuzzSession
from chaos._fuzz.fuzz_state import FuzzCall, FuzzState, Problem, ProblemKey, Violation
from chaos._fuzz.near_miss_check import near_miss, rounding
from chaos._fuzz.write_checks import write_violations
from chaos.core.error_replies import holds_error


def check_calls_in_new_world(fuzz_state: FuzzState, calls: Sequence[FuzzCall]) -> list[Problem]:
    session = FuzzSession(fuzz_state)
    return [problem for call in calls if not session.ended for problem in check_call(session, call)]


def check_call(session: FuzzSession, call: FuzzCall) -> list[Problem]:
    before = session.state
    outcome = session.send(call)
    calls = tuple(session.calls)
    if outcome.kind != "hang":  # A hung call may hold a lock that a snapshot needs.
        session.refresh_state()
    elif not session.fuzz_state.is_enabled("hang"):
        session.fuzz_state.hung.add(call.tool)
    costly = outcome.kind == "hang" or outcome.origin == SERVER_DIED
    problems = [
        Problem(ProblemKey(call.tool, check, detail), message, calls, session.as_sent(), costly)
        for check, detail, message in _violations(session, call, outcome, before)
        if session.fuzz_state.is_enabled(check)
    ]
    hides_refusal = any(each.cause.check == "hidden_error" for each in problems)
    _count(session, call, CallOutcome("refusal", str(outcome.data)) if hides_refusal else outcome)
    return problems


def _count(session: FuzzSession, call: FuzzCall, outcome: CallOutcome) -> None:
    fuzz_state, target = session.fuzz_state, session.target
    counts = (fuzz_state.valid if call.meant is None else fuzz_state.near)[call.tool]
    counts.accepted += outcome.kind == "reply"
    counts.refused += outcome.kind == "refusal"
    counts.broken += outcome.kind in ("crash", "hang")
    sent = session.resolve_links(call.sent)
    if outcome.kind == "refusal" and call.meant is None:
        fuzz_state.refusals[call.tool].append((sent, outcome.data))
        if outcome.ambiguous:
            fuzz_state.ambiguous.setdefault(call.tool, {})[outcome.data] = None
    elif outcome.kind == "reply" and target.restarts and target.writes(call.tool):
        fuzz_state.accepted_writes.append(FuzzCall(call.tool, sent))


def _unwanted_change(
    session: FuzzSession, call: FuzzCall, outcome: CallOutcome, before: Any
) -> Iterator[Violation]:
    """Check that a read or a refused write left the data as it was."""
    writes = session.target.writes(call.tool)
    check = "refusal_changes_state" if writes else "read_changes_state"
    if changes := state_changes.caused_changes(session, before):
        data = state_changes.without_bookkeeping(changes, call.tool, writes=writes)
        message = f"{outcome}, and {heuristics.change(before, session.state, data or changes)}"
        if data:
            undeclared = session.target.is_function and not writes
            yield (
                check,
                "",
                message + ". If it is a write, name it in writes= (--write)." * undeclared,
            )
        else:
            session.doubt(check, f"{message}, which may be bookkeeping")


def _violations(
    session: FuzzSession, call: FuzzCall, outcome: CallOutcome, before: Any
) -> Iterator[Violation]:
    valid, writes = call.meant is None, session.target.writes(call.tool)
    if outcome.kind == "hang" or (valid and outcome.kind == "crash"):
        yield outcome.kind, outcome.origin, str(outcome)
        return
    if not session.ended:
        if (size := heuristics.size(outcome.data)) > (
            limit := session.fuzz_state.options.max_reply
        ):
            session.fuzz_state.oversized.add(call.tool)
            yield "huge_reply", "", f"gave {size:,} characters, and max_reply is {limit:,}"
            return
        if outcome.kind == "refusal" or not writes:
            yield from _unwanted_change(session, call, outcome, before)
        for name in session.newly_broken():
            yield "invariant", name, f"broke the invariant {name!r}"
    if outcome.kind == "reply":
        sent = [session.resolve_links(each.sent) for each in session.calls]
        if reads_as_error := holds_error(outcome.data, [sent, session.state]):
            if not session.fuzz_state.is_enabled("hidden_error"):
                return
            if hidden_errors.is_own_failure(session, call.tool, sent[-1], outcome, before):
                yield "hidden_error", "", f"{outcome} as a success. Report it as an error."
                return
            session.doubt("hidden_error", f"{outcome}, which may be its own failure, or data")
        if valid and outcome.mismatch:
            yield "wrong_reply", "", outcome.mismatch
        if valid and writes and not (reads_as_error and before == session.state):
            yield from write_violations(session, call, outcome, before)
    if (
        not valid
        and session.fuzz_state.is_enabled("near_miss")
        and (message := near_miss(session, call, outcome))
    ):
        yield "near_miss", "", message
    elif outcome.kind == "reply" and session.fuzz_state.is_enabled("near_miss"):
        yield from rounding(session, call, outcome)
