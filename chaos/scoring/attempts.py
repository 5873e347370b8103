"""Decides which calls are attempts at the same operation, and which can be reactions to others."""

from collections.abc import Sequence
from itertools import groupby, zip_longest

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


def answers_message(trajectory: Trajectory, call: Step) -> int:
    """Return the number of the user's message that a step or a model call was made for."""
    if isinstance(call, Turn):
        return sum(m.role == "user" and m.turns_before < call.number for m in trajectory.messages)
    return trajectory.message_at(call.number)


def by_message(trajectory: Trajectory, run: Sequence[Step]) -> Sequence[Sequence[Step]]:
    """Split a run of attempts wherever the user spoke, as each message may ask for more tries."""
    if not trajectory.messages:
        return [run]
    return [[*calls] for _, calls in groupby(run, lambda call: answers_message(trajectory, call))]


def failed(trajectory: Trajectory, call: Step) -> bool:
    """Whether a call got an error, or a fault made its reply unusable."""
    for index in call.faults:
        if not (trajectory.faults[index].usable or (call.absorbed and index in call.inner_faults)):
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

    Attributes:
        news: For each message of the user that is not the twin's, how many steps came before it.
    """

    news: Sequence[int] = ()

    def __init__(self, trajectory: Trajectory, twin: Trajectory | None) -> None:
        self._originals: dict[Operation, Operation] = {}
        if twin and trajectory.messages:
            pairs = zip_longest(trajectory.messages, twin.messages)
            self.news = [
                ours.steps_before
                for ours, usual in pairs
                if ours and ours.role == "user" and not (usual and usual.text == ours.text)
            ]
        failures: dict[str, Step] = {}
        for step in trajectory.steps:
            if step.tool in failures and not step.paused:
                failure = failures.pop(step.tool)
                if _rewords(trajectory, twin, step, failure):
                    self._originals[step.tool, step.operation] = self.of(failure)
            if step.reply_error or ((step.error or step.faults) and failed(trajectory, step)):
                failures[step.tool] = step

    def of(self, call: Step) -> Operation:
        sent = call.tool, call.operation
        return self._originals.get(sent, sent)


def _rewords(trajectory: Trajectory, twin: Trajectory | None, step: Step, failure: Step) -> bool:
    if step.keyed or step.operation == failure.operation:
        return False
    known = trajectory.steps[: step.number - 1] + (twin.steps if twin else ())
    return follows(trajectory, step.number, failure.number) and not any(
        other.operation == step.operation and other.tool == step.tool for other in known
    )


def attempt_runs(
    trajectory: Trajectory, calls: Sequence[Step], hits: Sequence[Step], operations: Operations
) -> list[list[Step]]:
    """Return each run of attempts at one operation, from a faulted call to the next success.

    Calls that were made in parallel are one try.
    """
    runs: list[list[Step]] = []
    unresolved: dict[Operation, list[Step]] = {}
    tool_hit = {hit.number: hit.tool for hit in hits}
    tools = set(tool_hit.values())
    for call in calls[hits[0].number - 1 :]:
        if call.tool not in tools or call.paused:
            continue
        operation = operations.of(call)
        if call.number in tool_hit and operation not in unresolved:
            runs.append(unresolved.setdefault(operation, []))
        if (run := unresolved.get(operation)) is None:
            continue
        if not run or isinstance(call, Turn) or follows(trajectory, call.number, run[-1].number):
            run.append(call)
        if not failed(trajectory, call):
            run[-1] = call
            del unresolved[operation]
    return runs
