"""Finds calls that show a problem on a newly started server, as a pasted test meets it."""

from collections.abc import Sequence
from contextlib import suppress

from chaos._fuzz.call_sequence import BrokenLink, FuzzSession
from chaos._fuzz.contract_checks import check_calls_in_new_world
from chaos._fuzz.fuzz_state import FuzzCall, FuzzState, Problem

_MOST_WRITES = 300


def reproduce(fuzz_state: FuzzState, problem: Problem, calls: Sequence[FuzzCall]) -> Problem | None:
    with suppress(BrokenLink):
        found = check_calls_in_new_world(fuzz_state, calls)
        return next((each for each in found if each.cause == problem.cause), None)
    return None


def after_restart(fuzz_state: FuzzState, problem: Problem, linked: Problem) -> Problem | None:
    """Return the problem with the earlier examples' writes that it needs, or None if none do.

    With no reset, a server keeps in memory what those examples wrote. `linked` is the problem as
    it was found, with links in place of ids, which may differ after a restart.
    """
    history = fuzz_state.accepted_writes[:_MOST_WRITES]

    def anew(calls: Sequence[FuzzCall]) -> Problem | None:
        fuzz_state.target.restart()
        return reproduce(fuzz_state, problem, calls)

    if found := anew(problem.calls):
        return found
    for count, write in enumerate(history, 1):
        FuzzSession(fuzz_state).send(write)
        for calls in (problem.calls, linked.calls):
            if reproduce(fuzz_state, problem, calls):
                return anew(_after([write], calls)) or anew(_after(history[:count], calls))
    return None


def _after(first: Sequence[FuzzCall], calls: Sequence[FuzzCall]) -> list[FuzzCall]:
    """Join two lists of calls, and renumber the links in the second."""

    def moved(value: object) -> object:
        if isinstance(value, tuple):
            return (value[0] + len(first), *value[1:])
        return [moved(each) for each in value] if isinstance(value, list) else value

    def arguments(given: dict[str, object]) -> dict[str, object]:
        return {name: moved(value) for name, value in given.items()}

    later = (FuzzCall(c.tool, arguments(c.sent), c.meant and arguments(c.meant)) for c in calls)
    return [*first, *later]
