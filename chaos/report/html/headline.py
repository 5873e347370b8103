"""The top of the page: one sentence, and then what went wrong, the worst first."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from chaos.report.html.labels import gravity, run_name, shown, verdict
from chaos.report.html.trial_detail_store import TrialDetailStore
from chaos.report.overview import rules_named
from chaos.report.report_records import Report, RunRecord
from chaos.report.text_layout import clip
from chaos.scoring.baseline_comparison import Comparison
from chaos.scoring.result import count

_DOUBTS = {
    "lost": "Trials never ended. They count as lost, not as passed.",
    "twins": "The agent fails with no fault too, so what it does with one means nothing.",
    "goal": "The goal holds even if the agent does nothing, so passing it proves nothing.",
    "fired": "A fault fired in too few trials, so too little was tested.",
    "nudged": "A nudge reached too few trials, so it was not tested.",
}
_AFTER_FAILURES = 100
_MOST_LISTED = 5


@dataclass(frozen=True, order=True)
class _Item:
    rank: tuple[float, float]
    tone: str
    label: str
    title: str
    about: str
    link: str
    test: str = ""
    """The test whose failure this would explain."""


def front(report: Report, shelf: TrialDetailStore, comparison: Comparison | None) -> dict[str, Any]:
    several = len({run.agent for run in report.runs}) > 1
    items = [item for run in report.runs for item in _of_run(run, shelf, several)]
    items += _of_studies(report, shelf)
    items += _of_other_failures(report, {item.test for item in items})
    tone, text = _headline(report, items)
    if comparison and comparison.failed:
        items.append(_Item((-1, 0), "bad", "baseline", comparison.lines[0], "", "baseline"))
        tone, text = "bad", text if tone == "bad" else "This run failed against its baseline"
    elif comparison and comparison.caveat:
        about = comparison.caveat
        items.append(_Item((-1, 0), "warn", "baseline", comparison.lines[0], about, "baseline"))
    return {
        "headline": {"tone": tone, "text": text, "about": _extent(report)},
        "notices": [*_notices(report, shelf)],
        "baseline": [*map(shown, comparison.lines)] if comparison else [],
        "news": [
            [item.tone, item.label, shown(item.title), shown(item.about), item.link]
            for item in sorted(items)
        ],
    }


def _headline(report: Report, items: list[_Item]) -> tuple[str, str]:
    rows = [row for run in report.runs for row in run.trials]
    found = sum(len(each.findings) for each in report.explored)
    found += sum(len(each.findings) for each in report.fuzzed)
    if failed := sum(not row.ok for row in rows):
        return "bad", f"{failed:,} of {_many(len(rows), 'trial')} went wrong"
    if found:
        return "bad", f"Searching found {_many(found, 'way')} to break things"
    if report.failed:
        return "bad", f"{_many(len(report.failed), 'test')} failed"
    if not report.complete:
        return "warn", "This report is incomplete"
    if items:
        return "warn", "No trial went wrong, but not all is clear"
    if rows:
        return "good", f"{len(rows):,} of {_many(len(rows), 'trial')} went well"
    if report.rescued:
        return "plain", f"Fixes were tried on {_many(len(report.rescued), 'failed trial')}"
    if report.explored or report.fuzzed:
        return "good", "Searching found nothing"
    return "warn", "No trial was run"


def _many(n: int, noun: str) -> str:
    return count(n, noun).replace(str(n), f"{n:,}", 1)


def _extent(report: Report) -> str:
    rows = [row for run in report.runs for row in run.trials]
    harmed = sum(row.outcome == "harmed" for row in rows)
    false = sum(row.outcome == "false_success" for row in rows)
    unfired = sum(row.fired_at is None for run in report.runs if run.faults for row in run.trials)
    agents = len({run.agent for run in report.runs})
    parts = {
        f"{harmed:,} did harm": harmed,
        f"{false:,} claimed a success that was false": false,
        f"{_many(len(report.failed), 'test')} failed": bool(report.failed and rows),
        f"no fault fired in {unfired:,}": unfired,
        f"{_many(len(report.runs), 'run')} of {_many(agents, 'agent')}": agents,
        f"seed {report.seed}": report.seed is not None,
        f"scored by {rules_named(report.rules)}": bool(report.rules),
    }
    return " · ".join(part for part, applies in parts.items() if applies)


def _notices(report: Report, shelf: TrialDetailStore) -> Iterator[str]:
    if not report.finished:
        yield "The run was cut short. This page has only the trials that had ended."
    if report.alone:
        yield "One trial was run alone, so the others are not here."
    if lost := sum(len(run.lost) for run in report.runs):
        yield f"Lost, and not counted as passed: {_many(lost, 'trial')}."
    if tests := report.unfinished:
        listed = ", ".join(clip(test, 200) for test in tests[:_MOST_LISTED])
        more = f", and {len(tests) - _MOST_LISTED} more" if len(tests) > _MOST_LISTED else ""
        yield f"{count(len(tests), 'test')} began and never ended: {listed}{more}."
    if shelf.unread:
        yield f"No timeline for {_many(shelf.unread, 'trial')}, for want of a usable file."


def _of_run(run: RunRecord, shelf: TrialDetailStore, name_the_agent: bool) -> Iterator[_Item]:
    title = run_name(run) + f", by {run.agent}" * name_the_agent
    under = f"under {clip(', '.join(run.faults), 200)}" if run.faults else "with no fault"
    spoilt = {twin.index for twin in run.twins if not twin.ok}
    doubt = _DOUBTS.get(run.doubt, run.doubt)
    if failed := [row for row in run.trials if not row.ok]:
        worst = min(failed, key=gravity)
        rank = gravity(worst), -len(failed) / len(run.trials)
        share = f"{len(failed):,} of {_many(len(run.trials), 'trial')} went wrong {under}."
        about = " ".join(filter(None, [share, doubt, clip(shelf.reason(worst), 200)]))
        label = verdict(worst)[1].rpartition(", ")[2]
        yield _Item(rank, "bad", label, title, about, f"trial-{shelf.place(worst)}", run.test)
    elif doubt or spoilt:
        shows = (r for r in run.trials if r.index in spoilt or r.fired_at is None or r.vacuous)
        link = next((f"trial-{shelf.place(row)}" for row in shows), "")
        label = "lost" if run.doubt == "lost" else "inconclusive" if doubt else "twin failed"
        about = doubt or f"{len(spoilt):,} of {_many(len(run.twins), 'twin')} failed with no fault."
        yield _Item((_AFTER_FAILURES, not doubt), "warn", label, title, about, link, run.test)


def _of_other_failures(report: Report, explained: set[str]) -> Iterator[_Item]:
    """The suite names a failed test together with its agent."""
    explained |= {f"{run.test} by {run.agent}" for run in report.runs if run.troubled}
    about = "None of its trials went wrong. The test's own output says why it failed."
    for test in report.failed:
        if test not in explained:
            yield _Item((_AFTER_FAILURES - 1, 1), "bad", "test failed", test, about, "")


def _of_studies(report: Report, shelf: TrialDetailStore) -> Iterator[_Item]:
    late = (_AFTER_FAILURES, 0)
    for each in report.explored:
        title = f"Exploring {each.agent}"
        for found in each.findings:
            label = verdict(found.trial)[1].rpartition(", ")[2]
            about = f"Found under {' then '.join(found.faults)}. {shelf.reason(found.trial)}"
            link = f"trial-{shelf.place(found.trial)}"
            yield _Item((gravity(found.trial), 0), "bad", label, title, about, link, each.test)
        doubts = {
            f"Failures that did not recur: {len(each.unconfirmed)}.": each.unconfirmed,
            f"max_trials left out {count(len(each.left_out), 'plan')}.": each.left_out,
            "No fault was tried.": not each.covered,
        }
        if about := " ".join(text for text, applies in doubts.items() if applies):
            yield _Item(late, "warn", "inconclusive", title, about, "explore")
    for fuzzed in report.fuzzed:
        for breach in fuzzed.findings:
            label, about = breach.check.replace("_", " "), clip(breach.message, 300)
            rank = (_AFTER_FAILURES - 1, 0)
            yield _Item(rank, "bad", label, f"Fuzzing {breach.tool}", about, "fuzz", fuzzed.test)
        if not fuzzed.findings and not any(tool.accepted for tool in fuzzed.tools):
            yield _Item(late, "warn", "inconclusive", "Fuzzing", "No call was accepted.", "fuzz")
