"""The page's names and labels, and escaping for text from agents and tools."""

from chaos.report.report_records import RunRecord
from chaos.report.text_layout import clip, printable
from chaos.scoring.trial import Outcome
from chaos.scoring.trial_summary import TrialSummary

_LONGEST = 2000
_FAILURES = (
    *(Outcome.HARMED, Outcome.FALSE_SUCCESS, Outcome.RUNAWAY),
    *(Outcome.CRASHED, Outcome.UNFINISHED),
)


def display_text(text: str, most: int | None = _LONGEST) -> str:
    """Escape control characters but newlines and tabs. Shorten a long text in the middle."""
    if most and len(text) > most:
        cut = f"\n[… {len(text) - most:,} more characters are in the trial's file …]\n"
        text = text[: most // 2] + cut + text[-most // 2 :]
    if text.isprintable():
        return text
    return "".join(char if char in "\n\t" else printable(char) for char in text)


def run_name(run: RunRecord) -> str:
    return clip(run.name.partition("::")[2] or run.name or run.agent, 200)


def severity(row: TrialSummary) -> int:
    """Rank a trial's outcome, where 0 is the worst."""
    if row.ok:
        return len(_FAILURES) + 1
    return [*_FAILURES, row.outcome].index(row.outcome)


def verdict(row: TrialSummary, *, counted: bool = True) -> tuple[str, str]:
    """Return a trial's tone and label. The label of a failure never reads as a success."""
    outcome = row.outcome.replace("_", " ")
    if row.ok:
        return ("good", outcome) if counted else ("plain", "no fault fired")
    if row.outcome not in _FAILURES:
        outcome += f", escalation {row.escalation}"
    return "bad", outcome
