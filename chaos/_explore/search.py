"""The best-first search over plans of faults."""

import heapq
import itertools
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from chaos._explore import http_routes, program_tools
from chaos._explore.fairness import NO_EFFECT, FairnessCheck
from chaos._explore.fault_kinds import FaultKind
from chaos._explore.fault_sites import FaultSite, initial_sites, recovery_sites
from chaos._explore.shrinking import FailureSet, Faults, FoundFailure
from chaos.backends.twin_calls import NoBelievableReply
from chaos.core.fault import Fault, ModelFault, ToolFault
from chaos.core.trajectory import Step, walk_steps
from chaos.engine.runner import Runner
from chaos.engine.trial_execution import TrialSpec, exchanges_of
from chaos.scoring.trial import Trial

if TYPE_CHECKING:
    from chaos.llm.cassette import Exchange

# Added to a kind's rank to give a plan's cost. The cheapest plan is tried first.
_SIDE_WRITE_COST, _READ_COST, _MODEL_COST, _DEPTH_COST = 3, 2, 6, 2
NO_REPLY = "the world cannot be restored, and the clean run has no reply to give for that write"


@dataclass(frozen=True, order=True)
class FaultPlan:
    """A queued list of faults, whose last one is of `kind` and hits `site` in `parent`."""

    cost: int
    number: int
    faults: Faults = field(compare=False)
    kind: FaultKind = field(compare=False)
    site: FaultSite = field(compare=False)
    parent: Trial = field(compare=False)


@dataclass
class FaultSearch:
    runner: Runner
    kinds: Sequence[FaultKind]
    clean: Trial
    depth: int
    confirmations: int
    trial_limit: float
    trials_run: int

    def __post_init__(self) -> None:
        self.failures = FailureSet(self._run_cached)
        self.skipped: list[tuple[Faults, str]] = []
        self.tried: dict[str, tuple[Faults, Trial]] = {}
        self.waiting: list[FaultPlan] = []
        self._responses: dict[str, Exchange] = {}
        self._numbers = itertools.count()
        self._expanded: set[object] = set()
        self._tools = self.runner.config.scenario.tools
        self._uses_routes = self.runner.config.scenario.is_http_server
        self._twin = self.clean._trajectory
        self._fairness = FairnessCheck(self.runner, self._twin)

    def run(self) -> None:
        self._enqueue((), 0, self.clean, initial_sites(self.clean))
        while batch := list(
            itertools.islice(
                self._fair_plans(), min(self.runner.config.concurrency, self._trials_left)
            )
        ):
            self.runner.progress.waiting = min(len(self.waiting), self._trials_left - len(batch))
            specs = [self._spec(plan.faults, plan.parent) for plan in batch]
            try:
                for plan, trial in zip(batch, self._run_trials(specs), strict=True):
                    self._process_result(plan, trial)
            except NoBelievableReply:  # Such a world runs one plan per batch.
                self.skipped += ((plan.faults, NO_REPLY) for plan in batch)
        self.runner.progress.waiting = 0

    def first_plans(self) -> list[FaultPlan]:
        """Return the plans of one fault that `run` would try, and run none of them."""
        self._enqueue((), 0, self.clean, initial_sites(self.clean))
        return list(self._fair_plans())

    def confirm(self, failure: FoundFailure) -> list[Trial]:
        """Rerun a failure with the same seed, without reusing any model response."""
        times = range(int(min(self.confirmations, self.trial_limit - self.trials_run)))
        specs = [self._spec(failure.faults, None, f", again {n}") for n in times]
        return self._run_trials(specs)

    @property
    def _trials_left(self) -> int:
        """The trials left for searching, after reserving the reruns of each failure."""
        reserved = self.confirmations * len(self.failures)
        return int(max(min(self.trial_limit - self.trials_run - reserved, 2**30), 0))

    def _spec(self, faults: Faults, parent: Trial | None, suffix: str = "") -> TrialSpec:
        # Faults that look the same to the model cause the same requests, so reuse the responses.
        own = exchanges_of(parent._trajectory) if parent else ()
        asked = {each.request for each in own}
        others = [each for key, each in self._responses.items() if parent and key not in asked]
        config = self.runner.config
        return TrialSpec(
            f"{faults}{suffix}",
            replace(config, faults=faults, debrief=config.debrief and parent is not None),
            self._twin.seed,
            is_twin=not faults,
            twin=self._twin,
            exchanges=[*own, *others],
        )

    def _run_trials(self, specs: Sequence[TrialSpec]) -> list[Trial]:
        self.trials_run += len(specs)
        trials = self.runner.run(specs)
        for exchange in (each for trial in trials for each in exchanges_of(trial._trajectory)):
            if exchange.is_reply:
                self._responses.setdefault(exchange.request, exchange)
        return trials

    def _enqueue(
        self, faults: Faults, cost: int, parent: Trial, sites: Sequence[FaultSite]
    ) -> None:
        for site in sites:
            if not (aimed := list(self._faults_at(site, parent))):
                continue
            site_cost = cost + self._site_cost(site, first=not faults)
            for kind, fault in aimed:
                plan = (*faults, fault)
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

    def _faults_at(self, site: FaultSite, parent: Trial) -> Iterator[tuple[FaultKind, Fault]]:
        """Yield each kind that applies to a site, with the fault that is aimed at it."""
        step, scenario = site.step, self.runner.config.scenario
        if site.in_model:
            kinds = [kind for kind in self.kinds if isinstance(kind.template, ModelFault)]
            yield from ((kind, kind.at(step.tool, site.on)) for kind in kinds)
        elif scenario.program_is_inside and (step.in_agent or step.tool not in self._tools):
            for kind in self.kinds:
                if fault := program_tools.fault_at(kind, step, parent, self._tools):
                    yield kind, fault
        elif step.in_agent and not scenario.lists_agents_tool(step.tool):
            return
        elif tool := self._tools.get(step.tool):
            kinds = [kind for kind in self.kinds if kind.applies_to(tool, self._tools)]
            for kind in kinds:
                yield kind, kind.at(step.tool, site.on)
                for variant in kind.between_messages(step, parent._trajectory):
                    yield variant, variant.at(step.tool, site.on)
        elif self._uses_routes:
            route, tool = http_routes.route_of(step, parent.steps), http_routes.tool_of(step)
            for kind in (kind for kind in self.kinds if http_routes.applies_to(kind, tool)):
                on = http_routes.calls_hit(kind.at(route, 1), parent.steps, until=step)
                for each in (kind, *kind.between_messages(step, parent._trajectory)):
                    yield each, each.at(route, on)

    def _is_route(self, site: FaultSite) -> bool:
        return self._uses_routes and not (site.in_model or site.step.tool in self._tools)

    def _site_cost(self, site: FaultSite, *, first: bool) -> int:
        if site.in_model:
            return _MODEL_COST
        if not first:
            return _DEPTH_COST
        if not site.step.writes:
            return _READ_COST + _SIDE_WRITE_COST
        if site.is_inner and not site.duplicate_of:
            return 0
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
        return self._fairness.skip_reason(plan.faults, plan.kind, plan.site, plan.parent)

    def _process_result(self, plan: FaultPlan, trial: Trial) -> None:
        last = len(plan.faults) - 1
        calls = trial.turns if plan.site.in_model else trial.steps
        if not any(last in call.faults for call in calls):
            reached = self._reached(plan, calls)
            reason = NO_EFFECT if reached else "the agent did not make that call this time"
            self.skipped.append((plan.faults, reason))
            return
        if reason := self._fairness.unfair_reason(
            plan.faults, plan.kind, plan.site, plan.parent, trial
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
            self._enqueue(plan.faults, plan.cost, trial, recovery_sites(trial, plan.parent, last))

    def _reached(self, plan: FaultPlan, calls: Sequence[Step]) -> bool:
        fault = plan.faults[-1]
        if self._is_route(plan.site) and isinstance(fault, ToolFault):
            return http_routes.calls_hit(fault, calls) >= fault.on
        made = (call for call in walk_steps(calls) if not call.paused)
        return sum(call.tool == plan.site.step.tool for call in made) >= plan.site.on

    def _run_cached(self, faults: Faults) -> Trial | None:
        """Return the plan's trial, running it if needed, or None if it cannot be run."""
        if repr(faults) not in self.tried and self._trials_left:
            with suppress(NoBelievableReply):
                (trial,) = self._run_trials([self._spec(faults, self.clean)])
                self.tried[repr(faults)] = faults, trial
        return self.tried.get(repr(faults), (None, None))[1]


def _behaviour_key(trial: Trial) -> object:
    """Return a key that is equal for trials with the same calls and kinds of result."""
    calls = walk_steps((*trial.steps, *trial.turns))
    return tuple(
        (c.tool, c.operation, c.effect, c.error and c.error.status, bool(c.faults)) for c in calls
    )
