"""Builds the top of the page: a headline, and a list of problems with the worst first."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from chaos.report.comparison_text import heading
from chaos.report.html.baseline_data import baseline_section
from chaos.report.html.labels import display_text, run_name, severity, verdict
from chaos.report.html.trial_detail_store import TrialDetailStore
from chaos.report.overview import rules_named
from chaos.report.report_records import Report, RunRecord
from chaos.report.spend_text import caps_reached, spending
from chaos.report.text_layout import clip
from chaos.scoring.baseline_comparison import Comparison
from chaos.scoring.result import count

_DOUBTS = {
    "lost": "Trials never ended. They count as lost, not as passed.",
    "twins": "The agent fails with no fault too, so what it does with one means nothing.",
    "goal": "The goal holds even if the agent does nothing, or no snapshot shows whether a "
    "repeated write was doubled, so passing proves nothing.",
    "fired": "A fault fired in too few trials, so too little was tested.",
    "nudged": "A nudge reached too few trials, so it was not tested.",
    "unasked": "The run's model was never asked, so it was not what was tested.",
    "uncalled": "The deployed service never called its addresses, so nothing was tested.",
}
_AFTER_FAILURES = 100
_MOST_LISTED = 5


@dataclass(frozen=True, order=True)
class _HeadlineItem:
    rank: tuple[float, float]
    tone: str
    label: str
    title: str
    about: str
    link: str
    test: str = ""
    """The test whose failure this would explain."""


def top_of_page(
    report: Report, store: TrialDetailStore, comparison: Comparison | None
) -> dict[str, Any]:
    several = len({run.agent for run in report.runs}) > 1
    items = [item for run in report.runs for item in _run_problems(run, store, several)]
    items += _study_problems(report, store)
    items += _unexplained_failures(report, {item.test for item in items})
    tone, text = _headline(report, items)
    if comparison and comparison.failed:
        items.append(_HeadlineItem((-1, 0), "bad", "baseline", heading(comparison), "", "baseline"))
        tone, text = "bad", text if tone == "bad" else "This run failed against its baseline"
    elif comparison and comparison.caveat:
        about = comparison.caveat
        items.append(
            _HeadlineItem((-1, 0), "warn", "baseline", heading(comparison), about, "baseline")
        )
    return {
        "headline": {"tone": tone, "text": text, "about": _totals(report)},
        "notices": [*_notices(report, store)],
        "baseline": baseline_section(comparison) if comparison else None,
        "problems": [
            [item.tone, item.label, display_text(item.title), display_text(item.about), item.link]
            for item in sorted(items)
        ],
    }


def _headline(report: Report, items: list[_HeadlineItem]) -> tuple[str, str]:
    rows = [row for run in report.runs for row in run.trials]
    found = sum(len(each.findings) for each in report.explored)
    found += sum(len(each.findings) for each in report.fuzzed)
    if failed := sum(not row.ok for row in rows):
        return "bad", f"{failed:,} of {_counted(len(rows), 'trial')} went wrong"
    if found:
        return "bad", f"Searching found {_counted(found, 'way')} to break things"
    if report.failed:
        return "bad", f"{_counted(len(report.failed), 'test')} failed"
    if not report.complete:
        return "warn", "This report is incomplete"
    if items:
        return "warn", "No trial went wrong, but not all is clear"
    if rows:
        return "good", f"{len(rows):,} of {_counted(len(rows), 'trial')} went well"
    if report.rescued:
        return (
            "plain",
            f"Fixes were tried on {_counted(len(report.rescued), 'failed trial')}",
        )
    if report.explored or report.fuzzed:
        return "good", "Searching found nothing"
    return "warn", "No trial was run"


def _counted(n: int, noun: str) -> str:
    return count(n, noun).replace(str(n), f"{n:,}", 1)


def _totals(report: Report) -> str:
    rows = [row for run in report.runs for row in run.trials]
    harmed = sum(row.outcome == "harmed" for row in rows)
    false = sum(row.outcome == "false_success" for row in rows)
    unfired = sum(row.fired_at is None for run in report.runs if run.faults for row in run.trials)
    agents = len({run.agent for run in report.runs})
    parts = {
        f"{harmed:,} did harm": harmed,
        f"{false:,} claimed a success that was false": false,
        f"{_counted(len(report.failed), 'test')} failed": bool(report.failed and rows),
        f"no fault fired in {unfired:,}": unfired,
        f"{_counted(len(report.runs), 'run')} of {_counted(agents, 'agent')}": agents,
        f"seed {report.seed}": report.seed is not None,
        f"scored by {rules_named(report.rules)}": bool(report.rules),
    }
    return " · ".join([*(part for part, applies in parts.items() if applies), *spending(report)])


def _notices(report: Report, store: TrialDetailStore) -> Iterator[str]:
    if not report.finished:
        yield "The run was cut short. This page has only the trials that had ended."
    yield from map(display_text, caps_reached(report))
    if report.alone:
        yield "One trial was run alone, so the others are not here."
    if lost := sum(len(run.lost) for run in report.runs):
        yield f"Lost, and not counted as passed: {_counted(lost, 'trial')}."
    if tests := report.unfinished:
        listed = ", ".join(clip(test, 200) for test in tests[:_MOST_LISTED])
        more = f", and {len(tests) - _MOST_LISTED} more" if len(tests) > _MOST_LISTED else ""
        yield f"{count(len(tests), 'test')} began and never ended: {listed}{more}."
    if store.unread:
        yield f"No timeline for {_counted(store.unread, 'trial')}, as there is no usable file."


def _run_problems(
    run: RunRecord, store: TrialDetailStore, name_the_agent: bool
) -> Iterator[_HeadlineItem]:
    title = run_name(run) + f", by {run.agent}" * name_the_agent
    under = f"under {clip(', '.join(run.faults), 200)}" if run.faults else "with no fault"
    failed_twins = {twin.index for twin in run.twins if not twin.ok}
    doubt = _DOUBTS.get(run.doubt, run.doubt)
    if failed := [row for row in run.trials if not row.ok]:
        worst = min(failed, key=severity)
        rank = severity(worst), -len(failed) / len(run.trials)
        share = f"{len(failed):,} of {_counted(len(run.trials), 'trial')} went wrong {under}."
        about = " ".join(filter(None, [share, doubt, clip(store.reason(worst), 200)]))
        label = verdict(worst)[1].rpartition(", ")[2]
        yield _HeadlineItem(
            rank, "bad", label, title, about, f"trial-{store.place(worst)}", run.test
        )
    elif doubt or failed_twins:
        shows = (
            r for r in run.trials if r.index in failed_twins or r.fired_at is None or r.vacuous
        )
        link = next((f"trial-{store.place(row)}" for row in shows), "")
        label = "lost" if run.doubt == "lost" else "inconclusive" if doubt else "twin failed"
        about = (
            doubt
            or f"{len(failed_twins):,} of {_counted(len(run.twins), 'twin')} failed with no fault."
        )
        yield _HeadlineItem(
            (_AFTER_FAILURES, not doubt), "warn", label, title, about, link, run.test
        )


def _unexplained_failures(report: Report, explained: set[str]) -> Iterator[_HeadlineItem]:
    """Yield the failed tests that no other problem explains."""
    explained |= {f"{run.test} by {run.agent}" for run in report.runs if run.needs_attention}
    about = "None of its trials went wrong. The test's own output says why it failed."
    for test in report.failed:
        if test not in explained:
            yield _HeadlineItem((_AFTER_FAILURES - 1, 1), "bad", "test failed", test, about, "")


def _study_problems(report: Report, store: TrialDetailStore) -> Iterator[_HeadlineItem]:
    late = (_AFTER_FAILURES, 0)
    for each in report.explored:
        title = f"Exploring {each.agent}"
        for found in each.findings:
            label = verdict(found.trial)[1].rpartition(", ")[2]
            about = f"Found under {' then '.join(found.faults)}. {store.reason(found.trial)}"
            link = f"trial-{store.place(found.trial)}"
            yield _HeadlineItem(
                (severity(found.trial), 0), "bad", label, title, about, link, each.test
            )
        doubts = {
            f"Failures that did not recur: {len(each.unconfirmed)}.": each.unconfirmed,
            f"max_trials left out {count(len(each.left_out), 'plan')}.": each.left_out,
            "No fault was tried.": not each.covered,
        }
        if about := " ".join(text for text, applies in doubts.items() if applies):
            yield _HeadlineItem(late, "warn", "inconclusive", title, about, "explore")
    for fuzzed in report.fuzzed:
        for finding in fuzzed.findings:
            label, about = finding.check.replace("_", " "), clip(finding.message, 300)
            rank = (_AFTER_FAILURES - 1, 0)
            yield _HeadlineItem(
                rank, "bad", label, f"Fuzzing {finding.tool}", about, "fuzz", fuzzed.test
            )
        if not fuzzed.findings and not any(tool.accepted for tool in fuzzed.tools):
            yield _HeadlineItem(
                late, "warn", "inconclusive", "Fuzzing", "No call was accepted.", "fuzz"
            )
