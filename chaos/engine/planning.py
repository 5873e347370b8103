"""Checking a run's agent, scenario and faults, before any trial is paid for."""

import contextvars
import fnmatch
import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from chaos.backends.inferred import InferredBackend
from chaos.backends.world import WorldBackend
from chaos.backends.world_factory import WorldFactory
from chaos.core import validation
from chaos.core.calls import Backend, TrialStart
from chaos.core.external_state import ExternalState
from chaos.core.fault import Fault, ModelFault, RepoFault, ToolFault, check_aim, check_route_aim
from chaos.core.guard import Fix, Guard, GuardToolInfo
from chaos.core.same_as_twin import SameAsTwin
from chaos.core.scenario import Scenario
from chaos.core.signals import TerminatedExit, sigterm_raises
from chaos.core.tool import RESERVED_TOOLS, Tool
from chaos.core.trajectory import Rules, parse_tier
from chaos.engine.agent_time import patched_time
from chaos.engine.builtin_tools import ESCALATE
from chaos.engine.injection import TargetedFault
from chaos.engine.parallel_calls import patched_pools
from chaos.engine.play import Plan
from chaos.engine.run_hooks import RunHooks
from chaos.fixes import ApprovalGate, Nudge
from chaos.repo.scenario import RepoScenario

if TYPE_CHECKING:
    from chaos.engine.loop import EventLoop
    from chaos.engine.options import Options

OpenStage = Callable[[TrialStart], Backend]


class Plays(NamedTuple):
    """How many trials and twins a run has."""

    total: int
    at_once: int


def make_plan(
    agent: Callable[..., Any],
    scenario: Scenario | RepoScenario,
    faults: Sequence[Fault],
    *,
    options: "Options",
    plays: Plays,
    context: contextvars.Context,
    loop: "EventLoop | None",
    cleanup: ExitStack,
) -> Plan:
    """What the trials need for as long as they run lasts until `cleanup` closes."""
    model, host = options.setting, options.host
    world = scenario if isinstance(scenario, Scenario) else None
    outside = external_state_of(scenario)
    tools = tools_of(scenario)
    aims, model_faults = aim(scenario, faults)
    cleanup.enter_context(sigterm_raises(TerminatedExit))
    if model:
        cleanup.enter_context(model.running(options.seed, host))
    if outside:
        cleanup.enter_context(outside.running())
    open_stage = _worlds(world) if world else _repos(scenario, faults, host, plays, cleanup)
    cleanup.enter_context(patched_time)
    cleanup.enter_context(patched_pools)
    return Plan(
        agent=agent,
        open_stage=open_stage,
        faults=faults,
        aims=aims,
        model=model,
        model_faults=model_faults,
        twin_first=bool(model or outside or (world and isinstance(world.goal, SameAsTwin)))
        or any(each.fault.needs_twin for each in aims),
        rules=Rules(
            *scenario.attempts,
            seconds=scenario.budget.seconds,
            tier=parse_tier(world.tier) if world else None,
            reads=tuple(name for name, tool in tools.items() if world and not tool.writes),
            repeatable=(
                *(name for name, tool in tools.items() if tool.repeatable),
                *((*world.repeatable, *world.handover_tools) if world else ()),
            ),
            require_escalate=scenario.require_escalate,
            exposure_inferred=bool(outside and not outside.restore),
        ),
        budget=scenario.budget,
        claims=world.claims if world else None,
        handover_tools=world.handover_tools if world else (),
        context=context,
        loop=loop,
        cleanup=cleanup,
    )


def tools_of(scenario: Scenario | RepoScenario) -> Mapping[str, Tool]:
    if isinstance(scenario, Scenario):
        return scenario.world._chaos_tools
    from chaos.repo.tools import TOOLS

    return TOOLS


def aim(
    scenario: Scenario | RepoScenario, faults: Sequence[Fault]
) -> tuple[list[TargetedFault], list[tuple[int, ModelFault]]]:
    """The faults on tool calls and on model calls, each with its place in the run."""
    outside, tools = external_state_of(scenario), tools_of(scenario)
    proxied = outside is not None and outside.upstream is not None
    aims = [
        TargetedFault(index, fault, check_route_aim(fault) if proxied else check_aim(fault, tools))
        for index, fault in enumerate(faults)
        if isinstance(fault, ToolFault)
    ]
    return aims, [(i, fault) for i, fault in enumerate(faults) if isinstance(fault, ModelFault)]


def check_tools(scenario: Scenario | RepoScenario, faults: Sequence[Fault]) -> None:
    """And that each fault has one to hit."""
    for tool in (*tools_of(scenario).values(), ESCALATE):
        tool.parameters  # noqa: B018  A bad annotation must fail here, and not in the agent.
    aim(scenario, faults)


def external_state_of(scenario: Scenario | RepoScenario) -> ExternalState | None:
    return scenario.world._chaos_external if isinstance(scenario, Scenario) else None


def check_agent(agent: object) -> None:
    validation.function("The agent", agent, "env", allow_async=True)
    if inspect.isgeneratorfunction(agent) or inspect.isasyncgenfunction(agent):
        raise TypeError("The agent must return its answer. A generator would never be run.")


def check_agent_and_scenario(agent: object, scenario: object) -> None:
    if isinstance(agent, Scenario | RepoScenario):
        raise TypeError("The agent comes first: chaos.run(agent, scenario, *faults).")
    check_agent(agent)
    if not isinstance(scenario, Scenario | RepoScenario):
        raise TypeError(f"Expected a chaos.Scenario or a chaos.RepoScenario, not {scenario!r}.")


def check_needs_model(scenario: Scenario | RepoScenario, faults: Sequence[Fault]) -> None:
    """For a run with no `model=`."""
    cure = "Pass chaos.run model=, as the provider's base URL or a scripted model."
    if scenario.budget._needs_the_model:
        raise ValueError(f"A budget of tokens or dollars cannot be enforced unseen. {cure}")
    for fault in faults:
        if isinstance(fault, ModelFault):
            raise ValueError(f"{fault!r} cannot fire, as no model call is seen. {cure}")


def check_twins(
    scenario: Scenario | RepoScenario, faults: Sequence[Fault], *, twins: bool, trials: int | None
) -> None:
    """`trials` is None where the user cannot ask for one alone."""
    outside = external_state_of(scenario)
    if isinstance(scenario, Scenario) and isinstance(scenario.goal, SameAsTwin):
        if outside and not outside.snapshot:
            raise ValueError("same_as_twin compares states, so the world needs snapshot=.")
        if not twins:
            raise ValueError("same_as_twin needs twins, which are run only beside a fault.")
    if outside is None or outside.restore:
        return
    if outside.reset is None and (twins or trials != 1):
        or_once = "; or pass twins=False and trials=1" if trials else ""
        raise ValueError(
            "Twins and repeated trials make real writes, and this world has no way to undo them. "
            f"Give it reset=, or snapshot= and restore={or_once}."
        )
    for fault in faults:
        pretends = getattr(fault, "needs", None) in ("undoable", "queue")
        if pretends and not twins and getattr(fault, "reply", None) is None:
            raise ValueError(
                f"{fault!r} needs a believable reply, and this world cannot be restored. Run it "
                "with twins, give the world snapshot= and restore=, or give SilentNoop reply=."
            )


def check_faults(faults: Sequence[object], *, in_repo: bool) -> None:
    for fault in faults:
        if isinstance(fault, type) and issubclass(fault, Fault):
            raise TypeError(f"Pass a fault, such as {fault.__name__}(...), not its class.")
        if isinstance(fault, list | tuple):
            raise TypeError("Pass faults one by one: chaos.run(agent, scenario, *faults).")
        if isinstance(fault, Fix):
            raise TypeError(f"{fault!r} is a fix, and not a fault. Pass it as fixes=[...].")
        if not isinstance(fault, ToolFault | ModelFault | RepoFault):
            raise TypeError(f"Expected a fault, such as faults.SilentNoop(...), not {fault!r}.")
        if isinstance(fault, RepoFault) and not in_repo:
            raise ValueError(f"{fault!r} breaks a repo, so it needs a chaos.RepoScenario.")


def check_fixes(fixes: Sequence[Fix], scenario: Scenario | RepoScenario) -> None:
    if not isinstance(fixes, list | tuple):
        raise TypeError(f"fixes must be a list, such as [chaos.fixes.GO_BACK], not {fixes!r}.")
    for place, fix in enumerate(fixes):
        if isinstance(fix, type) and issubclass(fix, Fix):
            raise TypeError(f"Pass a fix, such as {fix.__name__}(...), not its class.")
        if isinstance(fix, str):
            raise TypeError(f"To send {fix!r:.80} to the agent, wrap it in chaos.fixes.Nudge.")
        if isinstance(fix, list | tuple):
            raise TypeError("fixes must be one flat list. Unpack the inner one with *.")
        if not isinstance(fix, Nudge | Guard):
            raise TypeError(f"Expected a Nudge or a Guard from chaos.fixes, not {fix!r}.")
        if fix in fixes[:place]:
            raise ValueError(f"{fix!r} is in fixes twice. Keep one.")
    taken = {*tools_of(scenario), *RESERVED_TOOLS}
    for guard in (fix for fix in fixes if isinstance(fix, Guard)):
        _check_guard(guard, scenario)
        for tool in guard._own_tools():
            tool.parameters  # noqa: B018  A bad annotation must fail here, and not in the agent.
            if tool.name in taken:
                raise ValueError(f"{guard!r} adds the tool {tool.name}, and there is one already.")
            taken.add(tool.name)


def _check_guard(guard: Guard, scenario: Scenario | RepoScenario) -> None:
    kind, tools, outside = type(guard), tools_of(scenario), external_state_of(scenario)
    if kind.handle is Guard.handle and kind.review is Guard.review and not guard._own_tools():
        raise TypeError(f"{kind.__name__} must define handle(self, call).")
    for method in (guard.handle, guard.review):
        if inspect.iscoroutinefunction(method) or inspect.isasyncgenfunction(method):
            raise TypeError(
                f"{kind.__name__}.{method.__name__} must not be async. It yields actions, and so "
                "serves async agents too."
            )
    if outside is None or outside.upstream is None:
        for name in validation.texts("tools", guard.tools):
            if name not in tools and not fnmatch.filter(tools, name):
                raise ValueError(
                    f"{guard!r} names {name!r}, but there is no such tool. "
                    + validation.nearest(name, tools)
                )
    elif guard._own_tools():
        raise ValueError(f"{guard!r} adds a tool, which a real HTTP server has no route for.")
    asks = isinstance(guard, ApprovalGate) and guard.approve is None
    if asks and getattr(scenario, "user", None) is None:
        raise ValueError(f"{guard!r} has nobody to ask. Give it approve=, or the scenario user=.")
    declared = {name: GuardToolInfo(tool) for name, tool in tools.items()}
    guard.check(declared, in_repo=isinstance(scenario, RepoScenario))


def _worlds(scenario: Scenario) -> OpenStage:
    worlds = WorldFactory(scenario)
    outside = external_state_of(scenario)
    kind = InferredBackend if outside and not outside.restore else WorldBackend
    return partial(kind, worlds)


def _repos(
    scenario: Any, faults: Sequence[Fault], host: RunHooks, plays: Plays, cleanup: ExitStack
) -> OpenStage:
    from chaos.repo.backend import RepoBackend
    from chaos.repo.preflight import survey
    from chaos.repo.project import prepare
    from chaos.sandbox.pool import SandboxPool

    project = prepare(scenario, host.sandbox, host.progress)
    # Each play has one sandbox to work in, and one to be graded in.
    pool = SandboxPool(project.backend, expected=2 * plays.total, ahead=plays.at_once + 1)
    cleanup.enter_context(closing(pool))
    found = survey(project, scenario, faults)
    return lambda opening: RepoBackend(scenario, found, pool, opening)
