"""Playing a call, and holding it to each check that is on."""

from collections.abc import Iterator, Sequence
from typing import Any

from chaos._fuzz import heuristics
from chaos._fuzz.fuzz_state import DIED, CallOutcome, Cause, FuzzCall, FuzzState, Problem, Sign
from chaos._fuzz.near_miss_check import near_miss, rounding
from chaos._fuzz.session import FuzzSession
from chaos._fuzz.write_checks import write_signs
from chaos.core.error_replies import holds_error


def play_afresh(bench: FuzzState, calls: Sequence[FuzzCall]) -> list[Problem]:
    session = FuzzSession(bench)
    return [problem for call in calls if not session.over for problem in play(session, call)]


def play(session: FuzzSession, call: FuzzCall) -> list[Problem]:
    before = session.state
    answer = session.send(call)
    calls = tuple(session.calls)
    _count(session, call, answer)
    if answer.kind != "hang":  # What hangs may hold a lock that a snapshot needs.
        session.look()
    elif not session.bench.is_on("hang"):
        session.bench.hung.add(call.tool)
    costly = answer.kind == "hang" or answer.origin == DIED
    return [
        Problem(Cause(call.tool, check, detail), message, calls, session.as_sent(), costly)
        for check, detail, message in _signs(session, call, answer, before)
        if session.bench.is_on(check)
    ]


def _count(session: FuzzSession, call: FuzzCall, answer: CallOutcome) -> None:
    tally = (session.bench.valid if call.meant is None else session.bench.near)[call.tool]
    tally.accepted += answer.kind == "reply"
    tally.refused += answer.kind == "refusal"
    tally.broken += session.over
    if answer.kind == "refusal" and call.meant is None:
        session.bench.refusals[call.tool] = answer.data


def _signs(
    session: FuzzSession, call: FuzzCall, answer: CallOutcome, before: Any
) -> Iterator[Sign]:
    valid, writes = call.meant is None, session.subject.writes(call.tool)
    if answer.kind == "hang" or (valid and answer.kind == "crash"):
        yield answer.kind, answer.origin, str(answer)
        return
    if not session.over:
        if (size := heuristics.size(answer.data)) > (most := session.bench.options.max_reply):
            session.bench.heavy.add(call.tool)
            yield "huge_reply", "", f"gave {size:,} characters, and max_reply is {most:,}"
            return
        if before != session.state and (answer.kind == "refusal" or not writes):
            check = "refusal_changes_state" if writes else "read_changes_state"
            yield check, "", f"{answer}, and {heuristics.change(before, session.state)}"
        for name in session.newly_broken():
            yield "invariant", name, f"broke the invariant {name!r}"
    if answer.kind == "reply":
        sent = [session.literal(each.sent) for each in session.calls]
        if holds_error(answer.data, [sent, session.state]):
            yield "hidden_error", "", f"{answer} as a success. Report it as an error."
            return
        if valid and answer.mismatch:
            yield "wrong_reply", "", answer.mismatch
        if valid and writes:
            yield from write_signs(session, call, answer, before)
    if (
        not valid
        and session.bench.is_on("near_miss")
        and (message := near_miss(session, call, answer))
    ):
        yield "near_miss", "", message
    elif answer.kind == "reply" and session.bench.is_on("near_miss"):
        yield from rounding(session, call, answer)
