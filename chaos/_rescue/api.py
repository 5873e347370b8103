"""`rescue`."""

import itertools
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from chaos._rescue.result import Arm, Rescue, recovery_from
from chaos._rescue.rewind import Rewind, exchanges_of, faults_of
from chaos.core import validation
from chaos.core.guard import Fix
from chaos.core.scenario import Scenario
from chaos.engine.env import Env
from chaos.engine.options import File, Model, Options
from chaos.engine.planning import (
    check_agent_and_scenario,
    check_faults,
    check_fixes,
    check_twins,
    external_state_of,
)
from chaos.engine.play import Past
from chaos.engine.rig import Order, Rig, set_up
from chaos.engine.run import name_of
from chaos.engine.run_hooks import current_hooks
from chaos.repo.scenario import RepoScenario
from chaos.report.failure_messages import VACUOUS_GOAL
from chaos.report.text_layout import printable
from chaos.report.timeline import timeline
from chaos.report.trial_json import load_trial
from chaos.scoring.metric import Inconclusive
from chaos.scoring.result import Result
from chaos.scoring.trial import Trial


def rescue(
    agent: Callable[[Env], Any],
    scenario: Scenario | RepoScenario,
    trial: Trial | File,
    fixes: Sequence[Fix],
    *,
    at: int | Iterable[int] | None = None,
    trials: int = 20,
    concurrency: int = 1,
    model: Model | None = None,
    record: File | None = None,
    replay: File | None = None,
) -> Rescue:
    """Replay a failed trial up to a step, and try each fix from there, against doing nothing.

    Args:
        trial: From `result.trials`, or the path of a stored one.
        fixes: Nudges and guards from `chaos.fixes`. Each is tried alone.
        at: The first step that is not replayed, or several. By default, the critical step.
        trials: For each fix at each step, and for the control.
        model: As for `run`. By default, that of a live trial's run.

    Raises:
        Inconclusive: The replay went another way, a nudge did not arrive, or the goal cannot fail.
    """
    __tracebackhide__ = True
    check_agent_and_scenario(agent, scenario)
    check_fixes(fixes, scenario)
    if not fixes:
        raise ValueError("fixes is empty. Give some to try, such as chaos.fixes.NUDGES.")
    validation.whole("trials", trials, least=1)
    failed = _failed_trial(trial)
    trajectory = failed._trajectory
    faults = faults_of(trajectory)
    check_faults(faults, in_repo=isinstance(scenario, RepoScenario))
    check_twins(scenario, faults, twins=failed._twin is not None, trials=None)
    rewinds = [Rewind(failed, faults, step) for step in _steps(failed, at)]
    model = trajectory.setup.model if model is None else model
    host = current_hooks()
    options = Options(scenario, faults, host, trajectory.seed, concurrency, model, record, replay)
    if trajectory.turns and options.setting is None:
        raise ValueError("This trial called a model, and its file does not say which. Pass model=.")
    most = trials * len(rewinds) * (1 + len(fixes))
    with set_up(agent, scenario, options, faults, most_trials=most) as rig:
        if (twin := failed._twin) and twin.setup.redacted and rig.twin_first:
            # Trials take replies and the goal's state from their twin, so markers will not do.
            (again,) = rig.play([Order("twin", twin.seed, past=Past(None, exchanges_of(twin)))])
            failed = replace(failed, _twin_record=again.trial._trajectory)
            rewinds = [Rewind(failed, faults, rewind.at) for rewind in rewinds]
        else:
            _learn_responses(rig, scenario, failed)
        arms: list[Arm] = []
        try:
            for rewind, fix in itertools.product(rewinds, (None, *fixes)):
                arms.append(_play(rig, rewind, fix, trials, recovery_from(failed)))
        except Inconclusive:
            raise
        except BaseException:  # What has been run was paid for.
            for arm in arms:
                done = f"{arm._name} at step {arm.at}, {arm.recovery_rate._basis} recovered"
                host.progress(printable(f"Run before the rescue was cut short: {done}"))
            raise
    found = Rescue._of(failed, arms)
    host.recorder.study(lambda keep: found._for_report(name_of(agent), keep))
    return found


def _learn_responses(rig: Rig, scenario: Scenario | RepoScenario, failed: Trial) -> None:
    """A write that is never sent gets its twin's response, of which a trial keeps only the body."""
    server, twin = external_state_of(scenario), failed._twin
    if server and server.upstream and not server.restore and twin:
        from chaos.transports.proxy import recall_responses

        (again,) = rig.play([Order("twin", twin.seed, past=Past(None, exchanges_of(twin)))])
        recall_responses(server, twin.steps, again.trial.steps)


def _failed_trial(given: object) -> Trial:
    if isinstance(given, str | os.PathLike):
        given = load_trial(given)
    if not isinstance(given, Trial):
        raise TypeError(f"trial must be one of result.trials, or a file's path, not {given!r:.80}.")
    if given.ok and recovery_from(given)(given):
        raise ValueError(
            f"Trial {given.index} did not fail: it is {given.outcome}. Give one that did."
        )
    if given._trajectory.fixes:
        raise ValueError("This trial already had fixes. Give one from a run without them.")
    return given


def _steps(trial: Trial, at: int | Iterable[int] | None) -> list[int]:
    last = len(trial.steps) + 1
    if at is None:
        return [min(trial.critical_step or trial.fired_at or 1, last)]
    steps = list(at) if isinstance(at, Iterable) and not isinstance(at, str) else [at]
    for step in steps:
        validation.whole(f"at, in a trial whose ending is step {last},", step, least=0, most=last)
    if not steps:
        raise ValueError("at is empty. Give a step, or leave it out for the critical one.")
    return sorted({*steps})


def _play(
    rig: Rig, rewind: Rewind, fix: Fix | None, trials: int, recovered: Callable[[Trial], bool]
) -> Arm:
    """A batch at a time, so that a replay that goes wrong is not paid for twenty times."""
    __tracebackhide__ = True
    played: list[Trial] = []
    while len(played) < trials:
        batch = range(len(played), min(len(played) + (rig.concurrency if played else 1), trials))
        played += (each.trial for each in rig.play([rewind.order(fix, index) for index in batch]))
        arm = Arm(fix, rewind.at, Result(played, seed=played[0].seed, clean=True), recovered)
        for trial in played[batch.start :]:
            if why := rewind.divergence(trial):
                raise _doubt(f"The replay diverged before step {rewind.at}: {why}.", trial, arm)
            if trial._vacuous:
                raise _doubt(VACUOUS_GOAL, trial, arm)
        if arm._undelivered > trials / 2:
            raise _doubt(
                f"{fix!r} was not delivered at step {rewind.at} in {arm._undelivered} of "
                f"{len(played)} trials, so it was not tested. Pass model= so that the agent's "
                "model calls come through the model proxy, or have it read env.nudges after that "
                "step.",
                next(trial for trial in played if trial._trajectory.undelivered),
                arm,
            )
    return arm


def _doubt(why: str, trial: Trial, arm: Arm) -> Inconclusive:
    return Inconclusive("\n".join([printable(why), "", *timeline(trial)]), arm.result)
