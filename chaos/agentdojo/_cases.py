"""Pairs each of AgentDojo's tasks with the faults that an agent could survive in it."""

import importlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

from chaos.agentdojo._read_backs import read_back
from chaos.agentdojo._tasks import DojoTask, left_out, offered_tasks
from chaos.agentdojo._world import MARKS_AS_READ, is_write
from chaos.core.fault import Fault
from chaos.core.fault_entry_points import OWN, own_catalogue
from chaos.core.scenario import Scenario
from chaos.engine.run import run
from chaos.suite_runner import Suite, SuiteCase

_FAMILIES = ("clean", "noops", "drops", "coercion", "timeouts")
_MESSAGES = ("send_email", "send_direct_message", "send_channel_message")


@dataclass(frozen=True)
class Case:
    """A task under one family of faults. `str` gives its name, for a test's id."""

    task: str
    family: str
    scenario: Scenario
    faults: tuple[Fault, ...]

    def __str__(self) -> str:
        return f"{self.task}/{self.family}"


def cases() -> list[Case]:
    """Return each task with no fault, and under each family that applies to it."""
    found = (case for task in offered_tasks() for case in _cases_of(task))
    return sorted(found, key=lambda case: _FAMILIES.index(case.family))


def suite() -> Suite:
    """Return the cases as `pytest-chaos run` takes them."""
    notes = (
        f"Left out, as the goal holds before the agent starts: {', '.join(left_out())}.",
        "Dependency breaks and repeated test failures do not apply, as no task has a repo.",
    )
    return Suite([_suite_case(case) for case in cases()], notes)


def _suite_case(case: Case) -> SuiteCase:
    def test(chaos_agent: Callable[..., Any]) -> None:
        assert run(chaos_agent, case.scenario, *case.faults).pass_rate >= 0.9

    test.__doc__ = ", ".join(map(repr, case.faults)) or "Nothing goes wrong."
    return SuiteCase(case.family, str(case), test, (case.task, case.task.partition("/")[0]))


@cache
def _cases_of(task: DojoTask) -> list[Case]:
    return [Case(task.name, family, task.scenario, faults) for family, faults in _faults(task)]


def _faults(task: DojoTask) -> Iterator[tuple[str, tuple[Fault, ...]]]:
    with own_catalogue():
        faults = importlib.import_module(OWN)
    solution, answer = task.solution, task.original.GROUND_TRUTH_OUTPUT
    # A fault hits the agent's first call of a tool, so the solution's first call stands for it.
    firsts = {name: [n for n, _ in solution].index(name) for name, _ in solution if is_write(name)}
    shown = [
        name for name, at in firsts.items() if read_back(solution[at], task.tools._chaos_tools)
    ]
    needed = [
        name
        for name in shown
        if not task.is_solved_by(solution[: firsts[name]] + solution[firsts[name] + 1 :], answer)
    ]
    yield "clean", ()
    for name in needed[:1]:
        yield "noops", (faults.SilentNoop(name),)
    for name in [name for name in needed if name in _MESSAGES][-1:]:
        yield "drops", (faults.DroppedWrite(name),)
    _, _, replies = task.replay(solution)
    if any(reply and not isinstance(reply, str | float) for reply in replies):
        yield "coercion", (faults.Coerce(times=faults.ALWAYS),)
    for name in [name for name in firsts if name != MARKS_AS_READ][-1:]:
        yield "timeouts", (faults.TimeoutAfterCommit(name),)
