"""Makes a call and runs every enabled contract check on its outcome."""

from collections.abc import Iterator, Sequence
from typing import Any

from chaos._fuzz import heuristics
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
    _count(session, call, outcome)
    if outcome.kind != "hang":  # A hung call may hold a lock that a snapshot needs.
        session.refresh_state()
    elif not session.fuzz_state.is_enabled("hang"):
        session.fuzz_state.hung.add(call.tool)
    costly = outcome.kind == "hang" or outcome.origin == SERVER_DIED
    return [
        Problem(ProblemKey(call.tool, check, detail), message, calls, session.as_sent(), costly)
        for check, detail, message in _violations(session, call, outcome, before)
        if session.fuzz_state.is_enabled(check)
    ]


def _count(session: FuzzSession, call: FuzzCall, outcome: CallOutcome) -> None:
    counts = (session.fuzz_state.valid if call.meant is None else session.fuzz_state.near)[
        call.tool
    ]
    counts.accepted += outcome.kind == "reply"
    counts.refused += outcome.kind == "refusal"
    counts.broken += session.ended
    if outcome.kind == "refusal" and call.meant is None:
        session.fuzz_state.refusals[call.tool] = outcome.data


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
        if before != session.state and (outcome.kind == "refusal" or not writes):
            check = "refusal_changes_state" if writes else "read_changes_state"
            yield check, "", f"{outcome}, and {heuristics.change(before, session.state)}"
        for name in session.newly_broken():
            yield "invariant", name, f"broke the invariant {name!r}"
    if outcome.kind == "reply":
        sent = [session.resolve_links(each.sent) for each in session.calls]
        if holds_error(outcome.data, [sent, session.state]):
            yield "hidden_error", "", f"{outcome} as a success. Report it as an error."
            return
        if valid and outcome.mismatch:
            yield "wrong_reply", "", outcome.mismatch
        if valid and writes:
            yield from write_violations(session, call, outcome, before)
    if (
        not valid
        and session.fuzz_state.is_enabled("near_miss")
        and (message := near_miss(session, call, outcome))
    ):
        yield "near_miss", "", message
    elif outcome.kind == "reply" and session.fuzz_state.is_enabled("near_miss"):
        yield from rounding(session, call, outcome)
