"""The public `rescue` function: replays a failed trial, and compares fixes from a given step."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

from chaos._rescue.arm_steps import plan_arms
from chaos._rescue.result import Arm, Rescue, recovery_from
from chaos._rescue.rewind import Rewind, faults_of
from chaos.core import validation
from chaos.core.guard import Fix
from chaos.core.scenario import Scenario
from chaos.core.trajectory import Trajectory
from chaos.engine.config import File, Model, RunConfig
from chaos.engine.config_checks import check_agent_and_scenario, check_fixes, check_twins
from chaos.engine.env import Env
from chaos.engine.result_placeholder import ResultPlaceholder
from chaos.engine.runner import Runner
from chaos.engine.scenario_adapters import adapt
from chaos.engine.trial_execution import TrialSpec, exchanges_of
from chaos.repo.scenario import RepoScenario
from chaos.report.failure_messages import explain_vacuous
from chaos.report.text_layout import printable
from chaos.report.timeline import timeline
from chaos.report.trial_json import load_trial
from chaos.scoring.metric import Inconclusive, ProviderFailed
from chaos.scoring.result import Result
from chaos.scoring.statistics import SEQUENTIAL
from chaos.scoring.trial import Trial
from chaos.scoring.trial_summary import TrialSummary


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
            If that is only a fault, a nudge comes after the model has seen it.
        trials: For each fix at each step, and for the control.
        model: As for `run`. By default, that of a live trial's run.

    Raises:
        Inconclusive: The replay went another way, a nudge did not arrive, or the goal cannot fail.
    """
    __tracebackhide__ = True
    check_agent_and_scenario(agent, scenario)
    check_fixes(fixes, adapt(scenario))
    if not fixes:
        raise ValueError("fixes is empty. Give some to try, such as chaos.fixes.NUDGES.")
    validation.whole("trials", trials, least=1)
    configure = partial(
        RunConfig.create,
        agent,
        scenario,
        concurrency=concurrency,
        record=record,
        replay=replay,
        fixes=fixes,
    )
    if isinstance(given := cast(object, trial), ResultPlaceholder):
        config = configure((), seed=None, model=given._model if model is None else model)
        points = len([*at]) if isinstance(at, list | tuple | range | set) else 1
        return _estimate(config, trials * points * (1 + len(fixes)), 0)
    failed = _failed_trial(trial)
    trajectory = failed._trajectory
    faults = faults_of(trajectory)
    planned = plan_arms(failed, fixes, at)
    model = trajectory.setup.model if model is None else model
    config = configure(faults, seed=trajectory.seed, model=model)
    check_twins(config.scenario, faults, twins=failed._twin is not None, trials=None)
    if trajectory.turns and not (config.model and config.model.has_source):
        raise ValueError("This trial called a model, and its file does not say which. Pass model=.")
    hooks = config.hooks
    hooks.require_whole_run("a rescue")
    total = trials * len(planned)
    if hooks.on_estimate:
        steps = [step for step, _ in planned]
        replayed = sum(turn.steps_before < step - 1 for step in steps for turn in trajectory.turns)
        return _estimate(config, total, replayed / len(steps))
    with Runner(config).set_up(total) as runner:
        if (twin := failed._twin) and twin.setup.redacted and runner.twin_first:
            # Trials take replies and the goal's state from their twin, so markers will not do.
            failed = replace(failed, _twin_record=_rerun_twin(runner, twin)._trajectory)
        else:
            _learn_from_twin(runner, failed)
        runner.progress.expect(total)
        arms: list[Arm] = []
        try:
            for step, fix in planned:
                rewind = Rewind(failed, step)
                arms.append(_run_arm(runner, rewind, fix, trials, recovery_from(failed)))
        except BaseException as error:  # What has been run was paid for.
            if isinstance(error, Inconclusive) and not isinstance(error, ProviderFailed):
                raise
            for arm in arms:
                done = f"{arm._name} at step {arm.at}, {arm.recovery_rate._basis} recovered"
                hooks.progress(printable(f"Run before the rescue was cut short: {done}"))
            raise
    config.check_asked()
    found = Rescue._of(failed, arms)
    hooks.recorder.study(lambda keep: found._for_report(config.agent_name, keep))
    return found


def _estimate(config: RunConfig, trials: int, replayed: float) -> Rescue:
    __tracebackhide__ = True
    from chaos.engine.estimating import Workload, estimate, estimate_replay

    unknown = "Its rescue is counted with nothing replayed, as the failed trial is not known."
    note = "" if config.faults else unknown
    workload = Workload(trials=trials, shared_turns=replayed, faulted=True, note=note)
    if config.model and config.model.is_offline:
        placeholder: Rescue = estimate_replay(config, workload)
    else:
        placeholder = estimate(replace(config, fixes=()), "twin", lambda *_: workload)
    return placeholder


def _rerun_twin(runner: Runner, twin: Trajectory) -> Trial:
    config = replace(runner.config, fixes=())
    spec = TrialSpec("twin", config, twin.seed, is_twin=True, exchanges=exchanges_of(twin))
    return runner.run([spec])[0]


def _learn_from_twin(runner: Runner, failed: Trial) -> None:
    """Run the twin again, for what a trial's record lacks and a write that is never run needs.

    That is the twin's snapshots, and its responses' statuses and headers.
    """
    server, twin = runner.config.scenario.external, failed._twin
    if server and server.restore and twin:
        _rerun_twin(runner, twin)
    elif server and server.upstream and twin:
        from chaos.transports.proxy import recall_responses

        recall_responses(server, twin.steps, _rerun_twin(runner, twin).steps)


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


def _run_arm(
    runner: Runner,
    rewind: Rewind,
    fix: Fix | None,
    trials: int,
    recovered: Callable[[Trial | TrialSummary], bool],
) -> Arm:
    """Run one fix's trials in batches, so that a replay that diverges is noticed early."""
    __tracebackhide__ = True
    config = runner.config
    finished: list[Trial] = []
    while len(finished) < trials:
        batch = range(
            len(finished), min(len(finished) + (config.concurrency if finished else 1), trials)
        )
        finished += runner.run([rewind.spec(config, fix, index) for index in batch])
        arm = Arm(fix, rewind.at, Result(finished, seed=finished[0].seed, clean=True), recovered)
        for trial in finished[batch.start :]:
            if why := rewind.divergence(trial):
                raise _inconclusive(
                    f"The replay diverged before step {rewind.at}: {why}.", trial, arm
                )
            if trial._vacuous:
                raise _inconclusive(explain_vacuous(trial), trial, arm)
        if arm._undelivered > trials / 2:
            raise _inconclusive(
                f"{fix!r} was not delivered at step {rewind.at} in {arm._undelivered} of "
                f"{len(finished)} trials, so it was not tested. Pass model= so that the agent's "
                "model calls come through the model proxy, or have it read env.nudges after that "
                "step.",
                next(trial for trial in finished if trial._trajectory.undelivered),
                arm,
            )
    return arm


def _inconclusive(why: str, trial: Trial, arm: Arm) -> Inconclusive:
    arm.result._sampling = SEQUENTIAL  # A trial's result stopped the arm.
    return Inconclusive("\n".join([printable(why), "", *timeline(trial)]), arm.result)
