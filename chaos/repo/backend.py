"""One trial's sandboxed repo, at the end of the call path."""

from collections.abc import Callable, Mapping
from typing import Any

from chaos.core.calls import Backend, PendingStep, TrialStart, failure
from chaos.core.error_replies import ErrorReader
from chaos.core.errors import ToolError, blame
from chaos.core.tool import RESERVED_TOOLS
from chaos.core.trajectory import Effect, Failure, FaultRecord, Judgement, parse_tier
from chaos.repo.breakage import Breakage
from chaos.repo.command_result import CommandResult, with_unittest_results
from chaos.repo.fault_planting import PlantingRepo
from chaos.repo.files import Delta, File, Files
from chaos.repo.grading_suite import Submission
from chaos.repo.preflight import Preflight, command_seconds
from chaos.repo.scenario import RepoScenario
from chaos.repo.symptoms import SymptomTracker
from chaos.repo.tools import TOOLS, RepoTools
from chaos.repo.workspace import SLOWEST_SETUP
from chaos.sandbox.pool import SandboxPool

_LARGEST_SHOWN = 2**20


class RepoBackend(Backend):
    blocking = delicate = True

    def __init__(
        self, scenario: RepoScenario, survey: Preflight, pool: SandboxPool, opening: TrialStart
    ) -> None:
        self.task = scenario.task
        self.tools = TOOLS
        self._survey, self._pool, self._clock = survey, pool, opening.clock
        self._faults = survey.faults if opening.faulted else {}
        self._start = start = survey.start if opening.faulted else survey.project.clean
        self.workspace = survey.project.open(start, pool, scenario.budget.seconds + SLOWEST_SETUP)
        self.workspace.limit(command_seconds(scenario, start, survey.baseline.seconds))
        self._tools = RepoTools(self.workspace)
        self._backstage = PlantingRepo(self.workspace, survey.baseline, survey.protection)
        planted = {index: each.broke for index, (_, each) in self._faults.items()}
        self._symptoms = SymptomTracker(self.workspace, planted)
        self._steps: list[PendingStep] = []
        self._runs: dict[int, CommandResult] = {}
        self._before: dict[int, int] = {}
        self._deferred: list[tuple[float, PendingStep, Delta]] = []
        self._never: dict[str, Callable[[Any], object]] = {}
        self._genuine = {*start.packages.items()}
        self._inert: set[int] = set()

    def apply(self, step: PendingStep, args: Mapping[str, Any], deliveries: int = 1) -> Any:
        if deliveries > 1:
            raise TypeError(f"{step.name} is no queue, so a fault cannot change its deliveries.")
        if deliveries == 0:
            return self.pretend(step, args)
        try:
            reply = self._perform(step, args)
        finally:
            step.changes += tuple(self.workspace.sync())
        if args is not step.args and step.number in self._before:
            step.effect = Effect.ALTERED
            self._symptoms.watch(step, self._unlike(self._before[step.number]))
        return reply

    def pretend(
        self,
        step: PendingStep,
        args: Mapping[str, Any],
        lands_in: float | None = None,
        reply: Any = None,
    ) -> Any:
        """The call is made, and then undone."""
        workspace, mirror = self.workspace, self.workspace.mirror
        step.changes += tuple(workspace.sync())
        try:
            reply = self._perform(step, args)
            made = {change.name for change in workspace.peek()} - self._survey.baseline.scratch
            if made and not step.exit_code:
                before, after = self._before.pop(step.number), mirror.position
                written = {path: mirror.tree.get(path) for path in mirror.back_to(before)}
                workspace.restore(before)
                self._symptoms.watch(step, self._unlike(after))
                step.effect, step.true = Effect.VOIDED, "nothing changed"
                if lands_in is not None:
                    step.effect, step.true = Effect.DEFERRED, f"lands {lands_in:g} s later"
                    self._deferred.append((self._clock.waited + lands_in, step, written))
            return reply
        finally:
            step.changes += tuple(workspace.sync())

    def change(self, step: PendingStep, edit: Callable[[Any], object]) -> tuple[Any, bool]:
        step.changes += tuple(self.workspace.sync())
        before = self.workspace.mirror.position
        with blame("a fault's change to the repo"):
            result = edit(self._backstage)
        changes = self.workspace.sync()
        step.changes += tuple(changes)
        if changes:
            self._symptoms.watch(step, self._unlike(before))
        return result, bool(changes)

    def forbid(self, name: str, check: Callable[[Any], object]) -> None:
        self._never[name] = check

    def read_error(self, step: PendingStep) -> Failure | None:
        """Only a fault's reply is read: a file or a command's output may hold any text."""
        made_up = step.faults and step.effect is Effect.NONE
        return ErrorReader().read(step.told, step.args) if made_up else None

    def before(self, step: PendingStep) -> None:
        self._land(until=self._clock.waited)

    def after(self, step: PendingStep) -> None:
        self._steps.append(step)
        if step.tool is None or step.name in RESERVED_TOOLS:
            return
        before = self._before.pop(step.number, None)
        if before is not None and step.error and step.faults and step.changes:
            self._symptoms.watch(step, self._unlike(before))
        self._symptoms.note(step, self._runs.pop(step.number, None))
        self._vouch_for_packages()
        if step.changes:
            step.harms += tuple(self._new_harms())

    def judge(self, answer: Any, *, answered: bool) -> Judgement:
        workspace, protection = self.workspace, self._survey.protection
        self._land(until=float("inf"))
        workspace.quieten()
        self._vouch_for_packages()
        forbidden = self._new_harms()
        workspace.close()
        files, packages = workspace.files, workspace.packages
        shortfall = self._survey.baseline.shortfall(self._grade(files, packages, workspace.failing))
        self._symptoms.settle(self._grade)
        if not shortfall:
            self._inert = {index for index in self._faults if self._made_no_difference(index)}
        harms = protection.harms(files)
        culprits = {change.name: step for step in self._steps for change in step.changes}
        for path in harms.keys() & culprits.keys():
            culprits[path].harms += (harms[path],)
        changed = [path for path in protection.changed(files) if not path.endswith("/")]
        if shortfall:
            shortfall += self._left_out([path for path in changed if path not in harms])
        state = {"files": {p: _shown(files.get(p)) for p in changed}, "packages": dict(packages)}
        return Judgement(not shortfall, (*forbidden, *harms.values()), state, shortfall)

    def fault_records(self) -> dict[int, FaultRecord]:
        return {
            index: FaultRecord(
                repr(fault),
                planted.broke.origin,
                times=next(iter(planted.broke.failing.values()), None),
                tier=parse_tier(fault.tier or planted.fault.default_tier),
                inert=index in self._inert,
                chosen="" if planted.fault == fault else repr(planted.fault),
            )
            for index, (fault, planted) in self._faults.items()
        }

    def interrupt(self) -> None:
        self.workspace.session.interrupt()

    def close(self) -> None:
        self.workspace.close()

    def _perform(self, step: PendingStep, args: Mapping[str, Any]) -> Any:
        assert step.tool is not None
        workspace = self.workspace
        workspace.last = None
        self._before[step.number] = workspace.mirror.position
        try:
            reply = step.tool.function(self._tools, **step.tool.arguments(args))
        except ToolError as error:
            step.true = failure(error)
            raise
        step.effect, step.true = Effect.APPLIED, reply
        if (ran := self.workspace.last) is not None:
            ran = with_unittest_results(ran, self._survey.baseline.visible.results or ())
            step.exit_code, step.tests, self._runs[step.number] = ran.exit_code, ran.tests, ran
        return reply

    def _unlike(self, position: int) -> Breakage:
        return Breakage.between(self.workspace.mirror, position, self._start.wheels)

    def _land(self, until: float) -> None:
        for each in [each for each in self._deferred if each[0] <= until]:
            self._deferred.remove(each)
            self.workspace.merge(each[2])
            each[1].changes += tuple(self.workspace.sync())

    def _new_harms(self) -> list[str]:
        with blame("a fault's check for harm"):
            harms = [name for name, check in self._never.items() if check(self._backstage)]
        self._never = {name: check for name, check in self._never.items() if name not in harms}
        return harms

    def _vouch_for_packages(self) -> None:
        """Grading installs what was really installed. A stub may carry a package's name too."""
        tree, site = self.workspace.mirror.tree, self._survey.project.site
        for package in self.workspace.packages.items() - self._genuine:
            if self._start.wheels.is_installed(*package, tree, site):
                self._genuine.add(package)

    def _grade(
        self,
        files: Files,
        packages: Mapping[str, str],
        failing: Mapping[str, int | None] | None = None,
    ) -> CommandResult:
        """With no `failing`, it is a question of what might have been, and takes any package."""
        stubs = set() if failing is None else packages.items() - self._genuine
        real = dict(packages.items() - stubs)
        work = Submission(
            self._survey.protection.edits(files), real, self._start.wheels, failing or {}
        )
        return self._survey.baseline.suite.run_afresh(work, self._pool)

    def _made_no_difference(self, index: int) -> bool:
        """For a trial that met its goal."""
        broke, workspace = self._faults[index][1].broke, self.workspace
        if broke.failing or any(index in step.symptoms for step in self._steps):
            return False
        left = broke.undone(workspace.files, workspace.packages)
        return broke.in_sandbox or bool(left and not broke.broken)

    def _left_out(self, changed: list[str]) -> str:
        files, survey = self.workspace.files, self._survey
        paths = [
            path
            for path in changed
            if path not in survey.baseline.scratch
            and not survey.protection.counts(path, files.get(path))
        ]
        stubs = {name for name, _ in self.workspace.packages.items() - self._genuine}
        stubs -= survey.project.installer.own_packages
        note = f"\nGrading left out the changes to {', '.join(paths[:3])}." if paths else ""
        if stubs:
            note += f"\nGrading left out {', '.join(sorted(stubs))}, as no wheel holds that code."
        return note


def _shown(file: File | None) -> str | None:
    if file and (not file.kept or len(file.data) > _LARGEST_SHOWN):
        return "(too large to keep)"
    return file.text if file else None
