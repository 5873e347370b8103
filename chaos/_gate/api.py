"""The public `gate` function: runs trials until a sequential test gives a verdict."""

from collections.abc import Callable, Sequence
from typing import Any

from chaos._gate import messages
from chaos._gate.stopping_rule import StoppingRule, design
from chaos._gate.trials import GateTrials
from chaos.core import validation
from chaos.core.fault import Fault
from chaos.core.guard import Fix
from chaos.core.scenario import Scenario
from chaos.engine.config import File, Model, RunConfig
from chaos.engine.config_checks import check_agent_and_scenario, check_twins
from chaos.engine.env import Env
from chaos.engine.runner import Runner
from chaos.repo.scenario import RepoScenario
from chaos.report.failure_messages import (
    explain_doubt,
    explain_metric,
    explain_result,
    explain_unfired,
)
from chaos.report.report_records import GateStatus
from chaos.report.timeline import timeline
from chaos.scoring.metric import Inconclusive
from chaos.scoring.result import Result
from chaos.scoring.statistics import SEQUENTIAL

_METRICS = (
    "pass_rate",
    "recovery_rate",
    "detection_rate",
    "final_correctness",
    "escalation_quality",
)


def gate(
    agent: Callable[[Env], Any],
    scenario: Scenario | RepoScenario,
    *faults: Fault,
    metric: str = "pass_rate",
    good: float = 0.9,
    bad: float = 0.6,
    max_trials: int = 20,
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
    """Run trials until it is known whether the agent is good or bad, and fail if it is bad.

    A pass prints what it does and does not prove. The options not named here are those of `run`.

    Args:
        metric: The name of a yes-or-no metric of `Result`.
        good: An agent with this rate or better fails at most 5% of the time.
        bad: An agent with this rate or worse fails at least 90% of the time.
        max_trials: The most trials to run, with those in which no fault fires.

    Raises:
        AssertionError: The agent failed the gate.
        Inconclusive: As in `run`, or a fault fired in too few trials for a verdict.
        ValueError: `max_trials` cannot separate `good` from `bad`. It says how many would.
    """
    __tracebackhide__ = True
    check_agent_and_scenario(agent, scenario)
    validation.one_of("metric, which must be a yes or no for each trial,", metric, _METRICS)
    if not faults and metric in ("recovery_rate", "detection_rate"):
        raise ValueError(
            f"With no fault, {metric} is 0 for every agent. Pass a fault, or gate on pass_rate."
        )
    rule = _rule(good, bad, max_trials)
    validation.share("min_share", min_share)
    validation.flag("twins", twins)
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
    hooks, twins = config.hooks, twins and bool(faults)
    limit = max_trials if hooks.trial is None else 1
    check_twins(config.scenario, faults, twins=twins, trials=None if limit > 1 else 1)
    hooks.require_whole_run("a gate")
    if hooks.on_estimate:
        return _estimate(config, rule, limit, twins=twins)
    with Runner(config).set_up(limit * (1 + twins)) as runner:
        log = hooks.recorder.begin(
            config.agent_name, faults, config.seed, min_share, (), GateStatus.OPEN
        )
        series = GateTrials(runner, metric, with_twins=twins, log=log)
        if hooks.trial is None:
            series.run_until_decided(rule, max_trials, min_share)
        else:
            series.run([hooks.trial])

    result = _GateResult(series.trials, seed=config.seed, twins=series.twins, clean=not faults)
    counts = series.hits, series.misses
    verdict = rule.verdict(*counts) if hooks.trial is None else not series.misses
    doubt = config.doubt(result, min_share, log)
    undecided = verdict is None or not any(counts)
    result.passed = bool(verdict) and not (doubt or undecided)
    log.close(
        GateStatus.UNDECIDED
        if doubt or undecided
        else GateStatus.PASSED
        if verdict
        else GateStatus.FAILED
    )
    hooks.record(result, config.agent_name, doubt or ("fired" if undecided else ""))
    if doubt:
        raise Inconclusive(explain_doubt(result, doubt, min_share, hooks.again), result)
    if undecided:
        heading = messages.undecided(metric, *counts, len(result.trials))
        raise Inconclusive(explain_unfired(heading, result, hooks.again), result)
    if hooks.trial is None:
        result.message = messages.verdict(rule, metric, *counts, result.trials)
    else:
        result.message = messages.single_trial(metric, hooks.trial, hit=result.passed)
    if not result.passed:
        try:
            shown = explain_metric(getattr(result, metric), hooks.again)
        except Inconclusive:  # Every miss failed before a fault fired.
            shown = explain_result(result, hooks.again)
        raise AssertionError(f"{result.message}\n\n{shown}")
    print(
        result.message, *(timeline(result.trials[0]) if hooks.trial is not None else ()), sep="\n"
    )
    return result


def _estimate(config: RunConfig, rule: StoppingRule, limit: int, *, twins: bool) -> Result:
    __tracebackhide__ = True
    from chaos.engine.estimating import Workload, estimate_trials

    expected, only = min(rule.at(rule.good)[1], limit), config.hooks.trial
    workload = Workload(trials=expected, most=limit, twins=twins, at_once=rule.fewest_more(0, 0))
    indexes = range(round(expected)) if only is None else [only]
    placeholder: Result = estimate_trials(config, indexes, workload)
    return placeholder


def _rule(good: float, bad: float, max_trials: int) -> StoppingRule:
    validation.share("good", good)
    validation.share("bad", bad)
    if good <= bad:
        raise ValueError(f"good must be above bad, but good={good:g} and bad={bad:g}.")
    validation.whole("max_trials", max_trials, least=1)
    return design(good, bad, max_trials)


class _GateResult(Result):
    _sampling = SEQUENTIAL
    passed = False
    message = ""

    def __bool__(self) -> bool:
        """Follow the gate's verdict, so that `assert gate(...)` allows a few misses too."""
        return self.passed

    def __str__(self) -> str:
        return self.message or repr(self)
