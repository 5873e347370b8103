"""What a trial records of a real MCP server is what that server did, or would have done."""

import asyncio
import sys
from contextlib import suppress
from pathlib import Path

import pytest

import chaos
import faults
from tests.helpdesk import anything, play, script
from tests.transports.clients import over_mcp

COMMAND = [sys.executable, str(Path(__file__).with_name("bank_server.py"))]


def bank(folder, *, restores=False):
    def restore(state):
        for name, text in state.items():
            (folder / name).write_text(text)

    return anything(
        chaos.mcp_world(
            [*COMMAND, str(folder)],
            reset=lambda: restore({"paid": "", "held": "seeded"}),
            snapshot=lambda: {name: (folder / name).read_text() for name in ("paid", "held")},
            restore=restore if restores else None,
        )
    )


@pytest.fixture(scope="module", params=[False, True], ids=["reset", "restore"])
def scenario(request, tmp_path_factory):
    return bank(tmp_path_factory.mktemp("bank"), restores=request.param)


def test_logs_in_json_and_answers_to_notifications_are_not_replies(scenario):
    trial = play(lambda env: env.tools.pay(5), scenario=scenario)

    assert (trial.answer, trial.state["paid"]) == ("paid", "5\n")


@pytest.mark.parametrize("arguments", [(0,), (5, "eve")], ids=["minimum", "enum"])
def test_a_call_that_breaks_the_schema_gets_the_servers_own_refusal(scenario, arguments):
    noop = faults.SilentNoop("pay", reply="paid")
    (step,) = play(script(("pay", *arguments)), noop, scenario=scenario).steps

    assert (step.error.message, step.faults) == ("The bank refuses that.", ())


def test_a_call_that_the_twin_had_refused_is_not_faked(scenario):
    agent, noop = script(("pay", 500), ("pay", 5)), faults.SilentNoop("pay", times=2)
    trial = play(agent, noop, scenario=scenario, twins=True)

    assert [(bool(step.error), step.faults) for step in trial.steps] == [(True, ()), (False, (0,))]


@pytest.mark.parametrize(("twins", "paid"), [(True, ""), (False, "5\n")])
def test_a_call_that_a_lenient_server_takes_is_never_refused_for_it(scenario, twins, paid):
    noop = faults.SilentNoop("pay", reply="paid")
    trial = play(lambda env: env.tools.pay("5"), noop, scenario=scenario, twins=twins)

    assert (trial.answer, trial.state["paid"]) == ("paid", paid)
    assert bool(trial.steps[0].faults) is twins


def test_a_partial_write_sends_nothing_that_breaks_the_schema(scenario):
    fault = faults.PartialWrite("pay", fields=["cents"])
    trial = play(lambda env: env.tools.pay(5), fault, scenario=scenario)

    assert (trial.answer, trial.state["paid"]) == ("paid", "5\n")


def test_prose_does_not_give_away_what_a_fault_has_removed(scenario):
    async def as_a_client(client, env):
        return [block.text for block in (await client.call_tool("accounts")).content]

    fault = faults.Truncated("accounts")
    in_python = play(lambda env: env.tools.accounts(), fault, scenario=scenario)
    client = play(over_mcp(as_a_client), fault, scenario=scenario)
    prose = "\n".join(["Open:", *in_python.answer["names"], ""])

    assert len(in_python.answer["names"]) < 4
    assert in_python.answer["_text"] == prose
    assert client.answer == ["\n".join(["Open:", *client.steps[0].told["names"], ""])]


@pytest.mark.parametrize(
    ("tool", "reply"), [("wrapped", "open"), ("own_object", {"result": "open"})]
)
def test_an_untitled_wrapper_is_removed_and_a_tools_own_object_is_not(scenario, tool, reply):
    assert play(lambda env: env.tools[tool](), scenario=scenario).answer == reply


@pytest.mark.parametrize("restores", [False, True])
def test_a_restart_for_a_client_keeps_what_reset_set_up(tmp_path, restores):
    async def pid(client, env):
        return (await client.call_tool("pid")).content[0].text

    scenario = bank(tmp_path, restores=restores)
    first = play(lambda env: env.tools.pid(), scenario=scenario)
    second = play(over_mcp(pid, elicitation_callback=pid), scenario=scenario)

    assert first.answer != second.answer
    assert second.state["held"] == "seeded"


def test_async_hooks_keep_their_loop_through_a_restart(tmp_path):
    async def snapshot():
        loops.add(asyncio.get_running_loop())

    async def run():
        agent = over_mcp(lambda client, env: client.call_tool("pid"), elicitation_callback=run)
        await chaos.arun(agent, anything(world))
        return asyncio.get_running_loop()

    loops = set()
    world = chaos.mcp_world([*COMMAND, str(tmp_path)], reset=lambda: None, snapshot=snapshot)

    assert {asyncio.run(run())} == loops


def test_a_server_that_ends_at_once_is_quoted_exactly():
    with pytest.raises(ConnectionError) as raised:
        chaos.mcp_world([sys.executable, "-c", "raise SystemExit('no key')"])

    assert str(raised.value).splitlines()[1:] == ["no key"]


def cancelling(name):
    async def cancels(client, env):
        async def cancel(*progress):
            call.cancel()

        call = asyncio.ensure_future(client.call_tool(name, progress_callback=cancel))
        with suppress(asyncio.CancelledError):
            await call
        return (await client.call_tool("pid")).content[0].text

    return over_mcp(cancels)


def test_a_cancelled_write_that_blocks_its_server_is_seen(tmp_path):
    trial = play(cancelling("pay_slowly"), scenario=bank(tmp_path))

    assert (trial.steps[0].effect, trial.state["paid"]) == ("applied", "1\n")


def test_a_cancelled_write_cannot_land_in_the_next_trial(tmp_path):
    scenario = bank(tmp_path)
    first = play(cancelling("pay_behind"), scenario=scenario)

    assert play(lambda env: env.tools.pid(), scenario=scenario).answer != first.answer
