"""The base class and shared parsing of the providers' wire formats."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from chaos.core.documents import parse_json
from chaos.core.input_limits import LimitExceeded
from chaos.core.model_messages import Conversation, Message, Reply, ToolUse, Usage

Json = dict[str, Any]

_INPUT = ("prompt_tokens", "input_tokens")
_OUTPUT = ("completion_tokens", "output_tokens")


@dataclass(frozen=True)
class ReplyMetadata:
    """The metadata of a reply."""

    id: str
    model: str
    created: int
    usage: Json | None


class WireFormat:
    """Reads and writes the requests, responses and streams of one provider's API."""

    name: str
    endpoint: str
    history: str
    """The key of the request's list of messages."""
    named_events = True
    keeps_tools = False
    """Whether a request that continues a stored conversation inherits its tools."""

    def items(self, body: Json) -> list[Any]:
        items: list[Any] = body[self.history]
        if not isinstance(items, list):
            raise TypeError(f"{self.history} must be a list")
        return items

    def conversation(self, body: Json) -> Conversation:
        system = text_of(body.get("system") or body.get("instructions"))
        messages = [Message("system", system)] if system else []
        messages += (message for item in self.items(body) for message in self.messages(item))
        offered = (tool.get("function", tool) for tool in body.get("tools") or ())
        tools = {
            t["name"]: t.get("parameters", t.get("input_schema")) for t in offered if "name" in t
        }
        check_texts(*tools)
        for message in messages:
            check_texts(
                message.role,
                "" if message.answers is None else message.answers,
                calls=message.calls,
            )
        return Conversation(tuple(messages), tools, str(body.get("model", "")))

    def continues(self, body: Json) -> str | None:
        """Return the id of the stored reply that a request continues from, or None."""
        return None

    def messages(self, item: Json) -> Iterable[Message]:
        raise NotImplementedError

    def read(self, response: Json) -> Reply:
        raise NotImplementedError

    def assemble(self, events: list[Json]) -> Json:
        """Combine a stream's events into the response that they add up to."""
        raise NotImplementedError

    def write(self, reply: Reply, metadata: ReplyMetadata) -> Json:
        raise NotImplementedError

    def carry_over(self, response: Json, original: Json) -> Json:
        """Copy from the provider's response the ids and reasoning that it expects to get back."""
        return {**response, "id": original.get("id") or response["id"]}

    def stream(self, response: Json, request: Json) -> Iterator[tuple[Json, bool]]:
        """Yield a response's stream events, each with whether it carries model output."""
        raise NotImplementedError

    def usage(self, usage: Usage) -> Json:
        raise NotImplementedError

    def error(self, status: int, message: str) -> Json:
        kind = "server_error" if status >= 500 else "invalid_request_error"
        code = {401: "invalid_api_key", 429: "rate_limit_exceeded"}.get(status)
        code = "context_length_exceeded" if "context length" in message else code
        return {"error": {"message": message, "type": kind, "param": None, "code": code}}

    def encode(self, events: Iterable[Json], *, complete: bool) -> bytes:
        lines = [
            (f"event: {event['type']}\n" if self.named_events else "")
            + f"data: {json.dumps(event)}"
            for event in events
        ]
        lines += ["data: [DONE]"] if complete and not self.named_events else []
        return "".join(f"{line}\n\n" for line in lines).encode()


def decode(stream: bytes) -> list[Json]:
    """Return the JSON objects in a stream of server-sent events, ignoring anything else."""
    events = []
    for block in re.sub(r"\r\n?", "\n", stream.decode("utf-8-sig", "replace")).split("\n\n"):
        data = "\n".join(line[5:] for line in block.split("\n") if line.startswith("data:"))
        try:
            event = parse_json(data)
        except LimitExceeded:
            raise
        except ValueError:
            continue
        if isinstance(event, dict):
            events.append(event)
    return events


def check_texts(*texts: object, calls: Iterable[ToolUse] = ()) -> None:
    """Raise `TypeError` unless all are strings. A stored trial could not be loaded otherwise."""
    for text in (
        *texts,
        *(part for call in calls for part in (call.name, call.arguments, call.id)),
    ):
        if not isinstance(text, str):
            raise TypeError(f"a role, a name, an id or arguments must be text, not {text!r:.60}")


def text_of(content: Any) -> str:
    if isinstance(content, list):
        return "\n".join(filter(None, map(text_of, content)))
    text = content.get("text") if isinstance(content, dict) else content
    return text if isinstance(text, str) else ""


def split_in_two(text: str) -> list[str]:
    middle = (len(text) + 1) // 2
    return [part for part in (text[:middle], text[middle:]) if part]


def read_usage(usage: Any) -> tuple[int, int, int, int]:
    """Return input, output, cache-read and cache-write tokens, with 0 for an unknown count."""

    def count(source: Any, *names: str) -> int:
        values: Any = (source.get(name) for name in names) if isinstance(source, dict) else ()
        return next((int(v) for v in values if type(v) in (int, float) and 0 < v < 1e12), 0)

    if not isinstance(usage, dict):
        return 0, 0, 0, 0
    details = usage.get("prompt_tokens_details") or usage.get("input_tokens_details")
    read = count(usage, "cache_read_input_tokens")
    written = count(usage, "cache_creation_input_tokens")
    # Anthropic's input_tokens leaves out what is cached, and OpenAI's counts do not.
    sent = count(usage, *_INPUT) + (0 if "prompt_tokens" in usage else read + written)
    return sent, count(usage, *_OUTPUT), min(read or count(details, "cached_tokens"), sent), written
