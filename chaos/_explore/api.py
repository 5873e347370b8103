"""The public `explore` function: checks its options, runs the search and builds the result."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from chaos._explore.fault_kinds import resolve_kinds
from chaos._explore.reproducer import SourceSnippet, source_of, source_of_fixes
from chaos._explore.result import Exploration, SkippedPlan, Weakness
from chaos._explore.search import NO_REPLY, FaultSearch
from chaos.core import validation
from chaos.core.fault import Fault
from chaos.core.guard import Fix
from chaos.core.scenario import Scenario
from chaos.core.seeding import derive
from chaos.engine.env import Env
from chaos.engine.options import File, Model, Options
from chaos.engine.planning import check_agent_and_scenario, check_fixes, check_twins
from chaos.engine.rig import Order, Played, Rig, set_up
from chaos.engine.run import name_of
from chaos.engine.run_hooks import current_hooks
from chaos.repo.scenario import RepoScenario
from chaos.report.failure_messages import VACUOUS_GOAL
from chaos.report.timeline import timeline
from chaos.scoring.metric import Inconclusive
from chaos.scoring.result import Result, count
from chaos.scoring.trial import Trial


def explore(
    agent: Callable[[Env], Any],
    scenario: Scenario | RepoScenario,
    *,
    depth: int = 1,
    faults: Iterable[type[Fault] | Fault] | None = None,
    max_trials: int | None = None,
    trials: int = 3,
    seed: int | None = None,
    twins: bool = True,
    concurrency: int = 1,
    model: Model | None = None,
    record: File | None = None,
    replay: File | None = None,
    fixes: Sequence[Fix] = (),
    min_share: float = 0.5,
    debrief: bool = False,
) -> Exploration:
    """Search for the faults that break the agent. The options not named here are those of `run`.

    Args:
        depth: The maximum faults in a trial. Each one targets the recovery from the one before.
        faults: The kinds to try, as classes or with their settings. By default, the catalogue.
        max_trials: The maximum number of times that the agent is called.
        trials: How many times each failure is rerun, and how many tries the clean run gets.
        twins: Whether the clean run must pass. It is made either way, to learn the calls.
        min_share: The share of those clean runs that must pass.
        debrief: As for `run`, but reruns are not debriefed.

    Raises:
        Inconclusive: The agent fails with no fault, or no fault could be tried; or nothing was
            found, and the goal cannot fail or some write could not be voided.
    """
    __tracebackhide__ = True
    check_agent_and_scenario(agent, scenario)
    validation.whole("depth", depth, least=1)
    validation.whole("trials", trials, least=1)
    validation.share("min_share", min_share)
    if max_trials is not None:
        validation.whole("max_trials, which counts the clean run too,", max_trials, least=2)
    kinds = resolve_kinds(faults)
    requested = [kind.template for kind in kinds if kind.requested]
    validation.flag("twins", twins)
    check_fixes(fixes, scenario)
    check_twins(scenario, (), twins=twins, trials=None)
    options = Options(
        scenario, requested, current_hooks(), seed, concurrency, model, record, replay
    )
    options.check_debrief(debrief)
    trial_limit = max_trials or math.inf
    with set_up(agent, scenario, options, requested, most_trials=max_trials or 2**30) as rig:
        clean_runs = _run_clean(
            rig, options.seed, fixes, int(min(trials, trial_limit)) if twins else 1
        )
        if twins:
            _check_clean(clean_runs, options.seed, min_share)
        clean = next((each for each in clean_runs if each.trial.ok), clean_runs[0])
        progress = options.host.progress
        search = FaultSearch(
            rig,
            scenario,
            kinds,
            clean,
            depth,
            trials,
            trial_limit,
            len(clean_runs),
            progress,
            tuple(fixes),
            debrief,
        )
        try:
            search.run()
            reruns = [(failure, search.confirm(failure)) for failure in search.failures]
        except BaseException:  # Print the failures so far, which may have cost model calls.
            for failure in search.failures:
                heading = f"Found before the search was cut short, with seed {options.seed}:"
                progress("\n".join(["", heading, *timeline(failure.trial)]))
            raise
    parts = [source_of(agent, "agent"), source_of(scenario, "scenario")] if reruns else []
    settings = {"seed": SourceSnippet(str(options.seed))}
    if reruns and options.model:
        settings["model"] = source_of(options.model, "model")
    elif options.setting:  # `chaos.run` cannot replay a recording made by a search.
        settings["model"] = SourceSnippet(
            "model", "# It needs the model that was recorded, as `model`."
        )
    settings |= {"fixes": source_of_fixes(fixes)} if reruns and fixes else {}
    settings |= {} if twins else {"twins": SourceSnippet("False")}
    found = [
        Weakness(
            list(failure.faults),
            failure.trial,
            sum(not trial.ok for trial in repeats),
            len(repeats),
            failure.also,
            failure.found_at,
            parts,
            settings,
        )
        for failure, repeats in reruns
    ]
    found.sort(key=lambda each: each._rank)
    exploration = Exploration(
        findings=[each for each in found if each.recurred or not each.reruns],
        unconfirmed=[each for each in found if each.reruns and not each.recurred],
        trials_run=search.trials_run,
        covered=[plan for plan, trial in search.tried.values() if trial._fired],
        skipped=[SkippedPlan(*each) for each in search.skipped],
        left_out=[plan.faults for plan in sorted(search.waiting)],
        seed=options.seed,
        _clean=clean.trial,
    )
    if reason := _inconclusive_reason(exploration, [trial for _, trial in search.tried.values()]):
        result = Result([clean.trial], seed=options.seed, clean=True)
        raise Inconclusive(f"{reason} {exploration}", result)
    options.host.recorder.study(lambda keep: exploration._for_report(name_of(agent), keep))
    return exploration


def _inconclusive_reason(found: Exploration, tried: Sequence[Trial]) -> str:
    """Return why the search proves nothing, or "" if its result stands."""
    if not found.findings and any(trial._vacuous for trial in tried):
        return f"Nothing was found. {VACUOUS_GOAL}"
    if not (found.covered or found.skipped or found.left_out):
        return "No fault could be tried, so nothing was tested."
    if any(skip.reason == NO_REPLY for skip in found.skipped) and not found.findings:
        return (
            "Nothing was found, but some writes could not be voided. Give the world snapshot= "
            "and restore=, or leave out the faults that void a write."
        )
    return ""


def _run_clean(rig: Rig, seed: int, fixes: Sequence[Fix], trials: int) -> list[Played]:
    """Run the agent with no fault, and run the remaining tries only if the first fails.

    The world is the one that trial 0 gets in a `chaos.run` with this seed.
    """
    __tracebackhide__ = True
    orders = [
        Order(f"clean {number}", derive(seed, 0), changes={"fixes": tuple(fixes)})
        for number in range(trials)
    ]
    played = rig.play(orders[:1])
    played += rig.play(orders[1:]) if not played[0].trial.ok else []
    return played


def _check_clean(played: Sequence[Played], seed: int, min_share: float) -> None:
    __tracebackhide__ = True
    passed = sum(each.trial.ok for each in played)
    if not passed or passed / len(played) < min_share:
        heading = (
            f"{passed} of {count(len(played), 'clean run')} passed. The agent cannot do this task "
            "with no fault, so what it does with one means nothing."
        )
        result = Result([each.trial for each in played], seed=seed, clean=True)
        raise Inconclusive("\n".join([heading, "", *timeline(played[0].trial)]), result)
