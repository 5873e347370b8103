"""Estimates a prompt's tokens without encoding the earlier turns of its conversation again."""

import json
from functools import lru_cache

from chaos.core.model_messages import Conversation, Message
from chaos.core.values import plain

_LONGEST_CACHED = 10_000  # Characters. A cache of longer messages would hold too much memory.


def prompt_tokens(conversation: Conversation) -> int:
    """Return the same number as `estimate(conversation.messages, conversation.tools)`."""
    messages = conversation.messages
    separators = len(", ") * max(len(messages) - 1, 0)
    length = _json_length([[], conversation.tools]) + sum(map(_message_length, messages))
    return (length + separators) // 4 + 1


def _message_length(message: Message) -> int:
    size = len(message.text) + sum(len(call.arguments) for call in message.calls)
    return _json_length(message) if size > _LONGEST_CACHED else _cached_length(message)


def _json_length(value: object) -> int:
    return len(json.dumps(plain(value), ensure_ascii=False))


_cached_length = lru_cache(maxsize=2048)(_json_length)
