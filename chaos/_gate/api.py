"""`gate`."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from chaos._gate import api
from chaos._gate.stopping_rule import StoppingRule, design
from chaos._gate.trials import GateTrials
from chaos.core import validation
from chaos.core.fault import Fault
from chaos.core.guard import Fix
from chaos.core.scenario import Scenario
from chaos.engine.env import Env
from chaos.engine.options import File, Model, Options
from chaos.engine.planning import check_agent_and_scenario, check_faults, check_fixes, check_twins
from chaos.engine.rig import set_up
from chaos.engine.run import name_of
from chaos.engine.run_hooks import current_hooks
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
from chaos.scoring.result import Result, count
from chaos.scoring.run_summary import find_doubt
from chaos.scoring.trial import Trial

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
    check_faults(faults, in_repo=isinstance(scenario, RepoScenario))
    check_fixes(fixes, scenario)
    host, twins = current_hooks(), twins and bool(faults)
    most = max_trials if host.trial is None else 1
    check_twins(scenario, faults, twins=twins, trials=None if most > 1 else 1)
    options = Options(scenario, faults, host, seed, concurrency, model, record, replay)
    options.check_debrief(debrief)
    changes = {"fixes": tuple(fixes), "debrief": debrief}
    with set_up(agent, scenario, options, faults, most_trials=most * (1 + twins)) as rig:
        log = host.recorder.begin(
            name_of(agent), faults, options.seed, min_share, (), GateStatus.OPEN
        )
        series = GateTrials(rig, faults, changes, options.seed, metric, with_twins=twins, log=log)
        if host.trial is None:
            series.play_to_a_verdict(rule, max_trials, min_share)
        else:
            series.play([host.trial])

    result = _Gated(series.trials, seed=options.seed, twins=series.twins, clean=not faults)
    counts = series.hits, series.misses
    verdict = rule.verdict(*counts) if host.trial is None else not series.misses
    doubt = find_doubt(result, min_share)
    undecided = verdict is None or not any(counts)
    result.passed = bool(verdict) and not (doubt or undecided)
    log.close(
        GateStatus.UNDECIDED
        if doubt or undecided
        else GateStatus.PASSED
        if verdict
        else GateStatus.FAILED
    )
    host.record(result, name_of(agent), doubt or ("fired" if undecided else ""))
    if doubt:
        raise Inconclusive(explain_doubt(result, doubt, min_share, host.again), result)
    if undecided:
        heading = api.undecided(metric, *counts, len(result.trials))
        raise Inconclusive(explain_unfired(heading, result, host.again), result)
    if host.trial is None:
        result.message = api.verdict(rule, metric, *counts, result.trials)
    else:
        result.message = api.alone(metric, host.trial, hit=result.passed)
    if not result.passed:
        try:
            shown = explain_metric(getattr(result, metric), host.again)
        except Inconclusive:  # Every miss failed before a fault fired.
            shown = explain_result(result, host.again)
        raise AssertionError(f"{result.message}\n\n{shown}")
    print(result.message, *(timeline(result.trials[0]) if host.trial is not None else ()), sep="\n")
    return result


def _rule(good: float, bad: float, max_trials: int) -> StoppingRule:
    validation.share("good", good)
    validation.share("bad", bad)
    if good <= bad:
        raise ValueError(f"good must be above bad, but good={good:g} and bad={bad:g}.")
    validation.whole("max_trials", max_trials, least=1)
    return design(good, bad, max_trials)


class _Gated(Result):
    passed = False
    message = ""

    def __bool__(self) -> bool:
        """Else `assert gate(...)` would fail on the few misses that a gate is there to allow."""
        return self.passed

    def __str__(self) -> str:
        return self.message or repr(self)


def verdict(
    rule: StoppingRule, metric: str, hits: int, misses: int, trials: Sequence[Trial]
) -> str:
    (alarms, _), (power, _) = rule.at(rule.good), rule.at(rule.bad)
    good, bad = f"{rule.good:g}", f"{rule.bad:g}"
    passed = rule.verdict(hits, misses)
    return "\n".join(
        [
            f"The gate {'passed' if passed else 'failed'}: {metric} held in {hits} of "
            f"{count(hits + misses, 'trial')} (good={good}, bad={bad}).",
            *_left_out(trials, hits + misses),
            f"An agent at {good} or above fails at most {_percent(alarms)} of the time. One at "
            f"{bad} or below passes at most {_percent(1 - power)} of the time.",
            f"So a pass is evidence that the rate is above {bad}. It does not prove that it is "
            f"{good}: an agent between the two can go either way.",
            "The gate stops as soon as it knows, so an interval for a fixed number of trials is "
            "not valid here. To measure the rate, use chaos.run.",
        ]
    )


def _left_out(trials: Sequence[Trial], counted: int) -> Iterator[str]:
    if failed := sum(trial._failed_unfired for trial in trials):
        yield f"Of the misses, {failed} failed before any fault fired."
    if left_out := len(trials) - counted:
        yield (
            f"The verdict leaves out {count(left_out, 'other trial')}, which passed with no fault "
            "to react to."
        )


def undecided(metric: str, hits: int, misses: int, trials: int) -> str:
    return (
        f"The gate has no verdict: only {hits + misses} of {count(trials, 'trial')} count for "
        f"{metric}, and it held in {hits}. The others passed with no fault to react to. Raise "
        "max_trials, or make the fault fire more often."
    )


def alone(metric: str, index: int, *, hit: bool) -> str:
    return (
        f"Trial {index} was run alone, so the gate gives no verdict on the agent. "
        f"In this trial {metric} {'held' if hit else 'did not hold'}."
    )


def _percent(chance: float) -> str:
    """Rounded up, as it follows "at most"."""
    return f"{max(math.ceil(chance * 1000 - 1e-9), 0) / 10:g}%"
