"""Aims faults at a real HTTP server by route, since the ids in its paths differ between trials."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from chaos._explore.fault_kinds import FaultKind
from chaos.core.fault import Fault, ToolFault
from chaos.core.fault_aim import check_route_aim
from chaos.core.http_operations import split_name
from chaos.core.http_route import METHODS
from chaos.core.tool import Tool
from chaos.core.trajectory import Step, walk_steps
from chaos.core.values import leaves, plain

# A path segment with a digit (except a version such as "v2"), whitespace or a pattern character.
_ID_SEGMENT = re.compile(r"(?!v\d+$).*[\d\s*?\[{]")


def tool_of(step: Step) -> Tool:
    return Tool(step.tool, _any_route, step.writes)


def route_of(step: Step, steps: Sequence[Step]) -> str:
    """Return the step's route, such as "GET /orders/{id}".

    A path segment that appeared in an earlier reply also counts as an id.
    """
    route, operations = split_name(step.tool)
    method, _, path = route.partition(" ")
    replies = plain([each.told for each in steps[: step.number - 1]])
    given = {value for _, value in leaves(replies) if isinstance(value, str) and value}
    parts = (
        "{id}" if part in given or _ID_SEGMENT.match(part) else part for part in path.split("/")
    )
    route = f"{method if method in METHODS else '*'} {'/'.join(parts)}"
    return f"{route}#{operations[0]}" if operations else route


def applies_to(kind: FaultKind, tool: Tool) -> bool:
    template = kind.template
    return (
        isinstance(template, ToolFault)
        and check_route_aim(template)(tool)
        and replace(kind, template=replace(template, tool="*")).applies_to(tool, {})
    )


def calls_hit(fault: Fault, steps: Sequence[Step], until: Step | None = None) -> int:
    """Count the calls that match the fault's route, up to and including `until`."""
    assert isinstance(fault, ToolFault)
    hits = check_route_aim(fault)
    calls = list(walk_steps(steps))
    last = next((at for at, call in enumerate(calls) if call is until), len(calls))
    return sum(hits(tool_of(call)) for call in calls[: last + 1])


def _any_route(self: object, **arguments: Any) -> None:
    """Placeholder for the function of a `Tool` that represents a real server's route."""
