"""The reads with which an agent could have checked a write."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from chaos.core.stage import Draft
from chaos.core.tool import Tool, is_wait_tool

_MOST_CALLS_PER_TOOL = 20


def plausible_reads(
    tools: Iterable[Tool], write: Draft, steps: Sequence[Draft]
) -> Iterator[tuple[Tool, dict[str, Any]]]:
    """Calls of each read, with only arguments that the agent had already used itself."""
    used = [item for step in (write, *steps) for item in step.args.items()]
    for tool in tools:
        if tool.writes or is_wait_tool(tool.name):
            continue
        required = tool.schema.get("required", [])
        choices = [
            [value for known, value in used if known == name] or list(write.args.values())
            for name in required
        ]
        for values in itertools.islice(itertools.product(*choices), _MOST_CALLS_PER_TOOL):
            yield tool, dict(zip(required, values, strict=True))
