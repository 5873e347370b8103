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
from chaos.core.guard import Fix
from chaos.core.scenario import Budget, Scenario
from chaos.engine import config_checks
from chaos.engine.injection import TargetedFault
from chaos.engine.run_hooks import RunHooks, current_hooks
from chaos.engine.scenario_adapters import ScenarioAdapter, adapt
from chaos.repo.scenario import RepoScenario

if TYPE_CHECKING:
    from chaos.engine.model_config import ModelConfig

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
        config_checks.check_tools(adapter, faults)
        validation.whole("concurrency", concurrency, least=1)
        if seed is not None:
            validation.whole("seed", seed)
        model = hooks.model if model is None else model
        if debrief and model is None:
            raise ValueError("debrief=True needs a model to ask. Pass model=.")
        model_config = _model_config(hooks, model, record, replay)
        if model_config is None:
            config_checks.check_needs_no_model(scenario.budget, faults)
        if seed is None:
            seed = model_config.choose_seed(hooks.seed()) if model_config else hooks.seed()
        return cls(
            agent=agent,
            scenario=adapter,
            budget=scenario.budget,
            faults=tuple(faults),
            fixes=tuple(fixes),
            seed=seed,
            # Trials cannot share the user's own state.
            concurrency=1 if adapter.external else hooks.concurrency or concurrency,
            model=model_config,
            debrief=debrief,
            hooks=hooks,
            context=contextvars.copy_context(),
        )

    @functools.cached_property
    def targets(self) -> list[TargetedFault]:
        return self.scenario.target(self.faults)

    @property
    def agent_name(self) -> str:
        agent = self.agent
        while isinstance(agent, functools.partial):
            agent = agent.func
        return str(getattr(agent, "__name__", type(agent).__name__))


def _model_config(
    hooks: RunHooks, model: Model | None, record: File | None, replay: File | None
) -> "ModelConfig | None":
    if model is not None and not (record or replay):
        record, replay = hooks.recordings()
    if model is None and not (record or replay):
        return None
    from chaos.engine.model_config import ModelConfig

    files = Path(record) if record else None, Path(replay) if replay else None
    return ModelConfig(model, *files, hooks.meter)
