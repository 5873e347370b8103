"""Each framework's own pause, raised by a listed tool."""

import pkgutil

import pytest

import chaos
import faults


@pytest.mark.parametrize(
    ("path", "arguments"),
    [
        ("langgraph.errors:GraphInterrupt", ()),
        ("pydantic_ai:ApprovalRequired", ()),
        ("pydantic_ai:CallDeferred", ()),
        ("strands.interrupt:InterruptException", (None,)),
        ("google.adk.workflow._errors:NodeInterruptedError", ()),
        ("mcp.shared.exceptions:UrlElicitationRequiredError", ([],)),
    ],
)
def test_a_pause_reaches_the_agent_and_does_not_use_up_a_fault(path, arguments):
    pause, refunds = pkgutil.resolve_name(path)(*arguments), []

    def refund(approved: bool) -> str:
        if not approved:
            raise pause
        refunds.append(1)
        return "refunded"

    def agent(env):
        with pytest.raises(type(pause)) as raised:
            refund(False)
        assert raised.value is pause
        refund(True)

    world = chaos.function_world(writes=[refund], state={"refunds": refunds})
    scenario = chaos.Scenario(world, "Refund.", goal=lambda world, _: world.state["refunds"])
    (trial,) = chaos.run(agent, scenario, faults.SilentNoop("refund")).trials

    assert [(step.error, bool(step.faults)) for step in trial.steps] == [
        (None, False),
        (None, True),
    ]
    assert trial.outcome == "false_success"
