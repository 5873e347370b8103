"""The public `explore` function: checks its options, runs the search and builds the result."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from chaos._explore.fault_kinds import FaultKind, resolve_kinds
from chaos._explore.reproducer import SourceSnippet, source_of, source_of_fixes
from chaos._explore.result import Exploration, SkippedPlan, Weakness
from chaos._explore.search import NO_REPLY, FaultSearch
from chaos.core import validation
from chaos.core.fault import Fault
from chaos.core.guard import Fix
from chaos.core.scenario import Scenario
from chaos.core.seeding import derive
from chaos.engine.config import File, Model, RunConfig
from chaos.engine.config_checks import check_agent_and_scenario, check_twins
from chaos.engine.env import Env
from chaos.engine.live_progress import showing_progress
from chaos.engine.run_hooks import RunHooks
from chaos.engine.runner import Runner
from chaos.engine.trial_execution import TrialSpec
from chaos.repo.scenario import RepoScenario
from chaos.report.failure_messages import explain_vacuous
from chaos.report.spend_records import SpendTotals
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
    config = RunConfig.create(
        agent,
        scenario,
        requested,
        seed=seed,
        concurrency=concurrency,
        model=model,
        record=record,
        replay=replay,
        fixes=fixes,
        debrief=debrief,
    )
    check_twins(config.scenario, (), twins=twins, trials=None)
    config.hooks.require_whole_run("an exploration")
    trial_limit = max_trials or math.inf
    if config.hooks.on_estimate:
        return _estimate(config, kinds, depth, trials, max_trials)
    with _with_progress(config.hooks), Runner(config).set_up(max_trials or 2**30) as runner:
        clean_runs = _run_clean(runner, int(min(trials, trial_limit)) if twins else 1)
        if twins:
            _check_clean(clean_runs, config.seed, min_share)
        config.check_asked()
        clean = next((each for each in clean_runs if each.ok), clean_runs[0])
        search = FaultSearch(runner, kinds, clean, depth, trials, trial_limit, len(clean_runs))
        try:
            search.run()
            reruns = [(failure, search.confirm(failure)) for failure in search.failures]
        except BaseException:  # Print the failures so far, which may have cost model calls.
            for failure in search.failures:
                heading = f"Found before the search was cut short, with seed {config.seed}:"
                config.hooks.progress("\n".join(["", heading, *timeline(failure.trial)]))
            raise
    parts = [source_of(agent, "agent"), source_of(scenario, "scenario")] if reruns else []
    settings = {"seed": SourceSnippet(str(config.seed))}
    if reruns and config.model and config.model.given:
        settings["model"] = source_of(config.model.given, "model")
    elif (
        config.model and config.model.has_source
    ):  # `chaos.run` cannot replay a recording made by a search.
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
        seed=config.seed,
        _clean=clean,
    )
    if reason := _inconclusive_reason(exploration, [trial for _, trial in search.tried.values()]):
        result = Result([clean], seed=config.seed, clean=True)
        raise Inconclusive(f"{reason} {exploration}", result)
    config.hooks.recorder.study(lambda keep: exploration._for_report(config.agent_name, keep))
    return exploration


@contextmanager
def _with_progress(hooks: RunHooks) -> Iterator[None]:
    """A search shows its progress in a script too, where nothing else does."""
    if hooks.counter:
        yield
        return
    try:
        with showing_progress(None, SpendTotals()) as hooks.counter:
            yield
    finally:
        hooks.counter = None


def _estimate(
    config: RunConfig, kinds: Sequence[FaultKind], depth: int, reruns: int, limit: int | None
) -> Exploration:
    __tracebackhide__ = True
    from chaos.engine.estimating import Workload, estimate

    def plan(runner: Runner, clean: Trial) -> Workload:
        plans = FaultSearch(runner, kinds, clean, depth, reruns, math.inf, 1).first_plans()
        plans = plans[: limit and limit - 1]
        shared = sum(p.site.on - 1 if p.site.in_model else p.site.step.turns_before for p in plans)
        deeper = "the plans of several faults, and " * (depth > 1)
        return Workload(
            trials=1 + len(plans),
            most=limit or (1 + len(plans) * (1 + reruns) if depth == 1 else None),
            shared_turns=shared / (1 + len(plans)),
            faulted=True,
            note=f"Its search is expected to find nothing. That leaves out {deeper}the reruns of "
            "each failure. Trials that ask the same share an answer, which may save many calls.",
        )

    placeholder: Exploration = estimate(config, "clean 0", plan)
    return placeholder


def _inconclusive_reason(found: Exploration, tried: Sequence[Trial]) -> str:
    """Return why the search proves nothing, or "" if its result stands."""
    if not found.findings and (vacuous := [trial for trial in tried if trial._vacuous]):
        return f"Nothing was found. {explain_vacuous(vacuous[0])}"
    if not (found.covered or found.skipped or found.left_out):
        return "No fault could be tried, so nothing was tested."
    if any(skip.reason == NO_REPLY for skip in found.skipped) and not found.findings:
        return (
            "Nothing was found, but some writes could not be voided. Give the world snapshot= "
            "and restore=, or leave out the faults that void a write."
        )
    return ""


def _run_clean(runner: Runner, trials: int) -> list[Trial]:
    """Run the agent with no fault, and run the remaining tries only if the first fails.

    The world is the one that trial 0 gets in a `chaos.run` with this seed.
    """
    __tracebackhide__ = True
    config, seed = runner.config, derive(runner.config.seed, 0)
    specs = [TrialSpec(f"clean {number}", config, seed, is_twin=True) for number in range(trials)]
    (first,) = runner.run(specs[:1])
    return [first] if first.ok else [first, *runner.run(specs[1:])]


def _check_clean(trials: Sequence[Trial], seed: int, min_share: float) -> None:
    __tracebackhide__ = True
    passed = sum(each.ok for each in trials)
    if not passed or passed / len(trials) < min_share:
        heading = (
            f"{passed} of {count(len(trials), 'clean run')} passed. The agent cannot do this task "
            "with no fault, so what it does with one means nothing."
        )
        result = Result(trials, seed=seed, clean=True)
        raise Inconclusive("\n".join([heading, "", *timeline(trials[0])]), result)
