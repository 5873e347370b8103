"""The data types for tool definitions that are read from a file."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, slots=True)
class ToolDefinition:
    """A tool's definition. `writes` and `output_schema` are None if the file does not say."""

    name: str
    description: str = field(repr=False)
    schema: dict[str, Any] = field(repr=False, hash=False)
    output_schema: dict[str, Any] | None = field(repr=False, hash=False)
    writes: bool | None
    idempotent: bool = field(default=False, repr=False)


@dataclass(frozen=True, slots=True)
class SkippedTool:
    name: str
    reason: str


class ToolDefinitions(list[ToolDefinition]):
    """The tools that can be used. `skipped` names the others, each with its reason."""

    def __init__(
        self, tools: Iterable[ToolDefinition] = (), skipped: Iterable[SkippedTool] = ()
    ) -> None:
        super().__init__(tools)
        self.skipped: list[SkippedTool] = list(skipped)


@dataclass(frozen=True, slots=True)
class RawDefinition:
    """A tool whose schemas are still to be read. Reading either may raise `SchemaError`."""

    name: str
    description: str
    writes: bool | None
    schema: Callable[[], dict[str, Any]]
    output_schema: Callable[[], dict[str, Any] | None]
    idempotent: bool = False
