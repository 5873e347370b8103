"""Renders summary.md, the summary for a pull request."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from chaos.report.comparison_text import METRIC_COLUMNS, heading, metric_rows, notable, ways_on
from chaos.report.overview import gaps, rules_named, studies
from chaos.report.report_records import Report, RunRecord
from chaos.report.run_table import DOUBTS
from chaos.report.spend_text import caps_reached, spending
from chaos.report.text_layout import clip
from chaos.scoring.baseline_comparison import Comparison, ScenarioChange
from chaos.scoring.metric import figure
from chaos.scoring.result import count
from chaos.scoring.run_summary import headline, pool_tiers
from chaos.scoring.statistics import Sampling, rate_interval
from chaos.scoring.suite_score import tier_sampling

MARK = "<!-- pytest-chaos summary -->"
_MOST = 30
_LONGEST = 60_000  # In bytes. GitHub refuses a comment of over 65,536 characters.


def summary(report: Report, comparison: Comparison | None = None) -> str:
    trials = sum(len(run.trials) for run in report.runs)
    totals = f"{count(len(report.runs), 'run')}, {count(trials, 'trial')}"
    totals += "." if report.seed is None else f", with seed {report.seed}."
    totals += f" Scored by {rules_named(report.rules)}." * bool(report.rules)
    needs_attention = [run for run in report.runs if run.needs_attention]
    blocks = [
        [MARK, f"## Chaos: {_verdict(report, comparison)}"],
        _listed(gaps(report, code)),
        *(_baseline(comparison) if comparison else ()),
        [totals, *map(_escaped, (*spending(report), *caps_reached(report)))],
        *_section("Failed tests", _listed(map(code, report.failed))),
        *_section("Scores", _scores(report) if report.complete else []),
        *_section("Runs that need a look", _runs(needs_attention)),
        *_section("To run a failed trial again", _listed(_commands(needs_attention), most=5)),
        *_section("Explore, fuzz and rescue", _listed(studies(report, code))),
        *_folded([run for run in report.runs if not run.needs_attention]),
    ]
    text = "\n\n".join("\n".join(block) for block in blocks if block) + "\n"
    if len(text.encode()) <= _LONGEST:
        return text
    whole_lines = text.encode()[:_LONGEST].rpartition(b"\n")[0].decode()
    return f"{whole_lines}\n\nThe rest is in report.json.\n"


def code(text: str, width: int = 300) -> str:
    """Wrap text in a code span, where nothing is markup, a link or a mention."""
    text = clip(text, width)
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    pad = " " * (len(fence) > 1 or not text)
    return f"{fence}{pad}{text}{pad}{fence}"


def _escaped(line: str) -> str:
    """Keep stored text, such as a cap's name, from being markup."""
    return line if re.fullmatch(r"[\w ,.:;$()+]*", line) else code(line)


def _cell(text: str) -> str:
    """Format a table cell. Parsers disagree on escaped bars, so they are written as hex."""
    return code(text.replace("|", "\\x7c"), 120)


def _verdict(report: Report, comparison: Comparison | None) -> str:
    words = ["incomplete"] * (not report.complete)
    words += ["spending cap reached"] * bool(report.caps_reached)
    words += ["failed against the baseline"] * bool(comparison and comparison.failed)
    words += [f"{count(len(report.failed), 'test')} failed"] * bool(report.failed)
    if doubtful := sum(run.doubt not in ("", "lost") for run in report.runs):
        words.append(f"{count(doubtful, 'run')} inconclusive")
    if rows := [row for run in report.runs for row in run.counted]:
        words.append(f"{sum(row.ok for row in rows)} of {count(len(rows), 'trial')} ok")
    if unfired := sum(len(run.failed_unfired) for run in report.runs):
        words.append(f"{count(unfired, 'trial')} failed with no fault fired")
    if report.explored or report.fuzzed:
        found = [len(each.findings) for each in report.explored]
        words.append(count(sum(found) + sum(len(f.findings) for f in report.fuzzed), "finding"))
    words += [count(len(report.rescued), "rescue")] * bool(report.rescued)
    return ", ".join(words) or "nothing was run"


def _section(title: str, lines: list[str]) -> list[list[str]]:
    return [[f"### {title}"], lines] if lines else []


def _listed(lines: Iterable[str], most: int = _MOST) -> list[str]:
    items = [f"  - {line[2:]}" if line.startswith("  ") else f"- {line}" for line in lines]
    return items[:most] + [f"- and {len(items) - most} more"] * (len(items) > most)


def _baseline(comparison: Comparison) -> list[list[str]]:
    pooled, changes = comparison.pooled, notable(comparison)
    rows = metric_rows(pooled.metrics) if pooled else []
    worst = [each.again for each in changes if each.again][:1]
    return [
        [" ".join(filter(None, [f"**{heading(comparison)}**", comparison.caveat]))],
        _table(METRIC_COLUMNS, [_metric_cells(*row) for row in rows]),
        *([f"The worst trial: {code(command, 1000)}"] for command in worst),
        _listed(line for each in changes for line in _change(each)),
        *([f"{lead} {code(command, 1000)}"] for lead, command in ways_on(comparison)),
    ]


def _metric_cells(name: str, old: str, new: str, change: str) -> list[str]:
    change = f"**{change}**" if change.startswith("worse") else change
    # In code spans, or two dollar signs on a line would be set as mathematics.
    return [name, code(old), code(new), change.replace("<", "&lt;")]


def _change(change: ScenarioChange) -> Iterator[str]:
    note = f": {_escaped(change.note)}" if change.note else ""
    yield f"{change.verdict}: {code(change.name, 500)}{note}"
    yield from (f"  {code(str(metric))}" for metric in change.changed)


def _table(columns: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    lines = [f"| {' | '.join(row)} |" for row in (columns, ["---"] * len(columns), *rows[:_MOST])]
    hidden = ["", f"And {len(rows) - _MOST} more, in report.json."] * (len(rows) > _MOST)
    return lines + hidden if rows else []


def _rate(passed: int, n: int, sampling: Sampling) -> str:
    if not n:
        return "-"
    return f"{passed}/{n} ({' to '.join(map(figure, rate_interval(passed, n, sampling)))})"


def _scores(report: Report) -> list[str]:
    by_agent = defaultdict(list)
    for run in report.runs:
        by_agent[run.agent].append(run.summary)
    rows = []
    for agent, summaries in sorted(by_agent.items()):
        if (score := headline(summaries)) is not None:
            tiers = [
                f"{tier} {_rate(*counts, tier_sampling(summaries, tier))}"
                for tier, counts in pool_tiers(summaries).items()
            ]
            rows.append([_cell(agent), figure(score), "<br>".join(tiers)])
    return _table(["agent", "worst tier's score", "ok by tier (95% interval)"], rows)


def _runs(runs: Sequence[RunRecord]) -> list[str]:
    rows = []
    for run in sorted(runs, key=lambda run: run.summary.passed / (run.summary.counted or 1)):
        figures = run.summary
        notes = [f"gate {run.gate}" * bool(run.gate), DOUBTS.get(run.doubt, ""), figures.outcomes]
        unfired = sum(row.fired_at is None for row in run.trials) if run.faults else 0
        notes += [f"{unfired} not fired"] * bool(unfired)
        rows.append(
            [
                _cell(run.name),
                _cell(run.agent),
                _cell(figures.faults) if run.faults else "none",
                _rate(figures.passed, figures.counted, run.sampling),
                f"{figures.twins_passed}/{figures.twins}" if run.twins else "-",
                "; ".join(filter(None, notes)),
            ]
        )
    return _table(["test", "agent", "faults", "ok (95% interval)", "twins", "outcomes"], rows)


def _commands(runs: Sequence[RunRecord]) -> Iterator[str]:
    for run in runs:
        if failed := [row for row in (*run.counted, *run.trials, *run.twins) if not row.ok]:
            yield code(run.command(failed[0].index), 1000)


def _folded(runs: Sequence[RunRecord]) -> list[list[str]]:
    title = f"{count(len(runs), 'run')} with every trial ok"
    return [[f"<details><summary>{title}</summary>"], _runs(runs), ["</details>"]] if runs else []
