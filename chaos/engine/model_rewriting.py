"""The model proxy's changes to a request on its way in, and to a faulted reply on its way out."""

import threading
from collections.abc import Callable

from chaos.core.calls import current_trial, in_harness
from chaos.core.model_messages import Reply
from chaos.engine.model_injection import PendingTurn
from chaos.engine.nudges import NudgeDelivery
from chaos.engine.pending_tool_calls import same_tool
from chaos.engine.pipeline import ToolPipeline
from chaos.llm.request import ModelRequest, ModelResponse, read_answer, write_reply
from chaos.llm.stored_responses import StoredResponses
from chaos.llm.tool_history import HeldCalls


class RewritingLayer:
    def __init__(
        self,
        pipeline: ToolPipeline,
        model_name: str,
        now: Callable[[], int],
        name_of: Callable[[ModelRequest], str],
    ) -> None:
        """`model_name`, unless it is empty, replaces the name in every request."""
        self.nudges: NudgeDelivery | None = None
        self._context = pipeline.context
        self._guards = pipeline.guards
        self._model_name = model_name
        self._now = now
        self._name_of = name_of
        self.stored = StoredResponses()
        self.held = HeldCalls()
        self._lock = threading.Lock()

    def rewrite(self, request: ModelRequest) -> ModelRequest:
        """Return the request as the model is to see it."""
        request = self.held.restore(request)
        if self._model_name:
            request = request.with_model(self._model_name)
        if self._guards and (hidden := self._guards.hidden_tools):
            request = request.without_tools(lambda tool: any(same_tool(tool, h) for h in hidden))
        # A model that one of the world's tools asks is not the agent's.
        if self.nudges and not (in_harness.get() and current_trial.get()):
            with self._lock:
                request = self.nudges.add_to(request)
        return self.stored.restore(request)

    def write_response(
        self, request: ModelRequest, told: Reply, pending: PendingTurn
    ) -> ModelResponse:
        """Return the response that tells the agent `told`. Call it for every turn with a reply."""
        true = pending.answers[-1] if pending.answers else None
        if true and told == true.reply:
            answer = true
        else:
            usage = (true and true.usage) or request.estimate(told)
            made = f"{self._name_of(request)[:16]}{self._context.model_calls:04}"
            answer = read_answer(
                request, write_reply(request, told, usage, made, self._now(), true)
            )
        self.stored.keep(request, pending.request, answer, true)
        return answer

    def note_answered(self, request: ModelRequest) -> None:
        """Note that the model has replied to this request."""
        if self.nudges:
            with self._lock:
                self.nudges.answered(request)
