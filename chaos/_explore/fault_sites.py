"""Finds the calls of a trial at which a fault can be injected."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from chaos.core.agent_tools import COMMAND_ARGUMENTS
from chaos.core.tool import RESERVED_TOOLS
from chaos.core.trajectory import Step, Turn, walk_steps
from chaos.scoring.trial import Trial


@dataclass(frozen=True, eq=False)
class FaultSite:
    step: Step
    on: int
    """The call's number among the calls of its tool, from 1."""
    duplicate_of: "FaultSite | None" = None
    """An earlier, equivalent site, which makes this one redundant."""
    is_inner: bool = False

    @property
    def in_model(self) -> bool:
        return isinstance(self.step, Turn)

    def __str__(self) -> str:
        return f"model call {self.on}" if self.in_model else f"call {self.on} of {self.step.tool}"


def initial_sites(clean: Trial) -> list[FaultSite]:
    return [*_sites(clean.steps), *_sites(clean.turns, clean.steps)]


def recovery_sites(trial: Trial, before: Trial, fault: int) -> list[FaultSite]:
    """Return the calls with which the agent recovered from fault number `fault`.

    These are its direct reactions to the fault, and the calls that `before` did not make.
    """
    steps, turns = trial.steps, trial.turns
    hit = next(call for call in (*steps, *turns) if fault in call.faults)
    since = hit.steps_before if isinstance(hit, Turn) else hit.number
    expected = Counter((step.tool, step.operation) for step in before.steps[since:])
    new = set()
    for step in steps[since:]:
        expected[step.tool, step.operation] -= 1
        reacts = since in step.shows or (step.number == since + 1 and hit.error is not None)
        if expected[step.tool, step.operation] < 0 or (reacts and not isinstance(hit, Turn)):
            new.add(step.number)
    sites = [replace(site, duplicate_of=None) for site in _sites(steps) if site.step.number in new]
    if isinstance(hit, Turn):
        sites += (FaultSite(turn, turn.number) for turn in turns[hit.number :] if turn.asks_again)
    return sites


def _sites(calls: Sequence[Step], steps: Sequence[Step] = ()) -> Iterator[FaultSite]:
    """Yield a site for each call, and mark the repeats, such as the middle of a loop.

    Two calls are equivalent if they have the same tool, argument shapes and neighbouring tools.
    """
    counts: Counter[str] = Counter()
    seen: dict[object, FaultSite] = {}
    with_inner = ((at, each) for at, outer in enumerate(calls) for each in walk_steps([outer]))
    for index, call in with_inner:
        if call.tool in RESERVED_TOOLS or call.unknown or call.paused:
            continue
        counts[call.tool] += 1
        neighbours = [
            calls[at].tool if 0 <= at < len(calls) else "" for at in (index - 1, index + 1)
        ]
        if is_inner := call is not calls[index]:
            neighbours.append(calls[index].tool)
        if isinstance(call, Turn):
            neighbours += (step.tool for step in steps if step.turn == call.number)
        shape = tuple((name, _shape(name, value)) for name, value in call.args.items())
        key = (call.tool, shape, *neighbours, type(call.told), bool(call.changes))
        site = FaultSite(call, counts[call.tool], seen.get(key), is_inner)
        seen.setdefault(key, site)
        yield site


def _shape(name: str, value: object) -> object:
    """Return what identifies an argument when calls are compared.

    A boolean, a single word or a command may select what the call does, so its text counts. For any
    other value, only the type does.
    """
    selects_action = isinstance(value, str) and (
        name in (*COMMAND_ARGUMENTS, "sql") or re.fullmatch(r"[a-z_]+|[A-Z_]+", value)
    )
    return (
        re.sub(r"\d+", "", str(value)) if selects_action or isinstance(value, bool) else type(value)
    )
