"""Says what models cost, in the same words for the terminal, summary.md and the page."""

from collections.abc import Iterable, Sequence

from chaos.report.report_records import Report
from chaos.report.spend_records import SpendRecord
from chaos.scoring.result import count
from chaos.scoring.run_summary import RunSummary


def spending(report: Report) -> list[str]:
    return spend_lines(report.spending, [run.summary for run in report.runs])


def caps_reached(report: Report) -> list[str]:
    return [f"The spending cap of {cap} was reached." for cap in report.caps_reached]


def spend_lines(spent: Iterable[SpendRecord], runs: Sequence[RunSummary]) -> list[str]:
    """Return a line on what was spent and saved, or none if no provider's call was seen."""
    total = sum(spent, SpendRecord())
    saved_tokens, saved_dollars = (sum(run.saved[unit] for run in runs) for unit in (0, 1))
    parts = [f"spent {_amount(total.tokens, total.dollars)}"] * bool(total.tokens or total.dollars)
    if saved_tokens:
        parts = parts or ["spent nothing"] * (not total.calls)
        parts.append(f"saved {_amount(saved_tokens, saved_dollars)} by replay")
    notes = {
        ", ".join(parts): parts,
        f"simulated users took {_amount(total.user_tokens, total.user_dollars)} of that": (
            total.user_tokens
        ),
        "some counts are estimated": total.estimated,
        "some prices are not known": total.unpriced,
        f"{count(total.unmeasured, 'call')} could not be measured": total.unmeasured,
    }
    line = "; ".join(note for note, applies in notes.items() if applies)
    errors, reruns = count(total.provider_errors, "call"), count(total.reruns, "rerun")
    trouble = f"The provider failed {errors}, which caused {reruns}. No score counts them."
    return [f"Models: {line}"] * bool(line) + [trouble] * bool(total.provider_errors)


def in_dollars(dollars: float) -> str:
    """Format a price so that a small one does not read as nothing."""
    return f"${dollars:.4f}" if dollars >= 0.0001 else "under $0.0001"


def _amount(tokens: float, dollars: float) -> str:
    if not tokens:
        return in_dollars(dollars)
    return f"{tokens:,.0f} tokens" + (f" ({in_dollars(dollars)})" if dollars else "")
