"""Finding the reads that would have shown a faulted write, once its trial has ended."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import Any

from chaos.backends.counterfactuals import Counterfactuals, RepeatableCall, plausible_reads
from chaos.backends.snapshots import Snapshots, StateCopy
from chaos.backends.tool_invocation import invoke
from chaos.core.calls import PendingStep
from chaos.core.equality import same
from chaos.core.redaction import excerpt
from chaos.core.seeding import SeededSources
from chaos.core.tool import Tool
from chaos.core.trajectory import Effect, Judgement
from chaos.core.values import leaves, plain
from chaos.core.world import World

WouldShow = Callable[[PendingStep, Tool, Mapping[str, Any]], bool | None]
"""Whether a read with these arguments shows a write. None if that cannot be learnt."""

_Candidate = tuple[dict[str, Any], str | None]
"""A read's arguments, and the name of the option among them that it sets, if any."""

_MOST_IDS = 3


class FinalReads:
    """Tries reads on the state that a trial has left, of which they all share one copy."""

    def __init__(
        self,
        world: World,
        snapshots: Snapshots,
        sources: SeededSources,
        counterfactuals: Counterfactuals,
    ) -> None:
        self._world = world
        self._snapshots = snapshots
        self._sources = sources
        self._counterfactuals = counterfactuals
        self._copy: StateCopy | None = None

    def would_show(self, write: PendingStep, read: Tool, args: Mapping[str, Any]) -> bool | None:
        if write.number not in self._counterfactuals.by_step:
            return None
        call = RepeatableCall(partial(invoke, self._world, read, args), self._sources.mark())
        self._copy = self._copy or self._snapshots.take()
        with self._snapshots.visit(self._copy):
            answer = self._counterfactuals.ask(call)
        return write.number in self._counterfactuals.shown_by(call, answer, read=True)

    def checkable_writes(
        self, tools: Collection[Tool], steps: Sequence[PendingStep]
    ) -> tuple[int, ...]:
        """Return the writes that were applied despite an error, and that some read would reveal."""
        return tuple(
            write.number
            for write in steps
            if write.error
            and write.effect is Effect.APPLIED
            and any(self.would_show(write, *read) for read in plausible_reads(tools, write, steps))
        )


def revealing_reads(
    judgement: Judgement, tools: Iterable[Tool], steps: Sequence[PendingStep], would_show: WouldShow
) -> tuple[str, ...] | None:
    """Return the reads that show the first faulted step, if it is a write that needs advice."""
    write = next((step for step in steps if step.faults), None)
    if write is None or write.tool is None or not write.tool.writes:
        return None
    if judgement.goal_met and not judgement.harms:
        if not (write.changes and _may_be_doubled(write, steps)):
            return None
    elif _was_exposed(write, steps) and not _may_be_doubled(write, steps):
        return None  # The advice is then about the step that showed it.
    found: list[str] = []
    is_known = True
    for read, calls in _candidates(tools, write, steps):
        asked: list[Mapping[str, Any]] = []
        for args, option in calls:
            if any(same(args, each) for each in asked):
                continue
            asked.append(args)
            shows = would_show(write, read, args)
            is_known &= shows is not None
            if shows:
                setting = f"({option}={excerpt(args[option], 60)})" if option else ""
                found.append(read.name + setting)
                break
    return tuple(found) if found or is_known else None


def _was_exposed(write: PendingStep, steps: Sequence[PendingStep]) -> bool:
    """Whether a step has shown a write that the trial's only fault hit directly."""
    if write.inner_faults or len({index for step in steps for index in step.faults}) > 1:
        return False
    return any(write.number in step.shows for step in steps)


def _may_be_doubled(write: PendingStep, steps: Sequence[PendingStep]) -> bool:
    """Whether a write has taken effect twice. A call with another key is another write."""
    by_key = write.tool is not None and write.tool.key and not write.inner_faults
    alike = (step for step in steps[write.number - 1 :] if step.name == write.name and step.changes)
    return sum(step.operation == write.operation or not by_key for step in alike) > 1


def _candidates(
    tools: Iterable[Tool], write: PendingStep, steps: Sequence[PendingStep]
) -> Iterator[tuple[Tool, Iterator[_Candidate]]]:
    """Yield each read tool, with the calls of it that the agent could have made."""
    told = leaves(plain(write.told)) if write.error is None else ()
    ids = [v for path, v in told if not path or str(path[-1]).lower().endswith("id")][:_MOST_IDS]
    for read, calls in groupby(plausible_reads(tools, write, steps), key=itemgetter(0)):
        yield read, _variants(read, [args for _, args in calls], ids, write)


def _variants(
    read: Tool, plausible: list[dict[str, Any]], ids: list[Any], write: PendingStep
) -> Iterator[_Candidate]:
    first, *others = plausible
    yield first, None
    yield from (({**first, name: each}, None) for name in first for each in ids)
    for name, schema in read.schema.get("properties", {}).items():
        yield from (({**first, name: value}, name) for value in _values(name, schema, write))
    yield from ((args, None) for args in others)


def _values(name: str, schema: Mapping[str, Any], write: PendingStep) -> Iterator[Any]:
    """Yield what a filter such as `include_drafts` or `status` might be set to."""
    if name in write.args:
        yield write.args[name]
    for option in (schema, *schema.get("anyOf", ())):
        yield from (True, False) if option.get("type") == "boolean" else option.get("enum", ())
