"""Checks a run's agent, scenario, faults and fixes, before any trial is paid for."""

import fnmatch
import inspect
from collections.abc import Sequence

from chaos.core import validation
from chaos.core.fault import Fault, ModelFault, RepoFault, ToolFault
from chaos.core.guard import Fix, Guard, GuardToolInfo
from chaos.core.scenario import Scenario
from chaos.core.tool import RESERVED_TOOLS
from chaos.engine.command import Command
from chaos.engine.escalation_tools import ESCALATE
from chaos.engine.program_variables import base_urls
from chaos.engine.scenario_adapters import ScenarioAdapter
from chaos.fixes import ApprovalGate, Nudge
from chaos.repo.scenario import RepoScenario

_PASS_A_MODEL = "Pass chaos.run model=, as the provider's base URL or a scripted model."


def check_tools(scenario: ScenarioAdapter, faults: Sequence[Fault]) -> None:
    """Check each tool's annotations, and that each fault has a tool to hit."""
    for tool in (*scenario.tools.values(), ESCALATE):
        tool.parameters  # noqa: B018  A bad annotation must fail here, and not in the agent.
    scenario.target(faults)


def check_messages_come(faults: Sequence[Fault], scenario: ScenarioAdapter) -> None:
    """Refuse a fault that waits for a message which the user never sends."""
    later = scenario.conversation or ()
    if not isinstance(later, tuple):
        return
    for fault in faults:
        if (getattr(fault, "after_message", None) or 0) > len(later) + 1:
            raise ValueError(
                f"{fault!r} cannot fire, as the user's last message is number "
                f"{len(later) + 1}, counting the task. Give the scenario a longer conversation=."
            )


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


def check_needs_no_model(faults: Sequence[Fault]) -> None:
    """Refuse what a run with no `model=` cannot do."""
    for fault in faults:
        if isinstance(fault, ModelFault):
            raise ValueError(f"{fault!r} cannot fire, as no model call is seen. {_PASS_A_MODEL}")


def check_has_tools_to_serve(scenario: ScenarioAdapter) -> None:
    """Refuse a world whose calls a run with no `model=` cannot see."""
    if scenario.has_agents_tools:
        raise ValueError(
            f"The calls of an agent_world's tools are seen only by the model proxy. {_PASS_A_MODEL}"
        )


def may_spend_unseen(agent: object, scenario: ScenarioAdapter) -> bool:
    """Return whether the agent is a program that can reach a provider past the model proxy."""
    if not isinstance(agent, Command):
        return False
    return agent.calls_model and (agent.on_host or not scenario.is_repo)


def check_program_is_counted(agent: object, scenario: ScenarioAdapter, *, has_model: bool) -> None:
    """Refuse a program whose model calls must be counted, and would go round the model proxy."""
    if not isinstance(agent, Command):
        return
    if not has_model and may_spend_unseen(agent, scenario):
        raise ValueError(
            "A spending cap or a budget of tokens or dollars cannot be enforced on a program "
            f"whose provider is not known. {_PASS_A_MODEL} If it calls no model, pass "
            "chaos.command calls_model=False."
        )
    for name in base_urls("", {}):
        if "{" not in agent.env.get(name, "{"):
            raise ValueError(
                f"The program's {name} leads past the model proxy, so its model calls could be "
                "neither counted nor kept from a real provider. Take it out of env=, and pass "
                "that URL as model=."
            )


def check_twins(
    scenario: ScenarioAdapter, faults: Sequence[Fault], *, twins: bool, trials: int | None
) -> None:
    """Check that the world can be run this often. `trials` is None if the user cannot set it."""
    external = scenario.external
    if scenario.compares_with_twin:
        if external and not external.snapshot:
            raise ValueError(
                "same_as_twin compares states, so the world needs state=, such as the list, file "
                "or database that its tools change. Or give it snapshot=."
            )
        if not twins:
            raise ValueError("same_as_twin needs twins, which are run only beside a fault.")
    if external is None or external.restore:
        return
    if external.reset is None and (twins or trials != 1):
        or_once = "; or pass twins=False and trials=1" if trials else ""
        raise ValueError(
            "Twins and repeated trials make real writes, and this world has no way to undo them. "
            "Give it state=, such as the list, file or database that its tools change. Or give it "
            f"reset=, or snapshot= and restore={or_once}."
        )
    for fault in faults:
        pretends = getattr(fault, "needs", None) in ("undoable", "queue")
        if pretends and not twins and getattr(fault, "reply", None) is None:
            raise ValueError(
                f"{fault!r} needs a believable reply, and this world cannot be restored. Run it "
                "with twins, give the world state= (or snapshot= and restore=), or give SilentNoop "
                "reply=."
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


def check_fixes(fixes: Sequence[Fix], scenario: ScenarioAdapter) -> None:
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
    taken = {*scenario.tools, *RESERVED_TOOLS}
    for guard in (fix for fix in fixes if isinstance(fix, Guard)):
        _check_guard(guard, scenario)
        for tool in guard._own_tools():
            tool.parameters  # noqa: B018  A bad annotation must fail here, and not in the agent.
            if tool.name in taken:
                raise ValueError(f"{guard!r} adds the tool {tool.name}, and there is one already.")
            taken.add(tool.name)


def _check_guard(guard: Guard, scenario: ScenarioAdapter) -> None:
    kind, tools = type(guard), scenario.tools
    if kind.handle is Guard.handle and kind.review is Guard.review and not guard._own_tools():
        raise TypeError(f"{kind.__name__} must define handle(self, call).")
    for method in (guard.handle, guard.review):
        if inspect.iscoroutinefunction(method) or inspect.isasyncgenfunction(method):
            raise TypeError(
                f"{kind.__name__}.{method.__name__} must not be async. It yields actions, and so "
                "serves async agents too."
            )
    if scenario.has_agents_tools and kind.handle is not Guard.handle:
        raise ValueError(
            f"{guard!r} stands between an agent and its tools, and an agent_world's run inside the "
            "agent. Use a Nudge, or list the tools in chaos.function_world."
        )
    if not scenario.is_http_server:
        for name in validation.texts("tools", guard.tools):
            if name not in tools and not fnmatch.filter(tools, name):
                raise ValueError(
                    f"{guard!r} names {name!r}, but there is no such tool. "
                    + validation.nearest(name, tools)
                )
    elif guard._own_tools():
        raise ValueError(f"{guard!r} adds a tool, which a real HTTP server has no route for.")
    asks = isinstance(guard, ApprovalGate) and guard.approve is None
    if asks and not scenario.has_user:
        raise ValueError(f"{guard!r} has nobody to ask. Give it approve=, or the scenario user=.")
    declared = {name: GuardToolInfo(tool) for name, tool in tools.items()}
    guard.check(declared, in_repo=scenario.is_repo)
