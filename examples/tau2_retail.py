"""tau2-bench's retail tasks as scenarios. It needs tau2-bench, installed from its repository."""

from tau2.data_model.message import ToolCall
from tau2.domains.retail.environment import get_environment

import chaos


def scenario(task):
    live, gold = get_environment(), get_environment()
    for action in task.evaluation_criteria.actions or ():
        gold.get_response(ToolCall(name=action.name, arguments=action.arguments))

    world = chaos.schema_world(
        [tool.openai_schema for tool in live.get_tools()],
        lambda name, arguments: live.get_response(ToolCall(name=name, arguments=arguments)).content,
        reads=["get_*", "find_*", "list_*", "calculate"],
        snapshot=lambda: live.tools.db.model_dump(),
        reset=lambda: setattr(live, "tools", get_environment().tools),
    )
    return chaos.Scenario(
        world,
        task=f"{live.get_policy()}\n\nThe customer, who confirms each step:\n{task.user_scenario}",
        goal=lambda world, answer: world.state == gold.tools.db.model_dump(),
    )
