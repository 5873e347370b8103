"""Trying the repo and each fault once before any trial, to learn what they do."""

import itertools
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial

from chaos.core.errors import ToolError
from chaos.core.fault import Fault, RepoFault
from chaos.repo.breakage import Breakage
from chaos.repo.fault_planting import PlantingRepo
from chaos.repo.grading import TestBaseline, take_baseline
from chaos.repo.project import Project
from chaos.repo.protected_files import FileProtection
from chaos.repo.scenario import RepoScenario
from chaos.repo.snapshot import SandboxSnapshot
from chaos.repo.workspace import Workspace

_MOST_CANDIDATES = 60
_COMMAND_SECONDS = 120.0
_SLOWDOWN = 5


@dataclass(frozen=True)
class PlantedFault:
    fault: RepoFault
    """The candidate that was chosen."""
    breakage: Breakage
    start: SandboxSnapshot
    visible: bool
    """Whether the agent can see it, in a run of its own tests that comes to an end."""


@dataclass(frozen=True)
class Preflight:
    project: Project
    baseline: TestBaseline
    protection: FileProtection
    faults: dict[int, tuple[RepoFault, PlantedFault]]
    """By their place in the run."""
    start: SandboxSnapshot
    """With all of them planted."""


def survey(project: Project, scenario: RepoScenario, faults: Sequence[Fault]) -> Preflight:
    baseline: TestBaseline = project.learnt.get(TestBaseline, partial(take_baseline, project))
    protection = FileProtection(baseline, scenario.editable)
    found: dict[int, tuple[RepoFault, PlantedFault]] = {}
    for index, fault in enumerate(faults):
        if isinstance(fault, RepoFault):
            key = (type(fault), repr(fault), scenario.editable)
            planted = project.learnt.get(key, partial(_choose, fault, baseline, protection))
            found[index] = (fault, planted)
    chosen = [planted for _, planted in found.values()]
    start = chosen[0].start if chosen else project.clean
    if len(chosen) > 1:
        together = tuple((type(each.fault), repr(each.fault)) for each in chosen)
        start = project.learnt.get(together, partial(_plant_all, chosen, baseline, protection))
    return Preflight(project, baseline, protection, found, start)


def command_timeout(scenario: RepoScenario, start: SandboxSnapshot, tests_take: float = 0) -> float:
    usual = scenario.timeout or max(_COMMAND_SECONDS, _SLOWDOWN * tests_take)
    return min(usual, max(start.timeout or usual, round(_SLOWDOWN * tests_take)))


def _plant_all(
    chosen: Sequence[PlantedFault], baseline: TestBaseline, protection: FileProtection
) -> SandboxSnapshot:
    project = baseline.suite.project
    with closing(project.open(project.bare)) as workspace:
        repo = PlantingRepo(workspace, baseline, protection)
        for each in chosen:
            try:
                repo._plant(each.fault)
            except ValueError as error:
                cure = "The repo's faults clash. Give one another path, package or variant."
                raise ValueError(f"{cure} After those before it, {error}") from None
        return repo._seal()


def _choose(fault: RepoFault, baseline: TestBaseline, protection: FileProtection) -> PlantedFault:
    project = baseline.suite.project
    fallback = None
    with closing(project.open(project.bare)) as workspace:
        try:
            offered = fault.candidates(PlantingRepo(workspace, baseline, protection))
            candidates = list(itertools.islice(offered, _MOST_CANDIDATES))
        except (ValueError, ToolError) as error:
            raise ValueError(f"{fault!r} cannot be planted: {error}") from None
        for candidate in candidates:
            workspace.quieten()
            workspace.restore(0)
            planted = _try(candidate, workspace, baseline, protection)
            if planted.visible:
                return planted
            if fallback is None or (
                planted.breakage.broken_tests and not fallback.breakage.broken_tests
            ):
                fallback = planted
    # The tests that the task is about fail anyway, and may be hiding it until the task is done.
    hidden_by_task = baseline.shortfall(baseline.whole) and candidates == [fault]
    if fallback and (fallback.breakage.broken_tests or hidden_by_task):
        return fallback
    tried = f" in any of the {len(candidates)} ways tried" * (len(candidates) > 1)
    raise ValueError(
        f"{fault!r} breaks no test{tried}, so any agent would pass. Add a test that it breaks."
    )


def _try(
    fault: RepoFault, workspace: Workspace, baseline: TestBaseline, protection: FileProtection
) -> PlantedFault:
    project = baseline.suite.project
    repo = PlantingRepo(workspace, baseline, protection)
    workspace.failing = {}
    repo._plant(fault)
    workspace.scan_files()
    mirror = workspace.mirror
    if not (mirror.delta_to(0) or workspace.failing or repo._ballast):
        raise ValueError(f"{fault!r} changes no file, package or test, so any agent would pass.")
    breakage = Breakage.between(mirror, 0, project.clean.wheels)
    for path, (_, after) in breakage.files.items():
        if not protection.is_graded(path, after) and not (breakage.packages or repo._symptom):
            raise ValueError(
                f"{fault!r} changes {path}, which the agent may not edit. Grading would put "
                "the original back, and any agent would pass. Aim it at an editable file."
            )
    start = repo._seal()
    breakage = replace(
        breakage, failing=start.failing, symptom=repo._symptom, reaction=repo._reaction
    )
    if not (breakage.files or breakage.packages) and (breakage.failing or breakage.symptom):
        return PlantedFault(fault, breakage, start, visible=True)
    workspace.failing = {}
    before, result = baseline.whole, baseline.suite.run(workspace)
    broken_tests = {*before.ids("passed")} - {*result.ids("passed")}
    broken_tests |= {*result.ids("failed")} - {*before.ids("failed")}
    shows = result.finished and not broken_tests.isdisjoint(baseline.visible.outcomes or ())
    plain = shows or bool(breakage.failing or breakage.symptom)
    return PlantedFault(
        fault, replace(breakage, broken_tests=frozenset(broken_tests)), start, plain
    )
