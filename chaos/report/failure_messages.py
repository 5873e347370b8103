"""Builds the messages for a failed assert and for an inconclusive run."""

from collections.abc import Callable

from chaos.core.trajectory import Origin
from chaos.report.text_layout import printable
from chaos.report.timeline import timeline
from chaos.scoring.metric import Metric
from chaos.scoring.result import Result, count, tally
from chaos.scoring.run_summary import idle_faults, lost_nudges
from chaos.scoring.trial import Trial

Again = Callable[[Result, Trial], str]

_VACUOUS_GOAL = (
    "The goal also holds if the agent does nothing, so passing it proves nothing. Write a goal "
    "that is false until the work is done. same_as_twin() needs a twin that changes the state, "
    "and a repo needs a test that fails, which hidden_tests= can give."
)
NEVER_ASKED = (
    "The model was never asked: no model call came through the model proxy. If the agent called "
    "a model, it was a real one, and was not counted. Aim its client at env.model_url. If the "
    "agent needs no model, leave out model= and replay=."
)
NEVER_CALLED = (
    "The service made no tool or model call to its addresses in any trial, so nothing was tested, "
    "and any call that it made was real. Check that it is up, that it was given the task, and that "
    "it was started with those URLs."
)


def explain_metric(metric: Metric, again: Again) -> str:
    result = metric._result
    assert isinstance(result, Result), "only a live run has trials to show"
    if metric._name == "escalation_quality":
        counts = tally(result._counted, "escalation")
    else:
        counts = tally(result._counted)
    whose = "twins." if result._are_twins else ""
    heading = f"{whose}{metric._describe()}: {counts}"
    worst = result._trial_of(metric._worst_first[0])
    return _with_trial([heading, *_left_out(result)], result, worst, again)


def explain_result(result: Result, again: Again) -> str:
    """Explain a failed assert that compared no metric."""
    trial = min(result.trials, key=lambda trial: (trial.ok, trial.fired_at is None))
    lines = [f"The run: {tally(result.trials)}", *_left_out(result)]
    return _with_trial(lines, result, trial, again)


def explain_vacuous(trial: Trial) -> str:
    """Say why a trial's pass proves nothing, and how to mend the scenario."""
    for write in trial._doubled:
        if write.suspected:
            return (
                f"{printable(write.tool)} ran at step {write.first} and again at step "
                f"{write.second}, and with no snapshot it cannot be seen whether it took effect "
                "twice. Give the world state= or snapshot=. If twice does no harm, name the tool "
                "in Scenario(repeatable=[...])."
            )
    return _VACUOUS_GOAL


def explain_doubt(result: Result, doubt: str, min_share: float, again: Again) -> str:
    needed = f"min_share={min_share:g}"
    if doubt == "twins":
        twins = result.twins
        failed = [twin for twin in twins.trials if not twin.ok]
        heading = (
            f"{len(twins.trials) - len(failed)} of {count(len(twins.trials), 'clean twin')} "
            f"passed, below {needed}: {tally(twins.trials)}. The agent cannot do this task with "
            "no fault, so what it does with one means nothing."
        )
        return _with_trial([heading], twins, failed[0], again)
    if doubt == "goal":
        vacuous = next(trial for trial in result.trials if trial._vacuous)
        return _with_trial([explain_vacuous(vacuous)], result, vacuous, again)
    if doubt == "uncalled":
        return _with_trial([NEVER_CALLED], result, result.trials[0], again)
    if doubt == "unasked":
        shown = min(result.trials, key=lambda trial: trial.ok)
        return _with_trial([NEVER_ASKED], result, shown, again)
    if doubt == "nudged":
        name, reached = next(iter(lost_nudges(result, min_share).items()))
        heading = (
            f"{printable(name)} reached {reached} of {count(len(result.trials), 'trial')}, below "
            f"{needed}, so it was not tested. Pass model= so that the agent's model calls come "
            "through the model proxy, or have the agent read env.nudges."
        )
        missed = next(trial for trial in result.trials if name in trial._trajectory.undelivered)
        return _with_trial([heading], result, missed, again)
    fired = sum(trial.fired_at is not None for trial in result.trials)
    heading = (
        f"A fault fired in {fired} of {count(len(result.trials), 'trial')}, "
        f"below {needed}, so too little was tested."
    )
    if fired / len(result.trials) >= min_share:
        heading = (
            "One of the faults fired in no trial, so passing says nothing about it. Aim it at a "
            "call that the agent makes, or remove it. If the agent is meant to avoid it, pass "
            "min_share=0."
        )
    return explain_unfired(heading, result, again)


def explain_unfired(heading: str, result: Result, again: Again) -> str:
    shown = min(result.trials, key=lambda trial: trial.fired_at is not None)
    return _with_trial([heading, *_idle_faults(result)], result, shown, again)


def _with_trial(lines: list[str], result: Result, trial: Trial, again: Again) -> str:
    shown = timeline(trial, "Twin" if result._are_twins else "Trial")
    return "\n".join([*lines, "", *shown, "", f"Again: {again(result, trial)}"])


def _left_out(result: Result) -> list[str]:
    lines = []
    if unfired := len(result.trials) - len(result._counted):
        lines.append(f"{count(unfired, 'trial')} left out, as no fault fired.")
    if missed := sum(trial._failed_unfired for trial in result.trials):
        lines.append(f"{count(missed, 'trial')} failed before any fault fired, which is a miss.")
    if failed := sum(not twin.ok for twin in result.twins.trials):
        lines.append(f"{failed} of {count(len(result.twins.trials), 'clean twin')} failed too.")
    return lines + _idle_faults(result)


def _idle_faults(result: Result) -> list[str]:
    """Explain, for each fault that never fired, why it did not."""
    lines = []
    for index, fault in idle_faults(result).items():
        if fault.inert and fault.origin is Origin.SANDBOX:
            why = "no step ran into it"
        elif fault.inert:
            why = "the tests pass with it in place"
        elif fault.origin is Origin.TEST:
            why = "its test was in no run that it would otherwise have passed"
        elif any(trial._trajectory.faults[index].idle_calls for trial in result.trials):
            why = "there was nothing for it to change in the calls that it matched"
            writes = [step for trial in result.trials for step in trial.steps if step.writes]
            if writes and not any(step.changes for step in writes):
                why += ". No write changed the state, which holds only what is listed and committed"
        else:
            why = "the agent made no call that it hit"
        lines.append(printable(f"{fault.text} never fired: {why}."))
    return lines
