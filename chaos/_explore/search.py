"""The best-first search over plans of faults."""

import heapq
import itertools
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from chaos._explore import http_routes
from chaos._explore.fairness import NO_EFFECT, FairnessCheck
from chaos._explore.fault_kinds import FaultKind
from chaos._explore.fault_sites import FaultSite, initial_sites, recovery_sites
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

# Added to a kind's rank to give a plan's cost. The cheapest plan is tried first.
_SIDE_WRITE_COST, _READ_COST, _MODEL_COST, _DEPTH_COST = 3, 2, 6, 2
_PROGRESS_SECONDS = 5.0
NO_REPLY = "the world cannot be restored, and the clean run has no reply to give for that write"


@dataclass(frozen=True, order=True)
class FaultPlan:
    """A queued list of faults, whose last one is of `kind` and hits `site` in `parent`."""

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
    trial_limit: float
    trials_run: int
    progress: Any
    fixes: Sequence[Fix]
    debrief: bool

    def __post_init__(self) -> None:
        self.failures = FailureSet(self._run_cached)
        self.skipped: list[tuple[Faults, str]] = []
        self.tried: dict[str, tuple[Faults, Trial]] = {}
        self.waiting: list[FaultPlan] = []
        self._responses: dict[str, Exchange] = {}
        self._numbers = itertools.count()
        self._expanded: set[object] = set()
        self._tools = tools_of(self.scenario)
        external = external_state_of(self.scenario)
        self._uses_routes = bool(external and external.upstream)
        self._twin = self.clean.trial._trajectory
        self._fairness = FairnessCheck(self.rig, self.scenario, self._twin)
        self._reported = time.monotonic()

    def run(self) -> None:
        self._enqueue((), 0, self.clean, initial_sites(self.clean.trial))
        while batch := list(
            itertools.islice(self._fair_plans(), min(self.rig.concurrency, self._trials_left))
        ):
            orders = [self._order(plan.faults, plan.parent) for plan in batch]
            try:
                for plan, played in zip(batch, self._play(orders), strict=True):
                    self._process_result(plan, played)
            except NoBelievableReply:  # Such a world runs one plan per batch.
                self.skipped += ((plan.faults, NO_REPLY) for plan in batch)
            if time.monotonic() - self._reported > _PROGRESS_SECONDS:
                self._reported = time.monotonic()
                self.progress(
                    f"explore: {self.trials_run} trials run, {len(self.waiting)} plans waiting, "
                    f"{len(self.failures)} failures"
                )

    def confirm(self, failure: FoundFailure) -> list[Trial]:
        """Rerun a failure with the same seed, without reusing any model response."""
        times = range(int(min(self.confirmations, self.trial_limit - self.trials_run)))
        orders = [self._order(failure.faults, None, f", again {n}") for n in times]
        return [played.trial for played in self._play(orders)]

    @property
    def _trials_left(self) -> int:
        """The trials left for searching, after reserving the reruns of each failure."""
        reserved = self.confirmations * len(self.failures)
        return int(max(min(self.trial_limit - self.trials_run - reserved, 2**30), 0))

    def _order(self, faults: Faults, parent: Played | None, suffix: str = "") -> Order:
        # Faults that look the same to the model cause the same requests, so reuse the responses.
        own = parent.exchanges if parent else ()
        asked = {each.request for each in own}
        others = [each for key, each in self._responses.items() if parent and key not in asked]
        past = Past(self._twin, [*own, *others])
        changes = {"fixes": self.fixes, "debrief": self.debrief and parent is not None}
        return Order(f"{faults}{suffix}", self._twin.seed, faults, past, changes=changes)

    def _play(self, orders: Sequence[Order]) -> list[Played]:
        self.trials_run += len(orders)
        played = self.rig.play(orders)
        for exchange in (each for trial in played for each in trial.exchanges):
            if exchange.status == 200:
                self._responses.setdefault(exchange.request, exchange)
        return played

    def _enqueue(
        self, faults: Faults, cost: int, parent: Played, sites: Sequence[FaultSite]
    ) -> None:
        for site in sites:
            step = site.step
            if not (site.in_model or self._uses_routes or step.tool in self._tools):
                continue  # A tool that a guard added, or a program's action in the sandbox.
            tool = self._tools.get(step.tool) or http_routes.tool_of(step)
            routed = self._uses_routes and not site.in_model
            route = http_routes.route_of(step, parent.trial.steps) if routed else ""
            site_cost = cost + self._site_cost(site, first=not faults)
            for kind in self.kinds:
                in_model = isinstance(kind.template, ModelFault)
                if routed and http_routes.applies_to(kind, tool):
                    on = http_routes.calls_hit(kind.at(route, 1), parent.trial.steps[: step.number])
                    plan = (*faults, kind.at(route, on))
                elif not routed and (
                    in_model if site.in_model else kind.applies_to(tool, self._tools)
                ):
                    plan = (*faults, kind.at(step.tool, site.on))
                else:
                    continue
                if site.duplicate_of:
                    self.skipped.append((plan, f"it is like {site.duplicate_of}"))
                elif faults and kind.name == "Slow" and not kind.requested:
                    self.skipped.append(
                        (plan, "its wait is real, so it is tried only as the first")
                    )
                elif reason := kind.unavoidable_reason(self._tools):
                    self.skipped.append((plan, reason))
                else:
                    waiting = FaultPlan(
                        site_cost + kind.rank, next(self._numbers), plan, kind, site, parent
                    )
                    heapq.heappush(self.waiting, waiting)

    def _site_cost(self, site: FaultSite, *, first: bool) -> int:
        if site.in_model:
            return _MODEL_COST
        if not first:
            return _DEPTH_COST
        if not site.step.writes:
            return _READ_COST + _SIDE_WRITE_COST
        if site.duplicate_of or not site.step.changes:
            return _SIDE_WRITE_COST
        return _SIDE_WRITE_COST * (not self._fairness.goal_needs(site.step))

    def _fair_plans(self) -> Iterator[FaultPlan]:
        while self.waiting:
            plan = heapq.heappop(self.waiting)
            if reason := self._skip_reason(plan):
                self.skipped.append((plan.faults, reason))
            else:
                yield plan

    def _skip_reason(self, plan: FaultPlan) -> str:
        alone = self.tried.get(repr(plan.faults[-1:]))
        if len(plan.faults) > 1 and alone and not alone[1].ok:
            return "its last fault breaks the agent by itself"
        return self._fairness.skip_reason(plan.faults, plan.kind, plan.site, plan.parent.trial)

    def _process_result(self, plan: FaultPlan, played: Played) -> None:
        trial, last = played.trial, len(plan.faults) - 1
        calls = trial.turns if plan.site.in_model else trial.steps
        if not any(last in call.faults for call in calls):
            reached = self._reached(plan, calls)
            reason = NO_EFFECT if reached else "the agent did not make that call this time"
            self.skipped.append((plan.faults, reason))
            return
        if reason := self._fairness.unfair_reason(
            plan.faults, plan.kind, plan.site, plan.parent.trial, trial
        ):
            self.skipped.append((plan.faults, reason))
            return
        self.tried[repr(plan.faults)] = plan.faults, trial
        if not trial.ok:
            self.failures.add(plan.faults, trial, self.trials_run)
        elif (
            len(plan.faults) < self.depth and (path := _behaviour_key(trial)) not in self._expanded
        ):
            self._expanded.add(path)
            self._enqueue(
                plan.faults, plan.cost, played, recovery_sites(trial, plan.parent.trial, last)
            )

    def _reached(self, plan: FaultPlan, calls: Sequence[Step]) -> bool:
        fault = plan.faults[-1]
        if self._uses_routes and isinstance(fault, ToolFault):
            return http_routes.calls_hit(fault, calls) >= fault.on
        return sum(call.tool == plan.site.step.tool for call in calls) >= plan.site.on

    def _run_cached(self, faults: Faults) -> Trial | None:
        """Return the plan's trial, running it if needed, or None if it cannot be run."""
        if repr(faults) not in self.tried and self._trials_left:
            with suppress(NoBelievableReply):
                (played,) = self._play([self._order(faults, self.clean)])
                self.tried[repr(faults)] = faults, played.trial
        return self.tried.get(repr(faults), (None, None))[1]


def _behaviour_key(trial: Trial) -> object:
    """Return a key that is equal for trials with the same calls and kinds of result."""
    calls = (*trial.steps, *trial.turns)
    return tuple(
        (c.tool, c.operation, c.effect, c.error and c.error.status, bool(c.faults)) for c in calls
    )
