"""The interface of a provider's wire format, and the parsing that the formats share.

No method changes its arguments. A reader may raise any of `PARSE_ERRORS` on a strange shape.
`target` is a request's path and query.
"""

import codecs
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from chaos.core.model_messages import Message, Reply, ToolUse, Usage
from chaos.core.trajectory import Failure
from chaos.llm import sse
from chaos.llm.reply_edit import ReplyEdit

Json = dict[str, Any]
UsageChange = Callable[[Json], Json | None]

PARSE_ERRORS = (ValueError, LookupError, TypeError, AttributeError)

_STATUS_WORDS = {
    "overloaded": 529,
    "rate_limit": 429,
    "quota": 429,
    "too_many_requests": 429,
    "authentication": 401,
    "api_key": 401,
    "billing": 402,
    "permission": 403,
    "not_found": 404,
    "too_large": 413,
    "timeout": 504,
    "server_error": 500,
    "invalid": 400,
    "context_length": 400,
    "policy": 400,
    "content_filter": 400,
    "image": 400,
}


@dataclass(frozen=True)
class ReplyMetadata:
    """The metadata of a reply that is written from nothing."""

    id: str
    model: str
    created: int
    usage: Json


@dataclass(frozen=True)
class StoredCalls:
    """The ids of the tool calls that a provider holds for a request, and of those still open."""

    known: frozenset[str] = frozenset()
    awaited: tuple[str, ...] = ()


class Refusal(Exception):
    """A provider's reason to answer 400. `param` and `code` are as in OpenAI's errors."""

    def __init__(self, message: str, param: str | None = None, code: str | None = None) -> None:
        super().__init__(message)
        self.message, self.param, self.code = message, param, code


class WireFormat(ABC):
    """Reads, writes and edits the requests, responses and streams of one provider's API."""

    name: str
    endpoint: str
    """How the path ends."""
    history: str
    """The key of the request's list of messages."""
    unread_fields: frozenset[str] = frozenset()
    """The top-level fields of a request that the model does not read, besides the common ones."""
    usage_key = "usage"
    usage_details: tuple[str, ...] = ()
    """The optional breakdowns in a usage object."""
    in_stream_failure = Failure(500, "The server had an error while processing your request.")
    """The error that this provider typically sends after it has answered 200."""

    # Requests

    def matches(self, method: str, path: str) -> bool:
        """`path` has no query and no final slash."""
        return method == "POST" and path.endswith(self.endpoint)

    def model(self, body: Json, target: str) -> str:
        return str(body.get("model", ""))

    def with_model(self, body: Json, target: str, name: str) -> tuple[Json, str]:
        return {**body, "model": name}, target

    def streams(self, body: Json, target: str) -> bool:
        return bool(body.get("stream"))

    def unstreamed(self, body: Json, target: str) -> tuple[Json, str]:
        return without(body, "stream", "stream_options"), target

    def items(self, body: Json) -> list[Any]:
        """Return the history, in the format's own shape."""
        items: list[Any] = body[self.history]
        if not isinstance(items, list):
            raise TypeError(f"{self.history} must be a list")
        return items

    def with_items(self, body: Json, items: list[Any]) -> Json:
        """Replace the history. A format whose roles must alternate merges neighbours here."""
        return {**body, self.history: items}

    @abstractmethod
    def messages(self, item: Json) -> Iterable[Message]:
        """Read one item of the history."""

    def link_results(self, messages: list[Message]) -> list[Message]:
        """Finish a whole history, in a format whose calls and results may lack ids."""
        return messages

    def system(self, body: Json) -> str:
        """Return the system prompt, if it is outside the history."""
        return ""

    def text_item(self, role: str, text: str) -> Json:
        """Build an item of the history. `role` is "user" or "assistant"."""
        return {"role": role, "content": text}

    def nudge_items(self, text: str, before: list[Any], model: str) -> list[Json]:
        """Build the items with which the user says `text`, after the items `before`."""
        return [self.text_item("user", text)]

    @abstractmethod
    def tools(self, body: Json) -> dict[str, Any]:
        """Return the schema of each tool that the model may call, by name."""

    @abstractmethod
    def without_tools(self, body: Json, hidden: Callable[[str], bool]) -> Json:
        """Remove the tools whose names are `hidden`, and leave a request that is still valid."""

    @abstractmethod
    def forbid_calls(self, body: Json) -> Json:
        """Return a request that must be answered with text."""

    @abstractmethod
    def check(self, body: Json, stored: StoredCalls | None) -> None:
        """Raise `Refusal` if the provider would. `stored` is None if we can't know its store."""

    def check_for_model(self, body: Json, model: str) -> None:
        """Raise `Refusal` for what only some of the provider's models refuse."""
        return

    # Responses

    @abstractmethod
    def read(self, response: Json) -> Reply: ...

    def response_id(self, response: Json) -> Any:
        return response.get("id")

    @abstractmethod
    def write(self, reply: Reply, metadata: ReplyMetadata) -> Json:
        """Write a response from nothing. Of the defects, only "no_choices" is handled here."""

    def as_offered(self, response: Json, request: Json) -> Json:
        """Make each call in a response from `write` the kind of call that its tool takes."""
        return response

    @abstractmethod
    def edit(self, response: Json, edit: ReplyEdit) -> Json:
        """Return the response with that edit, and with everything else as it was."""

    @abstractmethod
    def usage(self, usage: Usage) -> Json:
        """Write a usage object, with its `usage_details`."""

    def with_usage(self, document: Json, change: UsageChange) -> Json | None:
        """Change the usage in a response or an event. Return None to drop the event."""
        return change_usage(document, self.usage_key, change)

    # Streams

    def is_stream(self, data: bytes) -> bool:
        """Return whether a 200's body is a stream. Some servers ignore what was asked for."""
        return not data.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"{")

    def stream_type(self, target: str) -> str:
        return sse.CONTENT_TYPE

    def decode(self, data: bytes) -> list[Json]:
        """Return a stream's events, without one that is cut short."""
        return sse.decode(data)

    def encode(self, events: Iterable[Json], target: str, *, complete: bool) -> bytes:
        """Encode a stream. Only one that is `complete` gets the framing's own end marker."""
        return sse.encode(events, named=True)

    @abstractmethod
    def assemble(self, events: list[Json]) -> Json:
        """Combine a stream's events into the response that they add up to."""

    @abstractmethod
    def stream(self, response: Json, request: Json) -> Iterator[Json]:
        """Yield the events that send a response."""

    @abstractmethod
    def edit_stream(self, events: list[Json], edit: ReplyEdit) -> Iterable[Json]:
        """Do to a stream what `edit` does to a response."""

    @abstractmethod
    def has_output(self, event: Json) -> bool:
        """Return whether an event carries a piece of the model's text or arguments."""

    @abstractmethod
    def is_closing(self, event: Json) -> bool:
        """Return whether an event tells the client that the model has finished."""

    def is_complete(self, events: list[Json], data: bytes) -> bool:
        return any(map(self.is_closing, reversed(events)))

    # Errors

    @abstractmethod
    def error(self, status: int, message: str) -> Json:
        """Write the body of an error."""

    def error_headers(self, status: int) -> dict[str, str]:
        return {}

    def refusal(self, refusal: Refusal) -> Json:
        return self.error(400, refusal.message)

    def error_events(self, sent: list[Json], failure: Failure) -> list[Json]:
        """Write the events that end a stream with an error, after those that were `sent`."""
        return [self.error(failure.status, failure.message)]

    def failed_response(self, response: Json, failure: Failure) -> Json:
        """Write the body of a 200 that holds an error in place of `response`."""
        return self.error(failure.status, failure.message)

    def failure(self, document: Json) -> Failure | None:
        """Return the error in the body of a 200, or in an event."""
        return read_error(document.get("error"))


class StatefulFormat(WireFormat):
    """A format in which the client may leave the history with the provider."""

    keeps_tools = False
    """Whether a request that continues a stored history inherits its tools."""

    @abstractmethod
    def continues(self, body: Json) -> str | None:
        """Return the id of the stored reply that a request continues from, or None."""

    def conversation_id(self, body: Json) -> str | None:
        """Return the id of the stored conversation that a request adds to, or None."""
        return None

    @abstractmethod
    def continuing(self, body: Json, previous: str | None) -> Json:
        """Return a request that continues from that reply alone, or from nothing."""

    def stranded(self, true: Json, told: Json) -> set[str]:
        """Return the ids of items that the provider refuses without those that an edit removed."""
        return set()

    @abstractmethod
    def result_item(self, response: Json, call_id: str, text: str) -> Json:
        """Build an item that answers one of a response's calls."""

    @abstractmethod
    def without_results(self, items: list[Any], call_ids: set[str]) -> list[Any]: ...


class Arguments(dict[str, Any]):
    """A call's arguments as an object, with the text that a stream sends even if it is not JSON."""

    def __init__(self, call: ToolUse, *, partial: bool = False) -> None:
        """If the text is cut, there are no arguments, or with `partial` those that are whole."""
        super().__init__(call.args)
        self.text = call.arguments
        self.broken = not call.args and self.text.replace(" ", "") not in ("", "{}")
        if partial and self.broken:
            from pydantic_core import from_json

            with suppress(*PARSE_ERRORS):
                self.update(from_json(self.text, allow_partial=True))


def arguments_text(arguments: Any) -> str:
    return arguments.text if isinstance(arguments, Arguments) else json.dumps(arguments)


def read_error(error: Any) -> Failure | None:
    """Read an error object that came with a 200, and infer the status that it stands for."""
    if not error:
        return None
    if not isinstance(error, dict):
        return Failure(500, str(error)[:500])
    if not any(error.values()):
        return None
    codes = [str(error.get(key)) for key in ("status_code", "code", "status", "type")]
    numbers = (int(c) for c in codes if len(c) == 3 and c.isdecimal() and c[0] in "45")
    words = (status for c in codes for word, status in _STATUS_WORDS.items() if word in c.lower())
    return Failure(next(numbers, None) or next(words, 500), str(error.get("message", error))[:500])


def change_usage(holder: Json, key: str, change: UsageChange) -> Json:
    """Return `holder` with its usage changed, or removed if `change` gives None."""
    if not isinstance(holder.get(key), dict):
        return holder
    usage = change(holder[key])
    return without(holder, key) if usage is None else {**holder, key: usage}


def without(fields: Mapping[str, Any], *names: str) -> Json:
    return {name: value for name, value in fields.items() if name not in names}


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
