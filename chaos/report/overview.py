"""Summarises a report in a few lines of plain text."""

from collections.abc import Callable, Iterator, Sequence

from chaos.report.report_records import Report
from chaos.report.run_table import run_table, scoreboards
from chaos.report.spend_text import caps_reached, spending
from chaos.report.text_layout import printable
from chaos.scoring.result import count
from chaos.scoring.trial import RULES

Quote = Callable[[str], str]
"""Escapes untrusted text for the output format."""


def overview(report: Report, most: int | None = None) -> list[str]:
    lines = []
    if report.runs:
        lines = run_table([(run.test, run.summary) for run in report.runs], most)
        lines[-1] += "" if report.seed is None else f"; --chaos-seed={report.seed}"
        if report.rules != [RULES]:
            lines.append(f"Scored by {rules_named(report.rules)}; this release has rules {RULES}.")
    lines += [*spending(report), *caps_reached(report)]
    if report.complete:  # A missing run might have been the worst.
        lines += scoreboards([run.summary for run in report.runs])
    return [*lines, *studies(report, printable), *gaps(report, printable)]


def rules_named(versions: Sequence[int]) -> str:
    return f"verdict rules {' and '.join(map(str, versions))}"


def gaps(report: Report, quote: Quote) -> Iterator[str]:
    """Yield a line for each reason why the report is incomplete."""
    if not report.finished:
        yield "Incomplete: it was cut short, so some tests may not have run."
    if report.alone:
        yield "Incomplete: one trial was run alone."
    for test in report.unfinished:
        yield f"Incomplete: {quote(test)} never ended."
    for run in report.runs:
        if run.lost:
            due = count(len(run.lost) + len(run.trials), "trial")
            yield f"Incomplete: {quote(run.name)} lost {len(run.lost)} of {due}."


def studies(report: Report, quote: Quote) -> Iterator[str]:
    """Yield a line for each exploration, fuzz run and rescue, with its findings indented."""
    for each in report.explored:
        found = count(len(each.findings), "finding")
        found += f" and {len(each.unconfirmed)} unconfirmed" * bool(each.unconfirmed)
        cut = f", {count(len(each.left_out), 'plan')} left out" * bool(each.left_out)
        yield f"Explored in {quote(each.test)}: {found} in {count(each.trials_run, 'trial')}{cut}"
        for weakness in each.findings:
            yield f"  {quote(weakness.verdict)} under {quote(' then '.join(weakness.faults))}"
    for fuzzed in report.fuzzed:
        found = f"{count(len(fuzzed.findings), 'finding')} and {count(len(fuzzed.gaps), 'gap')}"
        yield f"Fuzzed in {quote(fuzzed.test)}: {found} in {count(len(fuzzed.tools), 'tool')}"
        for finding in fuzzed.findings:
            yield f"  {quote(finding.check)}: {quote(f'{finding.calls[-1]} {finding.message}')}"
    for rescued in report.rescued:
        yield f"Rescue in {quote(rescued.test)}: {quote(rescued.conclusion)}"
        for arm in rescued.arms:
            if arm.fix and arm.verdict != "unclear":
                share = f"{arm.recovered}/{arm.trials} recovered"
                yield f"  {quote(arm.verdict)} at step {arm.at}, {share}: {quote(arm.fix)}"
