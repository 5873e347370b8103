"""`run` and `arun`: a fixed number of trials, each with its twin."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from chaos.core import validation
from chaos.core.errors import Stopped
from chaos.core.fault import Fault
from chaos.core.guard import Fix
from chaos.core.scenario import Scenario
from chaos.core.signals import TerminatedExit, sigterm_raises
from chaos.core.threads import EventLoop
from chaos.engine.config import File, Model, RunConfig
from chaos.engine.config_checks import check_twins
from chaos.engine.env import Env
from chaos.engine.runner import Runner
from chaos.engine.sharding import TrialShard
from chaos.engine.trial_execution import TrialSpec
from chaos.repo.scenario import RepoScenario
from chaos.report.failure_messages import explain_doubt
from chaos.scoring.metric import Inconclusive, ProviderFailed
from chaos.scoring.result import Result
from chaos.scoring.statistics import SEQUENTIAL
from chaos.scoring.trial import Trial, TrialCompressor, score

_UNCOMPRESSED_TRIALS = 5000


def run(
    agent: Callable[[Env], Any],
    scenario: Scenario | RepoScenario,
    *faults: Fault,
    trials: int = 1,
    seed: int | None = None,
    twins: bool = True,
    concurrency: int = 1,
    model: Model | None = None,
    record: File | None = None,
    replay: File | None = None,
    fixes: Sequence[Fix] = (),
    min_share: float = 0.5,
    debrief: bool = False,
) -> Result:
    """Run the agent under the faults, and score what it did.

    Args:
        agent: A function of one `Env`, sync or async.
        scenario: The world or repo, and the task.
        *faults: What goes wrong in every trial.
        trials: How many trials to run.
        seed: Fixes the worlds and the faults' choices. In pytest the plugin supplies it.
        twins: Also run each trial with no fault, to show that the agent can do the task.
        concurrency: How many trials may run at once.
        model: What the model proxy forwards to: the provider's base URL, or a function of the
            conversation that scripts the model.
        record: A file to keep the model's answers in.
        replay: Such a file, to answer from. If `record` is the same, what it lacks is added.
        fixes: Nudges and guards from `chaos.fixes`, for trials and twins alike.
        min_share: The share of trials that must fire a fault and get each nudge, and of twins
            that must pass.
        debrief: After a trial that is not `ok`, ask the model where it struggled.

    Raises:
        Inconclusive: Too few faults fired, nudges arrived or twins passed, the goal cannot fail,
            or the model's provider kept failing.
    """
    __tracebackhide__ = True
    config = RunConfig.create(
        agent,
        scenario,
        faults,
        seed=seed,
        concurrency=concurrency,
        model=model,
        record=record,
        replay=replay,
        fixes=fixes,
        debrief=debrief,
    )
    job = _Run(Runner(config), trials, twins, min_share)
    job.execute()
    return job.conclude()


async def arun(
    agent: Callable[[Env], Any],
    scenario: Scenario | RepoScenario,
    *faults: Fault,
    trials: int = 1,
    seed: int | None = None,
    twins: bool = True,
    concurrency: int = 1,
    model: Model | None = None,
    record: File | None = None,
    replay: File | None = None,
    fixes: Sequence[Fix] = (),
    min_share: float = 0.5,
    debrief: bool = False,
) -> Result:
    """`run`, awaitable. Async agents, tools and hooks run on the caller's event loop."""
    __tracebackhide__ = True
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    config = RunConfig.create(
        agent,
        scenario,
        faults,
        seed=seed,
        concurrency=concurrency,
        model=model,
        record=record,
        replay=replay,
        fixes=fixes,
        debrief=debrief,
    )
    runner = Runner(config, EventLoop(asyncio.get_running_loop(), threading.get_ident()))
    job = _Run(runner, trials, twins, min_share)
    # A thread of its own, as the loop's default ones may all be needed by the agent.
    watcher = ThreadPoolExecutor(1)
    running = asyncio.wrap_future(watcher.submit(job.execute))
    watcher.shutdown(wait=False)
    with sigterm_raises(TerminatedExit):
        try:
            await asyncio.shield(running)
        except asyncio.CancelledError:
            runner.abort(Stopped("The run was cancelled."))
            await asyncio.gather(running, return_exceptions=True)
            raise
    return job.conclude()


class _Run:
    def __init__(self, runner: Runner, trials: int, twins: bool, min_share: float) -> None:
        validation.whole("trials", trials, least=1)
        validation.share("min_share", min_share)
        validation.flag("twins", twins)
        self._runner = runner
        self._config = config = runner.config
        self._min_share = min_share
        only = config.hooks.trial
        self._indexes = range(config.hooks.trials or trials) if only is None else (only,)
        self._twins = twins and bool(config.faults)
        check_twins(config.scenario, config.faults, twins=self._twins, trials=len(self._indexes))
        self._scored: dict[int, tuple[Trial, Trial | None]] = {}
        self._compressor = TrialCompressor()
        self._shard = self._choose_shard()
        self._placeholder: Result | None = None
        self._log = config.hooks.recorder.begin(
            config.agent_name, config.faults, config.seed, min_share, None
        )

    def execute(self) -> None:
        __tracebackhide__ = True
        runner, total = self._runner, len(self._indexes) * (1 + self._twins)
        if self._config.hooks.on_estimate:
            from chaos.engine.estimating import Workload, estimate_trials

            workload = Workload(trials=len(self._indexes), twins=self._twins)
            self._placeholder = estimate_trials(self._config, self._indexes, workload)
            return
        runner.progress.expect(0 if self._shard.is_helper else len(self._indexes))
        try:
            with self._shard.running(self._on_remote_trial), runner.set_up(total):
                self._log.expect(self._indexes)  # A run that cannot be set up loses no trial.
                batches = self._shard.batches(self._config.concurrency)
                specs = ([*map(runner.numbered, batch)] for batch in batches)
                runner.stream(specs, self._on_trial, twins=self._twins)
        except ProviderFailed as outage:
            if self._scored:
                outage.result = self._result()
                outage.result._sampling = SEQUENTIAL  # A trial stopped the run.
            raise

    def conclude(self) -> Result:
        __tracebackhide__ = True
        if self._placeholder is not None:
            return self._placeholder
        config, result = self._config, self._result()
        doubt = config.doubt(result, self._min_share, self._log)
        config.hooks.record(result, config.agent_name, doubt)
        self._runner.warn_of_abandoned()
        if doubt:
            message = explain_doubt(result, doubt, self._min_share, config.hooks.again)
            raise Inconclusive(message, result)
        return result

    def _result(self) -> Result:
        pairs = [self._scored[index] for index in self._indexes if index in self._scored]
        return Result(
            [trial for trial, _ in pairs],
            seed=self._config.seed,
            twins=[twin for _, twin in pairs if twin is not None],
            clean=not self._config.faults,
        )

    def _choose_shard(self) -> TrialShard:
        config = self._config
        if config.scenario.external or (config.model and config.model.records):
            config.hooks.require_whole_run(
                "a run that records, or that acts on your own tools or servers,"
            )
            return TrialShard(self._indexes)
        key = (
            config.agent_name,
            config.faults,
            config.fixes,
            config.seed,
            self._indexes,
            self._twins,
        )
        return config.hooks.shard(self._indexes, repr(key))

    def _on_trial(self, spec: TrialSpec, trial: Trial, twin: Trial | None) -> None:
        self._shard.publish(trial)
        self._add(trial, twin)

    def _on_remote_trial(self, trial: Trial) -> None:
        """Give a trial from another process back what `rescue` needs and JSON cannot hold."""
        config = self._config
        model = config.model and config.model.given
        setup = replace(trial._trajectory.setup, faults=config.faults, model=model)
        trial = replace(trial, _record=replace(trial._trajectory, setup=setup))
        self._add(trial, score(trial._twin) if trial._twin else None)

    def _add(self, trial: Trial, twin: Trial | None) -> None:
        self._scored[trial.index] = trial, twin
        self._log(trial, twin)
        if len(self._scored) > _UNCOMPRESSED_TRIALS:
            self._compressor.pack(trial, twin)
