"""Playing a call, and holding it to each check that is on."""

from collections.abc import Iterator, Sequence
from typing import Any

from chaos.core.error_replies import holds_error
from chaos.lab.fuzz import judging
from chaos.lab.fuzz.answer import DIED, Answer
from chaos.lab.fuzz.bench import Bench, Call, Cause, Problem, Sign
from chaos.lab.fuzz.near_misses import near_miss, rounding
from chaos.lab.fuzz.session import Session
from chaos.lab.fuzz.writes import write_signs


def play_afresh(bench: Bench, calls: Sequence[Call]) -> list[Problem]:
    session = Session(bench)
    return [problem for call in calls if not session.over for problem in play(session, call)]


def play(session: Session, call: Call) -> list[Problem]:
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


def _count(session: Session, call: Call, answer: Answer) -> None:
    tally = (session.bench.valid if call.meant is None else session.bench.near)[call.tool]
    tally.accepted += answer.kind == "reply"
    tally.refused += answer.kind == "refusal"
    tally.broken += session.over
    if answer.kind == "refusal" and call.meant is None:
        session.bench.refusals[call.tool] = answer.data


def _signs(session: Session, call: Call, answer: Answer, before: Any) -> Iterator[Sign]:
    valid, writes = call.meant is None, session.subject.writes(call.tool)
    if answer.kind == "hang" or (valid and answer.kind == "crash"):
        yield answer.kind, answer.origin, str(answer)
        return
    if not session.over:
        if (size := judging.size(answer.data)) > (most := session.bench.options.max_reply):
            session.bench.heavy.add(call.tool)
            yield "huge_reply", "", f"gave {size:,} characters, and max_reply is {most:,}"
            return
        if before != session.state and (answer.kind == "refusal" or not writes):
            check = "refusal_changes_state" if writes else "read_changes_state"
            yield check, "", f"{answer}, and {judging.change(before, session.state)}"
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
