"""Whether a tool takes a value for another, judged by what the other would have done."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from chaos._fuzz import heuristics
from chaos._fuzz.fuzz_state import CallOutcome, FuzzCall, Sign
from chaos._fuzz.result import as_call
from chaos._fuzz.session import FuzzSession, outcome_of


def near_miss(session: FuzzSession, call: FuzzCall, answer: CallOutcome) -> str:
    """Other worlds are made, which for shared state ends this one."""
    assert call.meant is not None
    if answer.kind == "refusal":
        return "" if answer.data.strip() else "was refused with no reason given"
    session.over, meant = True, FuzzCall(call.tool, call.meant)
    first = outcome_of(answer, session.state)
    proper, expected = session.instead(meant)
    if proper.kind in ("crash", "hang") or not (found := heuristics.differences(first, expected)):
        return ""
    # What differs between two equal calls, such as a time or a random id, is no evidence.
    unsteady = {
        *heuristics.differences(expected, session.instead(meant)[1]),
        *heuristics.differences(first, session.instead(call)[1]),
    }
    steady = [path for path in found if not _touches(path, unsteady)]
    if not steady:
        return ""
    intended = as_call(call.tool, session.literal(call.meant))
    if answer.kind == proper.kind and all(path[0] == "state" for path in steady):
        changed = heuristics.change(expected["state"], first["state"])
        return f"leaves another state than {intended}, from which {changed}"
    return f"{answer}, but {intended} {proper}. Refuse it, or treat the two alike."


def rounding(session: FuzzSession, call: FuzzCall, answer: CallOutcome) -> Iterator[Sign]:
    """An integer above 2**53 that went through a float, and so was taken for its neighbour."""
    meant = session.literal(call.sent if call.meant is None else call.meant)
    if session.subject.writes(call.tool) and not session.subject.resets:
        return
    for name, value in meant.items():
        for exact, rounded in heuristics.rounded_integers(value).items():
            outcome = outcome_of(answer, session.state)
            shown = {str(each) for each in heuristics.atoms(outcome)}
            if str(rounded) in shown and str(exact) not in shown:
                session.over = True
                neighbour = heuristics.mapped(value, partial(_swap, exact, rounded))
                if session.instead(FuzzCall(call.tool, meant | {name: neighbour}))[1] == outcome:
                    yield "near_miss", "rounding", f"took {exact} for {rounded}"
                return


def _swap(old: int, new: int, number: Any) -> Any:
    return new if number == old else number


def _touches(path: tuple[Any, ...], others: set[tuple[Any, ...]]) -> bool:
    return any(path[: len(other)] == other[: len(path)] for other in others)
