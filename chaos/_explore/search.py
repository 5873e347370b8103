"""The search itself: the likeliest plan first, at any depth."""

import heapq
import itertools
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from chaos._explore import http_routes
from chaos._explore.fairness import IDLE, FairnessCheck
from chaos._explore.fault_kinds import FaultKind
from chaos._explore.fault_sites import FaultSite, first_sites, recovery_sites
from chaos._explore.shrinking import FailureSet, Faults, FoundFailure
from chaos.backends.inferred import NoBelievableReply
from chaos.core.fault import ModelFault, ToolFault
from chaos.core.guard import Fix
from chaos.core.scenario import Scenario
from chaos.core.trajectory import Step
from chaos.engine.planning import external_state_of, tools_of
from chaos.engine.play import Past
from chaos.engine.rig import Order, Played, Rig
from chaos.repo.scenario import RepoScenario
from chaos.scoring.trial import Trial

if TYPE_CHECKING:
    from chaos.llm.cassette import Exchange

# In places of the order of kinds, how much later each of these is tried.
_SIDE_WRITE, _READ, _MODEL, _DEEPER = 3, 2, 6, 2
_REPORT_EVERY = 5.0
NO_REPLY = "the world cannot be restored, and the clean run has no reply to give for that write"


@dataclass(frozen=True, order=True)
class FaultPlan:
    cost: int
    number: int
    faults: Faults = field(compare=False)
    kind: FaultKind = field(compare=False)
    site: FaultSite = field(compare=False)
    parent: Played = field(compare=False)


@dataclass
class FaultSearch:
    rig: Rig
    scenario: Scenario | RepoScenario
    kinds: Sequence[FaultKind]
    clean: Played
    depth: int
    confirmations: int
    most: float
    trials_run: int
    progress: Any
    fixes: Sequence[Fix]
    debrief: bool

    def __post_init__(self) -> None:
        self.failures = FailureSet(self._try)
        self.skipped: list[tuple[Faults, str]] = []
        self.tried: dict[str, tuple[Faults, Trial]] = {}
        self.waiting: list[FaultPlan] = []
        self._answers: dict[str, Exchange] = {}
        self._numbers = itertools.count()
        self._expanded: set[object] = set()
        self._tools = tools_of(self.scenario)
        outside = external_state_of(self.scenario)
        self._routed = bool(outside and outside.upstream)
        self._twin = self.clean.trial._trajectory
        self._fairness = FairnessCheck(self.rig, self.scenario, self._twin)
        self._reported = time.monotonic()

    def run(self) -> None:
        self._offer((), 0, self.clean, first_sites(self.clean.trial))
        while batch := list(
            itertools.islice(self._fair_plans(), min(self.rig.concurrency, self._room))
        ):
            orders = [self._order(plan.faults, plan.parent) for plan in batch]
            try:
                for plan, played in zip(batch, self._play(orders), strict=True):
                    self._take_in(plan, played)
            except NoBelievableReply:  # Such a world's batches are of one plan.
                self.skipped += ((plan.faults, NO_REPLY) for plan in batch)
            if time.monotonic() - self._reported > _REPORT_EVERY:
                self._reported = time.monotonic()
                self.progress(
                    f"explore: {self.trials_run} trials run, {len(self.waiting)} plans waiting, "
                    f"{len(self.failures)} failures"
                )

    def confirm(self, failure: FoundFailure) -> list[Trial]:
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
        # Faults that look alike to the model lead to the same requests, which are paid for once.
        own = parent.exchanges if parent else ()
        asked = {each.request for each in own}
        others = [each for key, each in self._answers.items() if parent and key not in asked]
        past = Past(self._twin, [*own, *others])
        changes = {"fixes": self.fixes, "debrief": self.debrief and parent is not None}
        return Order(f"{faults}{suffix}", self._twin.seed, faults, past, changes=changes)

    def _play(self, orders: Sequence[Order]) -> list[Played]:
        self.trials_run += len(orders)
        played = self.rig.play(orders)
        for exchange in (each for trial in played for each in trial.exchanges):
            if exchange.status == 200:
                self._answers.setdefault(exchange.request, exchange)
        return played

    def _offer(self, faults: Faults, cost: int, parent: Played, sites: Sequence[FaultSite]) -> None:
        for site in sites:
            step = site.step
            if not (site.in_model or self._routed or step.tool in self._tools):
                continue  # A guard's own tool, or what a program did in the sandbox.
            tool = self._tools.get(step.tool) or http_routes.tool_of(step)
            routed = self._routed and not site.in_model
            route = http_routes.route_of(step, parent.trial.steps) if routed else ""
            delay = cost + self._delay(site, first=not faults)
            for kind in self.kinds:
                in_model = isinstance(kind.template, ModelFault)
                if routed and http_routes.suits(kind, tool):
                    on = http_routes.calls_hit(kind.at(route, 1), parent.trial.steps[: step.number])
                    plan = (*faults, kind.at(route, on))
                elif not routed and (in_model if site.in_model else kind.suits(tool, self._tools)):
                    plan = (*faults, kind.at(step.tool, site.on))
                else:
                    continue
                if site.like:
                    self.skipped.append((plan, f"it is like {site.like}"))
                elif faults and kind.name == "Slow" and not kind.chosen:
                    self.skipped.append(
                        (plan, "its wait is real, so it is tried only as the first")
                    )
                elif why := kind.unavoidable(self._tools):
                    self.skipped.append((plan, why))
                else:
                    waiting = FaultPlan(
                        delay + kind.rank, next(self._numbers), plan, kind, site, parent
                    )
                    heapq.heappush(self.waiting, waiting)

    def _delay(self, site: FaultSite, *, first: bool) -> int:
        if site.in_model:
            return _MODEL
        if not first:
            return _DEEPER
        if not site.step.writes:
            return _READ + _SIDE_WRITE
        if site.like or not site.step.changes:
            return _SIDE_WRITE
        return _SIDE_WRITE * (not self._fairness.goal_needs(site.step))

    def _fair_plans(self) -> Iterator[FaultPlan]:
        while self.waiting:
            plan = heapq.heappop(self.waiting)
            if why := self._why_not(plan):
                self.skipped.append((plan.faults, why))
            else:
                yield plan

    def _why_not(self, plan: FaultPlan) -> str:
        alone = self.tried.get(repr(plan.faults[-1:]))
        if len(plan.faults) > 1 and alone and not alone[1].ok:
            return "its last fault breaks the agent by itself"
        return self._fairness.why_not(plan.faults, plan.kind, plan.site, plan.parent.trial)

    def _take_in(self, plan: FaultPlan, played: Played) -> None:
        trial, last = played.trial, len(plan.faults) - 1
        calls = trial.turns if plan.site.in_model else trial.steps
        if not any(last in call.faults for call in calls):
            made = self._reached(plan, calls)
            why = IDLE if made else "the agent did not make that call this time"
            self.skipped.append((plan.faults, why))
            return
        if why := self._fairness.excuse(
            plan.faults, plan.kind, plan.site, plan.parent.trial, trial
        ):
            self.skipped.append((plan.faults, why))
            return
        self.tried[repr(plan.faults)] = plan.faults, trial
        if not trial.ok:
            self.failures.note(plan.faults, trial, self.trials_run)
        elif len(plan.faults) < self.depth and (path := _path(trial)) not in self._expanded:
            self._expanded.add(path)
            self._offer(
                plan.faults, plan.cost, played, recovery_sites(trial, plan.parent.trial, last)
            )

    def _reached(self, plan: FaultPlan, calls: Sequence[Step]) -> bool:
        fault = plan.faults[-1]
        if self._routed and isinstance(fault, ToolFault):
            return http_routes.calls_hit(fault, calls) >= fault.on
        return sum(call.tool == plan.site.step.tool for call in calls) >= plan.site.on

    def _try(self, faults: Faults) -> Trial | None:
        """None if it has not been tried, and there is no room to."""
        if repr(faults) not in self.tried and self._room:
            with suppress(NoBelievableReply):
                (played,) = self._play([self._order(faults, self.clean)])
                self.tried[repr(faults)] = faults, played.trial
        return self.tried.get(repr(faults), (None, None))[1]


def _path(trial: Trial) -> object:
    """Equal for trials in which the agent heard the same kind of thing, and did the same."""
    calls = (*trial.steps, *trial.turns)
    return tuple(
        (c.tool, c.operation, c.effect, c.error and c.error.status, bool(c.faults)) for c in calls
    )
