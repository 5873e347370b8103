"""Makes steps of the tool calls that the agent runs itself, as the model proxy sees them.

A call that is known to be the agent's own is opened as the reply goes out, and passes through the
tool faults. Any other may yet reach a transport, so it is recorded only when its result has come.
"""

import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from chaos.core.agent_tools import HANDS_OVER, AgentResult, is_hand_off, is_sub_agent, words_in
from chaos.core.calls import PendingStep, ToolRequest, ToolResponse, UserCall
from chaos.core.equality import same
from chaos.core.errors import Stopped
from chaos.core.model_messages import Message, ToolUse
from chaos.core.tool import Tool
from chaos.core.trajectory import Effect, Turn
from chaos.engine.call_stepper import OpenCall
from chaos.engine.conversation_results import ResultRewrites, ResultTexts, find_results, read_result
from chaos.engine.escalation_tools import ESCALATE
from chaos.engine.pending_tool_calls import same_tool
from chaos.engine.pipeline import ToolPipeline
from chaos.llm.request import ModelRequest
from chaos.llm.tool_history import Told, ToolResult, results_in, takes_a_text

_CONTROL_FLOW = (
    *({"exit", "loop"}, {"model", "response"}),
    *({"final", "answer"}, {"final", "result"}, {"final", "output"}, {"structured", "output"}),
)


@dataclass(eq=False)
class _AwaitedCall:
    """A call that the agent has been given, and whose result has not come.

    Attributes:
        issued: The call as the turn's record has it. A fault's own has no id there.
        history: What was said before it, by which its conversation is recognised.
        opened: Its way through the tool layers, if its step is open.
    """

    call: ToolUse
    issued: ToolUse
    turn: Turn
    offered: Mapping[str, Any]
    system: Sequence[str]
    history: Sequence[Message]
    opened: tuple[OpenCall, UserCall, PendingStep] | None = None


class ConversationSteps:
    def __init__(self, pipeline: ToolPipeline) -> None:
        self._pipeline = pipeline
        self._context, self._backend = pipeline.context, pipeline.backend
        self._awaited: list[_AwaitedCall] = []
        self._rewrites = ResultRewrites()
        self._texts = ResultTexts(pipeline.twin)
        self._lock = threading.RLock()

    @property
    def may_hold_back(self) -> bool:
        """Whether a fault may yet keep a call from the agent, so that no reply can be streamed."""
        return self._backend.has_agents_tools and self._pipeline.faults.is_active

    def take_results(self, request: ModelRequest) -> ModelRequest:
        """Close the steps whose results a request brings. Return it as the model is to see it."""
        if request.problem or not (self._awaited or self._rewrites):
            return request
        with self._lock:
            results = results_in(request)
            found = find_results([each.call for each in self._awaited], results)
            history = _history(request)
            ended = {
                each: result
                for each, result in zip(self._awaited, found, strict=True)
                if result or (each.opened and _goes_on_from(request, history, each))
            }
            for each in [each for each in ended if self._hands_off(each, request)]:
                self._awaited.remove(each)
                del ended[each]
            for each, told in self._end(ended).items():
                if result := ended[each]:
                    self._rewrites.add(result, results, told)
            return self._rewrites.apply(request, results)

    def give_calls(
        self, asked: ModelRequest, offered: Mapping[str, Any], turn: Turn, calls: Sequence[ToolUse]
    ) -> dict[int, Told]:
        """Note a reply's calls. Return, by position, the results of those that are held back.

        `asked` is the request as the agent sent it.
        """
        if not calls:
            return {}
        backend, history = self._backend, _history(asked)
        in_a_tool = self._pipeline.is_in_a_tool  # The model is then the tool's, not the agent's.
        own: dict[int, tuple[_AwaitedCall, OpenCall]] = {}
        with self._lock:
            if not in_a_tool:
                self._end_silent_calls()
                self._check_budget(calls, offered)
            for place, (call, issued) in enumerate(zip(calls, turn.told.calls, strict=False)):
                each = _AwaitedCall(call, issued, turn, offered, _instructions(asked), history)
                tool = backend.agents_tool(call.name, _arguments(call), offered)
                if tool and self._meets_faults(call.name) and takes_a_text(asked, call, offered):
                    own[place] = each, self._pipeline.accept_agents_call(_request(call, tool))
                elif not (in_a_tool or _is_control_flow(call.name)):
                    self._awaited.append(each)
            held = {place: self._open(*pair) for place, pair in own.items()}
            self._context.awaits_results = bool(self._awaited)
        return {place: told for place, told in held.items() if told}

    def finish(self) -> None:
        """End the calls whose results never came, as the agent has ended."""
        with suppress(Stopped), self._lock:
            steps = [each.opened[2] for each in self._awaited if each.opened]
            self._end(dict.fromkeys(each for each in self._awaited if each.opened))
            self._end_silent_calls()
            last = [each for each in self._awaited if each.turn is self._context.turns[-1]]
            self._end(dict.fromkeys(filter(self._is_own_escalate, last)))
            self._awaited.clear()
            if not self._backend.has_user_tools:
                self._drop_parting_calls(steps)

    def _check_budget(self, calls: Sequence[ToolUse], offered: Mapping[str, Any]) -> None:
        """Stop the trial before the agent runs more of its own tools than the budget allows.

        Only calls that are known to become steps count, as any other may be the agent's answer.
        """
        context = self._context
        if (room := context.budget.steps - len(context.steps)) >= len(calls):
            return
        seen = {step.name for step in context.steps if step.tool and step.tool.in_agent}
        own = [
            call
            for call in calls
            if call.name in seen
            or (
                self._backend.agents_tool(call.name, _arguments(call), offered)
                and not _is_control_flow(call.name)
            )
        ]
        if own and len(own) > room:
            context.exhaust(f"{context.budget.steps} steps")
            context.check_open()

    def _meets_faults(self, name: str) -> bool:
        """Whether a call of the agent's own tool is opened before the agent gets it."""
        if self._backend.has_user_tools:
            return True
        faults = self._pipeline.faults
        if _is_control_flow(name) or is_sub_agent(name):  # Its twin has no such step.
            return faults.names(name)
        return bool(faults.indexes)

    def _drop_parting_calls(self, unanswered: Sequence[PendingStep]) -> None:
        """Remove the last calls if they only ended the program, as they are no steps in a twin."""
        steps, last_turn = self._context.steps, len(self._context.turns)
        while steps and (step := steps[-1]) in unanswered and step.turn == last_turn:
            if step.changes or step.tests or step.faults or step.harms:
                return
            steps.pop()

    def _open(self, each: _AwaitedCall, call: OpenCall) -> Told | None:
        context = self._context
        context.pending_tool_calls.take(each.turn.number, each.issued)
        call.request.turn = each.turn.number
        progress = self._pipeline.advance_agents_call(call)
        if isinstance(progress, ToolResponse):
            return self._texts.told(progress)
        step = next(
            step
            for step in reversed(context.steps)
            if step.tool is call.request.ad_hoc and step.turn == each.turn.number
        )
        each.opened = call, progress, step
        self._awaited.append(each)
        return None

    def _end(self, ended: dict[_AwaitedCall, ToolResult | None]) -> dict[_AwaitedCall, Told]:
        """Record these calls. Return what the model is to be told, where a fault changed that."""
        results = {each: read_result(found, each.call) for each, found in ended.items()}
        changed = {}
        try:
            for each, result in results.items():
                with suppress(Stopped):  # Each call that has run must be recorded.
                    if each.opened and (told := self._close(*each.opened, result)):
                        changed[each] = told
            self._context.check_open()
            self._record([pair for pair in results.items() if not pair[0].opened])
        finally:
            self._awaited = [each for each in self._awaited if each not in ended]
            self._context.awaits_results = bool(self._awaited)
        return changed

    def _close(
        self, call: OpenCall, running: UserCall, step: PendingStep, result: AgentResult
    ) -> Told | None:
        running.reply, running.done = result, True
        try:
            response = self._pipeline.advance_agents_call(call)
        finally:
            if result.is_missing and step.effect is Effect.APPLIED:  # No model heard the fault.
                step.faults = tuple(set(step.faults) - self._pipeline.faults.indexes)
                step.symptoms = tuple(set(step.symptoms) - self._pipeline.faults.indexes)
                step.told, step.error = step.true, None
        assert isinstance(response, ToolResponse)
        if not step.faults or same(step.told, step.true):
            return None
        text, failed = self._texts.told(response)
        return text, failed or bool(result.exit_code)

    def _record(self, calls: Sequence[tuple[_AwaitedCall, AgentResult]]) -> None:
        """Record the calls that have already run, unless a transport has done so."""
        context, finished = self._context, []
        in_sandbox = self._backend.has_agents_tools and self._backend.checkpoint() is not None
        for each, result in calls:
            unclaimed = context.pending_tool_calls.take(each.turn.number, each.issued)
            if not unclaimed or self._is_delegation(each):
                continue
            name, args = each.call.name, _arguments(each.call)
            # A call of the world's tool that the framework refused is no attempt at it.
            is_ours = any(same_tool(name, ours) for ours in self._pipeline.tools)
            if (escalates := self._is_own_escalate(each)) or in_sandbox or not is_ours:
                tool = self._backend.unlisted_tool(name, args, each.offered)
                request = _request(
                    each.call, replace(tool, roles=(HANDS_OVER,)) if escalates else tool
                )
                request.turn = each.turn.number
                finished.append((request, each.turn.ended, result))
        if finished:
            self._pipeline.record_agents_calls(finished)

    def _end_silent_calls(self) -> None:
        """Give what has changed to the latest calls, before it is taken for the next ones' work."""
        unopened = [each for each in self._awaited if not each.opened]
        if not self._backend.has_agents_tools:
            return
        if unopened and len(unopened) == len(self._awaited) and not self._context.is_over:
            with self._context.lock:
                has_work = self._backend.has_unrecorded_work
            if has_work:
                self._end({each: None for each in unopened if each.turn is unopened[-1].turn})

    def _is_own_escalate(self, each: _AwaitedCall) -> bool:
        """Whether an agent that brings its own tools has one for handing over, and called it."""
        name = each.call.name
        return self._backend.has_agents_tools and name == ESCALATE.name and name in each.offered

    def _hands_off(self, each: _AwaitedCall, request: ModelRequest) -> bool:
        """Whether a call's result goes to another agent, with other instructions and tools."""
        if each.opened or self._backend.has_agents_tools or each.call.name not in each.offered:
            return False
        conversation = request.conversation
        return each.call.name not in conversation.tools and _instructions(request) != each.system

    def _is_delegation(self, each: _AwaitedCall) -> bool:
        """Whether the call asked a model and then made steps of its own, as a sub-agent does."""
        steps = self._context.steps[each.turn.steps_before :]
        return any((step.turn or step.turns_before) > each.turn.number for step in steps)


def _request(call: ToolUse, tool: Tool) -> ToolRequest:
    return ToolRequest(call.name, _arguments(call), ad_hoc=tool)


def _arguments(call: ToolUse) -> dict[str, Any]:
    """A free-form tool, such as a patch's, takes one text."""
    is_empty = call.arguments.replace(" ", "") in ("", "{}")
    return call.args or ({} if is_empty else {"input": call.arguments})


def _is_control_flow(name: str) -> bool:
    """Whether a tool is a framework's way to pass to another agent, or to give the answer."""
    return is_hand_off(name) or any(words <= words_in(name) for words in _CONTROL_FLOW)


def _instructions(request: ModelRequest) -> list[str]:
    return [each.text for each in request.conversation.messages if each.role == "system"]


def _history(request: ModelRequest) -> list[Message]:
    return [each for each in request.conversation.messages if each.role != "system"]


def _goes_on_from(request: ModelRequest, history: Sequence[Message], each: _AwaitedCall) -> bool:
    """Whether a request is of a call's own conversation, and not a sub-agent's or a reviewer's."""
    if history[: len(each.history)] != each.history:
        return False
    tools = request.conversation.tools
    is_same_agent = _instructions(request) == each.system and bool(tools) == bool(each.offered)
    return is_same_agent or each.call.name in tools
