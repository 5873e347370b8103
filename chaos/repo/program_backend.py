"""The backend of a repo in which a program may run tools of its own."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from chaos.core.agent_tools import EDIT_FROM_TEXT, AgentResult, command_in
from chaos.core.backend import TrialStart
from chaos.core.calls import PendingStep, UserCall
from chaos.core.equality import canonical
from chaos.core.error_replies import ErrorReader
from chaos.core.errors import ToolError
from chaos.core.model_messages import Reply
from chaos.core.tool import RESERVED_TOOLS, Tool
from chaos.core.trajectory import Change, Effect, Failure, Trajectory
from chaos.core.values import leaves
from chaos.repo.agent_tool_roles import coding_tool
from chaos.repo.backend import RepoBackend
from chaos.repo.command_result import read_run, with_unittest_results
from chaos.repo.fault_effects import Breakage
from chaos.repo.files import File
from chaos.repo.preflight import Preflight
from chaos.repo.sandbox_home import PROJECT
from chaos.repo.scenario import RepoScenario
from chaos.repo.twin_edits import CallKey, TwinEdit, TwinEdits
from chaos.sandbox.warm_pool import SandboxPool

_RUNS_TESTS = re.compile(r"test|\btox\b|\bnox\b|\bmake\b")
_UNKNOWN_TEXT = File(b"\0")


class ProgramRepoBackend(RepoBackend):
    """A program's call is given the changes and test runs between the model's reply and its result.

    Attributes:
        has_agents_tools: Whether the agent runs in the sandbox, so that its own tools act there.
        test_runs: The program's runs of pytest that belong to no step yet.
    """

    def __init__(
        self,
        scenario: RepoScenario,
        preflight: Preflight,
        pool: SandboxPool,
        twin_edits: TwinEdits,
        trial_start: TrialStart,
    ) -> None:
        super().__init__(scenario, preflight, pool, trial_start)
        self.test_runs: list[dict[str, Any]] = []
        self._twin_edits = twin_edits
        self._seed, self._is_twin = trial_start.seed, not trial_start.faulted
        self._is_own = _own_tools_of(trial_start.twin)
        self._offered: Mapping[str, Any] = {}
        self._running: dict[int, tuple[PendingStep, UserCall]] = {}
        self._shares: dict[int, tuple[int, Breakage, bool]] = {}
        """For a call: the mirror's earlier position, what it changed, and whether it alone did."""
        self._runs_of: dict[int, list[dict[str, Any]]] = {}

    def agents_tool(
        self, name: str, args: Mapping[str, Any], offered: Mapping[str, Any]
    ) -> Tool | None:
        self._offered = offered
        if self.has_agents_tools and self._is_own.get(name, not self._may_be_ours(name, args)):
            return coding_tool(name, args, offered)
        return None

    def tools_beside(self, step: PendingStep, served: Mapping[str, Tool]) -> Mapping[str, Tool]:
        if not (step.tool and step.tool.in_agent):
            return served
        return {
            name: replace(coding_tool(name, {}, self._offered), given_schema=schema or None)
            for name, schema in self._offered.items()
        }

    def unlisted_tool(self, name: str, args: Mapping[str, Any], offered: Mapping[str, Any]) -> Tool:
        if not self.has_agents_tools:
            return super().unlisted_tool(name, args, offered)
        self._is_own[name] = True
        return coding_tool(name, args, offered)

    @property
    def has_unrecorded_work(self) -> bool:
        return self.has_agents_tools and bool(self.test_runs or self.workspace.peek())

    def record_finished(self, calls: Sequence[tuple[PendingStep, AgentResult]]) -> None:
        if not self.has_agents_tools:
            return super().record_finished(calls)
        for step, result in calls:
            self._running[step.number] = step, UserCall(tuple, None, reply=result)
        for step, _ in calls:
            with suppress(ToolError):
                self.apply(step, step.args)
            step.take_truth()
            step.reply_error = None if step.error else self.read_error(step)
            self.after(step)
        return None

    def start_user_call(self, step: PendingStep) -> UserCall | None:
        self._running[step.number] = step, (call := UserCall(tuple, None))
        return call

    def start_rehearsal(
        self, step: PendingStep, lands_in: float | None, reply: Any
    ) -> UserCall | None:
        only_reply_known = reply is not None and not self._twin_edits.of(self._key(step))
        if lands_in is None and (only_reply_known or self._known_edit(step)):
            return None
        return self.start_user_call(step)

    def apply(self, step: PendingStep, args: Mapping[str, Any], deliveries: int = 1) -> Any:
        if step.number not in self._running:
            return super().apply(step, args, deliveries)
        if step.number not in self._shares:
            self._attribute_changes()
        result: AgentResult = self._running.pop(step.number)[1].reply
        self._positions_before[step.number], made, _ = self._shares[step.number]
        if self._is_twin:
            loss = self._loss(made) if step.changes and not _failed(result) else None
            self._twin_edits.add(TwinEdit(self._key(step), result, self._home, loss))
        reply = step.take_result(result)
        step.effect, step.true = Effect.APPLIED, reply
        self._note_output(step, result)
        return reply

    def pretend(
        self,
        step: PendingStep,
        args: Mapping[str, Any],
        lands_in: float | None = None,
        reply: Any = None,
    ) -> Any:
        assert step.tool is not None
        if EDIT_FROM_TEXT in step.tool.roles:
            self._undo_edits(step, lands_in)
            return None
        if not step.tool.in_agent:
            return super().pretend(step, args, lands_in, reply)
        if step.number in self._running:
            return self._undo(step, lands_in)
        step.effect, step.true = Effect.VOIDED, "nothing changed"
        if (known := self._known_edit(step)) and known.loss:
            self._symptoms.watch(step, known.loss)
            step.exit_code = known.result.exit_code
            value = known.result.value
            return value.replace(known.home, self._home) if isinstance(value, str) else value
        files = self.workspace.files
        named = {path: (_UNKNOWN_TEXT, files[path]) for path in files if _names(step, path)}
        self._symptoms.watch(step, Breakage(named, {}, frozenset()))
        return reply

    def read_error(self, step: PendingStep) -> Failure | None:
        if not (step.tool and step.tool.in_agent) or step.effect is Effect.NONE:
            return super().read_error(step)
        if step.exit_code is not None or step.tests:
            return step.reply_error
        return ErrorReader().read(step.told, step.args)

    def after(self, step: PendingStep) -> None:
        self._running.pop(step.number, None)
        self._shares.pop(step.number, None)
        self._runs_of.pop(step.number, None)
        super().after(step)

    @property
    def _home(self) -> str:
        return str(self.workspace.session.info["home"])

    def _key(self, step: PendingStep) -> CallKey:
        return self._seed, step.name, canonical(step.args).replace(self._home, "~")

    def _known_edit(self, step: PendingStep) -> TwinEdit | None:
        files, packages = self.workspace.files, self.workspace.packages
        edits = self._twin_edits.of(self._key(step))
        return next((each for each in edits if each.fits(files, packages)), None)

    def _may_be_ours(self, name: str, args: Mapping[str, Any]) -> bool:
        """Whether a program might pass this call on to one of the scenario's tools."""
        name = name.rpartition("__")[2]
        with suppress(KeyError, ToolError):
            self.tools[name].arguments(args)
            return True
        return name in RESERVED_TOOLS

    def _attribute_changes(self) -> None:
        """Give the calls that are under way the changes and test runs since the last step."""
        before = self.workspace.synced_position
        generated = self._preflight.baseline.generated_files
        changes, made = self.workspace.sync(), self._breakage_since(before)
        steps = [step for step, _ in self._running.values()]
        makers = {change.name: _makers(change, steps) for change in changes}
        for step in steps:
            own = {name for name, found in makers.items() if step in found}
            step.changes += tuple(change for change in changes if change.name in own)
            part = replace(
                made,
                files={p: pair for p, pair in made.files.items() if p in own - generated},
                packages={name: old for name, old in made.packages.items() if name in own},
            )
            self._shares[step.number] = before, part, all(len(makers[n]) == 1 for n in own)
        shells = [step for step in steps if step.tool and "command" in step.tool.roles] or steps
        testers = [step for step in shells if _RUNS_TESTS.search(command_in(step.args))] or shells
        runs, self.test_runs = self.test_runs, []
        for place, run in enumerate(runs):
            self._runs_of.setdefault(testers[min(place, len(testers) - 1)].number, []).append(run)

    def _note_output(self, step: PendingStep, result: AgentResult) -> None:
        assert step.tool is not None
        runs = self._runs_of.pop(step.number, [])
        if step.exit_code is None and runs:
            step.exit_code = runs[-1]["exit_code"]
        if step.tool.roles == ("edit",) and not runs:
            return
        ran = read_run({"exit_code": step.exit_code or 0, "output": result.text, "test_runs": runs})
        if "command" in step.tool.roles:
            ran = with_unittest_results(ran, self._preflight.baseline.visible.outcomes or ())
        ran = self._preflight.baseline.without_excused(ran)
        step.tests, self._results[step.number] = ran.tests, ran
        if step.tests:
            step.reply_error = None  # The tests say how it went.

    def _loss(self, made: Breakage) -> Breakage | None:
        """Turn what a call has just changed into what is lost without it."""
        if not (made.files or made.packages):
            return None
        files = {path: (new, old) for path, (old, new) in made.files.items()}
        packages = {name: self.workspace.packages.get(name) for name in made.packages}
        return replace(made, files=files, packages=packages)

    def _undo_edits(self, step: PendingStep, lands_in: float | None) -> None:
        """Revert the files that a program has changed since the last step, with no tool call."""
        workspace = self.workspace
        names = {change.name for change in workspace.peek()}
        names -= self._preflight.baseline.generated_files
        made = self._breakage_since(workspace.synced_position)
        files = {path: pair for path, pair in made.files.items() if path in names}
        step.effect, step.true = Effect.APPLIED, None
        if loss := self._loss(replace(made, files=files, packages={})):
            workspace.merge({PROJECT + path: old for path, (old, _) in files.items()})
            self._symptoms.watch(step, loss)
            written = {PROJECT + path: new for path, (_, new) in files.items()}
            self._mark_undone(step, written, lands_in)
        step.changes += tuple(workspace.sync())

    def _undo(self, step: PendingStep, lands_in: float | None) -> Any:
        """Revert a call that has run because no twin could say what it would do."""
        workspace, result = self.workspace, self._running[step.number][1].reply
        reply = self.apply(step, step.args)
        before, made, alone = self._shares[step.number]
        loss = self._loss(made)
        if loss is None or not alone or _failed(result):
            return reply
        own = {change.name for change in step.changes}
        others = {PROJECT + path for path in workspace.mirror.files_since(before).keys() - own}
        delta = {
            path: file
            for path, file in workspace.mirror.delta_to(before).items()
            if path not in others
            and (made.packages or path.startswith(PROJECT))  # The rest is the program's own.
            and not (others and path.endswith("/"))
        }
        written = {path: workspace.mirror.tree.get(path) for path in delta}
        workspace.merge(delta)
        workspace.sync()
        del self._positions_before[step.number]
        self._symptoms.watch(step, loss)
        step.changes = ()
        self._mark_undone(step, written, lands_in)
        return reply


def _failed(result: AgentResult) -> bool:
    return bool(result.exit_code or result.error or result.is_missing)


def _makers(change: Change, steps: Sequence[PendingStep]) -> list[PendingStep]:
    """Return the parallel calls that may have made a change. An edit names the file it changes."""
    writers = [step for step in steps if step.tool and step.tool.writes]
    editors = [step for step in writers if step.tool and step.tool.roles == ("edit",)]
    others = [step for step in writers if step not in editors]
    return [step for step in editors if _names(step, change.name)] or others or writers or [*steps]


def _names(step: PendingStep, path: str) -> bool:
    texts = [value for _, value in leaves(step.args) if isinstance(value, str) and path in value]
    return any(re.search(rf"(?<![\w.-]){re.escape(path)}(?![\w./-])", text) for text in texts)


def _own_tools_of(twin: Trajectory | None) -> dict[str, bool]:
    """Return, for each tool that a twin's model called, whether the program ran it itself."""
    if twin is None:
        return {}
    own = {step.tool for step in twin.steps if step.in_agent}
    passed_on = {step.turn for step in twin.steps if not step.in_agent}
    replies = (turn.told for turn in twin.turns if turn.number in passed_on)
    names = {call.name for reply in replies if isinstance(reply, Reply) for call in reply.calls}
    return {name: name in own for name in own | names}
