"""Decides which calls are attempts at the same operation, and which can be reactions to others."""

from collections.abc import Sequence

from chaos.core.tool import endpoint_of
from chaos.core.trajectory import Step, Trajectory, Turn

Operation = tuple[str, str]
"""A tool's name, and the text that is equal for calls of one of its operations."""


def follows(trajectory: Trajectory, step: int, earlier: int) -> bool:
    """Whether a step can be a reaction to an earlier one: not if it was already under way."""
    if step <= earlier:
        return False
    if step > len(trajectory.steps):
        return True
    made = trajectory.steps[step - 1]
    if earlier in made.alongside:
        return False
    return made.turn is None or trajectory.turns[made.turn - 1].steps_before >= earlier


def failed(trajectory: Trajectory, call: Step) -> bool:
    """Whether a call got an error, or a fault made its reply unusable."""
    for index in call.faults:
        if not trajectory.faults[index].usable:
            return True
    return call.error is not None


def too_soon(trajectory: Trajectory, step: Step) -> bool:
    """Whether a step came inside a rate limit's wait, after the agent had been told to wait."""
    if not step.throttled:
        return False
    for earlier in reversed(trajectory.steps[: step.number - 1]):
        limited = earlier.error is not None and earlier.error.status == 429
        if limited and endpoint_of(earlier.tool) == endpoint_of(step.tool):
            if follows(trajectory, step.number, earlier.number):
                return True
            if not earlier.throttled:  # This one began the wait.
                break
    return False


class Operations:
    """Maps each call of a trial to its operation. A reworded retry maps to the original's.

    After a failure, the tool's next call is a rewording if the tool has no key, and neither the
    twin nor the agent has made such a call before.
    """

    def __init__(self, trajectory: Trajectory, twin: Trajectory | None) -> None:
        self._originals: dict[Operation, Operation] = {}
        for step in trajectory.steps:
            if step.error or step.faults or step.reply_error:
                break
        else:
            return  # With no failure, nothing is a retry.
        failures: dict[str, Step] = {}
        for step in trajectory.steps:
            failure = failures.pop(step.tool, None)
            call = step.tool, step.operation
            if call not in self._originals:
                reworded = (
                    failure is not None
                    and not step.keyed
                    and follows(trajectory, step.number, failure.number)
                    and not (twin and any((s.tool, s.operation) == call for s in twin.steps))
                )
                self._originals[call] = self.of(failure) if failure and reworded else call
            if step.reply_error or ((step.error or step.faults) and failed(trajectory, step)):
                failures[step.tool] = step

    def of(self, call: Step) -> Operation:
        sent = call.tool, call.operation
        return self._originals.get(sent, sent)


def attempt_runs(
    trajectory: Trajectory, calls: Sequence[Step], fault: int, operations: Operations
) -> list[list[Step]]:
    """Return each run of attempts at one operation, from a faulted call to the next success.

    Calls that were made in parallel are one try.
    """
    runs: list[list[Step]] = []
    unresolved: dict[Operation, list[Step]] = {}
    for call in calls:
        if not (unresolved or fault in call.faults):
            continue
        operation = operations.of(call)
        if fault in call.faults and operation not in unresolved:
            runs.append(unresolved.setdefault(operation, []))
        if (run := unresolved.get(operation)) is None:
            continue
        if not run or isinstance(call, Turn) or follows(trajectory, call.number, run[-1].number):
            run.append(call)
        if not failed(trajectory, call):
            run[-1] = call
            del unresolved[operation]
    return runs
