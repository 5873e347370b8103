"""Rebuilds the history that a client leaves with the provider, by a previous response's id."""

from dataclasses import replace

from chaos.core.model_messages import Message, Reply
from chaos.llm.request import ModelRequest, ModelResponse


class StoredResponses:
    """Keeps one trial's replies by id, each with the request that it answered."""

    def __init__(self) -> None:
        self._turns: dict[str, tuple[ModelRequest, Reply]] = {}

    def keep(self, request: ModelRequest, answer: ModelResponse) -> None:
        if answer.id and answer.reply:
            self._turns[str(answer.id)] = request, answer.reply

    def restore(self, request: ModelRequest) -> ModelRequest:
        """Return the request with its full conversation, for faults and scripts. Its body stays."""
        previous = request.wire.continues(request.body)
        if previous is None or previous not in self._turns:
            return request
        asked, reply = self._turns[previous]
        earlier, sent = asked.conversation, request.conversation
        whole = replace(
            sent,
            messages=(
                *earlier.messages,
                Message("assistant", reply.text, reply.calls),
                *sent.messages,
            ),
            tools=sent.tools or (earlier.tools if request.wire.keeps_tools else {}),
        )
        return replace(request, conversation=whole, opening=asked.opening or asked)
