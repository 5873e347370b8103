"""Noting in which of a trial's steps each fault shows, and in which the agent turns to it."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

from chaos.core.calls import PendingStep
from chaos.core.trajectory import Failure
from chaos.repo.breakage import Breakage
from chaos.repo.command_result import CommandResult
from chaos.repo.files import Files
from chaos.repo.workspace import Workspace

_SHOWS_ALL_CHANGES = re.compile(r"\bgit +(diff|status)\b")
_SHOWS_ALL_PACKAGES = re.compile(r"\bpip3? +(list|freeze|check)\b")


@dataclass(frozen=True)
class _Question:
    """Would the tests that failed in this step have passed in this other repo?"""

    step: PendingStep
    files: Files
    packages: Mapping[str, str]
    if_so: Callable[[], None]


class SymptomTracker:
    def __init__(self, workspace: Workspace, planted: Mapping[int, Breakage]) -> None:
        self._workspace = workspace
        self._planted = planted
        self._unseen: dict[int, Breakage] = {}
        self._questions: list[_Question] = []

    def watch(self, step: PendingStep, breakage: Breakage) -> None:
        """From now on, note the steps that give away what a fault did in this one."""
        self._unseen[step.number] = breakage

    def record(self, step: PendingStep, result: CommandResult | None) -> None:
        workspace = self._workspace
        # After a fault's own error, the agent never saw the output.
        seen = step.error is None or step.error == step.true
        for index, breakage in self._planted.items():
            if result and not breakage.failing.keys().isdisjoint(result.forced):
                step.faults += (index,)
            if seen:
                self._note_planted(step, index, breakage, result)
            if breakage.changed_by(step.changes) or breakage.mentioned_in(
                step.args, workspace.files
            ):
                step.touches += (index,)
        for number, breakage in list(self._unseen.items()):
            if number < step.number and seen:
                self._note_unseen(step, number, breakage, result)

    def resolve_pending(self, run: Callable[[Files, Mapping[str, str]], CommandResult]) -> None:
        """This takes test runs, so it is left to the end, where it costs the agent no time."""
        for each in self._questions:
            passing = set(run(each.files, each.packages).ids("passed"))
            # A file that could not be collected stands for its tests.
            passing |= {test.partition("::")[0] for test in passing}
            if each.step.tests and not passing.isdisjoint(each.step.tests.failed):
                each.if_so()

    def _note_planted(
        self, step: PendingStep, index: int, breakage: Breakage, result: CommandResult | None
    ) -> None:
        files, packages = self._workspace.files, self._workspace.packages
        if index in step.faults or (breakage.symptom and re.search(breakage.symptom, _said(step))):
            step.symptoms += (index,)
        elif result is None or (breakage.packages and breakage.packages_restored(packages)):
            return
        elif breakage.sandbox_only:
            step.symptoms += (index,) * (not breakage.broken_tests.isdisjoint(result.ids("failed")))
        elif not breakage.broken_tests.isdisjoint(result.ids("failed")) or breakage.import_error_in(
            result.output
        ):
            step.symptoms += (index,)
        elif (result.ids("failed") or not result.finished) and (
            other := breakage.reverted(files, packages)
        ):
            if breakage.broken_tests and not result.finished:
                step.symptoms += (index,)
            else:  # A test that failed from the start is one once only the fault keeps it failing.
                self._questions.append(_Question(step, *other, partial(_note_symptom, step, index)))

    def _note_unseen(
        self, step: PendingStep, number: int, breakage: Breakage, result: CommandResult | None
    ) -> None:
        files = self._workspace.files
        other = breakage.reverted(files, self._workspace.packages)
        if other is None:
            return
        command = str(step.args.get("command", ""))
        looks = (
            breakage.mentioned_in(step.args, files)
            or (breakage.files and _SHOWS_ALL_CHANGES.search(command))
            or (breakage.packages and _SHOWS_ALL_PACKAGES.search(command))
        )
        # To git, grep and their like, silence is an answer too.
        prints = result and not result.tests and (result.output or not step.changes)
        answers = step.name == "read_file" or step.error or prints
        if (looks and answers and not step.faults) or (
            result and breakage.import_error_in(result.output)
        ):
            step.shows += (number,)
        elif result and result.ids("failed"):
            self._questions.append(_Question(step, *other, partial(_note_shown, step, number)))


def _note_symptom(step: PendingStep, index: int) -> None:
    step.symptoms += (index,)


def _note_shown(step: PendingStep, number: int) -> None:
    step.shows += (number,)


def _said(step: PendingStep) -> str:
    if isinstance(step.true, Failure):
        return step.true.message
    return str(step.true.get("output", "") if isinstance(step.true, dict) else step.true)
