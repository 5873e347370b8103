"""The `near_miss` check: compares a malformed call's outcome with that of the intended call."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from chaos._fuzz import heuristics
from chaos._fuzz.call_outcome import CallOutcome
from chaos._fuzz.call_sequence import FuzzSession, observation
from chaos._fuzz.fuzz_state import FuzzCall, Violation
from chaos._fuzz.result import as_call

# A reply that is one of two at random passes for stable once in 2**13 times.
_REPEATS = 6


def near_miss(session: FuzzSession, call: FuzzCall, outcome: CallOutcome) -> str:
    """Describe how the near miss behaved unlike the intended call, or return "".

    The comparison builds new worlds, which resets shared state, so it ends the session.
    """
    assert call.meant is not None
    if outcome.kind == "refusal":
        return "" if outcome.data.strip() else "was refused with no reason given"
    session.ended, meant = True, FuzzCall(call.tool, call.meant)
    first = observation(outcome, session.state)
    intended_outcome, expected = session.counterfactual(meant)
    if intended_outcome.kind in ("crash", "hang") or not (
        found := heuristics.differences(first, expected)
    ):
        return ""
    # What differs between two equal calls, such as a time or a random id, is no evidence.
    stable = list(found)
    for _ in range(_REPEATS):
        nondeterministic = {
            *heuristics.differences(expected, session.counterfactual(meant)[1]),
            *heuristics.differences(first, session.counterfactual(call)[1]),
        }
        if not (stable := [path for path in stable if not _touches(path, nondeterministic)]):
            return ""
    if outcome.kind == "reply" and session.target.accepts(
        call.tool, session.resolve_links(call.sent)
    ):
        session.doubt("near_miss", "ignored a misspelt field, as its schema allows")
        return ""
    intended = as_call(call.tool, session.resolve_links(call.meant))
    if outcome.kind == intended_outcome.kind and all(path[0] == "state" for path in stable):
        changes = {path[1:]: found[path][::-1] for path in stable}
        changed = heuristics.change(expected["state"], first["state"], changes)
        return f"leaves another state than {intended}, from which {changed}"
    return f"{outcome}, but {intended} {intended_outcome}. Refuse it, or treat the two alike."


def rounding(session: FuzzSession, call: FuzzCall, outcome: CallOutcome) -> Iterator[Violation]:
    """Detect an integer above 2**53 that the tool rounded by converting it to a float."""
    meant = session.resolve_links(call.sent if call.meant is None else call.meant)
    if session.target.writes(call.tool) and not session.target.resets:
        return
    for name, value in meant.items():
        for exact, rounded in heuristics.rounded_integers(value).items():
            observed = observation(outcome, session.state)
            shown = {str(each) for each in heuristics.atoms(observed)}
            if str(rounded) in shown and str(exact) not in shown:
                session.ended = True
                neighbour = heuristics.map_numbers(value, partial(_swap, exact, rounded))
                if (
                    session.counterfactual(FuzzCall(call.tool, meant | {name: neighbour}))[1]
                    == observed
                ):
                    yield "near_miss", "rounding", f"took {exact} for {rounded}"
                return


def _swap(old: int, new: int, number: Any) -> Any:
    return new if number == old else number


def _touches(path: tuple[Any, ...], others: set[tuple[Any, ...]]) -> bool:
    return any(path[: len(other)] == other[: len(path)] for other in others)
