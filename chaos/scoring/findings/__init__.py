"""Patterns in what an agent did. They explain a verdict, and never change it."""

from chaos.core.trajectory import Trajectory
from chaos.scoring.findings import circles, harness, progress, retries, staleness, support
from chaos.scoring.findings.evidence import Evidence, Finding

__all__ = ["Evidence", "Finding", "find", "in_trial"]

_DETECTORS = (
    circles.loops,
    circles.oscillations,
    progress.no_change,
    progress.unchanged_tests,
    progress.drift,
    retries.ignored_waits,
    retries.fresh_keys,
    staleness.stale_writes,
    harness.swallowed_errors,
    support.unsupported_identifiers,
    support.unsupported_answers,
    harness.unknown_tools,
    harness.context_growth,
)


def find(evidence: Evidence) -> tuple[Finding, ...]:
    """In the order of their first steps."""
    found = (finding for detect in _DETECTORS for finding in detect(evidence))
    return tuple(sorted(found, key=lambda finding: finding.steps[0]))


def in_trial(trajectory: Trajectory, twin: Trajectory | None) -> tuple[Finding, ...]:
    return find(Evidence.of(trajectory, twin))
