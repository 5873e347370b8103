"""Reads a baseline report, and compares a new report with it."""

import os
from collections import defaultdict
from dataclasses import replace

from chaos.core.documents import DocumentError
from chaos.report.overview import rules_named
from chaos.report.report_json import read_report
from chaos.report.report_records import Report, RunRecord
from chaos.scoring.baseline_comparison import (
    Comparison,
    ComparisonVerdict,
    ScenarioChange,
    Scores,
    compare,
)


def read_baseline(path: str | os.PathLike[str]) -> Report:
    report = read_report(path)
    if report.alone:
        raise DocumentError(
            f"{path} cannot be a baseline, as it holds one trial that was run alone. "
            "Make it again without --chaos-trial or --trial."
        )
    return report


def against(old: Report, new: Report) -> Comparison:
    """Compare two reports. Agents' names matter only where one scenario has several agents."""
    by_agent = _shared_by_agents(old) | _shared_by_agents(new)
    comparison = compare(_scores(old, by_agent), _scores(new, by_agent))
    if old.rules and new.rules and len({*old.rules, *new.rules}) > 1:
        comparison = _across_rules(comparison, old, new)
    broken = {_name(run, by_agent) for run in old.runs if _test_failed(run, new)}
    changes = [
        replace(change, detail=f"{change.detail}, as its test failed", failed=True)
        if change.verdict is ComparisonVerdict.MISSING and change.name in broken
        else change
        for change in comparison.changes
    ]
    if not old.complete:
        why = "it is incomplete, so what it lacks cannot regress. Make it again from a whole run."
        changes.insert(0, ScenarioChange("the baseline", ComparisonVerdict.INCONCLUSIVE, why))
    if not new.complete:
        # What never ran is only listed as missing, so a run that died early would pass.
        cut = ScenarioChange(
            "the new report", ComparisonVerdict.INCONCLUSIVE, "it is incomplete", failed=True
        )
        changes.insert(0, cut)
    return replace(comparison, changes=sorted(changes, key=lambda change: not change.failed))


def _across_rules(comparison: Comparison, old: Report, new: Report) -> Comparison:
    """Mark differences as rescored, since they may come from a change of verdict rules."""

    def rescored(change: ScenarioChange) -> ScenarioChange:
        if change.failed or change.verdict is ComparisonVerdict.IMPROVED:
            detail = change.detail.removesuffix(", so this fails")
            return replace(change, verdict=ComparisonVerdict.RESCORED, detail=detail, failed=False)
        return change

    caveat = (
        f"The baseline was scored by {'older' if min(old.rules) < max(new.rules) else 'newer'} "
        f"rules: {rules_named(old.rules)}, and this run by {rules_named(new.rules)}. A difference "
        "may come from the rules, so it fails nothing. Make the baseline again with this release."
    )
    pooled = comparison.pooled and rescored(comparison.pooled)
    return Comparison([*map(rescored, comparison.changes)], pooled, caveat)


def _test_failed(run: RunRecord, report: Report) -> bool:
    """Whether the run's test failed, or its class, module or folder failed to be collected."""
    return any(
        run.test == failed or run.test.startswith((f"{failed}::", f"{failed}/"))
        for failed in report.failed
    )


def _shared_by_agents(report: Report) -> set[str]:
    agents = defaultdict(set)
    for run in report.runs:
        agents[run.name].add(run.agent)
    return {name for name in agents if len(agents[name]) > 1}


def _name(run: RunRecord, by_agent: set[str]) -> str:
    """Return the name that pairs a run with its baseline. It includes the faults."""
    name = run.name + f" by {run.agent}" * (run.name in by_agent)
    return name + f" under {', '.join(run.faults)}" * bool(run.faults)


def _scores(report: Report, by_agent: set[str]) -> dict[str, Scores]:
    scores: dict[str, Scores] = {}
    for run in report.runs:
        name = _name(run, by_agent)
        known = scores.get(name, Scores({}))  # Shards with different seeds may each have run it.
        ok = {**known.ok, **{row.seed: row.ok for row in (*run.counted, *run.failed_unfired)}}
        scores[name] = Scores(ok, known.inconclusive or bool(run.doubt))
    return scores
