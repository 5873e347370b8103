"""The backend of a world whose tools the agent runs itself, so that none can be run again."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from chaos.backends.external import ExternalBackend
from chaos.backends.snapshots import StateCopy
from chaos.backends.world_factory import WorldFactory
from chaos.core.agent_tools import AgentResult, cannot
from chaos.core.backend import TrialStart
from chaos.core.calls import PendingStep, UserCall
from chaos.core.tool import Tool
from chaos.core.trajectory import Effect, Failure, Judgement


class AgentWorldBackend(ExternalBackend):
    has_agents_tools = True

    def __init__(self, worlds: WorldFactory, start: TrialStart) -> None:
        super().__init__(worlds, start)
        self._own = {name: tool for name, tool in self.tools.items() if tool.in_agent}
        self.tools = {name: tool for name, tool in self.tools.items() if not tool.in_agent}
        self._before_rehearsal: dict[int, StateCopy | None] = {}

    def agents_tool(
        self, name: str, args: Mapping[str, Any], offered: Mapping[str, Any]
    ) -> Tool | None:
        for each, tool in self._own.items():
            if tool.given_schema is None and offered.get(each):
                self._own[each] = replace(tool, given_schema=offered[each])
        return self._own.get(name)

    def tools_beside(self, step: PendingStep, served: Mapping[str, Tool]) -> Mapping[str, Tool]:
        return {**self._own, **served}

    def start_user_call(self, step: PendingStep) -> UserCall | None:
        assert step.tool is not None
        if not step.tool.in_agent:
            return super().start_user_call(step)
        if step.tool.writes:
            self._running_writes.add(step.number)
        call = self._user_calls[step.number] = UserCall(tuple, None)
        return call

    def start_rehearsal(
        self, step: PendingStep, lands_in: float | None, reply: Any
    ) -> UserCall | None:
        if lands_in is not None:
            raise cannot(step.name, "delay a write of")
        twin, can_restore = self._twin_calls, self._external.restore is not None
        # A call whose result the twin never sent ends the agent's loop, which holding it would not.
        was_called = twin.has_reply(step)
        if reply is not None or (twin.reply(step) is not None if was_called else not can_restore):
            return None
        self._before_rehearsal[step.number] = self._snapshots.take() if can_restore else None
        return self.start_user_call(step)

    def pretend(
        self,
        step: PendingStep,
        args: Mapping[str, Any],
        lands_in: float | None = None,
        reply: Any = None,
    ) -> Any:
        if step.number not in self._before_rehearsal:
            return super().pretend(step, args, lands_in, reply)
        before = self._before_rehearsal.pop(step.number)
        # A restore would also wipe out what a parallel call has written.
        others = self._running_writes - {step.number} or any(
            each.effect is Effect.APPLIED for each in self._overlapped
        )
        answered = not self._user_calls[step.number].reply.is_missing
        reply = self.apply(step, args)
        if before and answered and not others and self._snapshots.view() != self._view:
            self._world.restore(before.state)
            step.effect, step.true, step.undone = Effect.VOIDED, "ran, and was undone", True
        return reply

    def read_error(self, step: PendingStep) -> Failure | None:
        return step.reply_error or super().read_error(step)

    def judge(self, answer: Any, *, answered: bool) -> Judgement:
        """No read of the agent's can be tried, so it is not known which would show a write."""
        return replace(super().judge(answer, answered=answered), revealing_reads=None)

    def _run_tool(self, step: PendingStep, run: Callable[[], Any]) -> Any:
        reply = super()._run_tool(step, run)
        return step.take_result(reply) if isinstance(reply, AgentResult) else reply
