"""Asks the model, after a failed trial, where it struggled."""

import json
from collections.abc import Callable
from dataclasses import replace

from chaos.core.model_messages import Reply
from chaos.llm.request import ModelRequest, read_answer
from chaos.transports.http import HttpResponse

QUESTION = (
    "The task is over, and it did not go well. Call no tool. In a few sentences: where did you "
    "struggle, and what would have helped?"
)


def ask_for_an_account(
    model: Callable[[ModelRequest], HttpResponse], last: ModelRequest, reply: Reply
) -> str:
    """Return the model's debrief. An error is returned as text, so the trial is not lost."""
    last_reply = [{"role": "assistant", "content": reply.text}] * bool(
        reply.text and not reply.calls
    )
    items = [*last.wire.items(last.body), *last_reply, {"role": "user", "content": QUESTION}]
    body = {key: value for key, value in last.body.items() if not key.startswith("stream")}
    if body.get("tools"):
        body["tool_choice"] = {"type": "none"} if last.wire.name == "messages" else "none"
    http = replace(last.http, body=json.dumps({**body, last.wire.history: items}).encode())
    try:
        request = ModelRequest.parse(last.wire, http)
        answer = read_answer(request, model(request))
    except Exception as error:
        return f"(It could not be asked: {error})"
    if answer.failure:
        return f"(It could not be asked: {answer.failure.message})"
    return (answer.reply and answer.reply.text) or "(It gave none.)"
