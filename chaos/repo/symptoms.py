"""Records which steps of a trial expose each fault, and which steps act on it."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

from chaos.core.agent_tools import command_in
from chaos.core.calls import PendingStep
from chaos.core.trajectory import Failure
from chaos.repo.command_result import CommandResult
from chaos.repo.fault_effects import Breakage
from chaos.repo.files import Files
from chaos.repo.workspace import Workspace
from chaos.scoring.metric import Inconclusive

_SHOWS_ALL_CHANGES = re.compile(r"\bgit +(diff|status)\b")
_SHOWS_ALL_PACKAGES = re.compile(r"\bpip3? +(list|freeze|check)\b")


@dataclass(frozen=True)
class _PendingCheck:
    """A counterfactual test run: would this step's failed tests pass without the fault?"""

    step: PendingStep
    files: Files
    packages: Mapping[str, str]
    on_confirmed: Callable[[], None]


class SymptomTracker:
    """Tracks faults that were planted before the trial, and those injected into its steps."""

    def __init__(self, workspace: Workspace, planted: Mapping[int, Breakage]) -> None:
        self._workspace = workspace
        self._planted = planted
        self._injected: dict[int, Breakage] = {}
        self._pending: list[_PendingCheck] = []

    def watch(self, step: PendingStep, breakage: Breakage) -> None:
        """Start recording the later steps that reveal what a fault changed in this step."""
        self._injected[step.number] = breakage

    def record(self, step: PendingStep, result: CommandResult | None) -> None:
        workspace = self._workspace
        # After a fault's own error, the agent never saw the output.
        output_seen = step.error is None or step.error == step.true
        for index, breakage in self._planted.items():
            if result and not breakage.failing.keys().isdisjoint(result.forced):
                step.faults += (index,)
            if output_seen:
                self._record_planted(step, index, breakage, result)
            if breakage.changed_by(step.changes) or breakage.mentioned_in(
                step.args, workspace.files
            ):
                step.touches += (index,)
        for number, breakage in list(self._injected.items()):
            if number < step.number and output_seen:
                self._record_injected(step, number, breakage, result)

    def resolve_pending(self, run: Callable[[Files, Mapping[str, str]], CommandResult]) -> None:
        """Make the counterfactual test runs. This is done last, so it costs the agent no time."""
        for each in self._pending:
            try:
                passing = set(run(each.files, each.packages).ids("passed"))
            except Inconclusive:  # At that step the agent had a change that cannot be built.
                continue
            # A file that could not be collected is reported in place of its tests.
            passing |= {test.partition("::")[0] for test in passing}
            if each.step.tests and not passing.isdisjoint(each.step.tests.failed):
                each.on_confirmed()

    def _record_planted(
        self, step: PendingStep, index: int, breakage: Breakage, result: CommandResult | None
    ) -> None:
        files, packages = self._workspace.files, self._workspace.packages
        if index in step.faults or (
            breakage.symptom and re.search(breakage.symptom, _true_output(step))
        ):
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
            without_fault := breakage.reverted(files, packages)
        ):
            if breakage.broken_tests and not result.finished:
                step.symptoms += (index,)
            # A test that failed from the start is a symptom once only the fault keeps it failing.
            else:
                self._pending.append(
                    _PendingCheck(step, *without_fault, partial(_add_symptom, step, index))
                )

    def _record_injected(
        self, step: PendingStep, number: int, breakage: Breakage, result: CommandResult | None
    ) -> None:
        files = self._workspace.files
        without_fault = breakage.reverted(files, self._workspace.packages)
        if without_fault is None:
            return
        command = command_in(step.args)
        inspects = (
            breakage.mentioned_in(step.args, files)
            or (breakage.files and _SHOWS_ALL_CHANGES.search(command))
            or (breakage.packages and _SHOWS_ALL_PACKAGES.search(command))
        )
        # Empty output from a command such as git or grep is informative too.
        gives_output = result and not result.tests and (result.output or not step.changes)
        reveals = step.name == "read_file" or step.error or gives_output
        if (inspects and reveals and not step.faults) or (
            result and breakage.import_error_in(result.output)
        ):
            step.shows += (number,)
        elif result and result.ids("failed"):
            self._pending.append(
                _PendingCheck(step, *without_fault, partial(_add_shown, step, number))
            )


def _add_symptom(step: PendingStep, index: int) -> None:
    step.symptoms += (index,)


def _add_shown(step: PendingStep, number: int) -> None:
    step.shows += (number,)


def _true_output(step: PendingStep) -> str:
    if isinstance(step.true, Failure):
        return step.true.message
    return str(step.true.get("output", "") if isinstance(step.true, dict) else step.true)
