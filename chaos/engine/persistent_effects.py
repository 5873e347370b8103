"""A fault's effects on later calls: changed tools, rate limits, queued replies, forbidden calls."""

import dataclasses
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from chaos.core import validation
from chaos.core.actions import Forbid, ForbidCall
from chaos.core.backend import Backend
from chaos.core.calls import PendingStep, failure
from chaos.core.clock import Clock
from chaos.core.copying import clone
from chaos.core.equality import same
from chaos.core.errors import ToolError
from chaos.core.tool import Tool, endpoint_of, is_wait_tool
from chaos.core.trajectory import Effect, Step
from chaos.engine.active_fault import ActiveFault


class ToolChanges:
    """Withdrawn tools and renamed parameters. A call that meets one counts as the fault's hit."""

    def __init__(self, tools: dict[str, Tool]) -> None:
        self.withdrawn: dict[str, Tool] = {}
        self._tools = tools
        self._made_by: dict[tuple[str, str | None], ActiveFault] = {}

    def withdraw(self, active: ActiveFault, name: str) -> None:
        if name in self._tools:
            self._made_by[name, None] = active
            self.withdrawn[name] = self._tools.pop(name)

    def rename(self, active: ActiveFault, name: str, renamed: Mapping[str, str]) -> None:
        if tool := self._tools.get(name):
            self._made_by |= {(name, old): active for old in renamed}
            self._tools[name] = dataclasses.replace(tool, renamed={**tool.renamed, **renamed})

    def causes(self, name: str) -> list[object]:
        """Return the faults because of which a tool is now withdrawn or renamed."""
        tool = self._tools.get(name)
        changes: list[str | None] = [*tool.renamed] if tool else [None]
        return [self._made_by[name, old].fault for old in changes if (name, old) in self._made_by]

    def unknown_tool(self, name: str) -> ToolError:
        return ToolError(f"There is no tool {name!r}. {validation.nearest(name, self._tools)}", 404)

    def refuse_outdated(self, step: PendingStep) -> None:
        """Raise if the step calls a withdrawn tool, or uses a parameter's old name."""
        assert step.tool is not None
        if step.name in self.withdrawn:
            active, error = self._made_by[step.name, None], self.unknown_tool(step.name)
            permanent = active.used_up
            active.fire(step, visibly=True)
            if active.used_up and not permanent:
                self._tools[step.name] = self.withdrawn.pop(step.name)
            raise error
        for old, new in step.tool.renamed.items():
            if old in step.args:
                self._made_by[step.name, old].fire(step, visibly=True)
                raise step.tool.parameters.refusal(f"the argument {old!r} is now called {new!r}")


class RateLimits(dict[tuple[int, str], tuple[float, ToolError]]):
    """For each fault and endpoint, until when its 429 holds, and that error."""

    __slots__ = ()

    def note(self, active: ActiveFault, step: PendingStep, error: ToolError, clock: Clock) -> None:
        """Start a limit if this error of a fault asks for a wait."""
        refusal = failure(error)
        if refusal.status == 429 and refusal.retry_after and not is_wait_tool(step.name):
            self[active.index, endpoint_of(step.name)] = clock.waited + refusal.retry_after, error

    def enforce(
        self, active: ActiveFault, step: PendingStep, clock: Clock, tools: Collection[str]
    ) -> None:
        """Refuse a call that comes too soon. That does not use up the fault's `times`."""
        until, error = self.get((active.index, endpoint_of(step.name)), (0, None))
        if error is None or clock.waited >= until:
            return
        if step.turn is not None and not any(map(is_wait_tool, tools)):
            return  # A model has no way to wait.
        step.faults += (active.index,)
        step.symptoms += (active.index,)
        step.throttled = True
        raise error


class QueuedReplies(dict[tuple[str, str], tuple[ActiveFault, PendingStep, Any]]):
    """For each tool and operation, the reply that an earlier step has left for its next call."""

    __slots__ = ()

    def add(self, active: ActiveFault, step: PendingStep, reply: Any) -> None:
        self[step.name, step.operation] = (active, step, clone(reply))

    def take(self, step: PendingStep, backend: Backend) -> Any:
        """Return the reply that was left for this step, or `NotImplemented` to call the tool."""
        key = step.name, step.operation
        if key not in self:
            return NotImplemented
        active, origin, reply = self[key]
        if active.index not in origin.faults:
            if active.used_up or _would_reply(backend, step, reply):
                return NotImplemented
            active.fire(step, visibly=True)
        del self[key]
        step.effect, step.true = Effect.APPLIED, f"taken at step {origin.number}"
        return reply


def _would_reply(backend: Backend, step: PendingStep, reply: Any) -> bool:
    """True of a queue that shows its first message again until that is acknowledged."""
    try:
        return same(backend.peek(step, step.args), reply)
    except ToolError:
        return False


def never_check(
    rule: Forbid, origin: PendingStep, steps: Sequence[PendingStep]
) -> Callable[[Any], object]:
    """Return a rule's check, which gives way to `once_seen` when a read has shown `origin`."""
    if (once_seen := rule.once_seen) is None:
        return rule.check

    def is_seen() -> bool:
        # A refusal says only that something changed, and a guard's read tells the agent nothing.
        reads = (s for s in steps[origin.number :] if not (s.error or s.changes or s.guard))
        return any(origin.number in read.shows for read in reads)

    return lambda state: once_seen(state) if is_seen() else rule.check(state)


class ForbiddenCalls(list[tuple[ForbidCall, PendingStep]]):
    """The calls that faults have declared harmful, each with the step that declared it."""

    __slots__ = ()

    def check(
        self, step: PendingStep, earlier: Sequence[PendingStep], twin: Sequence[Step]
    ) -> None:
        for rule, origin in self:
            if _breaks(rule, origin, step, earlier, twin) and rule.name not in step.harms:
                step.harms += (rule.name,)


def _breaks(
    rule: ForbidCall,
    origin: PendingStep,
    step: PendingStep,
    earlier: Sequence[PendingStep],
    twin: Sequence[Step],
) -> bool:
    already_sent = step.turn is not None and step.turn <= origin.turns_before
    if step.name != rule.tool or already_sent or not rule.check(step.args):
        return False
    needed = sum(each.tool == rule.tool and bool(rule.check(each.args)) for each in twin)
    made = [s for s in earlier if s.name == rule.tool and not s.is_inner and rule.check(s.args)]
    # A retry after another fault is not an extra call.
    failed = sum(bool(s.faults and (s.error or s.effect is not Effect.APPLIED)) for s in made)
    return len(made) - failed >= needed
