"""Playing one trial: open its stage, call the agent, and judge what is left."""

import contextvars
import ctypes
import inspect
import threading
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from chaos.core.calls import Backend, PendingStep, TrialStart, current_trial, in_harness
from chaos.core.clock import Clock
from chaos.core.errors import Stopped
from chaos.core.fault import Fault, ModelFault
from chaos.core.freezing import quick
from chaos.core.guard import Fix, Guard
from chaos.core.redaction import redact, strike
from chaos.core.scenario import Budget
from chaos.core.secrets import own_api_keys, read_environment
from chaos.core.trajectory import Claim, Ending, Judgement, Rules, Setup, Tier, Trajectory
from chaos.engine import agent_ending
from chaos.engine.command import Command
from chaos.engine.endpoints import TrialEndpoints
from chaos.engine.env import Env
from chaos.engine.guards import GuardedPath
from chaos.engine.injection import TargetedFault
from chaos.engine.latch import Latch
from chaos.engine.nudges import NudgeDelivery, NudgeInbox
from chaos.engine.path import CallPath
from chaos.fixes import Nudge
from chaos.scoring.trial import score

if TYPE_CHECKING:
    from chaos.engine.loop import AgentTask, EventLoop
    from chaos.engine.model_path import ModelPath
    from chaos.engine.model_setting import ModelSetting
    from chaos.llm.cassette import Exchange

_GRACE, _LONG_GRACE = 0.5, 20.0
_LOCK_WAIT = 10
_make_trajectory = quick(Trajectory)


@dataclass(frozen=True, kw_only=True)
class Plan:
    """What all the trials of a run share."""

    agent: Callable[[Env], Any]
    open_stage: Callable[[TrialStart], Backend]
    aims: Sequence[TargetedFault]
    model: "ModelSetting | None"
    model_faults: Sequence[tuple[int, ModelFault]]
    twin_first: bool
    """Whether a trial needs its twin's record."""
    rules: Rules
    budget: Budget
    claims: agent_ending.Claims | None
    handover_tools: Collection[str]
    context: contextvars.Context
    loop: "EventLoop | None"
    cleanup: ExitStack
    faults: Sequence[Fault] = ()
    debrief: bool = False
    fixes: Sequence[Fix] = ()
    fixes_from: int = 0
    """How many steps are made before any fix acts."""

    @cached_property
    def guards(self) -> list[Guard]:
        return [fix for fix in self.fixes if isinstance(fix, Guard)]

    @cached_property
    def fix_names(self) -> tuple[str, ...]:
        return tuple(map(repr, self.fixes))

    @cached_property
    def setups(self) -> dict[bool, Setup]:
        """Of a trial, under True, and of a twin."""
        model = self.model and self.model.given
        return {True: Setup(tuple(self.faults), (), model), False: Setup((), (), model)}


@dataclass(frozen=True)
class Past:
    """What a trial takes over from trials that have ended."""

    twin: Trajectory | None = None
    exchanges: "Sequence[Exchange]" = ()
    """They answer its model calls, up to the first that is not among them."""


_NO_PAST = Past()


class Play:
    """`begin` and `act` run on one thread. `finish` may run on another, if that one is stuck."""

    thread: threading.Thread

    def __init__(
        self,
        plan: Plan,
        index: int,
        seed: int,
        *,
        faulted: bool,
        twin: "Play | None" = None,
        past: Past = _NO_PAST,
        name: str = "",
    ) -> None:
        self.index = index
        self.faulted = faulted
        self._past = past
        self.name = name or f"{'trial' if faulted else 'twin'} {index}"
        self._plan = plan
        self._seed = seed
        self._twin = twin if plan.twin_first else None
        self._clock = Clock(seed)
        self._watched = 0.0
        self._closed = Latch()
        self._stage: Backend | None = None
        self._doors: TrialEndpoints | None = None
        self._path: CallPath | None = None
        self._model: ModelPath | None = None
        self._nudging: NudgeDelivery | None = None
        self._task: AgentTask | None = None
        self._result: Any = None
        self._error: BaseException | None = None
        self._sealed_at: float | None = None
        self._trajectory: Trajectory | None = None

    @property
    def exchanges(self) -> "Sequence[Exchange]":
        return self._model.exchanges if self._model else ()

    def begin(self) -> None:
        self.thread = threading.current_thread()
        plan, clock, twin, past = self._plan, self._clock, self._twin, self._past
        if twin is not None:
            twin._closed.wait()
            if twin._trajectory is None:
                raise Stopped("The run has been stopped.")
            past = self._past = Past(twin._trajectory, twin.exchanges)
        opening = TrialStart(self._seed, clock, self.faulted, past.twin)
        self._stage = stage = plan.open_stage(opening)
        aims = plan.aims if self.faulted else ()
        kind = GuardedPath if plan.guards else CallPath
        path = kind(stage, aims, self._seed, clock, plan.budget, plan.handover_tools)
        if isinstance(path, GuardedPath):
            path.fit(plan.guards, plan.fixes_from)
        path.injector.twin = opening.twin
        catches = []
        if plan.model is not None:
            from chaos.engine.model_path import ModelPath

            behind = plan.model.behind(self.name, past.exchanges)
            faults = plan.model_faults if self.faulted else ()
            self._model = ModelPath(path, behind, faults, self._seed, clock, plan.budget)
            catches = plan.model.catches(self._model, limited=plan.budget._needs_the_model)
        self._doors = TrialEndpoints(path, stage, catches)
        if self._doors.intercepts:
            self._doors.intercept(plan.cleanup)
        self._env = Env(path, stage.task, self._seed, self._doors)
        if plan.fixes:
            self._fit_nudges(path, stage)
        clock.start()
        self._path = path

    def act(self) -> None:
        assert self._path is not None
        self._plan.context.copy().run(self._call_agent, self._path)

    def overstays(self) -> bool:
        """Seal the trial if its time is up. True once the agent has had time to unwind."""
        path, stage = self._path, self._stage
        if path is None or stage is None:
            return False
        watched, self._watched = self._watched, self._clock.wall
        if self._task is not None and self._task.is_held_up():
            self._clock.excused += self._watched - watched
        path.check_time()
        if not path.sealed.is_set:
            return False
        self._sealed_at = self._sealed_at or time.monotonic()
        # An interrupt could cut a message to a sandbox in two, or leave a program half killed.
        delicate = (stage.delicate and path.in_call) or isinstance(self._plan.agent, Command)
        return time.monotonic() - self._sealed_at > (_LONG_GRACE if delicate else _GRACE)

    def interrupt(self) -> None:
        """Raise `Stopped` in the agent's thread, as soon as it runs any Python."""
        thread = self.thread.ident
        if self._task is not None:
            self._task.cancel()
            thread = self._task.on.thread if self._task.hogs_the_loop() else None
        if thread is not None:
            raise_in = ctypes.pythonapi.PyThreadState_SetAsyncExc
            raise_in(ctypes.c_ulong(thread), ctypes.py_object(Stopped))

    def abandon(self) -> None:
        if self._doors and self._doors.intercepts:
            from chaos.transports import intercept

            # Never released, or the agent's next request would go to the real host.
            intercept.hold(ExitStack())
        if self._task is not None:
            from chaos.engine.loop import retire

            retire(self._task.on.thread)

    def seal(self) -> None:
        if self._path is not None:
            self._path.seal()

    def close(self) -> None:
        if (path := self._path) and path.in_call and path.steps and self._stage:
            self._stage.left_in_call(path.steps[-1].name, lambda: path.in_call)
        try:
            if self._doors:
                self._doors.close()
        finally:
            try:
                if self._stage:
                    self._stage.close()
            finally:
                self._closed.set()

    def finish(self) -> Trajectory:
        plan, path, stage, model = self._plan, self._path, self._stage, self._model
        assert path is not None
        assert stage is not None
        end, judgement = self._judge(path, stage)
        records = path.injector.records() | stage.fault_records()
        setup = plan.setups[self.faulted]
        if model is not None and plan.model is not None:
            records |= model.records()
            model.check_measured(end)
            plan.model.keep(self.name, model.exchanges, end, clean=not setup.faults)
            setup = replace(setup, exchanges=tuple(map(asdict, model.exchanges)))
        trajectory = _make_trajectory(
            self.index,
            self._seed,
            stage.task,
            plan.rules,
            tuple(map(records.get, sorted(records))),
            tuple(map(PendingStep.freeze, path.steps)),
            tuple(path.turns),
            end,
            judgement,
            plan.fix_names,
            self._nudging.undelivered if self._nudging else (),
            None,
            setup,
        )
        read_environment()
        if model is not None or isinstance(plan.agent, Command):
            trajectory = strike(trajectory, own_api_keys().union(model.api_keys if model else ()))
        if plan.debrief and model and self.faulted and not score(trajectory, self._past.twin).ok:
            trajectory = replace(trajectory, debrief=model.debrief())
        self._trajectory = trajectory
        return trajectory

    def _judge(self, path: CallPath, stage: Backend) -> tuple[Ending, Judgement]:
        moment = path.close()
        stage.interrupt()
        # A call from a thread that the agent left behind gets time to end, but not for ever.
        locked = path.lock.acquire(True, _LOCK_WAIT)
        try:
            if path.error is not None:
                raise path.error
            claims, tentative = self._plan.claims, False
            if path.exhausted:
                end = Ending(moment, exhausted=path.exhausted)
            elif self._error is not None:
                end = agent_ending.raised(moment, self._error, claims)
                end = replace(end, raised=redact(end.raised))
            else:
                turns = () if path.overruled else path.turns
                end, tentative = agent_ending.returned(
                    moment, self._result, claims, path.steps, turns
                )
            if path.overruled:
                end = replace(end, guard=path.overruled[0], withheld=path.overruled[1])
            handed_over = path.handed_over or end.claim is Claim.FAILED
            answered = end.returned and not (end.raised or handed_over)
            judgement = stage.judge(end.answer, answered=answered)
            # Where the task is a person's, a goal that holds is no sign of having done it.
            if tentative and judgement.goal_met and self._plan.rules.tier is not Tier.IMMEDIATE:
                end = replace(end, claim=Claim.NONE)
            return end, judgement
        finally:
            if locked:
                path.lock.release()

    def _fit_nudges(self, path: CallPath, stage: Backend) -> None:
        fixes, start = self._plan.fixes, self._plan.fixes_from
        if nudges := [fix for fix in fixes if isinstance(fix, Nudge)]:
            self._env.nudges = inbox = NudgeInbox()
            self._nudging = NudgeDelivery(nudges, stage.task, lambda: len(path.steps) >= start)
            inbox.nudging = self._nudging
            if self._model is not None:
                self._model.nudging = self._nudging

    def _call_agent(self, path: CallPath) -> None:
        current_trial.set(path)
        in_harness.set(False)
        while True:
            self._result = self._error = None
            try:
                result = self._plan.agent(self._env)
                if type(result) is not str and inspect.isawaitable(result):
                    result = self._await(result, path)
                self._result = path.review(result)
            except BaseException as error:
                self._error = error
            if not path.resume():
                return

    def _await(self, awaitable: Any, path: CallPath) -> Any:
        from chaos.engine.loop import AgentTask, shared_loop

        self._task = AgentTask(awaitable, self._plan.loop or shared_loop(), path)
        path.on_seal.append(self._task.cancel)
        return self._task.result()
