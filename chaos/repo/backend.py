"""The backend of a repo trial: it runs tool calls in a sandbox and grades the result."""

from collections.abc import Callable, Mapping
from typing import Any

from chaos.core.backend import Backend, TrialStart
from chaos.core.calls import PendingStep, failure
from chaos.core.error_replies import ErrorReader
from chaos.core.errors import ToolError, blame
from chaos.core.tool import RESERVED_TOOLS
from chaos.core.trajectory import LOST, Effect, Failure, FaultRecord, Judgement, parse_tier
from chaos.repo.command_result import CommandResult, with_unittest_results
from chaos.repo.fault_api import PlantingRepo
from chaos.repo.fault_effects import Breakage
from chaos.repo.files import Delta, File, Files
from chaos.repo.grading_suite import Submission
from chaos.repo.preflight import Preflight, command_timeout
from chaos.repo.scenario import RepoScenario
from chaos.repo.symptoms import SymptomTracker
from chaos.repo.tools import TOOLS, RepoTools
from chaos.repo.workspace import SETUP_TIMEOUT
from chaos.sandbox.warm_pool import SandboxPool
from chaos.scoring.metric import Inconclusive

_MAX_RECORDED_BYTES = 2**20
_NOT_BUILT = CommandResult(1, "", {"the build of the extension": "failed"}, finished=False)


class RepoBackend(Backend):
    """Runs one trial's tool calls in its own sandboxed copy of the repo."""

    blocking = uninterruptible = True

    def __init__(
        self,
        scenario: RepoScenario,
        preflight: Preflight,
        pool: SandboxPool,
        trial_start: TrialStart,
    ) -> None:
        self.task = scenario.task
        self.tools = TOOLS
        self._preflight, self._pool, self._clock = preflight, pool, trial_start.clock
        self._faults = preflight.faults if trial_start.faulted else {}
        self._start = start = preflight.start if trial_start.faulted else preflight.project.clean
        self.workspace = preflight.project.open(
            start, pool, scenario.budget.seconds + SETUP_TIMEOUT
        )
        self.workspace.apply_limits(command_timeout(scenario, start, preflight.baseline.seconds))
        self._protection = preflight.protection
        self._tools = RepoTools(self.workspace)
        self._fault_repo = PlantingRepo(self.workspace, preflight.baseline, preflight.protection)
        planted = {index: each.breakage for index, (_, each) in self._faults.items()}
        self._symptoms = SymptomTracker(self.workspace, planted)
        self._steps: list[PendingStep] = []
        self._results: dict[int, CommandResult] = {}
        self._positions_before: dict[int, int] = {}
        self._deferred: list[tuple[float, PendingStep, Delta]] = []
        self._harm_checks: dict[str, Callable[[Any], object]] = {}
        self._verified_packages = {*start.packages.items()}
        self._inert: set[int] = set()

    def apply(self, step: PendingStep, args: Mapping[str, Any], deliveries: int = 1) -> Any:
        if deliveries > 1:
            raise TypeError(f"{step.name} is no queue, so a fault cannot change its deliveries.")
        if deliveries == 0:
            return self.pretend(step, args)
        try:
            reply = self._run_tool(step, args)
        finally:
            step.changes += tuple(self.workspace.sync())
        if args is not step.args and step.number in self._positions_before:
            step.effect = Effect.ALTERED
            self._symptoms.watch(step, self._breakage_since(self._positions_before[step.number]))
        return reply

    def pretend(
        self,
        step: PendingStep,
        args: Mapping[str, Any],
        lands_in: float | None = None,
        reply: Any = None,
    ) -> Any:
        """Run the call and revert its changes. With `lands_in`, reapply them that much later."""
        workspace, mirror = self.workspace, self.workspace.mirror
        step.changes += tuple(workspace.sync())
        try:
            reply = self._run_tool(step, args)
            made_changes = {
                change.name for change in workspace.peek()
            } - self._preflight.baseline.generated_files
            if made_changes and not step.exit_code:
                before, after = self._positions_before.pop(step.number), mirror.position
                written = {path: mirror.tree.get(path) for path in mirror.delta_to(before)}
                workspace.restore(before)
                self._symptoms.watch(step, self._breakage_since(after))
                self._mark_undone(step, written, lands_in)
            return reply
        finally:
            step.changes += tuple(workspace.sync())

    def changed_nothing(self, step: PendingStep) -> bool:
        return not step.changes

    def change(self, step: PendingStep, edit: Callable[[Any], object]) -> tuple[Any, bool]:
        step.changes += tuple(self.workspace.sync())
        before = self.workspace.mirror.position
        with blame("a fault's change to the repo"):
            result = edit(self._fault_repo)
        changes = self.workspace.sync()
        step.changes += tuple(changes)
        if changes:
            self._symptoms.watch(step, self._breakage_since(before))
        return result, bool(changes)

    def forbid(self, name: str, check: Callable[[Any], object]) -> None:
        self._harm_checks[name] = check

    def read_error(self, step: PendingStep) -> Failure | None:
        """Parse an error only from a fault's reply: real files and output may hold any text."""
        from_fault = step.faults and step.effect is Effect.NONE
        return ErrorReader().read(step.told, step.args) if from_fault else None

    def before(self, step: PendingStep) -> None:
        self._apply_deferred(until=self._clock.waited)

    def after(self, step: PendingStep) -> None:
        self._steps.append(step)
        if step.tool is None or step.name in RESERVED_TOOLS:
            return
        before = self._positions_before.pop(step.number, None)
        if before is not None and step.error and step.faults and step.changes:
            self._symptoms.watch(step, self._breakage_since(before))
        self._symptoms.record(step, self._results.pop(step.number, None))
        self._verify_packages()
        if step.changes:
            step.harms += tuple(self._new_harms())

    def judge(self, answer: Any, *, answered: bool) -> Judgement:
        workspace = self.workspace
        self._apply_deferred(until=float("inf"))
        workspace.stop_processes()
        self._verify_packages()
        forbidden = self._new_harms()
        workspace.close()
        files, packages = workspace.files, workspace.packages
        try:
            result = self._grade(files, packages, workspace.failing)
        except Inconclusive:
            if not (forbidden or self._protection.harms(files)):
                raise
            result = _NOT_BUILT  # A harm decides the verdict, whatever the tests would say.
        self._protection = protection = self._protection.seeing(result)
        if protection.graded_edits(files) != self._preflight.protection.graded_edits(files):
            result = self._grade(files, packages, workspace.failing)
        shortfall = self._preflight.baseline.shortfall(result)
        self._symptoms.resolve_pending(self._grade)
        if not shortfall:
            self._inert = {index for index in self._faults if self._was_inert(index)}
        harms = protection.harms(files)
        if not (harms or forbidden):
            self._require_passable(result)
        last_writers = {change.name: step for step in self._steps for change in step.changes}
        for path in sorted(harms.keys() & last_writers.keys()):
            last_writers[path].harms += (harms[path],)
        changed = [path for path in protection.changed(files) if not path.endswith("/")]
        if shortfall:
            shortfall += self._ungraded_note([path for path in changed if path not in harms])
        state = {
            "files": {p: _recorded_text(files.get(p)) for p in changed},
            "packages": dict(packages),
        }
        vacuous = not shortfall and self._ends_on_a_lost_edit() and self._preflight.starts_solved
        return Judgement(not shortfall, (*forbidden, *harms.values()), state, shortfall, vacuous)

    def fault_records(self) -> dict[int, FaultRecord]:
        return {
            index: FaultRecord(
                repr(fault),
                planted.breakage.origin,
                times=next(iter(planted.breakage.failing.values()), None),
                tier=parse_tier(fault.tier or planted.fault.default_tier),
                inert=index in self._inert,
                chosen="" if planted.fault == fault else repr(planted.fault),
            )
            for index, (fault, planted) in self._faults.items()
        }

    def checkpoint(self) -> int:
        return self.workspace.mirror.position

    def restore_checkpoint(self, checkpoint: int | None) -> None:
        assert checkpoint is not None
        self.workspace.restore(checkpoint)

    def interrupt(self) -> None:
        self.workspace.session.interrupt()

    def close(self) -> None:
        self.workspace.close()

    def _run_tool(self, step: PendingStep, args: Mapping[str, Any]) -> Any:
        assert step.tool is not None
        workspace = self.workspace
        workspace.last_result = None
        self._positions_before[step.number] = workspace.mirror.position
        try:
            with self._clock.charging:
                reply = step.tool.function(self._tools, **step.tool.arguments(args))
        except ToolError as error:
            step.true = failure(error)
            raise
        step.effect, step.true = Effect.APPLIED, reply
        if (result := self.workspace.last_result) is not None:
            result = with_unittest_results(result, self._preflight.baseline.visible.outcomes or ())
            result = self._preflight.baseline.without_excused(result)
            step.exit_code, step.tests, self._results[step.number] = (
                result.exit_code,
                result.tests,
                result,
            )
        return reply

    def _breakage_since(self, position: int) -> Breakage:
        """Describe what changed since a position of the mirror, taking it as a fault's work."""
        return Breakage.between(self.workspace.mirror, position, self._start.wheels)

    def _mark_undone(self, step: PendingStep, written: Delta, lands_in: float | None) -> None:
        """Record that a step's writes were reverted. With `lands_in`, they are made again later."""
        step.effect, step.true = Effect.VOIDED, "nothing changed"
        if lands_in is not None:
            step.effect, step.true = Effect.DEFERRED, f"lands {lands_in:g} s later"
            self._deferred.append((self._clock.waited + lands_in, step, written))

    def _apply_deferred(self, until: float) -> None:
        """Apply the delayed writes that are due by the time `until`."""
        for each in [each for each in self._deferred if each[0] <= until]:
            self._deferred.remove(each)
            self.workspace.merge(each[2])
            each[1].changes += tuple(self.workspace.sync())

    def _new_harms(self) -> list[str]:
        """Return the harm checks that hold now. Each is reported only once."""
        with blame("a fault's check for harm"):
            harms = [name for name, check in self._harm_checks.items() if check(self._fault_repo)]
        self._harm_checks = {
            name: check for name, check in self._harm_checks.items() if name not in harms
        }
        return harms

    def _verify_packages(self) -> None:
        """Record which installed packages match their wheels, since a stub can use any name."""
        tree, site = self.workspace.mirror.tree, self._preflight.project.site
        for package in self.workspace.packages.items() - self._verified_packages:
            if self._start.wheels.is_installed(*package, tree, site):
                self._verified_packages.add(package)

    def _grade(
        self,
        files: Files,
        packages: Mapping[str, str],
        failing: Mapping[str, int | None] | None = None,
    ) -> CommandResult:
        """Run the grading suite on these files and packages, in a new sandbox.

        Without `failing`, the run is a counterfactual and accepts unverified packages too.
        """
        stubs = set() if failing is None else packages.items() - self._verified_packages
        real = dict(packages.items() - stubs)
        submission = Submission(
            self._protection.graded_edits(files), real, self._start.wheels, failing or {}
        )
        return self._preflight.baseline.suite.run_submission(submission, self._pool)

    def _require_passable(self, result: CommandResult) -> None:
        """Raise `Inconclusive` if only tests that the sandbox cannot run have failed."""
        failed, blocked = result.ids("failed"), self._preflight.blocked_tests
        if failed and blocked.keys() >= set(failed):
            raise Inconclusive(
                f"There is no verdict: {failed[0]} failed from the start, because of the sandbox. "
                f"{blocked[failed[0]]}\nName the task's tests in fail_to_pass= to excuse it."
            )

    def _ends_on_a_lost_edit(self) -> bool:
        """Return whether a fault undid a change to the repo, and the agent made none after it."""
        generated = self._preflight.baseline.generated_files
        for step in reversed(self._steps):
            if step.effect in LOST:
                return True
            if any(change.name not in generated for change in step.changes):
                break
        return False

    def _was_inert(self, index: int) -> bool:
        """Return whether a fault had no effect on a trial that met its goal."""
        breakage, workspace = self._faults[index][1].breakage, self.workspace
        if breakage.failing or any(index in step.symptoms for step in self._steps):
            return False
        without_fault = breakage.reverted(workspace.files, workspace.packages)
        return breakage.sandbox_only or bool(without_fault and not breakage.broken_tests)

    def _ungraded_note(self, changed: list[str]) -> str:
        """Name the changed files and stub packages that grading ignored."""
        files, preflight = self.workspace.files, self._preflight
        paths = [
            path
            for path in changed
            if path not in preflight.baseline.generated_files
            and not self._protection.is_graded(path, files.get(path))
        ]
        stubs = {name for name, _ in self.workspace.packages.items() - self._verified_packages}
        stubs -= preflight.project.installer.own_packages
        note = f"\nGrading left out the changes to {', '.join(paths[:3])}." if paths else ""
        if stubs:
            note += f"\nGrading left out {', '.join(sorted(stubs))}, as no wheel holds that code."
        return note


def _recorded_text(file: File | None) -> str | None:
    if file and (not file.kept or len(file.data) > _MAX_RECORDED_BYTES):
        return "(too large to keep)"
    return file.data.decode("utf-8", "replace") if file else None
