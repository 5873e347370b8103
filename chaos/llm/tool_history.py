"""Reads and edits the tool calls and results in a conversation, in any wire format."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from chaos.core.model_messages import Message, Reply, ToolUse
from chaos.llm.command_results import is_refusal, stable_text
from chaos.llm.held_exchange import HeldExchange, is_linear
from chaos.llm.history_layout import Entry, layout_of
from chaos.llm.history_position import Openings
from chaos.llm.request import ModelRequest, ModelResponse, read_answer, write_reply
from chaos.llm.wire_format import StatefulFormat, StoredCalls

Told = tuple[str, bool]
"""A result's text, and whether it is a failure."""


@dataclass(frozen=True)
class ToolResult:
    """A tool's result in a request.

    Attributes:
        call_id: As in `request.conversation`. If the model gave none, it is made from the call's
            position, and so is good for this request only.
        call: None if the request does not hold the call.
        failed: Whether the format's own mark or a known agent's wording says so, or the exit
            code is not zero.
        latest: Whether it comes after the model's last turn, so that the model has yet to see it.
    """

    call_id: str
    call: ToolUse | None
    text: str
    failed: bool
    exit_code: int | None
    latest: bool

    @property
    def name(self) -> str:
        return self.call.name if self.call else ""

    @property
    def stable_text(self) -> str:
        """The text without what differs between two runs of one command."""
        return stable_text(self.text)


def results_in(request: ModelRequest) -> list[ToolResult]:
    """Return the results that the request itself carries, in order."""
    layout = layout_of(request.wire)
    entries = layout.entries(request.items)
    spoken = (each.item for each in entries if each.by_model)
    answered = max((each.item for each in entries if each.is_result), default=0)
    # A text after the last result, at the very end, is the start of a reply to be finished.
    prefilled = bool(entries) and entries[-1].by_model
    last_turn = max((item for item in spoken if not prefilled or item < answered), default=-1)
    results = []
    for entry, call_id, call in _linked(request, entries):
        code = layout.exit_code(entry, call)
        text, mark = layout.text(entry), layout.error_mark(entry.value)
        failed = bool(mark or code or (mark is None and is_refusal(text, call)))
        latest = entry.item > last_turn
        results.append(ToolResult(call_id, call, text, failed, code, latest))
    return results


def takes_a_text(request: ModelRequest, call: ToolUse, offered: Mapping[str, Any]) -> bool:
    """Return whether a call's result can be a text. That of OpenAI's `computer` is a screenshot."""
    return not (request.wire.name == "responses" and call.name == "computer") or bool(
        offered.get(call.name)
    )


def with_results(request: ModelRequest, told: Mapping[int, Told]) -> ModelRequest:
    """Rewrite results, each given by its position in `results_in`."""
    if not told:
        return request
    layout, items = layout_of(request.wire), list(request.items)
    linked = _linked(request, layout.entries(items))
    for index, (text, failed) in told.items():
        entry = linked[index][0]
        layout.splice(items, entry, [layout.rewrite(entry.value, text, failed)])
    return _with_history(request, items)


def _linked(request: ModelRequest, entries: list[Entry]) -> list[tuple[Entry, str, ToolUse | None]]:
    """Pair each result with its call's id and its call. Some servers use an id more than once."""
    calls: dict[str, list[ToolUse]] = {}
    pairs: list[tuple[str, ToolUse | None]] = []
    for message in request.conversation.messages:
        for call_id in {call.id for call in message.calls}:
            calls[call_id] = [call for call in message.calls if call.id == call_id]
        if message.role == "tool":
            waiting = calls.get(message.answers or "")
            pairs.append((message.answers or "", waiting.pop(0) if waiting else None))
    results = [entry for entry in entries if entry.is_result]
    if request.continues_stored or len(pairs) != len(results):
        known = dict(pairs)
        pairs = [(e.message.answers or "", known.get(e.message.answers or "")) for e in results]
    # The provider ran its own shell, and put the output in its reply.
    hosted = {e.value.get("call_id") for e in entries if e.by_model and not e.call} - {None}
    return [(e, *pair) for e, pair in zip(results, pairs, strict=True) if pair[0] not in hosted]


def _with_history(request: ModelRequest, items: list[Any]) -> ModelRequest:
    """Replace the items, and keep what is known of the history that the provider holds."""
    edited = request.with_items(items)
    if request.opening is None:
        return edited
    own = len(request.with_body(request.body).conversation.messages)
    earlier = request.conversation.messages[: max(0, len(request.conversation.messages) - own)]
    messages = (*earlier, *edited.conversation.messages)
    conversation = replace(request.conversation, messages=messages)
    return replace(request, http=edited.http, body=edited.body, conversation=conversation)


class HeldCalls:
    """Keeps calls from the agent, and keeps them and their results in what the model is sent.

    Pass each request through `restore`, before `StoredResponses.restore`. Pass each reply through
    `hold` last of all. While that returns None, ask the model `follow_up`.
    """

    def __init__(self) -> None:
        self._exchanges: list[HeldExchange] = []
        self._openings = Openings()
        self._lock = threading.Lock()

    def hold(
        self, request: ModelRequest, answer: ModelResponse, told: Mapping[int, Told]
    ) -> ModelResponse | None:
        """Return the answer without the calls at these positions, or None if no call is left."""
        reply = answer.reply
        if reply is None or not (told or self._exchanges):
            return answer
        left = tuple(call for index, call in enumerate(reply.calls) if index not in told)
        shown = replace(reply, calls=left)
        with self._lock:
            waiting = [each for each in self._exchanges if each.awaits(request)]
            if told:
                waiting.append(HeldExchange(request, answer, told))
                self._exchanges.append(waiting[-1])
            if told and not left:
                return None
            for each in waiting:
                each.mark_answered(shown)
        if not told:
            return answer
        http = write_reply(request, shown, request.estimate(shown), "held", 0, answer)
        return replace(read_answer(request, http), usage=answer.usage, dollars=answer.dollars)

    def follow_up(
        self, request: ModelRequest, answer: ModelResponse, told: Mapping[int, Told]
    ) -> ModelRequest:
        """Return the request that gives the model the results of a reply that was held whole."""
        wire, held = request.wire, HeldExchange(request, answer, told)
        if not is_linear(request):
            return _with_history(request, [*request.items, *held.items, *held.result_items])
        body = wire.with_items(request.body, held.result_items)
        if isinstance(wire, StatefulFormat) and wire.continues(body):
            body = wire.continuing(body, answer.id)
        asked, reply = request.with_body(body), answer.reply or Reply()
        new = (each for each in asked.conversation.messages if each.role == "tool")
        said = Message("assistant", reply.text, reply.calls)
        whole = replace(request.conversation, messages=(*request.conversation.messages, said, *new))
        awaited = tuple(call.id for call in reply.calls)
        return replace(
            asked,
            conversation=whole,
            opening=request.opening or request,
            stored=StoredCalls(frozenset(call.id for call in whole.calls), awaited),
            conversation_id=request.conversation_id,
        )

    def restore(self, request: ModelRequest) -> ModelRequest:
        """Return the request with each held exchange of its conversation back in its place."""
        self._openings.note(request.conversation)
        if not self._exchanges or request.problem:
            return request
        items = list(request.items)
        with self._lock:
            for each in self._exchanges:
                each.put_back(request, items, self._openings)
        return request if items == request.items else _with_history(request, items)
