"""The backend of the calls that a user's tool makes of other listed tools.

The outer tool may have a transaction open or a lock held, so the state is never snapshotted or
restored here. A voided write is not run, and what changed is recorded on the agent's step.
"""

from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any, Protocol

from chaos.backends.tool_invocation import Message, NotRepeatable, ainvoke, invoke_delivering
from chaos.core.backend import InnerBackend
from chaos.core.calls import PendingStep, RunningTool, UserCall, Work, failure
from chaos.core.errors import ToolError
from chaos.core.external_state import USER_TOOL
from chaos.core.trajectory import Effect, walk_steps
from chaos.core.world import World


class Host(Protocol):
    """What this backend needs of the one that carries out the agent's own calls."""

    @property
    def world(self) -> World: ...
    def agents_step(self, step: PendingStep) -> PendingStep: ...
    def user_call(
        self, step: PendingStep, args: Mapping[str, Any], within: RunningTool | None = None
    ) -> UserCall: ...
    def run_as(self, scope: PendingStep, run: Callable[[], Any]) -> Any: ...
    async def arun_as(self, scope: PendingStep, run: Callable[[], Awaitable[Any]]) -> Any: ...
    def leave_unrun(
        self, step: PendingStep, args: Mapping[str, Any], lands_in: float | None, reply: Any
    ) -> Any: ...
    def hold_message(
        self,
        step: PendingStep,
        args: Mapping[str, Any],
        overtakes: Callable[[PendingStep], object],
        on_swap: Callable[[], None],
        apply: Callable[[PendingStep, Mapping[str, Any]], Any],
    ) -> Any: ...
    def change(self, step: PendingStep, edit: Callable[[Any], object]) -> tuple[Any, bool]: ...
    def forbid(self, name: str, check: Callable[[Any], object]) -> None: ...
    def will_change_nothing(self, step: PendingStep) -> bool: ...
    def is_still_to_pause(self, step: PendingStep) -> bool: ...
    def before_call(self, step: PendingStep) -> None: ...
    def after_call(self, step: PendingStep) -> None: ...


class InnerCallBackend(InnerBackend):
    def __init__(self, host: Host) -> None:
        self._host = host
        self._started: dict[PendingStep, tuple[UserCall, list[Message]]] = {}

    def start_call(
        self, step: PendingStep, args: Mapping[str, Any], deliveries: int
    ) -> UserCall | None:
        host, tool = self._host, step.tool
        assert tool is not None
        if deliveries == 0 and tool.delivery is None:
            return None
        sent: list[Message] = []
        call = host.user_call(step, args)
        if deliveries != 1:
            run = partial(invoke_delivering, host.world, tool, args, deliveries, sent)
            call = UserCall(partial(host.run_as, step, run), None)
        if deliveries > 1 and not tool.delivery and getattr(tool.function, USER_TOOL, 0) == "async":

            async def each_delivery() -> Any:
                sent.append(((), dict(args)))
                replies = [await ainvoke(host.world, tool, args) for _ in range(deliveries)]
                return replies[0]

            call.arun = partial(host.arun_as, step, each_delivery)
        self._started[step] = call, sent
        return call

    def apply(self, step: PendingStep, args: Mapping[str, Any], deliveries: int = 1) -> Any:
        call, sent = self._started.pop(step, (None, []))
        if deliveries == 0 and call is None:
            reply = self.pretend(step, args)
        else:
            try:
                reply = call.result() if call else self._host.user_call(step, args).run()
            except ToolError as error:
                step.true = failure(error)
                raise
            as_asked = not sent and args is step.args and step.effect is not Effect.APPLIED
            step.effect, step.true = Effect.APPLIED if as_asked else Effect.ALTERED, reply
        if deliveries == 0 and (sent or call is None):
            step.mark_dropped()
        return reply

    def pretend(
        self,
        step: PendingStep,
        args: Mapping[str, Any],
        lands_in: float | None = None,
        reply: Any = None,
    ) -> Any:
        if self._host.is_still_to_pause(step):
            return self.apply(step, args)
        return self._host.leave_unrun(step, args, lands_in, reply)

    def peek(self, step: PendingStep, args: Mapping[str, Any]) -> Any:
        assert step.tool is not None
        step.tool.arguments(args)
        return NotImplemented

    def hold(
        self,
        step: PendingStep,
        args: Mapping[str, Any],
        overtakes: Callable[[PendingStep], object],
        on_swap: Callable[[], None],
    ) -> Any:
        return self._host.hold_message(step, args, overtakes, on_swap, self.apply)

    def change(self, step: PendingStep, edit: Callable[[Any], object]) -> tuple[Any, bool]:
        return self._host.change(self._host.agents_step(step), edit)

    def forbid(self, name: str, check: Callable[[Any], object]) -> None:
        self._host.forbid(name, check)

    def will_change_nothing(self, step: PendingStep) -> bool:
        return self._host.will_change_nothing(step)

    def before(self, step: PendingStep) -> None:
        self._host.before_call(step)

    def after(self, step: PendingStep) -> None:
        self._started.pop(step, None)
        self._host.after_call(step)

    def repeat(self, outer: RunningTool, step: PendingStep) -> Work:
        if step.tool and not step.tool.writes:
            call = self._host.user_call(step, step.args, within=outer)
            yield call
            return call.result()
        for first in walk_steps(outer.step.inner):
            if (first.name, first.operation) == (step.name, step.operation) and not first.error:
                return first.told
        outer.is_spoiled = True
        raise NotRepeatable
