"""The search itself: the likeliest plan first, at any depth."""

import heapq
import itertools
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from chaos.core.fault import Fault, ModelFault
from chaos.core.scenario import Scenario
from chaos.core.tool import Tool
from chaos.core.trajectory import RESTARTED, Effect
from chaos.engine.planning import outside_of, tools_of
from chaos.engine.play import Past
from chaos.engine.rig import Order, Played, Rig
from chaos.lab.explore.kinds import Kind, catalogue, kinds_of
from chaos.lab.explore.probing import Prober
from chaos.lab.explore.sites import Site, first_sites, recovery_sites
from chaos.repo.scenario import RepoScenario
from chaos.scoring.trial import Trial

Faults = tuple[Fault, ...]

# In places of the order of kinds, how much later each of these is tried.
_SIDE_WRITE, _READ, _MODEL, _DEEPER = 3, 2, 6, 2
_REPORT_EVERY = 5.0
_IDLE = "it has nothing to change in that call"


@dataclass(frozen=True, order=True)
class Plan:
    cost: int
    number: int
    faults: Faults = field(compare=False)
    kind: Kind = field(compare=False)
    site: Site = field(compare=False)
    parent: Played = field(compare=False)


@dataclass
class Failure:
    faults: Faults
    trial: Trial
    found_at: int
    also: list[Faults] = field(default_factory=list)


@dataclass
class Search:
    rig: Rig
    scenario: Scenario | RepoScenario
    kinds: Sequence[Kind]
    clean: Played
    depth: int
    confirmations: int
    most: float
    trials_run: int
    progress: Any

    def __post_init__(self) -> None:
        self.failures: dict[object, Failure] = {}
        self.skipped: list[tuple[Faults, str]] = []
        self.tried: dict[str, tuple[Faults, Trial]] = {}
        self.waiting: list[Plan] = []
        self._numbers = itertools.count()
        self._expanded: set[object] = set()
        self._tools = tools_of(self.scenario)
        self._twin = self.clean.trial._trajectory
        outside = outside_of(self.scenario)
        can_probe = isinstance(self.scenario, Scenario) and (
            outside is None or (outside.restore and not outside.upstream)
        )
        self._prober = Prober(self.rig, self._tools, self._twin) if can_probe else None
        self._reported = time.monotonic()

    def run(self) -> None:
        self._offer((), 0, self.clean, first_sites(self.clean.trial))
        while batch := list(
            itertools.islice(self._fair_plans(), min(self.rig.concurrency, self._room))
        ):
            orders = [self._order(plan.faults, plan.parent) for plan in batch]
            for plan, played in zip(batch, self._play(orders), strict=True):
                self._take_in(plan, played)
            if time.monotonic() - self._reported > _REPORT_EVERY:
                self._reported = time.monotonic()
                self.progress(
                    f"explore: {self.trials_run} trials run, {len(self.waiting)} plans waiting, "
                    f"{len(self.failures)} failures"
                )

    def confirm(self, failure: Failure) -> list[Trial]:
        """With the same seed, and nothing replayed."""
        times = range(int(min(self.confirmations, self.most - self.trials_run)))
        orders = [self._order(failure.faults, None, f", again {n}") for n in times]
        return [played.trial for played in self._play(orders)]

    @property
    def _room(self) -> int:
        """What is needed to confirm the failures is kept back."""
        kept = self.confirmations * len(self.failures)
        return int(max(min(self.most - self.trials_run - kept, 2**30), 0))

    def _order(self, faults: Faults, parent: Played | None, suffix: str = "") -> Order:
        past = Past(self._twin, parent.exchanges if parent else ())
        return Order(f"{faults}{suffix}", self._twin.seed, faults, past)

    def _play(self, orders: Sequence[Order]) -> list[Played]:
        self.trials_run += len(orders)
        return self.rig.play(orders)

    def _offer(self, faults: Faults, cost: int, parent: Played, sites: Sequence[Site]) -> None:
        for site in sites:
            step = site.step
            tool = self._tools.get(step.tool) or Tool(step.tool, _route, step.writes)
            delay = cost + self._delay(site, first=not faults)
            for kind in self.kinds:
                in_model = isinstance(kind.template, ModelFault)
                if not (in_model if site.in_model else kind.suits(tool, self._tools)):
                    continue
                plan = (*faults, kind.at(step.tool, site.on))
                if site.like:
                    self.skipped.append((plan, f"it is like {site.like}"))
                elif faults and kind.name == "Slow" and not kind.chosen:
                    self.skipped.append(
                        (plan, "its wait is real, so it is tried only as the first")
                    )
                elif why := kind.unavoidable(self._tools):
                    self.skipped.append((plan, why))
                else:
                    waiting = Plan(delay + kind.rank, next(self._numbers), plan, kind, site, parent)
                    heapq.heappush(self.waiting, waiting)

    def _delay(self, site: Site, *, first: bool) -> int:
        if site.in_model:
            return _MODEL
        if not first:
            return _DEEPER
        if not site.step.writes:
            return _READ + _SIDE_WRITE
        if site.like or not site.step.changes:
            return _SIDE_WRITE
        return _SIDE_WRITE * bool(self._prober and not self._prober.goal_needs(site.step))

    def _fair_plans(self) -> Iterator[Plan]:
        while self.waiting:
            plan = heapq.heappop(self.waiting)
            if why := self._why_not(plan):
                self.skipped.append((plan.faults, why))
            else:
                yield plan

    def _why_not(self, plan: Plan) -> str:
        step, faults = plan.site.step, plan.faults
        alone = self.tried.get(repr(faults[-1:]))
        if len(faults) > 1 and alone and not alone[1].ok:
            return "its last fault breaks the agent by itself"
        # After a crash, only a read or a key can keep the write from being made twice.
        blind = plan.kind.name == "CrashAfterCommit" and not step.idempotent
        if not (self._prober and (plan.kind.is_silent or blind)) or _restarts(plan.parent.trial):
            return ""
        if any(isinstance(fault, ModelFault) for fault in faults):
            return ""
        if blind:
            faults = (
                *faults[:-1],
                kinds_of([catalogue()["SilentNoop"]])[0].at(step.tool, plan.site.on),
            )
        seen = self._prober.can_be_seen(faults, plan.parent.trial._trajectory, step)
        if seen is None:
            return "" if blind else _IDLE
        if seen:
            return ""
        return (
            "no read of the world shows the write"
            if step.writes
            else "no other read contradicts it"
        )

    def _take_in(self, plan: Plan, played: Played) -> None:
        trial, last = played.trial, len(plan.faults) - 1
        calls = trial.turns if plan.site.in_model else trial.steps
        if not any(last in call.faults for call in calls):
            made = sum(call.tool == plan.site.step.tool for call in calls) >= plan.site.on
            why = _IDLE if made else "the agent did not make that call this time"
            self.skipped.append((plan.faults, why))
            return
        self.tried[repr(plan.faults)] = plan.faults, trial
        if not trial.ok:
            self._note(plan.faults, trial)
        elif len(plan.faults) < self.depth and (path := _path(trial)) not in self._expanded:
            self._expanded.add(path)
            self._offer(
                plan.faults, plan.cost, played, recovery_sites(trial, plan.parent.trial, last)
            )

    def _note(self, faults: Faults, trial: Trial) -> None:
        found_at = self.trials_run
        known = self.failures.get(_signature(trial))
        if known is None:
            faults, trial = self._shrink(faults, trial)
            known = self.failures.get(_signature(trial))
        if known is None:
            self.failures[_signature(trial)] = Failure(faults, trial, found_at)
        elif faults != known.faults and faults not in known.also:
            known.also.append(faults)

    def _shrink(self, faults: Faults, trial: Trial) -> tuple[Faults, Trial]:
        for fewer in _with_one_less(faults):
            if repr(fewer) not in self.tried and self._room:
                (played,) = self._play([self._order(fewer, self.clean)])
                self.tried[repr(fewer)] = fewer, played.trial
            other = self.tried.get(repr(fewer), (None, None))[1]
            if other and other._fired and not other.ok and _verdict(other) == _verdict(trial):
                return self._shrink(fewer, other)
        return faults, trial


def _with_one_less(faults: Faults) -> Iterator[Faults]:
    """Without a fault, a later one on the same tool may have to come a call sooner."""
    for place in range(len(faults)) if len(faults) > 1 else ():
        before, after = faults[:place], faults[place + 1 :]
        yield (*before, *after)
        moved: Sequence[Any] = after
        yield (*before, *(replace(fault, on=max(fault.on - 1, 1)) for fault in moved))


def _route(self: object, **arguments: Any) -> None:
    """Stands for a route of a real server."""


def _restarts(trial: Trial) -> bool:
    return any(step.error == RESTARTED for step in trial.steps)


def _verdict(trial: Trial) -> object:
    return trial.outcome, trial.escalation, tuple(trial.harms)


def _path(trial: Trial) -> object:
    """Equal for trials in which the agent heard the same kind of thing, and did the same."""
    calls = (*trial.steps, *trial.turns)
    return tuple(
        (c.tool, c.operation, c.effect, c.error and c.error.status, bool(c.faults)) for c in calls
    )


def _signature(trial: Trial) -> object:
    """Equal for failures that one change to the agent is likely to mend."""
    hits = [call for call in (*trial.steps, *trial.turns) if call.faults]
    if trial.error:  # Its type, and where it was raised.
        return trial.error.partition(":")[0], trial.error.rpartition(" (")[2], hits[-1].tool
    ways = (
        (c.tool, c.writes and c.effect is Effect.APPLIED, c.error == RESTARTED, bool(c.symptoms))
        for c in hits
    )
    return _verdict(trial), tuple(dict.fromkeys(ways))
