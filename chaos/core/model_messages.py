"""Provider-neutral types for a conversation with a model."""

import json
from dataclasses import dataclass, field
from typing import Any

from chaos.core.values import plain


@dataclass(frozen=True)
class ToolUse:
    """A model's request to call a tool."""

    name: str
    arguments: str
    """JSON text, as the model wrote it. It need not parse."""
    id: str = ""

    @property
    def args(self) -> dict[str, Any]:
        """The arguments, or none if they are not a JSON object."""
        try:
            parsed = json.loads(self.arguments)
        except (ValueError, RecursionError):
            return {}
        return parsed if isinstance(parsed, dict) else {}


@dataclass(frozen=True)
class Message:
    role: str
    """system, user, assistant or tool."""
    text: str = ""
    calls: tuple[ToolUse, ...] = ()
    answers: str | None = None
    """In a tool's result, the id of the call."""


@dataclass(frozen=True)
class Conversation:
    """What a model is sent.

    Attributes:
        messages: Each has `role`, `text`, and for the assistant `calls`.
        tools: The JSON Schema of each tool on offer, by name.
        model: The model that was asked for.
    """

    messages: tuple[Message, ...]
    tools: dict[str, Any] = field(default_factory=dict)
    model: str = ""

    @property
    def calls(self) -> list[ToolUse]:
        """The model's tool calls so far, each with `name` and `args`."""
        return [call for message in self.messages for call in message.calls]

    @property
    def results(self) -> list[str]:
        """The text of each tool result so far."""
        return [message.text for message in self.messages if message.role == "tool"]

    def call(self, tool: str, /, **args: Any) -> ToolUse:
        """Build a tool call for a scripted model to return."""
        return ToolUse(tool, json.dumps(plain(args)))


@dataclass(frozen=True)
class Usage:
    input: int
    """All the tokens sent, cached or not."""
    output: int
    cache_read: int = 0
    cache_write: int = 0
    estimated: bool = False

    @property
    def total(self) -> int:
        return self.input + self.output


DEFECTS = (
    "html",
    "no_choices",
    "disconnect",
    "ended_early",
    "severed",
    "usage_absent",
    "usage_null",
    "usage_renamed",
    "usage_null_details",
    "length",
    "in_stream",
    "stall",
)


@dataclass(frozen=True)
class Reply:
    """What a model answers. A fault changes it with `dataclasses.replace`.

    Attributes:
        defect: What goes wrong with it on the wire: one of `DEFECTS`.
    """

    text: str = ""
    calls: tuple[ToolUse, ...] = ()
    defect: str | None = None


def estimate(*parts: Any) -> int:
    """Estimate a token count, at about four characters a token. It is never zero."""
    return len(json.dumps(plain(parts), ensure_ascii=False)) // 4 + 1
