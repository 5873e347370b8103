"""`run` and `arun`."""

import contextvars
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from chaos.core import validation
from chaos.core.errors import Stopped
from chaos.core.fault import Fault
from chaos.core.guard import Fix
from chaos.core.scenario import Scenario
from chaos.core.seeding import derive
from chaos.core.signals import TerminatedExit, sigterm_raises
from chaos.core.trajectory import Trajectory
from chaos.engine.env import Env
from chaos.engine.options import File, Model, Options
from chaos.engine.planning import (
    Plays,
    check_agent_and_scenario,
    check_faults,
    check_fixes,
    check_twins,
    external_state_of,
    make_plan,
)
from chaos.engine.play import Plan, Play
from chaos.engine.pool import Pool, free_the_loop
from chaos.engine.run_hooks import RunHooks, current_hooks
from chaos.engine.sharding import TrialShard
from chaos.repo.scenario import RepoScenario
from chaos.report.failure_messages import explain_doubt
from chaos.scoring.compression import TrialCompressor
from chaos.scoring.metric import Inconclusive
from chaos.scoring.result import Result
from chaos.scoring.run_summary import find_doubt
from chaos.scoring.trial import Trial, score

if TYPE_CHECKING:
    from chaos.engine.loop import EventLoop

_KEPT_WHOLE = 5000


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
        model: What stands behind the model door: the provider's base URL, or a function of the
            conversation that scripts the model.
        record: A file to keep the model's answers in.
        replay: Such a file, to answer from in place of the model.
        fixes: Nudges and guards from `chaos.fixes`, for trials and twins alike.
        min_share: The share of trials that must fire a fault and get each nudge, and of twins
            that must pass.
        debrief: After a trial that is not `ok`, ask the model where it struggled.

    Raises:
        Inconclusive: Too few faults fired, nudges arrived or twins passed, or the goal cannot fail.
    """
    __tracebackhide__ = True
    job = _Run(
        agent,
        scenario,
        faults,
        trials,
        seed,
        twins,
        concurrency,
        model,
        record,
        replay,
        fixes,
        min_share,
        debrief,
    )
    free_the_loop()
    job.play(loop=None)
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
    """`run`, awaitable. An async agent runs on the caller's event loop."""
    __tracebackhide__ = True
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    from chaos.engine.loop import EventLoop

    job = _Run(
        agent,
        scenario,
        faults,
        trials,
        seed,
        twins,
        concurrency,
        model,
        record,
        replay,
        fixes,
        min_share,
        debrief,
    )
    loop = EventLoop(asyncio.get_running_loop(), threading.get_ident())
    # A thread of its own, as the loop's default ones may all be needed by the agent.
    watcher = ThreadPoolExecutor(1)
    playing = asyncio.wrap_future(watcher.submit(job.play, loop))
    watcher.shutdown(wait=False)
    with sigterm_raises(TerminatedExit):
        try:
            await asyncio.shield(playing)
        except asyncio.CancelledError:
            job.pool.abort(Stopped("The run was cancelled."))
            await asyncio.gather(playing, return_exceptions=True)
            raise
    return job.conclude()


@dataclass
class _Run:
    agent: Callable[[Env], Any]
    scenario: Scenario | RepoScenario
    faults: Sequence[Fault]
    trials: int
    given_seed: int | None
    twins: bool
    concurrency: int
    model: Model | None
    record: File | None
    replay: File | None
    fixes: Sequence[Fix]
    min_share: float
    debrief: bool
    host: RunHooks = field(default_factory=current_hooks)
    context: contextvars.Context = field(default_factory=contextvars.copy_context)

    def __post_init__(self) -> None:
        check_agent_and_scenario(self.agent, self.scenario)
        validation.whole("trials", self.trials, least=1)
        validation.share("min_share", self.min_share)
        validation.flag("twins", self.twins)
        check_faults(self.faults, in_repo=isinstance(self.scenario, RepoScenario))
        check_fixes(self.fixes, self.scenario)
        only = self.host.trial
        self.indexes = range(self.host.trials or self.trials) if only is None else (only,)
        self.twins = self.twins and bool(self.faults)
        check_twins(self.scenario, self.faults, twins=self.twins, trials=len(self.indexes))
        self.options = Options(
            self.scenario,
            self.faults,
            self.host,
            self.given_seed,
            self.concurrency,
            self.model,
            self.record,
            self.replay,
        )
        self.setting, self.seed = self.options.setting, self.options.seed
        self.concurrency = self.options.concurrency
        self.options.check_debrief(self.debrief)
        self.pool = Pool(min(self.concurrency, 2 * len(self.indexes)))
        self._unpaired: dict[int, Trajectory] = {}
        self._scored: dict[int, tuple[Trial, Trial | None]] = {}
        self._packing = TrialCompressor()
        self._deal = self._dealt()
        self._log = self.host.recorder.begin(
            name_of(self.agent), self.faults, self.seed, self.min_share, self.indexes
        )

    def play(self, loop: "EventLoop | None") -> None:
        __tracebackhide__ = True
        with self._deal.playing(self._receive), ExitStack() as cleanup:
            plan = make_plan(
                self.agent,
                self.scenario,
                self.faults,
                options=self.options,
                plays=Plays(len(self.indexes) * (1 + self.twins), self.concurrency),
                context=self.context,
                loop=loop,
                cleanup=cleanup,
            )
            self.pool.play(
                self._plays(replace(plan, fixes=tuple(self.fixes), debrief=self.debrief)),
                self._keep,
            )

    def conclude(self) -> Result:
        __tracebackhide__ = True
        pairs = [self._scored[index] for index in self.indexes]
        result = Result(
            [trial for trial, _ in pairs],
            seed=self.seed,
            twins=[twin for _, twin in pairs if twin is not None],
            clean=not self.faults,
        )
        doubt = find_doubt(result, self.min_share)
        self.host.record(result, name_of(self.agent), doubt)
        self.pool.warn_of_abandoned()
        if doubt:
            raise Inconclusive(
                explain_doubt(result, doubt, self.min_share, self.host.again), result
            )
        return result

    def _plays(self, plan: Plan) -> Iterator[Play]:
        """In batches, twins first, so that a trial seldom has to wait for its own."""
        for batch in self._deal.batches(self.concurrency):
            twins = {}
            for index in batch if self.twins else ():
                twins[index] = Play(plan, index, derive(self.seed, index), faulted=False)
                yield twins[index]
            for index in batch:
                seed = derive(self.seed, index)
                yield Play(plan, index, seed, faulted=True, twin=twins.get(index))

    def _keep(self, play: Play, trajectory: Trajectory) -> None:
        faulted, twin = trajectory, None
        if self.twins:
            other = self._unpaired.setdefault(play.index, trajectory)
            if other is trajectory:
                return
            del self._unpaired[play.index]
            faulted, twin = (trajectory, other) if play.faulted else (other, trajectory)
        trial = score(faulted, twin)
        self._deal.played(trial)
        self._add(play.index, trial, twin)

    def _add(self, index: int, trial: Trial, clean: Trajectory | None) -> None:
        self._scored[index] = _, twin = trial, score(clean) if clean else None
        self._log(trial, twin)
        if len(self._scored) > _KEPT_WHOLE:
            self._packing.pack(trial, twin)

    def _dealt(self) -> TrialShard:
        if external_state_of(self.scenario) or (self.setting and self.setting.records):
            self.host.play_alone("a run that records, or that acts on your own tools or servers,")
            return TrialShard(self.indexes)
        terms = name_of(self.agent), self.faults, self.fixes, self.seed, self.indexes, self.twins
        return self.host.deal(self.indexes, repr(terms))

    def _receive(self, trial: Trial) -> None:
        """One that was played elsewhere gets back what `rescue` needs and JSON cannot hold."""
        model = self.setting and self.setting.given
        setup = replace(trial._trajectory.setup, faults=tuple(self.faults), model=model)
        trial = replace(trial, _record=replace(trial._trajectory, setup=setup))
        self._add(trial.index, trial, trial._twin)


def name_of(agent: object) -> str:
    while isinstance(agent, functools.partial):
        agent = agent.func
    return str(getattr(agent, "__name__", type(agent).__name__))
