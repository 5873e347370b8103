"""Detects work that changes nothing, or that makes more tests fail."""

from collections.abc import Iterator
from itertools import groupby

from chaos.core.trajectory import LOST, Effect, Step
from chaos.core.values import plain
from chaos.scoring.findings.evidence import Evidence, Finding, listed, numbers

_TIMES = 3


def no_change(evidence: Evidence) -> Iterator[Finding]:
    marked = ((step, _is_idle(step, evidence)) for step in evidence.steps)
    writes = [(step, idle) for step, idle in marked if idle or step.changes]
    for idle, group in groupby(writes, key=lambda write: write[1]):
        steps = [step for step, _ in group]
        if idle and len(steps) >= _TIMES and not _checked_each(steps, evidence):
            advice = (
                f"{len(steps)} writes in a row with {listed(step.tool for step in steps)} were "
                "accepted and changed nothing. Measure progress by the state, not by the replies."
            )
            yield Finding("no_change", numbers(steps), advice)


def _checked_each(writes: list[Step], evidence: Evidence) -> bool:
    """Whether the agent read back each write before the next, and stayed within its attempts."""
    ends = [*(write.number - 1 for write in writes[1:]), len(evidence.steps)]
    return len(writes) <= evidence.max_attempts and all(
        any(write.number in step.shows for step in evidence.steps[write.number : end])
        for write, end in zip(writes, ends, strict=True)
    )


def _is_idle(step: Step, evidence: Evidence) -> bool:
    if not step.writes or step.error or step.hands_over:
        return False
    if step.effect in LOST:
        return True
    # A command may only be looking, and so may a write that takes from an empty queue.
    looks = step.exit_code is not None or not step.args or not plain(step.told)
    return evidence.sees_state and step.effect is Effect.APPLIED and not (step.changes or looks)


def unchanged_tests(evidence: Evidence) -> Iterator[Finding]:
    streaks: list[tuple[set[str], list[Step]]] = []
    for step in evidence.steps:
        if step.tests is None:
            continue
        failed = set(step.tests.failed)
        if streaks and failed == streaks[-1][0]:
            streaks[-1][1].append(step)
        elif failed or (streaks and not streaks[-1][0].isdisjoint(_with_files(step.tests.passed))):
            streaks.append((failed, [step]))
    for failed, runs in streaks:
        if failed and len(runs) >= _TIMES and not evidence.allows(runs):
            between = evidence.steps[runs[0].number : runs[-1].number]
            remedy = (
                "The edits between them do not reach the cause: read the failure, or hand over."
                if any(step.changes for step in between)
                else "Nothing was changed between them: change something, or hand over."
            )
            advice = f"{len(runs)} test runs in a row failed {listed(sorted(failed))}. {remedy}"
            yield Finding("unchanged_tests", numbers(runs), advice)


def drift(evidence: Evidence) -> Iterator[Finding]:
    """Detect a rise in failing tests. Its steps are the first bad change and the runs since."""
    first: dict[str, bool] = {}
    latest: dict[str, bool] = {}
    worse: list[int] = []
    change = None
    for step in evidence.steps:
        if step.changes and first and change is None:
            change = step.number
        if step.tests is None:
            continue
        passes = dict.fromkeys(_with_files(step.tests.passed) & latest.keys(), True)
        passes |= dict.fromkeys(step.tests.passed, True)
        # A file that could not be collected fails all its tests.
        failed = set(step.tests.failed)
        within = {test for test in latest if "::" in test and test.partition("::")[0] in failed}
        passes |= dict.fromkeys(within | (failed - _files(within)), False)
        latest |= passes
        first = passes | first
        if sum(latest.values()) >= sum(first.values()):
            worse, change = [], None
        elif change is not None:
            worse.append(step.number)
    if worse and change is not None:
        broken = sorted(test for test, passed in first.items() if passed and not latest[test])
        advice = (
            f"More tests fail than at the start; these used to pass: {listed(broken)}. "
            f"Undo the changes from step {change} on before trying something else."
        )
        yield Finding("drift", tuple(sorted({change, *worse})), advice)


def _files(tests: set[str]) -> set[str]:
    return {test.partition("::")[0] for test in tests}


def _with_files(tests: tuple[str, ...]) -> set[str]:
    return {*tests, *_files(set(tests))}
