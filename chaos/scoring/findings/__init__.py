"""Patterns in what an agent did. They explain a verdict, and never change it."""

from chaos.core.trajectory import Trajectory
from chaos.scoring.findings import (
    false_claims,
    framework_errors,
    loops,
    no_progress,
    retries,
    stale_writes,
    unsupported_values,
)
from chaos.scoring.findings.evidence import Evidence, Finding

__all__ = ["Evidence", "Finding", "find", "in_trial"]

_DETECTORS = (
    loops.loops,
    loops.oscillations,
    no_progress.no_change,
    no_progress.unchanged_tests,
    no_progress.drift,
    retries.ignored_waits,
    retries.fresh_keys,
    stale_writes.stale_writes,
    false_claims.false_claims,
    framework_errors.swallowed_errors,
    unsupported_values.unsupported_identifiers,
    unsupported_values.unsupported_answers,
    framework_errors.unknown_tools,
    framework_errors.context_growth,
)


def find(evidence: Evidence) -> tuple[Finding, ...]:
    """Run every detector, and return the findings in the order of their first steps."""
    found = (finding for detect in _DETECTORS for finding in detect(evidence))
    return tuple(sorted(found, key=lambda finding: finding.steps[0]))


def in_trial(trajectory: Trajectory, twin: Trajectory | None) -> tuple[Finding, ...]:
    return find(Evidence.of(trajectory, twin))
