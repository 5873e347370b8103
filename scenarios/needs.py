"""The prerequisites of some scenarios. An agent that lacks one skips them as not applicable."""

from typing import Any

import chaos
from chaos.core.errors import ProgramMissing
from chaos.engine.command import Command
from chaos.engine.preset import Preset
from chaos.engine.run_hooks import current_hooks

from .billing_task import charge_once
from .shop_task import shared_scenario


class NotApplicable(Exception):
    pass


def model_for(agent: Any) -> Any:
    """Return the model for the model proxy, after checking that the agent calls the proxy."""
    model = current_hooks().model or getattr(agent, "scripted_model", None)
    if hasattr(agent, "scripted_model"):
        return model
    if model is None:
        raise NotApplicable(
            "These need the model proxy. Give the provider's base URL in --model, or to pytest in "
            "--chaos-model."
        )
    if not _try(agent, charge_once, model=model).turns:
        raise NotApplicable(
            "No model call came through the model proxy. Aim the agent's client at the provider "
            "that you named, or at env.model_url."
        )
    return model


def _try(agent: Any, scenario: Any, **options: Any) -> chaos.Trial:
    """Return one trial, even if the run is inconclusive because its model was never asked."""
    try:
        result = chaos.run(agent, scenario, **options)
    except chaos.Inconclusive as doubt:
        if doubt.result is None:
            raise
        result = doubt.result
    return result.trials[0]


def shop_for(agent: Any) -> chaos.RepoScenario:
    shop = shared_scenario()
    if isinstance(agent, Command) and not (agent.on_host or isinstance(agent, Preset)):
        hint = "With --on-host it runs outside, unisolated, and reaches the repo through its tools."
        try:
            trial = _try(agent, shop)
        except ProgramMissing:
            raise NotApplicable(
                "The program is not in the sandbox. Give the path of its file, which is copied in, "
                f"or install it by a RepoScenario's requirements= or image=. {hint}"
            ) from None
        if trial.outcome == "crashed" and not (trial.steps or trial.turns):
            last = str(trial.error).splitlines()[-1]
            if current_hooks().model is None:
                hint = f"It has no network there, and reaches a model only by --model. {hint}"
            raise NotApplicable(f"The program does not start in the sandbox ({last}). {hint}")
    return shop
