"""Decides whether a call is one that a tool fault is aimed at."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from chaos.core.brokers import PUBLISH
from chaos.core.calls import PendingStep
from chaos.core.equality import same
from chaos.core.fault import ToolFault
from chaos.core.tool import Tool
from chaos.core.trajectory import Step, walk_steps


class QueueHistory(NamedTuple):
    """In a world with real queues, the steps that tell which tools publish to them."""

    steps: Sequence[PendingStep]
    twin: Sequence[Step]


@dataclass(frozen=True)
class TargetedFault:
    """A tool fault, its place in the run, and which tools it can hit."""

    index: int
    fault: ToolFault
    hits: Callable[[Tool], bool]

    def matches(self, step: PendingStep, queues: QueueHistory | None) -> bool:
        """A queue's fault that is aimed at a tool which publishes is for the tool's messages."""
        if queues and self.fault.family == "queues":
            if step.name != PUBLISH:
                return not _may_publish(step.name, queues.twin) and self._is_aimed_at(step)
            if step.is_inner:
                calls = walk_steps([queues.steps[step.number - 1]])
                return any(self._is_aimed_at(each) for each in calls if step in walk_steps([each]))
        return self._is_aimed_at(step)

    def _is_aimed_at(self, step: PendingStep) -> bool:
        tool = step.tool
        return tool is not None and self.hits(tool) and _has_arguments(step, tool, self.fault.where)


def _may_publish(tool: str, twin: Sequence[Step]) -> bool:
    calls = [step for step in walk_steps(twin) if step.tool == tool]
    return not calls or any(step.tool == PUBLISH for step in walk_steps(calls))


def _has_arguments(step: PendingStep, tool: Tool, wanted: Mapping[str, Any] | None) -> bool:
    if not wanted:
        return True
    args = {**tool.parameters.defaults, **step.args}
    return all(name in args and _equal(args[name], value) for name, value in wanted.items())


def _equal(sent: Any, wanted: Any) -> bool:
    numbers = {type(sent), type(wanted)} <= {int, float}
    return bool(sent == wanted) if numbers else same(sent, wanted)
