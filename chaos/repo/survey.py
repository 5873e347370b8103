"""Trying the repo and each fault once before any trial, to learn what they do."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass

from chaos.core.fault import Fault, RepoFault
from chaos.repo.breaks import Break
from chaos.repo.grading import Baseline, take_baseline
from chaos.repo.planting import Planting, plant
from chaos.repo.project import Project
from chaos.repo.protection import Protection
from chaos.repo.scenario import RepoScenario
from chaos.repo.workspace import Workspace


@dataclass(frozen=True)
class Survey:
    project: Project
    baseline: Baseline
    protection: Protection
    faults: dict[int, tuple[RepoFault, Break]]
    """By their place in the run."""


def survey(project: Project, scenario: RepoScenario, faults: Sequence[Fault]) -> Survey:
    if Baseline not in project.learnt:
        project.learnt[Baseline] = take_baseline(project)
    baseline: Baseline = project.learnt[Baseline]
    protection = Protection(
        project.files,
        scenario.editable,
        collected=baseline.suite.paths,
        modules=baseline.visible.modules,
        scratch=baseline.scratch,
    )
    found = {}
    for index, fault in enumerate(faults):
        if not isinstance(fault, RepoFault):
            continue
        key = (type(fault), repr(fault))
        if key not in project.learnt:
            project.learnt[key] = _choose(fault, project, baseline)
        found[index] = (fault, project.learnt[key])
        for path, (_, after) in project.learnt[key].files.items():
            if not protection.counts(path, after):
                raise ValueError(
                    f"{fault!r} changes {path}, which the agent may not edit. Grading would put "
                    "the original back, and any agent would pass. Aim it at an editable file."
                )
    return Survey(project, baseline, protection, found)


def _choose(fault: RepoFault, project: Project, baseline: Baseline) -> Break:
    tried: list[Break] = []
    with ExitStack() as stack:
        workspace = stack.enter_context(closing(project.open()))
        try:
            candidates = list(fault.candidates(Planting(workspace, baseline)))
        except ValueError as error:
            raise ValueError(f"{fault!r} cannot be planted: {error}") from None
        for candidate in candidates:
            if tried:
                workspace.close()
                workspace = stack.enter_context(closing(project.open()))
            tried.append(found := _try(candidate, workspace, baseline))
            if found.broken or found.failing:
                return found
    # The tests that the task is about fail anyway, and may be hiding it until the task is done.
    if tried and baseline.shortfall(baseline.whole):
        return tried[0]
    raise ValueError(
        f"{fault!r} breaks no test, so any agent would pass. Add a test that it breaks."
    )


def _try(fault: RepoFault, workspace: Workspace, baseline: Baseline) -> Break:
    project, packages = baseline.suite.project, workspace.packages
    plant(fault, workspace, baseline)
    changes = workspace.sync()
    if not (changes or workspace.failing):
        raise ValueError(f"{fault!r} changes no file, package or test, so any agent would pass.")
    paths = [change.name for change in changes if change.kind == "file"]
    names = [change.name for change in changes if change.kind == "package"]
    failing, workspace.failing = workspace.failing, {}
    broken: set[str] = set()
    if changes:
        before, after = baseline.whole, baseline.suite.run(workspace)
        broken = {*before.ids("passed")} - {*after.ids("passed")}
        broken |= {*after.ids("failed")} - {*before.ids("failed")}
    return Break(
        planted=fault,
        files={path: (project.files.get(path), workspace.files.get(path)) for path in paths},
        packages={name: packages.get(name) for name in names},
        modules=frozenset(module for name in names for module in project.wheels.modules(name)),
        failing=failing,
        broken=frozenset(broken),
    )
