"""The fault layer for inner calls. It shares the faults, and their counts, with the agent's."""

from collections.abc import Mapping
from typing import Any

from chaos.core.backend import InnerBackend
from chaos.core.calls import PendingStep, Work
from chaos.core.fault import ToolFault
from chaos.core.tool import Tool
from chaos.core.trajectory import Effect
from chaos.engine.fault_targets import TargetedFault
from chaos.engine.injection import FaultLayer
from chaos.engine.persistent_effects import QueuedReplies

AFTER_THE_TOOL = float("-inf")
"""Yielded by a fault that can go on only once the outer tool has ended."""


class InnerFaultLayer(FaultLayer):
    backend: InnerBackend

    def __init__(self, outer: FaultLayer, backend: InnerBackend) -> None:
        vars(self).update(vars(outer))
        self.backend = backend
        self.queued_replies = QueuedReplies()
        self._keep_history = []
        self._faults = [(_for_inner_calls(target), active) for target, active in outer._faults]

    def changed_for_the_agent_only(self, name: str) -> bool:
        """Whether a fault that is aimed at every tool has withdrawn or renamed this one."""
        return any(_spares_inner_calls(each) for each in self.tool_changes.causes(name))

    def execute(self, step: PendingStep, args: Mapping[str, Any], deliveries: int) -> Work:
        if call := self.backend.start_call(step, args, deliveries):
            yield call
        return self.backend.apply(step, args, deliveries)

    def wait_to_edit(self, step: PendingStep) -> Work:
        # An edit restores the state, which would undo, or wait for, the outer tool's transaction.
        if step.effect is Effect.APPLIED:
            yield AFTER_THE_TOOL


def _spares_inner_calls(fault: object) -> bool:
    return isinstance(fault, ToolFault) and fault.tool == "*"


def _for_inner_calls(target: TargetedFault) -> TargetedFault:
    """A fault with no aim is for the agent's own calls, unless it is a queue's and meets one."""
    if not _spares_inner_calls(target.fault):
        return target

    def hits(tool: Tool) -> bool:
        return target.fault.family == "queues" and tool.delivery is not None and target.hits(tool)

    return TargetedFault(target.index, target.fault, hits)
