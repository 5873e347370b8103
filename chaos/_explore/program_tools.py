"""Aims faults at the tools of a program in a sandbox, which are known only from its steps."""

from collections.abc import Mapping
from dataclasses import replace

from chaos._explore.fault_kinds import FaultKind
from chaos.core.agent_tools import EDIT_FROM_TEXT, agent_tool
from chaos.core.fault import Fault, ToolFault
from chaos.core.fault_aim import check_program_aim
from chaos.core.model_messages import Reply
from chaos.core.tool import Tool
from chaos.core.trajectory import Step
from chaos.repo.agent_tool_roles import coding_tool
from chaos.scoring.trial import Trial


def fault_at(kind: FaultKind, step: Step, trial: Trial, ours: Mapping[str, Tool]) -> Fault | None:
    """Return a fault of this kind that is aimed at a program's step, or None if none applies."""
    template, tool = kind.template, _tool_of(step, trial)
    if tool is None or not isinstance(template, ToolFault):
        return None
    if tool.in_agent:
        # A fault on writes would pass over a command that only looks, and hit a later one.
        needs_a_change = template.family == "writes" or template.needs not in (
            "any",
            "read",
            "past",
        )
        if (needs_a_change and not step.changes) or not kind.applies_to(tool, {}):
            return None
    elif template.needs != "edit" or not check_program_aim(template, ours)(tool):
        return None
    hits = check_program_aim(replace(template, tool=step.tool), ours)
    earlier = (_tool_of(each, trial) for each in trial.steps[: step.number - 1])
    return kind.at(step.tool, 1 + sum(bool(each and hits(each)) for each in earlier))


def _tool_of(step: Step, trial: Trial) -> Tool | None:
    if step.in_agent:
        return coding_tool(step.tool, step.args, {each.tool for each in trial.steps})
    replies = [
        each.told for each in trial.turns[: step.turns_before] if isinstance(each.told, Reply)
    ]
    if step.tool == "edit_files" and replies and not any(reply.calls for reply in replies):
        edit = agent_tool(step.tool, writes=True, roles=("edit", EDIT_FROM_TEXT))
        return replace(edit, in_agent=False)
    return None
