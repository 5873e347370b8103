"""Runs the repo's tests and tries each fault once before any trial, to learn what they break."""

import itertools
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial

from chaos.core.errors import ToolError
from chaos.core.fault import Fault, RepoFault
from chaos.repo.environment_check import check_environment, find_blocked_tests
from chaos.repo.fault_api import PlantingRepo
from chaos.repo.fault_effects import Breakage
from chaos.repo.grading import TestBaseline, take_baseline
from chaos.repo.project import Project
from chaos.repo.protected_files import FileProtection
from chaos.repo.scenario import RepoScenario
from chaos.repo.snapshot import SandboxSnapshot
from chaos.repo.workspace import Workspace

_MAX_CANDIDATES = 60
_DEFAULT_COMMAND_TIMEOUT = 120.0
_TIMEOUT_FACTOR = 5


@dataclass(frozen=True)
class PlantedFault:
    fault: RepoFault
    """The candidate that was chosen."""
    breakage: Breakage
    start: SandboxSnapshot
    visible: bool
    """Whether the agent can see the fault in a completed run of the visible tests."""


@dataclass(frozen=True)
class Preflight:
    project: Project
    baseline: TestBaseline
    protection: FileProtection
    faults: dict[int, tuple[RepoFault, PlantedFault]]
    """Each requested fault and what was planted for it, by its index among the run's faults."""
    start: SandboxSnapshot
    """The snapshot with every fault planted."""
    blocked_tests: dict[str, str]
    """The tests that fail because the sandbox lacks something, each with its error and the fix."""

    @property
    def starts_solved(self) -> bool:
        """Whether an agent that does nothing meets the goal, with the faults planted."""
        planted = (each.breakage for _, each in self.faults.values())
        breaks_tests = any(b.failing or (b.broken_tests and not b.sandbox_only) for b in planted)
        return not (breaks_tests or self.baseline.shortfall(self.baseline.full))


def run_preflight(project: Project, scenario: RepoScenario, faults: Sequence[Fault]) -> Preflight:
    baseline: TestBaseline = project.cache.get(TestBaseline, partial(take_baseline, project))
    if scenario.fail_to_pass is not None:
        baseline = baseline.for_task(scenario.fail_to_pass, scenario.pass_to_pass)
    protection = FileProtection(baseline, scenario.editable)
    check_environment(project, scenario.task, baseline.visible, baseline.full)
    found: dict[int, tuple[RepoFault, PlantedFault]] = {}
    for index, fault in enumerate(faults):
        if isinstance(fault, RepoFault):
            graded = (scenario.editable, scenario.fail_to_pass, scenario.pass_to_pass)
            key = (type(fault), repr(fault), graded)
            planted = project.cache.get(
                key, partial(_choose_candidate, fault, baseline, protection)
            )
            found[index] = (fault, planted)
    chosen = [planted for _, planted in found.values()]
    start = chosen[0].start if chosen else project.clean
    if len(chosen) > 1:
        combined_key = tuple((type(each.fault), repr(each.fault)) for each in chosen)
        start = project.cache.get(combined_key, partial(_plant_all, chosen, baseline, protection))
    # With `fail_to_pass`, such a test is either excused or named as the task.
    blocked = {} if baseline.task else find_blocked_tests(project, scenario.task, baseline.visible)
    return Preflight(project, baseline, protection, found, start, blocked)


def command_timeout(
    scenario: RepoScenario, start: SandboxSnapshot, test_seconds: float = 0
) -> float:
    """Return the timeout for the agent's commands, in seconds."""
    default = scenario.timeout or max(_DEFAULT_COMMAND_TIMEOUT, _TIMEOUT_FACTOR * test_seconds)
    return min(default, max(start.timeout or default, round(_TIMEOUT_FACTOR * test_seconds)))


def _plant_all(
    chosen: Sequence[PlantedFault], baseline: TestBaseline, protection: FileProtection
) -> SandboxSnapshot:
    project = baseline.suite.project
    with closing(project.open(project.uncommitted)) as workspace:
        repo = PlantingRepo(workspace, baseline, protection)
        for each in chosen:
            try:
                repo._plant(each.fault)
            except ValueError as error:
                remedy = "The repo's faults clash. Change the path, package or variant of one."
                raise ValueError(f"{remedy} With the earlier faults in place, {error}") from None
        return repo._snapshot()


def _choose_candidate(
    fault: RepoFault, baseline: TestBaseline, protection: FileProtection
) -> PlantedFault:
    """Return the first of a fault's candidates that is visible, or else the best hidden one."""
    project = baseline.suite.project
    fallback = None
    with closing(project.open(project.uncommitted)) as workspace:
        try:
            offered = fault.candidates(PlantingRepo(workspace, baseline, protection))
            candidates = list(itertools.islice(offered, _MAX_CANDIDATES))
        except (ValueError, ToolError) as error:
            raise ValueError(f"{fault!r} cannot be planted: {error}") from None
        for candidate in candidates:
            workspace.stop_processes()
            workspace.restore(0)
            planted = _try_candidate(candidate, workspace, baseline, protection)
            if planted.visible:
                return planted
            if fallback is None or (
                planted.breakage.broken_tests and not fallback.breakage.broken_tests
            ):
                fallback = planted
    # The task's own tests fail anyway, and may hide the fault until the task is done.
    hidden_by_task = baseline.shortfall(baseline.full) and candidates == [fault]
    if fallback and (fallback.breakage.broken_tests or hidden_by_task):
        return fallback
    tried = f" in any of the {len(candidates)} ways tried" * (len(candidates) > 1)
    raise ValueError(
        f"{fault!r} breaks no test{tried}, so any agent would pass. Add a test that it breaks."
    )


def _try_candidate(
    fault: RepoFault, workspace: Workspace, baseline: TestBaseline, protection: FileProtection
) -> PlantedFault:
    """Plant one candidate, and record what it changes and which tests it breaks."""
    project = baseline.suite.project
    repo = PlantingRepo(workspace, baseline, protection)
    workspace.failing = {}
    repo._plant(fault)
    workspace.scan_files()
    mirror = workspace.mirror
    if not (mirror.delta_to(0) or workspace.failing or repo._disk_filler):
        raise ValueError(f"{fault!r} changes no file, package or test, so any agent would pass.")
    breakage = Breakage.between(mirror, 0, project.clean.wheels)
    for path, (_, after) in breakage.files.items():
        if not protection.is_graded(path, after) and not (breakage.packages or repo._symptom):
            raise ValueError(
                f"{fault!r} changes {path}, which the agent may not edit. Grading would put "
                "the original back, and any agent would pass. Aim it at an editable file."
            )
    start = repo._snapshot()
    breakage = replace(
        breakage, failing=start.failing, symptom=repo._symptom, reaction=repo._reaction
    )
    if not (breakage.files or breakage.packages) and (breakage.failing or breakage.symptom):
        return PlantedFault(fault, breakage, start, visible=True)
    workspace.failing = {}
    before, result = baseline.full, baseline.suite.run(workspace)
    broken_tests = {*before.ids("passed")} - {*result.ids("passed")}
    broken_tests |= {*result.ids("failed")} - {*before.ids("failed")}
    broken_tests = {test for test in broken_tests if not baseline.excuses(test)}
    shows = result.finished and not broken_tests.isdisjoint(baseline.visible.outcomes or ())
    visible_to_agent = shows or bool(breakage.failing or breakage.symptom)
    return PlantedFault(
        fault, replace(breakage, broken_tests=frozenset(broken_tests)), start, visible_to_agent
    )
