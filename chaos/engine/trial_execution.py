"""Executes one trial or twin: opens its backend, calls the agent, and builds the trajectory."""

import inspect
import threading
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any

from chaos.core import threads
from chaos.core.backend import Backend, TrialStart
from chaos.core.calls import PendingStep, current_trial, in_harness
from chaos.core.clock import Clock, real_monotonic
from chaos.core.errors import Stopped
from chaos.core.fault import ModelFault
from chaos.core.redaction import redact, strike
from chaos.core.secrets import own_api_keys, read_environment
from chaos.core.trajectory import Claim, Ending, Judgement, ProviderTrouble, Tier, Trajectory
from chaos.engine import agent_ending, background_work, reruns
from chaos.engine.command import Command
from chaos.engine.config import RunConfig
from chaos.engine.context import TrialContext
from chaos.engine.dialogue import Dialogue
from chaos.engine.endpoints import TrialEndpoints
from chaos.engine.env import Env
from chaos.engine.nudges import NudgeDelivery, NudgeInbox
from chaos.engine.pipeline import ToolPipeline
from chaos.engine.scenario_adapters import OpenBackend
from chaos.fixes import Nudge
from chaos.report.spend_records import SpendRecord
from chaos.scoring.trial import score

if TYPE_CHECKING:
    from chaos.engine.async_agent import AgentTask
    from chaos.engine.model_proxy import ModelProxy
    from chaos.engine.user_model import UserModel
    from chaos.llm.cassette import Exchange

_GRACE, _LONG_GRACE = 0.5, 20.0


@dataclass(slots=True)
class TrialSpec:
    """One trial or twin to execute.

    Attributes:
        name: What a recording keeps it under.
        config: The run's, or a copy with other faults, other fixes or another agent.
        is_twin: Leave out the config's faults, those that are planted in a repo included.
        twin: The trajectory of a twin that has already run.
        exchanges: They answer its model calls, up to the first that is not among them.
        fixes_from: How many steps are made before any fix acts.
        fixes_from_message: How many messages the user sends before any nudge is due.
        is_probe: The harness makes the calls, so none of the user's own writes may run.
    """

    name: str
    config: RunConfig
    seed: int
    index: int = 0
    is_twin: bool = False
    twin: Trajectory | None = None
    exchanges: "Sequence[Exchange]" = ()
    fixes_from: int = 0
    fixes_from_message: int = 0
    is_probe: bool = False


def exchanges_of(trajectory: Trajectory) -> "list[Exchange]":
    """Return a trial's exchanges with the model, for a later trial to replay."""
    if not trajectory.setup.exchanges:
        return []
    from chaos.llm.cassette import Exchange

    return [Exchange(**each) for each in trajectory.setup.exchanges]


@dataclass(frozen=True)
class RunResources:
    """What a runner has set up for all of its trials.

    Attributes:
        callers_loop: Under `arun`, the loop on which async agents run.
        user_loop: The loop on which the world's async tools and hooks run.
        cleanup: Closed when the run ends.
    """

    open_backend: OpenBackend
    callers_loop: threads.EventLoop | None
    user_loop: threads.LoopSource | None
    cleanup: ExitStack
    idle_work: background_work.IdleWork = field(default_factory=background_work.IdleWork)


class TrialExecution:
    """`open` and `run_agent` run on one thread. If that gets stuck, `finish` runs on another."""

    thread: threading.Thread
    _dialogue: Dialogue | None = None
    _user: "UserModel | None" = None
    _idle_wait = 0.0
    """The seconds spent waiting for background work that then made no call."""

    def __init__(
        self, spec: TrialSpec, resources: RunResources, after: "TrialExecution | None" = None
    ) -> None:
        """`after` is a twin that must end first, as this trial needs its record."""
        self.spec = spec
        self._resources = resources
        self._after = after
        self._first_play: TrialExecution | None = None
        self.trajectory: Trajectory | None = None
        self._closed: threading.Event | None = None
        self._reusable: Sequence[Exchange] = ()
        self._earlier_trouble: ProviderTrouble | None = None
        self._pause = 0.0
        self._is_spoiled = self._is_stopped = False
        self._backend: Backend | None = None
        self._endpoints: TrialEndpoints | None = None
        self._pipeline: ToolPipeline | None = None
        self._model: ModelProxy | None = None
        self._nudges: NudgeDelivery | None = None
        self._task: AgentTask | None = None
        self._result: Any = None
        self._error: BaseException | None = None
        self._judging = False
        self._last_watched = 0.0
        self._stopped_at: float | None = None
        if after is not None:
            after._closed = after._closed or threading.Event()

    @property
    def first_play(self) -> "TrialExecution":
        """The execution that this one is a rerun of, or else itself. It gets the trajectory."""
        return self._first_play or self

    def open(self) -> None:
        self.thread = threading.current_thread()
        if self._pause:
            reruns.wait(self._pause, lambda: self._is_stopped)
            self._pause = 0.0
        if self._after is not None:
            self._take_from_twin(self._after)
        spec, resources = self.spec, self._resources
        config, clock = spec.config, Clock(spec.seed)
        threads.user_loop.set(resources.user_loop)
        start = TrialStart(spec.seed, clock, not spec.is_twin, spec.twin, spec.is_probe)
        self._backend = backend = resources.open_backend(start)
        context = TrialContext(spec.name, clock, config.budget, resources.user_loop)
        context.on_stop.append(backend.interrupt)
        pipeline = ToolPipeline(
            context,
            backend,
            () if spec.is_twin else config.targets,
            spec.seed,
            spec.twin,
            config.scenario.handover_tools,
            config.guards,
            spec.fixes_from,
        )
        self._endpoints = TrialEndpoints(
            pipeline,
            config.scenario.external,
            self._open_model_proxy(pipeline),
            needs_sessions=any(target.fault.needs_session for target in config.targets),
        )
        if self._endpoints.intercepts:
            self._endpoints.intercept(resources.cleanup)
        self._env = Env(pipeline, backend.task, spec.seed, self._endpoints)
        if config.scenario.conversation is not None and not spec.is_probe:
            self._open_dialogue(pipeline)
        if config.fixes:
            self._deliver_nudges(context, backend)
        clock.start()
        self._pipeline = pipeline

    def run_agent(self) -> None:
        assert self._pipeline is not None
        self.spec.config.context.copy().run(self._call_agent, self._pipeline)

    @property
    def is_in_harness(self) -> bool:
        """Whether the harness is at work on this trial: setting it up, in a call, or judging it."""
        if self._pipeline is None:
            return self._after is None and not self._pause
        return self._pipeline.context.clock.is_paused or self._judging

    def is_stuck(self, *, at_breakpoint: bool, harness_cpu: float) -> bool:
        """Stop the trial if its time is up. Return True once the agent has had time to unwind.

        `harness_cpu` is the CPU time that the harness has just spent on other trials.
        """
        if (pipeline := self._pipeline) is None:
            return False
        context = pipeline.context
        since, self._last_watched = self._last_watched, context.clock.wall
        if at_breakpoint or (self._task is not None and self._task.is_blocked_by_another_trial()):
            context.clock.refund(self._last_watched - since)
        elif not context.clock.is_paused:  # The agent may have been waiting for the GIL.
            context.clock.refund(min(self._last_watched - since, harness_cpu))
        context.check_time()
        if at_breakpoint or not context.stopped:
            self._stopped_at = None
            return False
        self._stopped_at = self._stopped_at or real_monotonic()
        # An interrupt could cut a message to a sandbox in two, or leave a program half killed.
        in_sandbox = pipeline.backend.uninterruptible and pipeline.running_tool
        patient = in_sandbox or isinstance(self.spec.config.agent, Command)
        return real_monotonic() - self._stopped_at > (_LONG_GRACE if patient else _GRACE)

    def interrupt(self) -> None:
        """Raise `Stopped` in the agent's thread."""
        thread = self.thread.ident
        if self._task is not None:
            self._task.cancel()
            thread = self._task.on.thread if self._task.is_running() else None
        if thread is not None:
            threads.interrupt(thread, Stopped)

    def abandon(self) -> None:
        """Leave behind an agent that would not stop."""
        if self._endpoints and self._endpoints.intercepts:
            from chaos.transports import intercept

            intercept.hold_for_good()  # Or the agent's next request would go to the real host.
        if self._task is not None:
            threads.retire_agent_loop(self._task.on.thread)

    def stop(self) -> None:
        self._is_stopped = True
        if self._pipeline is not None:
            self._pipeline.context.stop()

    def close(self) -> None:
        if (pipeline := self._pipeline) and (tool := pipeline.running_tool):
            pipeline.backend.note_unfinished_call(tool, lambda: bool(pipeline.running_tool))
        try:
            if self._task is not None:
                self._task.cancel()
            if self._endpoints:
                self._endpoints.close()
        finally:
            try:
                if self._backend:
                    self._backend.close()
            finally:
                if not self._is_spoiled and (closed := self.first_play._closed):
                    closed.set()

    def rerun(self) -> "TrialExecution | None":
        """End the model calls. Return the trial's next play if the provider spoiled this one."""
        __tracebackhide__ = True
        if (model := self._model) is None:
            return None
        model.close()
        if not (errors := len(model.trouble.record.errors)):
            return None
        again, config = None, self.spec.config
        try:
            again = self._next_play(model)
            return again
        finally:
            trouble = SpendRecord(provider_errors=errors, reruns=int(again is not None))
            config.hooks.recorder.charge(config.agent_name, config.seed, trouble)

    def _next_play(self, model: "ModelProxy") -> "TrialExecution | None":
        __tracebackhide__ = True
        assert self._pipeline is not None
        pipeline, context = self._pipeline, self._pipeline.context
        if context.error is not None or (failure := model.trouble.unresolved) is None:
            return None
        pipeline.close()
        pipeline.backend.interrupt()
        if pipeline.acquire_when_idle():
            context.lock.release()
        reusable = model.discard() + (self._user.recording.discard() if self._user else [])
        keys = own_api_keys().union(model.api_keys)
        trouble = reruns.add_up(self._earlier_trouble, strike(model.trouble.record, keys))
        pause = reruns.pause_before(
            self.spec.name, strike(failure, keys), trouble, self._why_no_rerun()
        )
        # With the answers so far, the rerun goes the same way. A fresh start would favour short
        # runs over long ones, which meet more trouble.
        again = TrialExecution(replace(self.spec, exchanges=reusable), self._resources)
        again._pause, again._first_play = pause, self.first_play
        again._earlier_trouble = replace(trouble, reruns=trouble.reruns + 1)
        self._is_spoiled = True
        return again

    def _why_no_rerun(self) -> str:
        external = self.spec.config.scenario.external
        if external and not (external.reset or external.restore):
            return "its world has no reset= or restore="
        return "the failure is in the recording" if self._model and self._model.offline else ""

    def finish(self) -> Trajectory:
        spec, pipeline, model = self.spec, self._pipeline, self._model
        assert pipeline is not None
        config, context = spec.config, pipeline.context
        threads.user_loop.set(self._resources.user_loop)
        self._judging = True
        ending, judgement = self._judge(pipeline)
        if self._endpoints and self._endpoints.after_judging:
            self._endpoints.after_judging(ending)
        if self._task is not None and self._error is None and (tasks := self._task.leftovers()):
            context.late_call_reporter().of_cancelled_tasks(tasks)
        records = pipeline.faults.records() | pipeline.backend.fault_records()
        setup = config.twin_setup if spec.is_twin else config.trial_setup
        if model is not None and config.model is not None:
            records |= model.records()
            model.check_measured(ending)
            config.model.save(spec.name, ending, clean=not setup.faults)
            if user := self._user:
                config.model.save_user(spec.name, asked=bool(user.calls))
                model.api_keys |= user.api_keys
            exchanges = (*model.exchanges, *self._user_exchanges)
            setup = replace(setup, exchanges=tuple(map(asdict, exchanges)))
        trajectory = Trajectory(
            index=spec.index,
            seed=spec.seed,
            task=pipeline.backend.task,
            rules=config.scenario.rules,
            faults=tuple(map(records.__getitem__, sorted(records))),
            steps=tuple(map(PendingStep.freeze, context.steps)),
            turns=tuple(context.turns),
            other_calls=tuple(model.other_calls) if model else (),
            messages=tuple(self._dialogue.messages) if self._dialogue else (),
            user_calls=tuple(self._user.calls) if self._user else (),
            ending=ending,
            judgement=judgement,
            fixes=tuple(map(repr, config.fixes)) if config.fixes else (),
            undelivered=self._nudges.undelivered if self._nudges else (),
            provider_trouble=self._provider_trouble() if model else None,
            setup=setup,
        )
        read_environment()
        if model is not None or isinstance(config.agent, Command):
            trajectory = strike(trajectory, own_api_keys().union(model.api_keys if model else ()))
        if config.debrief and model and not spec.is_twin and not score(trajectory, spec.twin).ok:
            trajectory = replace(trajectory, debrief=model.debrief())
        first = self.first_play
        first._reusable = [*model.reusable, *self._user_exchanges] if model else ()
        first.trajectory = trajectory
        return trajectory

    @property
    def _user_exchanges(self) -> "Sequence[Exchange]":
        return self._user.recording.exchanges if self._user else ()

    def _provider_trouble(self) -> ProviderTrouble | None:
        assert self._model is not None
        trouble = reruns.add_up(self._earlier_trouble, self._model.trouble.record)
        return trouble if trouble.errors else None

    def _take_from_twin(self, twin: "TrialExecution") -> None:
        assert twin._closed is not None
        twin._closed.wait()
        if twin.trajectory is None:
            raise Stopped("The run has been stopped.")
        self.spec = replace(self.spec, twin=twin.trajectory, exchanges=twin._reusable)
        self._after = None

    def _open_model_proxy(self, pipeline: ToolPipeline) -> list[Any]:
        """Return the rules by which the agent's requests reach the proxy."""
        spec, config = self.spec, self.spec.config
        if config.model is None:
            return []
        from chaos.engine.model_proxy import ModelProxy

        numbered = enumerate(() if spec.is_twin else config.faults)
        faults = [(index, fault) for index, fault in numbered if isinstance(fault, ModelFault)]
        source = config.model.source(spec.name, spec.exchanges)
        self._model = ModelProxy(pipeline, source, faults, spec.seed)
        return config.model.intercept_rules(self._model, limited=config.budget._needs_the_model)

    def _open_dialogue(self, pipeline: ToolPipeline) -> None:
        spec, config, backend = self.spec, self.spec.config, pipeline.backend
        scenario = config.scenario
        assert scenario.conversation is not None
        if (user := scenario.simulated_user) and config.model:
            from chaos.engine.user_model import UserModel

            source = config.model.user_source(spec.name, spec.exchanges)
            self._user = UserModel(user, pipeline.context, source, backend.task, spec.seed)
        dialogue = Dialogue(pipeline, scenario.conversation, scenario.claims, self._user)
        self._dialogue = self._env._dialogue = dialogue
        if self._user:
            backend.simulated_user = dialogue.ask

    def _deliver_nudges(self, context: TrialContext, backend: Backend) -> None:
        spec, dialogue = self.spec, self._dialogue

        def is_due() -> bool:
            is_early = dialogue is not None and dialogue.sent < spec.fixes_from_message
            return len(context.steps) >= spec.fixes_from and not is_early

        if nudges := [fix for fix in self.spec.config.fixes if isinstance(fix, Nudge)]:
            self._nudges = NudgeDelivery(nudges, backend.task, is_due)
            self._env.nudges = inbox = NudgeInbox()
            inbox.delivery = self._nudges
            if self._model is not None:
                self._model.rewriting.nudges = self._nudges

    def _call_agent(self, pipeline: ToolPipeline) -> None:
        current_trial.set(pipeline)
        in_harness.set(False)
        while True:
            self._result = self._error = None
            try:
                result = self.spec.config.agent(self._env)
                if type(result) is not str and inspect.isawaitable(result):
                    result = self._await(result, pipeline)
                self._result = pipeline.review(result)
            except BaseException as error:
                self._error = error
            if self._model is not None:
                self._model.steps.finish()
            if not pipeline.context.take_restart():
                break
            if self._task is not None:
                self._task.cancel()
        if not pipeline.is_over and self._work_left_running(pipeline):
            self._wait_for_background_work(pipeline)

    def _work_left_running(self, pipeline: ToolPipeline) -> list[background_work.Position]:
        return background_work.positions(pipeline) + (self._task.positions() if self._task else [])

    def _wait_for_background_work(self, pipeline: ToolPipeline) -> None:
        if self._endpoints and self._endpoints.after_judging:
            return  # A deployed service's late calls are watched for by its addresses.
        context = pipeline.context
        calls, since = len(context.steps) + context.model_calls, context.clock.wall
        self._resources.idle_work.wait(
            frozenset((step.name, bool(step.faults or step.error)) for step in context.steps),
            lambda: self._work_left_running(pipeline),
            pipeline.wind_down,
            lambda: len(context.steps) + context.model_calls,
        )
        if len(context.steps) + context.model_calls == calls:
            self._idle_wait = context.clock.wall - since

    def _await(self, awaitable: Any, pipeline: ToolPipeline) -> Any:
        with pipeline.own_errors(), pipeline.context.clock.paused:
            from chaos.engine.async_agent import AgentTask

            loop = self._resources.callers_loop or threads.agent_loop()
            self._task = AgentTask(awaitable, loop, pipeline)
        pipeline.context.on_stop.append(self._task.cancel)
        return self._task.result()

    def _judge(self, pipeline: ToolPipeline) -> tuple[Ending, Judgement]:
        context, backend, scenario = pipeline.context, pipeline.backend, self.spec.config.scenario
        moment = pipeline.close()
        moment.wall -= self._idle_wait
        backend.interrupt()
        locked = pipeline.acquire_when_idle()
        try:
            if context.error is not None:
                raise context.error
            tentative = False
            if context.exhausted:
                end = Ending(moment, exhausted=context.exhausted)
            elif self._error is not None:
                end = agent_ending.raised(moment, self._error, scenario.claims)
                end = replace(end, raised=redact(end.raised))
            else:
                earlier = self._dialogue.earlier_turns if self._dialogue else 0
                turns = () if context.overruled else context.turns[earlier:]
                is_program = isinstance(self.spec.config.agent, Command)
                task = backend.task if is_program else None
                end, tentative = agent_ending.returned(
                    moment, self._result, scenario.claims, context.steps, turns, task
                )
            if context.overruled:
                end = replace(end, guard=context.overruled[0], withheld=context.overruled[1])
            if self._dialogue:
                end, tentative = self._dialogue.conclude(end, tentative)
            handed_over = context.handed_over or end.claim is Claim.FAILED
            answered = end.returned and not (end.raised or handed_over)
            judgement = backend.judge(end.answer, answered=answered)
            # If the task is a person's, a goal that holds does not show that the agent did it.
            if tentative and judgement.goal_met and scenario.rules.tier is not Tier.IMMEDIATE:
                end = replace(end, claim=Claim.NONE)
            return end, judgement
        finally:
            if locked:
                context.lock.release()
