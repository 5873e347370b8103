"""Tracks the history that a client leaves with the provider, by a reply's or a conversation's id.

A fault makes the provider's copy differ from what the agent was told. The next request is adjusted
so that the provider accepts it, and so that the model learns what the agent saw and did.
"""

from dataclasses import dataclass, replace
from typing import Any

from chaos.core.model_messages import Conversation, Message, Reply
from chaos.llm.request import ModelRequest, ModelResponse
from chaos.llm.wire_format import PARSE_ERRORS, Json, StatefulFormat, StoredCalls
from chaos.transports.http import HttpRequest, HttpResponse, json_response

_MADE = "You called {call.name} with {call.arguments}. The result: {result}"
_NOT_MADE = "This call was not made."


@dataclass(frozen=True)
class _StoredTurn:
    """A turn that a later request may continue.

    Attributes:
        request: The request as the provider got it, or would have.
        told: The reply that the agent got, or None if it broke off.
        true: The provider's response, or None if a fault answered in its place.
    """

    request: ModelRequest
    told: Reply | None
    true: ModelResponse | None


class StoredResponses:
    """Keeps one trial's turns, under the ids by which a request may continue them."""

    def __init__(self) -> None:
        self._turns: dict[str, _StoredTurn] = {}
        self._stranded: set[str] = set()
        self._made_up: dict[str, Json] = {}

    def keep(
        self,
        asked: ModelRequest,
        sent: ModelRequest,
        told: ModelResponse,
        true: ModelResponse | None,
    ) -> None:
        """Keep a turn. `sent` is `asked` as the faults left it."""
        wire, true = asked.wire, true if true and true.reply else None
        if not isinstance(wire, StatefulFormat) or not (told.reply or true):
            return
        if true and told.reply and told is not true:
            self._stranded |= wire.stranded(true.response, told.response)
        if true is None:
            self._made_up[f"{wire.endpoint}/{told.id}"] = told.response
        turn = _StoredTurn(sent, told.reply, true)
        for key in filter(None, (told.id, asked.conversation_id)):
            self._turns[str(key)] = turn

    def answer_for_provider(self, http: HttpRequest) -> HttpResponse | None:
        """Answer a GET or DELETE of a reply that a fault made up, which the provider never had."""
        path = "/" + "/".join(http.target.partition("?")[0].split("/")[-2:])
        if (response := self._made_up.get(path)) is None or http.method not in ("GET", "DELETE"):
            return None
        deleted = {"id": response.get("id"), "object": response.get("object"), "deleted": True}
        return json_response(200, response if http.method == "GET" else deleted)

    def restore(self, request: ModelRequest) -> ModelRequest:
        """Return the request with its whole conversation, and a body that fits the provider's."""
        wire = request.wire
        if not isinstance(wire, StatefulFormat) or request.problem:
            return request
        if self._stranded:
            items = [item for item in request.items if str(item.get("id")) not in self._stranded]
            request = request if items == request.items else request.with_items(items)
        turn = self._turns.get(wire.continues(request.body) or request.conversation_id or "")
        if turn is None:
            return request
        try:
            adjusted = _adjust(wire, request, turn)
        except PARSE_ERRORS:
            adjusted = request
        return replace(
            adjusted,
            conversation=_whole_conversation(wire, request, turn),
            opening=turn.request.opening or turn.request,
            stored=_stored_calls(turn),
            conversation_id=request.conversation_id,
        )


def _whole_conversation(
    wire: StatefulFormat, request: ModelRequest, turn: _StoredTurn
) -> Conversation:
    earlier, now = turn.request.conversation, request.conversation
    answered = {message.answers for message in now.messages}
    if turn.told:
        said = [Message("assistant", turn.told.text, turn.told.calls)]
    else:
        calls = tuple(call for call in _true_reply(turn).calls if call.id in answered)
        said = [Message("assistant", calls=calls)] if calls else []
    # A client whose reply broke off sends its last results again.
    repeated = () if turn.told else [each for each in earlier.messages if each.answers]
    new = (message for message in now.messages if message not in repeated)
    listed = wire.tools(wire.with_items(turn.request.body, [])) if not turn.request.problem else {}
    inherited = wire.keeps_tools and not request.body.get("tools")
    tools = {name: each for name, each in earlier.tools.items() if inherited or name not in listed}
    return replace(now, messages=(*earlier.messages, *said, *new), tools=tools | now.tools)


def _true_reply(turn: _StoredTurn) -> Reply:
    return (turn.true and turn.true.reply) or Reply()


def _stored_calls(turn: _StoredTurn) -> StoredCalls | None:
    if turn.true is None:
        return turn.request.stored
    awaited = tuple(call.id for call in _true_reply(turn).calls)
    earlier = (call.id for call in turn.request.conversation.calls)
    return StoredCalls(frozenset((*earlier, *awaited)), awaited)


def _adjust(wire: StatefulFormat, request: ModelRequest, turn: _StoredTurn) -> ModelRequest:
    body, items = request.body, request.items
    if turn.true is None or turn.told != turn.true.reply:
        items = _reconciled_items(wire, request, turn)
    sent = turn.request.body
    if turn.true is None:  # The provider never saw that request, so this one goes on from before.
        items = [*turn.request.items, *items]
        body = {**sent, **body} if wire.keeps_tools else body
        if not wire.conversation_id(sent):
            body = wire.continuing(body, wire.continues(sent))
    elif wire.conversation_id(body) and not wire.conversation_id(sent) and not wire.continues(body):
        # A fault took an earlier request out of the conversation, to hide the history in it.
        body = wire.continuing(body, turn.true.id)
    body = body if items == request.items else wire.with_items(body, items)
    return request if body == request.body else request.with_body(body)


def _reconciled_items(wire: StatefulFormat, request: ModelRequest, turn: _StoredTurn) -> list[Any]:
    """Answer the calls that the agent never got, and tell in words of those that it alone got."""
    true = _true_reply(turn)
    told = turn.told or Reply()
    results = {m.answers: m.text for m in request.conversation.messages if m.answers is not None}
    held = {call.id for call in true.calls}
    resent = {call.id for call in request.conversation.calls}
    unheld = {
        call.id: call
        for call in (told.calls if turn.told else turn.request.conversation.calls)
        if call.id in results and call.id not in held | resent
    }
    items = wire.without_results(request.items, set(unheld))
    # An agent is right to drop a whole reply that holds a broken call.
    dropped = any(call.id in held and call not in true.calls for call in told.calls) and not results
    closed = [
        wire.result_item(turn.true.response, call.id, _NOT_MADE)
        for call in true.calls
        if turn.true and call.id not in results and (dropped or call not in told.calls)
    ]
    notes = [wire.text_item("assistant", told.text)] if told.text and told.text != true.text else []
    notes += (
        wire.text_item("user", _MADE.format(call=call, result=results[call.id]))
        for call in told.calls
        if call.id in results and call not in true.calls
    )
    if not (closed or notes or items):  # Only results were sent again, and the answer was lost.
        notes = [wire.text_item("user", "Your last reply was lost. Give it again.")]
    after_results = max(
        (i + 1 for i, item in enumerate(items) if any(m.answers for m in request.read_item(item))),
        default=0,
    )
    return [*closed, *items[:after_results], *notes, *items[after_results:]]
