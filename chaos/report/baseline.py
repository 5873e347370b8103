"""A report against an earlier one."""

from collections import defaultdict
from dataclasses import replace

from chaos.report.model import Report
from chaos.scoring.comparison import Change, Comparison, Scores, Verdict, compare


def against(old: Report, new: Report) -> Comparison:
    """One agent may stand in for another. Several on one side are told apart by their names."""
    by_agent = _shared_by_agents(old) | _shared_by_agents(new)
    comparison = compare(_scores(old, by_agent), _scores(new, by_agent))
    if new.complete:
        return comparison
    # What never ran is only listed as missing, so a run that died early would pass.
    cut = Change("the new report", Verdict.INCONCLUSIVE, "it is incomplete", failed=True)
    return replace(comparison, changes=[cut, *comparison.changes])


def _shared_by_agents(report: Report) -> set[str]:
    agents = defaultdict(set)
    for run in report.runs:
        agents[run.name].add(run.agent)
    return {name for name in agents if len(agents[name]) > 1}


def _scores(report: Report, by_agent: set[str]) -> dict[str, Scores]:
    """Under other faults it is another scenario."""
    scores: dict[str, Scores] = {}
    for run in report.runs:
        name = run.name + f" by {run.agent}" * (run.name in by_agent)
        name += f" under {', '.join(run.faults)}" * bool(run.faults)
        known = scores.get(name, Scores({}))  # Shards with different seeds may each have run it.
        ok = {**known.ok, **{row.seed: row.ok for row in run.counted}}
        scores[name] = Scores(ok, known.inconclusive or bool(run.doubt))
    return scores
