"""`explore` against faults that are injected at random."""

import random
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from typing import Any
from unittest.mock import patch

import chaos
from benchmarks.comparison import Comparison
from benchmarks.planted_bugs import ONE_FAULT, TWO_FAULTS, Shop, agent_with, take_an_order
from benchmarks.ten_steps import Model, loop, ten_steps
from chaos._explore.fault_kinds import catalogue, resolve_kinds
from chaos.engine.model_proxy import ModelProxy

_MOST_TRIALS = 1000
_NO_WAIT: dict[str, Any] = {"seconds": 0.001}


def measure(
    plans: int = 4000, bugs: tuple[str, ...] = (*ONE_FAULT, *TWO_FAULTS)
) -> Iterator[Comparison]:
    fair = _random_plans(plans)
    ours, theirs = [], []
    for bug in bugs:
        agent = agent_with(bug)
        found = chaos.explore(agent, take_an_order, depth=2, max_trials=_most(bug), seed=0)
        real = (each for each in found.findings if _passes(agent_with(None), each.faults))
        ours.append(min(each.found_at for each in real))
        # A plan that breaks the careful agent too has not found this bug, but costs its trial.
        theirs.append(plans / max(sum(not _passes(agent, plan) for plan in fair), 1))
        yield Comparison(
            f"Finding an agent that {bug}", ours[-1], "at random", theirs[-1], None, "trials"
        )
    yield Comparison(
        "Finding them all", sum(ours), "at random", sum(theirs), Fraction(1, 3), "trials"
    )
    yield model_calls()


def model_calls() -> Comparison:
    """Count a search's model calls, against all that it would make with no replay."""
    model = Model()
    with (
        patch.dict(catalogue(), Slow=replace(catalogue()["Slow"], **_NO_WAIT)),
        patch.object(ModelProxy, "_ask", autospec=True, side_effect=ModelProxy._ask) as needed,
    ):
        chaos.explore(loop, ten_steps, model=model, seed=0)
    ours, baseline = model.calls, needed.call_count
    what = "Model calls to explore a ten-step agent"
    return Comparison(what, ours, "each trial from the start", baseline, Fraction(1, 2), "calls")


def _most(bug: str) -> int:
    return _MOST_TRIALS // (5 if bug in ONE_FAULT else 2)


def _random_plans(count: int) -> list[list[Any]]:
    """Draw one or two faults that suit a tool, each at one of its calls or the one after."""
    draw, tools = random.Random(0), Shop._chaos_tools
    clean = chaos.run(agent_with(None), take_an_order, seed=0).trials[0]
    calls = Counter(step.tool for step in clean.steps)
    kinds = [
        kind
        for kind in resolve_kinds(None)
        if kind.name != "Slow" and not kind.unavoidable_reason(tools)
    ]
    faults = [
        kind.at(tool, on)
        for tool in calls
        for kind in kinds
        for on in range(1, calls[tool] + 2)
        if kind.applies_to(tools[tool], tools)
    ]
    plans = (draw.sample(faults, draw.randint(1, 2)) for _ in range(count))
    return [plan for plan in plans if _passes(agent_with(None), plan)]


def _passes(agent: Any, plan: list[Any]) -> bool:
    return chaos.run(agent, take_an_order, *plan, seed=0, twins=False, min_share=0).trials[0].ok
