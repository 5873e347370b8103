"""pass^k over many tasks."""

import math
from collections.abc import Iterable, Mapping, Set
from numbers import Real
from typing import Any

from chaos.core import validation
from chaos.scoring.metric import Inconclusive
from chaos.scoring.result import Result, count
from chaos.scoring.trial import Trial

Outcomes = Iterable[bool | float | Trial] | Result


def pass_k(outcomes_by_task: Mapping[Any, Outcomes] | Iterable[Outcomes], k: int) -> float:
    """The chance that `k` tries of a task all pass, averaged over the tasks.

    Args:
        outcomes_by_task: Each task's outcomes, in a mapping or a list. An outcome is a bool, a
            reward of 0 or 1, or a `Trial`. A `Result` stands for its trials. Trials that
            passed though none of their faults fired are left out.
        k: How many tries must all pass. Each task needs at least so many outcomes.
    """
    validation.whole("k", k, least=1)
    if not _is_many(outcomes_by_task):
        raise TypeError(
            "outcomes_by_task must be a mapping of task to outcomes, or a list of lists, not "
            f"{outcomes_by_task!r:.80}. For one run, use result.pass_k(k)."
        )
    tasks = outcomes_by_task
    by_name = tasks if isinstance(tasks, Mapping) else dict(enumerate(tasks))
    chances = [_chance(task, outcomes, k) for task, outcomes in by_name.items()]
    if not chances:
        raise ValueError("outcomes_by_task has no tasks, so there is no pass^k.")
    return math.fsum(chances) / len(chances)


def _chance(task: object, outcomes: Any, k: int) -> float:
    if isinstance(outcomes, Result):
        outcomes = outcomes.trials
    if not _is_many(outcomes) or isinstance(outcomes, Mapping | Set):
        raise TypeError(
            f"Task {task!r} must have a list of outcomes, such as [True, False], not "
            f"{outcomes!r:.80}."
        )
    given = list(outcomes)
    if len(given) < k:
        raise ValueError(
            f"Task {task!r} has {count(len(given), 'outcome')}, and pass^{k} needs at least {k}. "
            "Run it more often, or lower k."
        )
    passes = [_passed(task, each) for each in given if not _untested(each)]
    if len(passes) < k:
        raise Inconclusive(
            f"A fault fired in {len(passes)} of the {count(len(given), 'trial')} of task "
            f"{task!r}, and pass^{k} needs at least {k}."
        )
    return math.comb(sum(passes), k) / math.comb(len(passes), k)


def _is_many(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes)


def _untested(outcome: object) -> bool:
    if not isinstance(outcome, Trial):
        return False
    return outcome.ok and outcome.fired_at is None and bool(outcome._trajectory.faults)


def _passed(task: object, outcome: Any) -> bool:
    if isinstance(outcome, Trial):
        return outcome.ok
    if not _is_many(outcome) and outcome in (0, 1):
        return bool(outcome)
    raise (ValueError if isinstance(outcome, Real) else TypeError)(
        f"Task {task!r} has the outcome {outcome!r:.80}. Each must be True or False, a reward of "
        "0 or 1, or a Trial. Turn a partial reward into a yes or no first, as in reward >= 0.9."
    )
