"""Aiming at a real HTTP server's calls, whose paths may hold other ids in each trial."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from chaos._explore.fault_kinds import FaultKind
from chaos.core.fault import Fault, ToolFault, check_route_aim
from chaos.core.http_route import METHODS
from chaos.core.tool import Tool
from chaos.core.trajectory import Step
from chaos.core.values import leaves, plain

# A digit that is not a version's, as in "v2"; or what an aim would misread.
_NO_NAME = re.compile(r"(?!v\d+$).*[\d\s*?\[{]")


def tool_of(step: Step) -> Tool:
    return Tool(step.tool, _any_route, step.writes)


def route_of(step: Step, steps: Sequence[Step]) -> str:
    """Such as "GET /orders/{id}". A part that an earlier reply gave is an id too."""
    method, _, path = step.tool.partition(" ")
    replies = plain([each.told for each in steps[: step.number - 1]])
    given = {value for _, value in leaves(replies) if isinstance(value, str) and value}
    parts = ("{id}" if part in given or _NO_NAME.match(part) else part for part in path.split("/"))
    return f"{method if method in METHODS else '*'} {'/'.join(parts)}"


def suits(kind: FaultKind, tool: Tool) -> bool:
    template = kind.template
    return (
        isinstance(template, ToolFault)
        and check_route_aim(template)(tool)
        and replace(kind, template=replace(template, tool="*")).suits(tool, {})
    )


def calls_hit(fault: Fault, steps: Sequence[Step]) -> int:
    assert isinstance(fault, ToolFault)
    hits = check_route_aim(fault)
    return sum(hits(tool_of(step)) for step in steps)


def _any_route(self: object, **arguments: Any) -> None:
    """Stands for a route of a real server."""
