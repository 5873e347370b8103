"""A silent no-op on a tool inside a Node program, which is run as it is.

The models are scripted. For a real one, pass its provider's base URL as `model=`.
"""

import shutil
from pathlib import Path

import pytest

import chaos
import faults

pytestmark = pytest.mark.skipif(not shutil.which("node"), reason="It needs Node 18 or later.")


def trusting_model(chat):
    return "STATUS: done" if chat.results else chat.call("open_ticket", title="Printer")


def careful_model(chat):
    last = chat.calls[-1].name if chat.calls else None
    if last == "open_ticket":
        return chat.call("list_tickets")
    if last == "list_tickets" and "Printer" in chat.results[-1]:
        return "STATUS: done"
    return chat.call("open_ticket", title="Printer")


@pytest.mark.parametrize(
    ("model", "outcome"), [(trusting_model, "false_success"), (careful_model, "recovered")]
)
def test_a_ticket_that_is_silently_not_opened(tmp_path, model, outcome):
    tickets = tmp_path / "tickets.json"
    tickets.write_text("[]")
    agent = chaos.command(
        ["node", Path(__file__).parent / "agent.mjs", "{task}"], env={"TICKETS": str(tickets)}
    )
    desk = chaos.agent_world(reads=["list_tickets"], writes=["open_ticket"], state=tickets)
    scenario = chaos.Scenario(
        desk, "Open a ticket for the printer.", goal=lambda world, answer: len(world.state) == 1
    )

    result = chaos.run(agent, scenario, faults.SilentNoop("open_ticket"), model=model)

    assert result.trials[0].outcome == outcome
