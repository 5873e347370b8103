"""The calls of a trial at which a fault can be tried."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from chaos.core.tool import RESERVED_TOOLS
from chaos.core.trajectory import Step, Turn
from chaos.scoring.trial import Trial


@dataclass(frozen=True, eq=False)
class FaultSite:
    step: Step
    on: int
    """Which call of its tool it is."""
    like: "FaultSite | None" = None
    """An earlier site that stands for it."""

    @property
    def in_model(self) -> bool:
        return isinstance(self.step, Turn)

    def __str__(self) -> str:
        return f"model call {self.on}" if self.in_model else f"call {self.on} of {self.step.tool}"


def first_sites(clean: Trial) -> list[FaultSite]:
    return [*_sites(clean.steps), *_sites(clean.turns, clean.steps)]


def recovery_sites(trial: Trial, before: Trial, fault: int) -> list[FaultSite]:
    """The calls that `before` did not make, and those with which the agent met the last fault."""
    steps, turns = trial.steps, trial.turns
    hit = next(call for call in (*steps, *turns) if fault in call.faults)
    since = hit.steps_before if isinstance(hit, Turn) else hit.number
    usual = Counter((step.tool, step.operation) for step in before.steps[since:])
    new = set()
    for step in steps[since:]:
        usual[step.tool, step.operation] -= 1
        reacts = since in step.shows or (step.number == since + 1 and hit.error is not None)
        if usual[step.tool, step.operation] < 0 or (reacts and not isinstance(hit, Turn)):
            new.add(step.number)
    sites = [FaultSite(site.step, site.on) for site in _sites(steps) if site.step.number in new]
    if isinstance(hit, Turn):
        sites += (FaultSite(turn, turn.number) for turn in turns[hit.number :] if turn.asks_again)
    return sites


def _sites(calls: Sequence[Step], steps: Sequence[Step] = ()) -> Iterator[FaultSite]:
    """Calls are alike if they have the same shape, between the same tools: the middle of a loop."""
    counts: Counter[str] = Counter()
    seen: dict[object, FaultSite] = {}
    for place, call in enumerate(calls):
        if call.tool in RESERVED_TOOLS or call.unknown:
            continue
        counts[call.tool] += 1
        around = [calls[at].tool if 0 <= at < len(calls) else "" for at in (place - 1, place + 1)]
        if isinstance(call, Turn):
            around += (step.tool for step in steps if step.turn == call.number)
        shape = tuple((name, _shape(name, value)) for name, value in call.args.items())
        key = (call.tool, shape, *around, type(call.told), bool(call.changes))
        site = FaultSite(call, counts[call.tool], seen.get(key))
        seen.setdefault(key, site)
        yield site


def _shape(name: str, value: object) -> object:
    """A flag, a bare word or a command may choose what the call does. Other values are data."""
    chooses = isinstance(value, str) and (
        name in ("command", "sql") or re.fullmatch(r"[a-z_]+|[A-Z_]+", value)
    )
    return re.sub(r"\d+", "", str(value)) if chooses or isinstance(value, bool) else type(value)
