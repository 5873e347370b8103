"""Reduces a problem to the fewest calls and arguments that show it from a fresh start."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

from chaos._fuzz.call_sequence import BrokenLink, FuzzSession
from chaos._fuzz.contract_checks import check_calls_in_new_world
from chaos._fuzz.fuzz_state import FuzzCall, FuzzState, Problem

_MOST_WRITES = 300


def minimize(fuzz_state: FuzzState, problem: Problem) -> Problem | None:
    """Return the smallest form of the problem, or None if it does not happen again."""
    smallest = _fewest_calls(fuzz_state, problem)
    if smallest and fuzz_state.accepted_writes:
        return _after_restart(fuzz_state, smallest, problem)
    return smallest


def _fewest_calls(fuzz_state: FuzzState, problem: Problem) -> Problem | None:
    """Resolve a problem's links, and drop the calls and arguments that it does not need."""
    linked, calls = problem.calls, problem.resolved_calls
    reproduce = partial(_reproduce, fuzz_state, problem)
    if problem.costly and len(calls) == 1:
        return problem
    if smallest := reproduce(calls[-1:]) or (len(calls) > 1 and reproduce(calls)) or None:
        for index in reversed(range(len(smallest.calls) - 1)):
            smallest = reproduce(smallest.calls[:index] + smallest.calls[index + 1 :]) or smallest
        for index, call in enumerate(smallest.calls):
            for name in _optional(fuzz_state, call):
                fewer = list(smallest.calls)
                if index < len(fewer) and not problem.costly:
                    fewer[index] = _without(fewer[index], name)
                    smallest = reproduce(fewer) or smallest
        for index in range(0 if problem.costly else len(smallest.calls)):
            for name in smallest.calls[index].sent if index < len(smallest.calls) else ():
                tries = (
                    reproduce(each)
                    for each in _with_smaller_number(fuzz_state, smallest.calls, index, name)
                )
                smallest = next(filter(None, tries), smallest)
        return smallest
    return reproduce(linked) if linked != calls else None


def _optional(fuzz_state: FuzzState, call: FuzzCall) -> list[str]:
    """Return the call's arguments that the schema clearly allows to be left out."""
    schema = fuzz_state.target.tools[call.tool].schema
    tied = {"anyOf", "oneOf", "allOf", "if", "$ref", "dependentRequired", "minProperties"}
    free = [name for name in call.sent if name not in schema.get("required", ())]
    return free if tied.isdisjoint(schema) else []


def _with_smaller_number(
    fuzz_state: FuzzState, calls: Sequence[FuzzCall], index: int, name: str
) -> Iterator[list[FuzzCall]]:
    """Yield the calls with argument `name` set to 0 or 1.

    Hypothesis does not shrink a number that was taken from the world.
    """
    if index >= len(calls) or (call := calls[index]).meant is not None:
        return
    if type(number := call.sent.get(name)) is int:
        for small in range(min(abs(number), 2)):
            if fuzz_state.target.accepts(call.tool, sent := call.sent | {name: small}):
                yield [*calls[:index], FuzzCall(call.tool, sent), *calls[index + 1 :]]


def _without(call: FuzzCall, name: str) -> FuzzCall:
    sent = {key: value for key, value in call.sent.items() if key != name}
    meant = call.meant and {key: value for key, value in call.meant.items() if key != name}
    return FuzzCall(call.tool, sent, meant)


def _reproduce(
    fuzz_state: FuzzState, problem: Problem, calls: Sequence[FuzzCall]
) -> Problem | None:
    with suppress(BrokenLink):
        found = check_calls_in_new_world(fuzz_state, calls)
        return next((each for each in found if each.cause == problem.cause), None)
    return None


def _after_restart(fuzz_state: FuzzState, problem: Problem, linked: Problem) -> Problem | None:
    """Return the problem with the earlier examples' writes that it needs, or None if none do.

    With no reset, a server keeps in memory what those examples wrote. `linked` is the problem as
    it was found, with links in place of ids, which may differ after a restart.
    """
    history = fuzz_state.accepted_writes[:_MOST_WRITES]

    def anew(calls: Sequence[FuzzCall]) -> Problem | None:
        fuzz_state.target.close()
        return _reproduce(fuzz_state, problem, calls)

    if found := anew(problem.calls):
        return found
    for count, write in enumerate(history, 1):
        FuzzSession(fuzz_state).send(write)
        for calls in (problem.calls, linked.calls):
            if _reproduce(fuzz_state, problem, calls):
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
