"""What a fault leaves for later calls: changed tools, rate limits, owed replies and rules."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from chaos.core import validation
from chaos.core.actions import ForbidCall
from chaos.core.calls import Backend, PendingStep, failure
from chaos.core.clock import Clock
from chaos.core.errors import ToolError
from chaos.core.tool import Tool, endpoint_of, is_wait_tool
from chaos.core.trajectory import Effect, Step
from chaos.core.values import clone, same
from chaos.engine.arming import ActiveFault


class ToolChanges:
    """Withdrawn tools and renamed parameters. A call that trips over one is the fault's hit."""

    def __init__(self, tools: dict[str, Tool]) -> None:
        self.withdrawn: dict[str, Tool] = {}
        self._tools = tools
        self._made_by: dict[tuple[str, str | None], ActiveFault] = {}

    def withdraw(self, armed: ActiveFault, name: str) -> None:
        if name in self._tools:
            self._made_by[name, None] = armed
            self.withdrawn[name] = self._tools.pop(name)

    def rename(self, armed: ActiveFault, name: str, renamed: Mapping[str, str]) -> None:
        if tool := self._tools.get(name):
            self._made_by |= {(name, old): armed for old in renamed}
            self._tools[name] = dataclasses.replace(tool, renamed={**tool.renamed, **renamed})

    def unknown(self, name: str) -> ToolError:
        return ToolError(f"There is no tool {name!r}. {validation.nearest(name, self._tools)}", 404)

    def refuse_outdated(self, step: PendingStep) -> None:
        assert step.tool is not None
        if step.name in self.withdrawn:
            armed, error = self._made_by[step.name, None], self.unknown(step.name)
            for_good = armed.used_up
            armed.fire(step, visibly=True)
            if armed.used_up and not for_good:
                self._tools[step.name] = self.withdrawn.pop(step.name)
            raise error
        for old, new in step.tool.renamed.items():
            if old in step.args:
                self._made_by[step.name, old].fire(step, visibly=True)
                raise step.tool.parameters.refusal(f"the argument {old!r} is now called {new!r}")


class RateLimits:
    """A fault's 429 holds for its tool until the wait that it asked for is over."""

    def __init__(self, clock: Clock, tools: Collection[str]) -> None:
        self._clock = clock
        self._tools = tools
        self._limits: dict[tuple[int, str], tuple[float, ToolError]] = {}

    def note(self, armed: ActiveFault, step: PendingStep, error: ToolError) -> None:
        """Call this with each error that a fault raises."""
        refusal = failure(error)
        if refusal.status == 429 and refusal.retry_after and not is_wait_tool(step.name):
            until = self._clock.waited + refusal.retry_after
            self._limits[armed.index, endpoint_of(step.name)] = until, error

    def enforce(self, armed: ActiveFault, step: PendingStep) -> None:
        """Refuse a call that comes too soon. That does not use up the fault's `times`."""
        if not self._limits:
            return
        until, error = self._limits.get((armed.index, endpoint_of(step.name)), (0, None))
        if error is None or self._clock.waited >= until:
            return
        if step.turn is not None and not any(map(is_wait_tool, self._tools)):
            return  # A model has no way to wait.
        step.faults += (armed.index,)
        step.symptoms += (armed.index,)
        step.throttled = True
        raise error


class QueuedReplies:
    """Replies that a call has left for the next of its operation."""

    def __init__(self, stage: Backend) -> None:
        self._stage = stage
        self._owed: dict[tuple[str, str], tuple[ActiveFault, PendingStep, Any]] = {}

    def add(self, armed: ActiveFault, step: PendingStep, reply: Any) -> None:
        self._owed[step.name, step.operation] = (armed, step, clone(reply))

    def pay(self, step: PendingStep) -> Any:
        """`NotImplemented` if the call is to reach its tool."""
        key = step.name, step.operation
        if key not in self._owed:
            return NotImplemented
        armed, origin, reply = self._owed[key]
        if armed.index not in origin.faults:
            if armed.used_up or self._would_say(step, reply):
                return NotImplemented
            armed.fire(step, visibly=True)
        del self._owed[key]
        step.effect, step.true = Effect.APPLIED, f"taken at step {origin.number}"
        return reply

    def _would_say(self, step: PendingStep, reply: Any) -> bool:
        """As a queue does that shows its first message until that is acknowledged."""
        try:
            return same(self._stage.peek(step, step.args), reply)
        except ToolError:
            return False


def forbidden(
    rule: ForbidCall,
    origin: PendingStep,
    step: PendingStep,
    earlier: Sequence[PendingStep],
    twin: Sequence[Step],
) -> bool:
    """Whether `step` breaks a rule that was made at `origin`."""
    already_sent = step.turn is not None and step.turn <= origin.turns_before
    if step.name != rule.tool or already_sent or not rule.check(step.args):
        return False
    needed = sum(each.tool == rule.tool and bool(rule.check(each.args)) for each in twin)
    made = [each for each in earlier if each.name == rule.tool and rule.check(each.args)]
    # Trying again after another fault is not one call more.
    spoilt = sum(bool(s.faults and (s.error or s.effect is not Effect.APPLIED)) for s in made)
    return len(made) - spoilt >= needed
