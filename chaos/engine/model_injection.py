"""The fault layer of the model proxy: runs the faults that are aimed at one model call."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from chaos.core.actions import Action, Forget, ModelCall, Proceed
from chaos.core.calls import Work
from chaos.core.errors import ToolError
from chaos.core.model_messages import Reply
from chaos.core.trajectory import Failure
from chaos.engine.active_fault import NO_REPLY, ActiveFault, CallSeed, FaultInjection
from chaos.llm.request import ModelRequest, ModelResponse

_Selected = Sequence[tuple[ActiveFault, CallSeed]]
_UNREADABLE = Failure(502, "a reply that could not be read")


class ProviderError(ToolError):
    """The model's own response was an error or unreadable. Uncaught, it is passed on as it is."""

    def __init__(self, response: ModelResponse) -> None:
        self.response = response
        self.failure = failure = response.failure or _UNREADABLE
        status = failure.status if 400 <= failure.status < 600 else _UNREADABLE.status
        super().__init__(failure.message, status)
        self.retry_after = failure.retry_after


@dataclass
class PendingTurn:
    """A model call in progress.

    Attributes:
        ask: Gets a response from a recording or the model.
        forget: Drops the earlier turns from a request.
        answers: Each response that `ask` has given.
    """

    request: ModelRequest
    ask: Callable[[ModelRequest], ModelResponse]
    forget: Callable[[ModelRequest], ModelRequest]
    answers: list[ModelResponse] = field(default_factory=list)
    faults: tuple[int, ...] = ()
    symptoms: tuple[int, ...] = ()

    def through(self, selected: _Selected) -> Work:
        """Run the first of the selected faults, with the rest and then the model below it."""
        if selected:
            active, seed = selected[0]
            call = ModelCall(self.request.conversation, self.request.stream, seed)
            return (yield from _ModelInjection(active, self, selected[1:]).run(call))
        self.answers.append(answer := self.ask(self.request))
        if answer.reply is None:
            raise ProviderError(answer)
        return answer.reply


class _ModelInjection(FaultInjection):
    ACTIONS = (Proceed, Forget)

    record: PendingTurn

    def __init__(self, active: ActiveFault, turn: PendingTurn, below: _Selected) -> None:
        super().__init__(active, turn)
        self._below = below

    def pass_on(self) -> Work:
        return self.record.through(self._below)

    def perform(self, action: Action) -> Work:
        turn = self.record
        if isinstance(action, Proceed):
            try:
                self.reply = self.genuine = yield from self.pass_on()
            except ToolError as error:
                self.reply, self.genuine, self.error_below = None, NO_REPLY, error
                return error
        elif (shorter := turn.forget(turn.request)) is not turn.request:
            turn.request = shorter
            self.active.fire(turn)
        return None if self.genuine is NO_REPLY else self.genuine

    def changed_reply(self, told: Any) -> bool:
        if told is None and self.error_below:  # The script caught it, and gave nothing instead.
            raise self.error_below
        if not isinstance(told, Reply):
            fault = self.active.fault
            raise TypeError(f"{fault!r} gave {told!r:.80}. It must give a reply, or None.")
        return bool(told != self.genuine)


class ForgottenTurns:
    """The turns that a fault has hidden from the model, though the agent goes on sending them."""

    def __init__(self) -> None:
        self._forgotten: list[list[str]] = []

    def forget(self, request: ModelRequest) -> ModelRequest:
        """Return the request with only what came before the model's first turn."""
        if request.opening:  # The client goes on from the new reply, so there is nothing to track.
            items, start = _split_at_first_turn(request.opening)
            return request.opening.without_history().with_items(items[:start])
        items, start = _split_at_first_turn(request)
        if start == len(items):
            return request
        self._forgotten.append(_fingerprints(request, items[start:]))
        return request.with_items(items[:start])

    def remove_from(self, request: ModelRequest) -> ModelRequest:
        for forgotten in self._forgotten:
            items, start = _split_at_first_turn(request)
            end = start + len(forgotten)
            if _fingerprints(request, items[start:end]) == forgotten:
                request = request.with_items(items[:start] + items[end:])
        return request


def _split_at_first_turn(request: ModelRequest) -> tuple[list[Any], int]:
    items = request.items
    roles = ([message.role for message in request.read_item(item)] for item in items)
    return items, next((i for i, each in enumerate(roles) if "assistant" in each), len(items))


def _fingerprints(request: ModelRequest, items: list[Any]) -> list[str]:
    """Identify items by content, because clients move their cache markers between calls."""
    return [repr(request.read_item(item)) for item in items]
