"""Carrying one model call through the faults that are aimed at it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from chaos.core.actions import Forget, ModelCall, Proceed
from chaos.core.conversation import Reply
from chaos.core.errors import ToolError
from chaos.engine.arming import ActiveFault
from chaos.llm.request import ModelRequest, ModelResponse

Layer = tuple[ActiveFault, tuple[object, ...]]


class UnreadableReply(Exception):
    """The model's own answer was an error, or in no form that a fault could change."""


@dataclass
class Passage:
    """One call on its way to the model."""

    request: ModelRequest
    ask: Callable[[ModelRequest], ModelResponse]
    forget: Callable[[ModelRequest], ModelRequest]
    answers: list[ModelResponse] = field(default_factory=list)
    faults: tuple[int, ...] = ()
    symptoms: tuple[int, ...] = ()

    def through(self, layers: Sequence[Layer]) -> Reply:
        if not layers:
            self.answers.append(answer := self.ask(self.request))
            if answer.reply is None:
                raise UnreadableReply
            return answer.reply
        armed, seed = layers[0]
        try:
            return self._inject(
                armed, ModelCall(self.request.conversation, self.request.stream, seed), layers[1:]
            )
        finally:
            armed.idle += armed.index not in self.faults

    def _inject(self, armed: ActiveFault, call: ModelCall, below: Sequence[Layer]) -> Reply:
        script = armed.script(call)
        genuine: Reply | None = None
        while True:
            try:
                action = script.send(genuine)
            except StopIteration as stop:
                given: Any = stop.value
                break
            except ToolError:
                armed.fire(self, visibly=True)
                raise
            if isinstance(action, Proceed):
                genuine = self.through(below)
            elif isinstance(action, Forget):
                shorter = self.forget(self.request)
                if shorter is not self.request:
                    self.request = shorter
                    armed.fire(self)
            else:
                raise armed.misuse(action)
        if given is None or given == genuine:
            return genuine or self.through(below)
        if not isinstance(given, Reply):
            raise TypeError(f"{armed.fault!r} gave {given!r:.80}. It must give a reply, or None.")
        armed.fire(self, visibly=True)
        return given


class LostContext:
    """The turns that the model has lost, though the agent goes on sending them."""

    def __init__(self) -> None:
        self._lost: list[list[str]] = []

    def lose(self, request: ModelRequest) -> ModelRequest:
        """Keep only what came before the model's first turn."""
        if request.opening:  # The client goes on from the new reply, so there is nothing to track.
            items, start = _turns(request.opening)
            return request.opening.with_items(items[:start])
        items, start = _turns(request)
        if start == len(items):
            return request
        self._lost.append(_marks(request, items[start:]))
        return request.with_items(items[:start])

    def apply(self, request: ModelRequest) -> ModelRequest:
        for lost in self._lost:
            items, start = _turns(request)
            if _marks(request, items[start : start + len(lost)]) == lost:
                request = request.with_items(items[:start] + items[start + len(lost) :])
        return request


def _turns(request: ModelRequest) -> tuple[list[Any], int]:
    items = request.wire.items(request.body)
    roles = ([message.role for message in request.wire.messages(item)] for item in items)
    return items, next((i for i, each in enumerate(roles) if "assistant" in each), len(items))


def _marks(request: ModelRequest, items: list[Any]) -> list[str]:
    """By content, as clients move their cache markers from one call to the next."""
    return [repr(request.wire.messages(item)) for item in items]
