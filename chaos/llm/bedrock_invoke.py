"""Anthropic's Messages as Bedrock's InvokeModel serves it."""

import json
from base64 import b64decode, b64encode
from collections.abc import Iterable

from chaos.core.documents import parse_json
from chaos.llm.anthropic_messages import MessagesFormat
from chaos.llm.bedrock_format import BedrockFormat, is_exception
from chaos.llm.wire_format import Json


class BedrockMessagesFormat(BedrockFormat, MessagesFormat):
    """Its events are Anthropic's, taken out of Bedrock's chunks."""

    endpoint = "/invoke"
    stream_endpoint = "/invoke-with-response-stream"

    def matches(self, method: str, path: str) -> bool:
        """Each vendor's models have a body of their own at this path."""
        return super().matches(method, path) and "anthropic.claude" in self.model({}, path)

    def decode(self, data: bytes) -> list[Json]:
        return [
            parse_json(b64decode(event["chunk"]["bytes"])) if "chunk" in event else event
            for event in super().decode(data)
        ]

    def encode(self, events: Iterable[Json], target: str, *, complete: bool) -> bytes:
        chunks = (
            event
            if any(map(is_exception, event))
            else {"chunk": {"bytes": b64encode(json.dumps(event).encode()).decode()}}
            for event in events
        )
        return super().encode(chunks, target, complete=complete)
