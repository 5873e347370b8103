"""`RunConfig`: the checked options of `run`, `gate`, `explore` and `rescue`."""

import contextvars
import functools
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from chaos.core import validation
from chaos.core.fault import Fault
from chaos.core.guard import Fix, Guard
from chaos.core.scenario import Budget, Scenario
from chaos.core.simulated_user import SimulatedUser
from chaos.core.trajectory import Setup
from chaos.engine import config_checks
from chaos.engine.command import Command
from chaos.engine.deployed import DeployedAgent
from chaos.engine.fault_targets import TargetedFault
from chaos.engine.preset import Preset, check_preset
from chaos.engine.run_hooks import RunHooks, current_hooks
from chaos.engine.scenario_adapters import ScenarioAdapter, adapt
from chaos.repo.scenario import RepoScenario
from chaos.report.failure_messages import NEVER_ASKED, NEVER_CALLED
from chaos.report.spend_records import SpendRecord
from chaos.report.trial_recorder import RunLog
from chaos.scoring.metric import Inconclusive
from chaos.scoring.result import Result
from chaos.scoring.run_summary import find_doubt
from chaos.scoring.trial import Trial

if TYPE_CHECKING:
    from chaos.engine.model_config import ModelConfig
    from chaos.llm.spend_cap import Meter

Model = str | Callable[[Any], Any]
File = str | os.PathLike[str]


@dataclass(frozen=True, kw_only=True)
class RunConfig:
    """A call's arguments, combined with the options of pytest or the command line.

    Attributes:
        faults: Those of every trial, or for a search, all that it may plant in a repo.
        model: None if no model call is to be intercepted.
        hooks: Whatever surrounds the run.
        context: The caller's context variables, of which each trial's agent gets a copy.
        must_be_asked: The run's meter, if a run that it sees no call of is inconclusive.
        is_uncalled: Whether the agent is a deployed service that has made no call in this run.
    """

    agent: Callable[..., Any]
    scenario: ScenarioAdapter
    budget: Budget
    faults: tuple[Fault, ...]
    fixes: tuple[Fix, ...]
    seed: int
    concurrency: int
    model: "ModelConfig | None"
    debrief: bool
    hooks: RunHooks
    context: contextvars.Context
    must_be_asked: "Meter | None" = None
    is_uncalled: Callable[[], bool] = bool

    @classmethod
    def create(
        cls,
        agent: Callable[..., Any],
        scenario: Scenario | RepoScenario,
        faults: Sequence[Fault],
        *,
        seed: int | None,
        concurrency: int,
        model: Model | None,
        record: File | None,
        replay: File | None,
        fixes: Sequence[Fix],
        debrief: bool = False,
    ) -> Self:
        config_checks.check_agent_and_scenario(agent, scenario)
        adapter, hooks = adapt(scenario), current_hooks()
        config_checks.check_faults(faults, in_repo=adapter.is_repo)
        config_checks.check_fixes(fixes, adapter)
        may_have_model = bool(model or hooks.model or replay or hooks.replays)
        if adapter.is_repo and isinstance(agent, Command) and not agent.on_host:
            adapter.program_is_inside = may_have_model
        config_checks.check_tools(adapter, faults)
        config_checks.check_messages_come(faults, adapter)
        validation.whole("concurrency", concurrency, least=1)
        if seed is not None:
            validation.whole("seed", seed)
        names_model = model is not None
        model = hooks.model if model is None else model
        if debrief and model is None:
            raise ValueError("debrief=True needs a model to ask. Pass model=.")

        def report(cost: SpendRecord) -> None:
            hooks.recorder.charge(config.agent_name, config.seed, cost)

        budget = scenario.budget
        model_config, meter, offline = _model_config(
            hooks, model, record, replay, budget, report, adapter.simulated_user
        )
        has_model = model_config is not None and model_config.has_source
        check_preset(agent, is_repo=adapter.is_repo, has_model=has_model or hooks.replays)
        if isinstance(agent, Preset):
            adapter.program = agent.package
        if not has_model:
            config_checks.check_needs_no_model(faults)
        if not (has_model or may_have_model):
            config_checks.check_has_tools_to_serve(adapter)
        if model_config and (offline or hooks.meter or budget._needs_the_model or not model):
            config_checks.check_program_is_counted(
                agent, adapter, has_model=has_model or hooks.replays
            )
        must_be_asked = offline
        if meter and meter.cap and isinstance(model, str) and not offline:
            meter.expects_a_call = config_checks.may_spend_unseen(agent, adapter)
            # --chaos-model is also given to the agents that need none.
            must_be_asked = meter.expects_a_call or (names_model and not isinstance(agent, Command))
        if seed is None:
            seed = model_config.choose_seed(hooks.seed()) if model_config else hooks.seed()
        # Trials cannot share the user's own state, or a service's addresses.
        one_at_a_time = adapter.external or isinstance(agent, DeployedAgent)
        config = cls(
            agent=agent,
            scenario=adapter,
            budget=scenario.budget,
            faults=tuple(faults),
            fixes=tuple(fixes),
            seed=seed,
            concurrency=1 if one_at_a_time else hooks.concurrency or concurrency,
            model=model_config,
            debrief=debrief or (hooks.debrief and model is not None),
            hooks=hooks,
            context=contextvars.copy_context(),
            must_be_asked=meter if must_be_asked else None,
            is_uncalled=agent._watch() if isinstance(agent, DeployedAgent) else bool,
        )
        return config

    def doubt(self, result: Result, min_share: float, log: RunLog) -> str:
        """Return why a run is inconclusive, or "". The report is told what its rows cannot show."""
        if self.is_uncalled():
            log.uncalled()
            return "uncalled"
        doubt = find_doubt(result, min_share)
        # Some of the trials may have run in other processes.
        if not self._is_unasked or any(
            t.turns or self._user_was_enough(t) for t in (*result.trials, *result.twins.trials)
        ):
            return doubt
        log.unasked()
        return doubt if doubt == "twins" else "unasked"

    def check_asked(self) -> None:
        if self.is_uncalled():
            raise Inconclusive(NEVER_CALLED)
        if self._is_unasked:
            raise Inconclusive(NEVER_ASKED)

    def _user_was_enough(self, trial: Trial) -> bool:
        """Whether a simulated user was asked, in a run with no model meant for the agent alone."""
        return trial.user_tokens is not None and not (self.model and self.model.is_for_the_agent)

    @property
    def _is_unasked(self) -> bool:
        return self.must_be_asked is not None and not self.must_be_asked.asked

    @functools.cached_property
    def targets(self) -> list[TargetedFault]:
        return self.scenario.target(self.faults)

    @functools.cached_property
    def guards(self) -> list[Guard]:
        return [fix for fix in self.fixes if isinstance(fix, Guard)]

    @functools.cached_property
    def trial_setup(self) -> Setup:
        """Shared by the trials that made no model call, as `twin_setup` is by such twins."""
        return Setup(self.faults, model=self.model and self.model.given)

    @functools.cached_property
    def twin_setup(self) -> Setup:
        return Setup(model=self.model and self.model.given)

    @property
    def agent_name(self) -> str:
        agent = self.agent
        while isinstance(agent, functools.partial):
            agent = agent.func
        return str(getattr(agent, "__name__", type(agent).__name__))


def _model_config(
    hooks: RunHooks,
    model: Model | None,
    record: File | None,
    replay: File | None,
    budget: Budget,
    report: Callable[[SpendRecord], None],
    user: SimulatedUser | None,
) -> "tuple[ModelConfig | None, Meter | None, bool]":
    """Return what answers model calls, what counts them, and whether there must be one."""
    has_own = model is not None or record or replay or user
    if not (has_own or hooks.meter or hooks.replays or budget._needs_the_model):
        return None, None, False
    from chaos.engine.model_config import ModelConfig
    from chaos.llm.spend_cap import Meter

    meter = Meter(hooks.meter, report)
    if not has_own:
        # This run may call no model at all, and then it has no recording.
        unclaimed = hooks.unclaimed_recording(lambda: meter.asked)
        return ModelConfig(None, None, unclaimed, meter, may_be_missing=True), meter, False
    if not (record or replay):
        record, replay = hooks.recordings()
    files = Path(record) if record else None, Path(replay) if replay else None
    return (
        ModelConfig(model, *files, meter, user=user),
        meter,
        callable(model) or bool(replay and not record),
    )
