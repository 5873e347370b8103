"""Checking a run's agent, scenario and faults, before any trial is paid for."""

import contextvars
import inspect
import itertools
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from chaos.core import checks
from chaos.core.clock import Clock
from chaos.core.fault import Fault, ModelFault, RepoFault, ToolFault, targets
from chaos.core.scenario import Scenario
from chaos.core.stage import Stage
from chaos.core.tier import parse_tier
from chaos.core.tool import Tool
from chaos.core.trajectory import Rules
from chaos.engine.host import Host
from chaos.engine.injection import Aim
from chaos.engine.path import ESCALATE
from chaos.engine.play import Plan
from chaos.engine.world_stage import WorldStage
from chaos.repo.scenario import RepoScenario

if TYPE_CHECKING:
    from chaos.engine.loop import Loop

OpenStage = Callable[[int, Clock, bool], Stage]


def make_plan(
    agent: Callable[..., Any],
    scenario: Scenario | RepoScenario,
    faults: Sequence[Fault],
    *,
    host: Host,
    context: contextvars.Context,
    loop: "Loop | None",
    cleanup: ExitStack,
) -> Plan:
    check_faults(faults, in_repo=isinstance(scenario, RepoScenario))
    if isinstance(scenario, Scenario):
        tools: Mapping[str, Tool] = scenario.world._chaos_tools
    else:
        from chaos.repo.tools import TOOLS

        tools = TOOLS
    for tool in (*tools.values(), ESCALATE):
        tool.parameters  # noqa: B018  A bad annotation must fail here, and not in the agent.
    aims = [
        Aim(index, fault, targets(fault, tools), repr(fault))
        for index, fault in enumerate(faults)
        if isinstance(fault, ToolFault)
    ]
    world = scenario if isinstance(scenario, Scenario) else None
    return Plan(
        agent=agent,
        open_stage=_worlds(world) if world else _repos(scenario, faults, host),
        aims=aims,
        rules=Rules(
            *scenario.attempts,
            seconds=scenario.budget.seconds,
            tier=parse_tier(world.tier) if world else None,
            reads=tuple(name for name, tool in tools.items() if world and not tool.writes),
        ),
        budget=scenario.budget,
        claims=world.claims if world else None,
        handover_tools=world.handover_tools if world else (),
        context=context,
        loop=loop,
        cleanup=cleanup,
    )


def check_agent_and_scenario(agent: object, scenario: object) -> None:
    if isinstance(agent, Scenario | RepoScenario):
        raise TypeError("The agent comes first: chaos.run(agent, scenario, *faults).")
    checks.function("The agent", agent, "env", allow_async=True)
    if inspect.isgeneratorfunction(agent) or inspect.isasyncgenfunction(agent):
        raise TypeError("The agent must return its answer. A generator would never be run.")
    if not isinstance(scenario, Scenario | RepoScenario):
        raise TypeError(f"Expected a chaos.Scenario or a chaos.RepoScenario, not {scenario!r}.")
    if scenario.budget.tokens is not None or scenario.budget.dollars is not None:
        raise ValueError(
            "A budget of tokens or dollars cannot be enforced, as this run does not see the "
            "agent's model calls. Limit steps and seconds instead."
        )


def check_faults(faults: Sequence[object], *, in_repo: bool) -> None:
    for fault in faults:
        if isinstance(fault, type) and issubclass(fault, Fault):
            raise TypeError(f"Pass a fault, such as {fault.__name__}(...), not its class.")
        if isinstance(fault, list | tuple):
            raise TypeError("Pass faults one by one: chaos.run(agent, scenario, *faults).")
        if isinstance(fault, ModelFault):
            raise ValueError(f"{fault!r} cannot fire, as this run does not see any model calls.")
        if not isinstance(fault, ToolFault | RepoFault):
            raise TypeError(f"Expected a fault, such as faults.SilentNoop(...), not {fault!r}.")
        if isinstance(fault, RepoFault) and not in_repo:
            raise ValueError(f"{fault!r} breaks a repo, so it needs a chaos.RepoScenario.")


def _worlds(scenario: Scenario) -> OpenStage:
    opened = itertools.count()
    return lambda seed, clock, _: WorldStage(scenario, seed, clock, vet=not next(opened))


def _repos(scenario: Any, faults: Sequence[Fault], host: Host) -> OpenStage:
    from chaos.repo.project import prepare
    from chaos.repo.stage import RepoStage
    from chaos.repo.survey import survey

    project = prepare(scenario, host.sandbox, host.progress)
    found = survey(project, scenario, faults)
    return lambda seed, clock, faulted: RepoStage(scenario, found, faulted=faulted)
