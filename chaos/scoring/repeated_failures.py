"""Finds the steps that failed, and those of them that only repeated an earlier failure."""

from collections.abc import Sequence
from typing import NamedTuple

from chaos.core.trajectory import LOST, Step, TestRun, Trajectory, is_retryable, walk_steps
from chaos.scoring.attempts import Operation, Operations, answers_message, too_soon

_TEST_RUNS_ALLOWED = 2
# Clock readings are rounded, which must not turn an exact wait into a short one.
_ROUNDING = 1e-5


class _Symptom(NamedTuple):
    status: int
    text: str
    retryable: bool


def failing_steps(
    trajectory: Trajectory, calls: Sequence[Step], operations: Operations
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Return the numbers of the steps or turns that failed, and of those that were repeats."""
    suspects = [
        step
        for step in calls
        if step.error
        or step.reply_error
        or step.tests
        or step.exit_code
        or step.effect in LOST
        or (step.inner_faults and _lost_inside(step))
    ]
    if not suspects:
        return (), ()
    first, last = suspects[0], suspects[-1]
    if first is last and first.error and not first.throttled:  # There is nothing to repeat.
        return (first.number,), ()
    failing: list[int] = []
    repeats = []
    earlier: dict[Operation, dict[_Symptom, list[Step]]] = {}
    test_runs: dict[frozenset[str], int] = {}
    last_change = message = 0
    for step in calls[first.number - 1 : last.number]:
        if step.paused:
            continue
        if trajectory.messages and message != (message := answers_message(trajectory, step)):
            earlier.clear()  # A try that the user asks for is no repeat.
        # Two commands that fail alike are not one failure, whatever came before them.
        subject = operations.of(step) if step.exit_code is None else (step.tool, step.operation)
        repeat: bool | None = None
        if step.tests is not None and step.error is None:
            repeat = _repeats_tests(step.tests, test_runs)
        elif symptom := _symptom(step):
            same = earlier.setdefault(subject, {}).setdefault(symptom, [])
            if step.throttled:
                repeat = too_soon(trajectory, step)
            else:
                repeat = bool(same) and not _excused(step, symptom, same, last_change, trajectory)
                same.append(step)
        if repeat is None:
            earlier.pop(subject, None)
            if step.changes:
                last_change = step.number
            continue
        failing.append(step.number)
        if repeat:
            repeats.append(step.number)
    return tuple(failing), tuple(repeats)


def _repeats_tests(run: TestRun, earlier: dict[frozenset[str], int]) -> bool | None:
    """Whether a test run repeats an earlier failure, or None if it passed."""
    if run.failed or not run.finished:
        failed = frozenset(run.failed)
        earlier[failed] = earlier.get(failed, 0) + 1
        return earlier[failed] > _TEST_RUNS_ALLOWED
    # A file that could not be collected is fixed when its tests pass.
    passing = {*run.passed, *(test.partition("::")[0] for test in run.passed)}
    for failed in [failed for failed in earlier if failed <= passing]:
        del earlier[failed]
    return None


def _symptom(step: Step) -> _Symptom | None:
    if step.error is not None:
        return _Symptom(step.error.status, step.error.message, is_retryable(step.error.status))
    if step.effect in LOST or _lost_inside(step):
        return _Symptom(200, "", retryable=True)
    if reported := step.reply_error:
        return _Symptom(reported.status, reported.message, is_retryable(reported.status))
    # A silent non-zero exit, as from grep or test, is an answer and not an error.
    if step.exit_code and not step.in_agent and (output := step.true["output"]):
        return _Symptom(step.exit_code, output, retryable=False)
    return None


def _lost_inside(step: Step) -> bool:
    return not step.absorbed and any(call.effect in LOST for call in walk_steps(step.inner))


def _excused(
    step: Step, symptom: _Symptom, same: list[Step], last_change: int, trajectory: Trajectory
) -> bool:
    last = same[-1]
    if last.number in step.alongside:
        return True
    if len(same) >= trajectory.rules.most:
        return False
    return waited_out(last, step) if symptom.retryable else last_change > last.number


def waited_out(last: Step, step: Step) -> bool:
    """Whether a step began after any `retry_after` that an earlier one was given."""
    waited = step.began.clock - last.ended.clock + max(step.began.wall - last.ended.wall, 0)
    retry_after_seconds = (last.error and last.error.retry_after) or 0
    return not retry_after_seconds or waited + _ROUNDING >= retry_after_seconds
