"""Asks the model, after a failed trial, where it struggled."""

from collections.abc import Callable

from chaos.core.model_messages import Message, Reply
from chaos.llm.request import ModelRequest, ModelResponse
from chaos.llm.wire_format import Json, WireFormat

QUESTION = (
    "The task is over, and it did not go well. Call no tool. In a few sentences: where did you "
    "struggle, and what would have helped?"
)


def ask_for_debrief(
    ask: Callable[[ModelRequest], ModelResponse], last: ModelRequest, reply: Reply
) -> str:
    """Return the model's debrief. An error is returned as text, so the trial is not lost."""
    wire = last.wire
    said = [wire.text_item("assistant", reply.text)] if reply.text and not reply.calls else []
    try:
        items = last.items
        if last.conversation_id:  # It holds these items already, and would keep the question.
            items = [_in_words(wire, message) for message in last.conversation.messages]
            items, last = [item for item in items if item], last.without_history()
        body = wire.with_items(last.body, [*items, *said, wire.text_item("user", QUESTION)])
        answer = ask(last.with_body(*wire.unstreamed(wire.forbid_calls(body), last.http.target)))
    except Exception as error:
        return f"(It could not be asked: {error})"
    if answer.failure:
        return f"(It could not be asked: {answer.failure.message})"
    return (answer.reply and answer.reply.text) or "(It gave none.)"


def _in_words(wire: WireFormat, message: Message) -> Json | None:
    calls = (f"I called {call.name} with {call.arguments}." for call in message.calls)
    text = f"The result: {message.text}" if message.role == "tool" else message.text
    text = "\n".join(filter(None, (text, *calls)))
    role = "assistant" if message.role == "assistant" else "user"
    return wire.text_item(role, text) if text else None
