"""`Runner`: sets a scenario up once, and runs and scores whichever trials it is given.

`run`, `gate`, `explore` and `rescue` differ only in the specs that they feed it.
"""

import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from chaos.core import threads
from chaos.core.seeding import derive
from chaos.core.signals import TerminatedExit, sigterm_raises
from chaos.core.trajectory import Trajectory
from chaos.engine.background_work import tracking_threads
from chaos.engine.config import RunConfig
from chaos.engine.deployed import DeployedAgent
from chaos.engine.parallel_calls import patched_pools
from chaos.engine.time_patches import patched_time
from chaos.engine.trial_execution import RunResources, TrialExecution, TrialSpec
from chaos.engine.worker_pool import WorkerPool
from chaos.llm.aws_signing import noting_signers
from chaos.report.progress_counts import RunProgress, TrialCounter
from chaos.scoring.trial import Trial, score

OnTrial = Callable[[TrialSpec, Trial, Trial | None], None]
"""Called on a worker thread with a finished trial's spec, the trial, and the twin run with it."""


class Runner:
    def __init__(self, config: RunConfig, callers_loop: threads.EventLoop | None = None) -> None:
        self.config = config
        self.progress = RunProgress()
        self._counter = config.hooks.counter or TrialCounter()
        self._pool = WorkerPool()
        self._callers_loop = callers_loop
        self._abandoned: list[str] = []

    @property
    def twin_first(self) -> bool:
        """Whether a trial needs its twin's record, and so must wait for it."""
        config, scenario = self.config, self.config.scenario
        needs_record = config.model or scenario.external or scenario.compares_with_twin
        return bool(needs_record) or any(each.fault.needs_twin for each in config.targets)

    @contextmanager
    def set_up(self, max_trials: int) -> Iterator["Runner"]:
        """Prepare for up to this many trials and twins, which must run inside the context."""
        config, callers_loop = self.config, self._callers_loop
        # An async agent's own blocking run would hold up the loop that agents share.
        threads.retire_agent_loop(threading.get_ident())
        user_loop: threads.LoopSource | None = None
        if callers_loop:
            user_loop = lambda: callers_loop  # noqa: E731
        elif config.scenario.external:
            # The user's async hooks share connections with the tools that agents await.
            user_loop = threads.agent_loop
        with ExitStack() as cleanup:
            cleanup.callback(threads.user_loop.reset, threads.user_loop.set(user_loop))
            cleanup.enter_context(sigterm_raises(TerminatedExit))
            cleanup.enter_context(self._counter.counting(self.progress))
            if config.model:
                cleanup.enter_context(config.model.running(config.seed, config.hooks))
                limited = config.budget._needs_the_model
                cleanup.enter_context(config.model.counting_every_call(limited=limited))
                cleanup.enter_context(noting_signers(config.model.given))
            open_backend = config.scenario.prepare(
                config.faults, config.hooks, cleanup, max_trials, config.concurrency
            )
            cleanup.enter_context(patched_time)
            cleanup.enter_context(patched_pools)
            cleanup.enter_context(tracking_threads)
            if isinstance(config.agent, DeployedAgent):
                cleanup.enter_context(config.agent._running())
            self._resources = RunResources(open_backend, callers_loop, user_loop, cleanup)
            self._max_trials = max_trials
            yield self

    def numbered(self, index: int) -> TrialSpec:
        """Return the spec of a run's or a gate's trial. Both can then use one recording."""
        return TrialSpec(f"trial {index}", self.config, derive(self.config.seed, index), index)

    def run(self, specs: Sequence[TrialSpec]) -> list[Trial]:
        """Run these specs as they are, and return their trials in the same order."""
        __tracebackhide__ = True
        trials: dict[int, Trial] = {}
        if specs:
            self.stream([specs], lambda spec, trial, _: trials.update({id(spec): trial}))
        self.warn_of_abandoned()
        return [trials[id(spec)] for spec in specs]

    def stream(
        self, batches: Iterable[Sequence[TrialSpec]], on_trial: OnTrial, *, twins: bool = False
    ) -> None:
        """Run the specs, each with a twin if asked, and report each trial as it ends."""
        __tracebackhide__ = True
        specs: dict[TrialExecution, TrialSpec] = {}
        unpaired: dict[int, Trajectory] = {}
        resources, twin_first = self._resources, twins and self.twin_first

        def executions() -> Iterator[TrialExecution]:
            for batch in batches:
                self.progress.queued(sum(not spec.is_probe for spec in batch))
                clean, faulted = [], []
                for spec in batch if twins else ():
                    clean.append(twin := TrialExecution(_twin_of(spec), resources))
                    specs[twin] = spec
                for place, spec in enumerate(batch):
                    trial = TrialExecution(spec, resources, clean[place] if twin_first else None)
                    faulted.append(trial)
                    specs[trial] = spec
                # A batch's twins go first, so that a trial seldom has to wait for its own.
                yield from clean + faulted

        def report(spec: TrialSpec, trial: Trial, twin: Trial | None) -> None:
            if not spec.is_probe:
                self.progress.ended(trial.outcome)
            on_trial(spec, trial, twin)

        def on_end(execution: TrialExecution, trajectory: Trajectory) -> None:
            spec = specs.pop(execution)
            if not twins:
                report(spec, score(trajectory, spec.twin), None)
            elif (other := unpaired.setdefault(id(spec), trajectory)) is not trajectory:
                del unpaired[id(spec)]
                twin, faulted = (
                    (trajectory, other) if execution.spec.is_twin else (other, trajectory)
                )
                report(spec, score(faulted, twin), score(twin))

        try:
            workers = min(self.config.concurrency, self._max_trials)
            self._pool.run(executions(), on_end, workers, self._counter.tick)
            self._abandoned += self._pool.abandoned
        finally:
            self._pool = WorkerPool()  # A pool that has met an error runs nothing more.

    def abort(self, error: BaseException) -> None:
        """From another thread, make `stream` stop its trials and raise `error`."""
        self._pool.abort(error)

    def warn_of_abandoned(self) -> None:
        while self._abandoned:
            warnings.warn(
                f"The agent in {self._abandoned.pop(0)} did not stop when its budget ran out, so "
                "it was abandoned and may still be running. Let it end on BaseException, and give "
                "its blocking calls a timeout.",
                RuntimeWarning,
                stacklevel=4,
            )


def _twin_of(spec: TrialSpec) -> TrialSpec:
    return TrialSpec(f"twin {spec.index}", spec.config, spec.seed, spec.index, is_twin=True)
