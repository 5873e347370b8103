"""Runs one clean trial in place of a run, and projects the run's cost from it."""

import builtins
import math
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from chaos.core.calls import NOTHING
from chaos.core.clock import real_monotonic
from chaos.core.fault import ModelFault
from chaos.core.patches import wrapped
from chaos.core.seeding import derive
from chaos.core.trajectory import OtherCall, Trajectory, Turn, walk_steps
from chaos.engine.command import Command
from chaos.engine.config import RunConfig
from chaos.engine.deployed import DeployedAgent
from chaos.engine.result_placeholder import ResultPlaceholder
from chaos.engine.runner import Runner
from chaos.engine.trial_execution import TrialSpec
from chaos.report.estimate import Estimate, ProjectedCost
from chaos.scoring.trial import Trial

_UNSEEN = "No model call was seen. To count any, give the provider's URL as model= or --model."
_REPLAYED = "It is replayed, so it costs nothing. Its time is not counted."
_TOPPED_UP = "What its recording holds is taken to be as reusable as the clean trial's calls were."


@dataclass(frozen=True, kw_only=True)
class Workload:
    """The trials that a run, a gate, a search or a rescue would make."""

    trials: float
    most: float | None = None
    """Its limit, if it may make more trials than are expected."""
    twins: bool = False
    faulted: bool = False
    """Whether its trials have faults even if its config names none."""
    shared_turns: float = 0
    """How many of the clean trial's model calls each trial replays, on average."""
    at_once: float = math.inf
    """The most trials that can be under way together, whatever the concurrency."""
    recorded: float = 1
    """The share of its trials that a recording holds."""
    note: str = ""


Plan = Callable[[Runner, Trial], Workload]
"""Works out the workload from the clean trial, while the scenario is still set up."""


@dataclass(frozen=True)
class _CleanRun:
    config: RunConfig
    trial: Trial
    seconds: float
    set_up_seconds: float


def estimate_trials(config: RunConfig, indexes: Sequence[int], workload: Workload) -> Any:
    """Estimate a run or a gate, whose trials have these numbers."""
    __tracebackhide__ = True
    kind, model = "twin" if workload.twins else "trial", config.model
    if config.faults and not workload.twins and model and model.is_offline:
        return estimate_replay(config, workload)  # The recording has no clean trial.
    began = real_monotonic()
    recorded = [bool(model and model.has_recorded(f"{kind} {n}", config.seed)) for n in indexes]
    kept = {} if config.hooks.clean_trials is None else config.hooks.clean_trials
    # What is kept holds these objects, so no other can take their ids.
    key = tuple(
        map(id, (config.agent, config.scenario.given, model and model.given, *config.fixes))
    )
    if key not in kept or any(recorded) or not all(t.paid for t in kept[key].trial.turns):
        kept[key] = _run_clean(config, f"{kind} {indexes[0]}", indexes[0], lambda *_: workload)[0]
    clean = kept[key]
    shared = _turns_before_a_fault(config, clean.trial._trajectory) if workload.twins else 0
    workload = replace(workload, shared_turns=shared, recorded=sum(recorded) / len(recorded))
    return _conclude(config, clean, workload, began)


def estimate_replay(config: RunConfig, workload: Workload) -> Any:
    cost = ProjectedCost(trials=workload.trials)
    most = ProjectedCost(trials=workload.most or workload.trials)
    return _report(config, Estimate(expected=cost, most=most, notes=(_REPLAYED,)))


def estimate(config: RunConfig, name: str, plan: Plan) -> Any:
    """Run the clean trial, which a recording knows by `name`, and give the hooks the projection."""
    __tracebackhide__ = True
    began = real_monotonic()
    return _conclude(config, *_run_clean(config, name, 0, plan), began)


def is_from_a_clean_trial(error: BaseException) -> bool:
    """Whether an error is one that a real run would raise too, and not the placeholder's doing."""
    return any(frame.f_globals is globals() for frame, _ in traceback.walk_tb(error.__traceback__))


def stopped_early(place: str = "") -> str:
    return f"It could not go on{place} without real results, so any later runs are not counted."


def _run_clean(config: RunConfig, name: str, index: int, plan: Plan) -> tuple[_CleanRun, Workload]:
    __tracebackhide__ = True
    began = real_monotonic()
    watched = _with_model_proxy(config)
    spec = TrialSpec(name, watched, derive(config.seed, index), index, is_twin=True)
    with Runner(watched).set_up(1) as runner:
        runner.progress.expect(1)
        started = real_monotonic()
        with _timing_imports() as imports:
            (clean,) = runner.run([spec])
        seconds = max(real_monotonic() - started - sum(imports), 0)
        workload = plan(runner, clean)
    config.check_asked()
    return _CleanRun(config, clean, seconds, real_monotonic() - began - seconds), workload


def _conclude(config: RunConfig, run: _CleanRun, workload: Workload, began: float) -> Any:
    clean, took = run.trial, real_monotonic() - began
    once = ProjectedCost(seconds=run.set_up_seconds if run.config is config else 0)
    found = _project(config, clean._trajectory, run.seconds, workload)
    notes = [workload.note] * bool(workload.note)
    if not clean.ok:
        notes += [f"Its clean trial was not ok ({clean.outcome}), so the figures may be far off."]
    if not (clean._trajectory.model_calls or (config.model and config.model.has_source)):
        notes += [_UNSEEN]
    found += Estimate(expected=once, most=once, notes=tuple(notes), took=took)
    return _report(config, found)


def _report(config: RunConfig, found: Estimate) -> ResultPlaceholder:
    assert config.hooks.on_estimate is not None
    config.hooks.on_estimate(found)
    return ResultPlaceholder(config.model and config.model.given)


def _with_model_proxy(config: RunConfig) -> RunConfig:
    """With no `model=`, still see the calls that an agent in this process makes to known hosts."""
    if config.model or isinstance(config.agent, Command | DeployedAgent):
        return config
    from chaos.engine.model_config import ModelConfig
    from chaos.llm.spend_cap import Meter

    meter = Meter(None, partial(config.hooks.recorder.charge, config.agent_name, config.seed))
    return replace(config, model=ModelConfig(None, None, None, meter))


def _project(config: RunConfig, clean: Trajectory, seconds: float, load: Workload) -> Estimate:
    model, user = config.model, config.scenario.simulated_user
    turns = [turn for turn in clean.turns if turn.true is not NOTHING]
    is_offline = bool(model and model.is_offline)
    given = model and model.given
    pays = not (is_offline or callable(given))
    user_pays = not (is_offline or callable((user and user.model) or given))
    whole = _cost([*turns, *clean.other_calls]) * pays + _cost(clean.user_calls) * user_pays
    whole = replace(whole, seconds=seconds)
    faulted = whole
    for number, turn in enumerate(turns if model else ()):  # With no proxy, nothing is replayed.
        waited = ProjectedCost(seconds=turn.ended.wall - turn.began.wall)
        faulted += (_cost([turn]) * pays + waited) * -min(max(load.shared_turns - number, 0), 1)
    each = replace(faulted, trials=1) + replace(whole, twins=1) * load.twins

    def times(trials: float) -> ProjectedCost:
        rounds = trials / min(config.concurrency, load.at_once, trials or 1)
        rounds = math.ceil(rounds) if float(trials).is_integer() else rounds
        return replace(each * trials, seconds=each.seconds * rounds)

    expected, most = times(load.trials), times(load.most or load.trials)
    reused = sum(not turn.paid for turn in turns) / (len(turns) or 1) * load.recorded * pays
    if reused:  # The clean trial waited for no provider on those calls, so its time is short.
        left = expected * (1 - reused)
        expected = replace(left, trials=load.trials, twins=expected.twins, seconds=expected.seconds)
    has_faults = bool(config.faults or load.faulted)
    added = _cost(turns[-1:]) * (load.trials * pays * has_faults * (1 - reused))
    return Estimate(
        expected=expected, most=most, added_call=added, notes=(_TOPPED_UP,) * bool(reused)
    )


def _cost(calls: Sequence[Turn | OtherCall]) -> ProjectedCost:
    return ProjectedCost(
        calls=len(calls),
        tokens=sum(call.usage.total for call in calls if call.usage),
        dollars=sum(call.dollars or 0 for call in calls),
        unpriced=sum(call.dollars is None for call in calls),
    )


def _turns_before_a_fault(config: RunConfig, clean: Trajectory) -> int:
    """Return how many of its twin's model calls a trial replays before a fault can change one."""
    tools = config.scenario.tools
    firsts = [fault.on - 1 for fault in config.faults if isinstance(fault, ModelFault)]
    for target in config.targets:
        hit = [
            step.turns_before
            for step in clean.steps
            for call in walk_steps([step])
            if call.tool in tools and target.hits(tools[call.tool])
        ]
        firsts += hit[target.fault.on - 1 :][:1] or [0]
    # Nothing tells when the agent would meet a fault that is planted in a repo.
    return min(firsts, default=0) if len(firsts) == len(config.faults) else 0


@contextmanager
def _timing_imports() -> Iterator[list[float]]:
    """Give the seconds that each import takes. Only the first trial pays for an SDK's."""
    seconds: list[float] = []
    importing: set[int] = set()

    def timed(real: Callable[..., Any]) -> Callable[..., Any]:
        def import_(*arguments: Any, **options: Any) -> Any:
            if (thread := threading.get_ident()) in importing:
                return real(*arguments, **options)
            importing.add(thread)
            modules, started = len(sys.modules), real_monotonic()
            try:
                return real(*arguments, **options)
            finally:
                importing.remove(thread)
                if len(sys.modules) > modules:
                    seconds.append(real_monotonic() - started)

        return import_

    with wrapped(builtins, "__import__", timed):
        yield seconds
