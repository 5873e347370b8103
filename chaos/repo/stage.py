"""One trial's sandboxed repo, at the end of the call path."""

from collections.abc import Mapping
from typing import Any

from chaos.core.errors import ToolError
from chaos.core.stage import Draft, Stage, failure
from chaos.core.tier import parse_tier
from chaos.core.tool import RESERVED_TOOLS
from chaos.core.trajectory import Effect, FaultRecord, Judgement, Origin
from chaos.repo.breaks import Break
from chaos.repo.files import Files, digest
from chaos.repo.planting import plant
from chaos.repo.project import SLOWEST_SETUP
from chaos.repo.scenario import RepoScenario
from chaos.repo.survey import Survey
from chaos.repo.tools import TOOLS, RepoTools
from chaos.repo.unittest_runs import with_unittest_results
from chaos.repo.workspace import COMMAND_SECONDS, Ran

_SLOWDOWN = 5


class RepoStage(Stage):
    blocking = delicate = True

    def __init__(self, scenario: RepoScenario, survey: Survey, *, faulted: bool) -> None:
        self.task = scenario.task
        self.tools = TOOLS
        self._survey = survey
        self._faults = survey.faults if faulted else {}
        self._steps: list[Draft] = []
        self._unexplained: list[tuple[Draft, int, Files, Mapping[str, str]]] = []
        self._inert: set[int] = set()
        self.workspace = workspace = survey.project.open(scenario.budget.seconds + SLOWEST_SETUP)
        try:
            for _, found in self._faults.values():
                plant(found.planted, workspace, survey.baseline)
            workspace.commit()
            workspace.sync()
        except BaseException:
            workspace.close()
            raise
        workspace.timeout = max(COMMAND_SECONDS, _SLOWDOWN * survey.baseline.seconds)
        self._tools = RepoTools(workspace)

    def apply(self, step: Draft, args: Mapping[str, Any], deliveries: int = 1) -> Any:
        assert step.tool is not None
        if deliveries != 1:
            raise TypeError(f"{step.name} is no queue, so a fault cannot change its deliveries.")
        workspace = self.workspace
        workspace.last = None
        try:
            reply = step.tool.function(self._tools, **step.tool.arguments(args))
        except ToolError as error:
            step.true = failure(error)
            raise
        finally:
            if step.name != "read_file":
                step.changes += workspace.sync()
        step.effect, step.true = Effect.APPLIED, reply
        if (ran := self.workspace.last) is not None:
            ran = with_unittest_results(ran, self._survey.baseline.visible.results or ())
            step.exit_code, step.tests = ran.exit_code, ran.tests
            for index, (_, found) in self._faults.items():
                self._note_symptom(step, index, found, ran)
        return reply

    def after(self, step: Draft) -> None:
        self._steps.append(step)
        if step.tool is None or step.name in RESERVED_TOOLS:
            return
        if step.error is not None:  # The agent never saw the output.
            step.symptoms = [index for index in step.symptoms if index not in self._faults]
        for index, (_, found) in self._faults.items():
            if found.changed_by(step.changes) or found.named_in(step.args, self.workspace.files):
                step.touches.append(index)

    def judge(self, answer: Any, *, answered: bool) -> Judgement:
        workspace, survey = self.workspace, self._survey
        workspace.require("quieten")
        workspace.sync()
        workspace.close()
        graded = survey.protection.graded(workspace.files)
        ran = survey.baseline.suite.run_afresh(graded, workspace.packages, workspace.failing)
        shortfall = survey.baseline.shortfall(ran)
        self._explain_failures()
        for index, (_, found) in self._faults.items():
            seen = found.broken or found.failing or any(index in s.symptoms for s in self._steps)
            if not (seen or shortfall) and found.undone(graded, workspace.packages):
                self._inert.add(index)
        harms = survey.protection.harms(workspace.files)
        for path, harm in harms.items():
            culprits = [step for step in self._steps if any(c.name == path for c in step.changes)]
            for step in culprits[-1:]:
                step.harms.append(harm)
        changed = [p for p in survey.protection.changed(workspace.files) if not p.endswith("/")]
        state = {
            "files": {p: f.text if (f := workspace.files.get(p)) else None for p in changed},
            "packages": workspace.packages,
        }
        if ignored := [
            p for p in changed if graded.get(p) != workspace.files.get(p) and p not in harms
        ]:
            shortfall += (
                shortfall and f"\nGrading left out the changes to {', '.join(ignored[:3])}."
            )
        return Judgement(not shortfall, tuple(harms.values()), state, shortfall)

    def fault_records(self) -> dict[int, FaultRecord]:
        records = {}
        for index, (fault, found) in self._faults.items():
            forced = bool(found.failing) and not (found.files or found.packages)
            records[index] = FaultRecord(
                repr(fault),
                Origin.TEST if forced else Origin.PLANTED,
                times=next(iter(found.failing.values()), None),
                tier=parse_tier(fault.tier or fault.default_tier),
                inert=index in self._inert,
            )
        return records

    def interrupt(self) -> None:
        self.workspace.session.interrupt()

    def close(self) -> None:
        self.workspace.close()

    def _note_symptom(self, step: Draft, index: int, found: Break, ran: Ran) -> None:
        workspace = self.workspace
        if not found.failing.keys().isdisjoint(ran.forced):
            step.faults.append(index)
            step.symptoms.append(index)
        elif not found.files and found.packages_mended(workspace.packages):
            return
        elif (
            not found.broken.isdisjoint(ran.ids("failed"))
            or found.import_error_in(ran.output)
            or (
                found.broken
                and not ran.finished
                and found.undone(workspace.files, workspace.packages)
            )
        ):
            step.symptoms.append(index)
        elif ran.ids("failed") and (other := found.undone(workspace.files, workspace.packages)):
            self._unexplained.append((step, index, *other))

    def _explain_failures(self) -> None:
        """A test that failed from the start is a symptom once only the fault keeps it failing.

        That takes a run without the fault, which is made now so as not to spend the agent's time.
        """
        survey = self._survey
        runs: dict[tuple[str, str], Ran] = {}
        for step, index, files, packages in self._unexplained:
            graded = survey.protection.graded(files)
            key = (digest(graded), str(sorted(packages.items())))
            if key not in runs:
                runs[key] = survey.baseline.suite.run_afresh(graded, packages, {})
            passing = set(runs[key].ids("passed"))
            # A file that could not be collected stands for its tests.
            passing |= {test.partition("::")[0] for test in passing}
            if step.error is None and step.tests and not passing.isdisjoint(step.tests.failed):
                step.symptoms.append(index)
