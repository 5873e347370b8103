"""The text with which a gate reports its verdict."""

import math
from collections.abc import Iterator, Sequence

from chaos._gate.stopping_rule import StoppingRule
from chaos.scoring.result import count
from chaos.scoring.trial import Trial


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


def single_trial(metric: str, index: int, *, hit: bool) -> str:
    return (
        f"Trial {index} was run alone, so the gate gives no verdict on the agent. "
        f"In this trial {metric} {'held' if hit else 'did not hold'}."
    )


def _percent(chance: float) -> str:
    """Round up, because the figure follows "at most"."""
    return f"{max(math.ceil(chance * 1000 - 1e-9), 0) / 10:g}%"
