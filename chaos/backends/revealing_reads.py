"""Finding the reads that would have shown a faulted write, for a failed trial's advice."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from chaos.backends.counterfactuals import plausible_reads
from chaos.core.calls import PendingStep
from chaos.core.redaction import excerpt
from chaos.core.tool import Tool
from chaos.core.trajectory import Judgement
from chaos.core.values import canonical, leaves, plain

WouldShow = Callable[[PendingStep, Tool, Mapping[str, Any]], bool | None]
"""Whether a read with these arguments shows a write. None if that cannot be learnt."""

_MOST_IDS = 3


def revealing_reads(
    judgement: Judgement, tools: Iterable[Tool], steps: Sequence[PendingStep], would_show: WouldShow
) -> tuple[str, ...] | None:
    """Return the reads that show the first faulted step, if it is a write that needs advice."""
    write = next((step for step in steps if step.faults), None)
    if write is None or write.tool is None or not write.tool.writes:
        return None
    later = steps[write.number :]
    repeated = write.changes and any(step.name == write.name and step.changes for step in later)
    if judgement.goal_met and not (judgement.harms or repeated):
        return None
    found: dict[str, str] = {}
    asked: set[tuple[str, str]] = set()
    is_known = True
    for read, args, option in _candidates(tools, write, steps):
        if read.name not in found and (call := (read.name, canonical(args))) not in asked:
            asked.add(call)
            shows = would_show(write, read, args)
            is_known &= shows is not None
            if shows:
                found[read.name] = read.name + option
    return tuple(found.values()) if found or is_known else None


def _candidates(
    tools: Iterable[Tool], write: PendingStep, steps: Sequence[PendingStep]
) -> Iterator[tuple[Tool, dict[str, Any], str]]:
    """Yield calls that the agent could have made, each with the text of any option that it sets."""
    told = leaves(plain(write.told)) if write.error is None else ()
    ids = [v for path, v in told if not path or str(path[-1]).lower().endswith("id")][:_MOST_IDS]
    tried: set[str] = set()
    for read, args in plausible_reads(tools, write, steps):
        yield read, args, ""
        if read.name in tried:
            continue
        tried.add(read.name)
        yield from ((read, {**args, name: each}, "") for name in args for each in ids)
        for name, schema in read.schema.get("properties", {}).items():
            for value in _values(name, schema, write):
                yield read, {**args, name: value}, f"({name}={excerpt(value, 60)})"


def _values(name: str, schema: Mapping[str, Any], write: PendingStep) -> Iterator[Any]:
    """Yield what a filter such as `include_drafts` or `status` might be set to."""
    if name in write.args:
        yield write.args[name]
    for option in (schema, *schema.get("anyOf", ())):
        yield from (True, False) if option.get("type") == "boolean" else option.get("enum", ())
