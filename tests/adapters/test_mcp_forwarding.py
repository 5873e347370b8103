"""What the SDK's client sees of the SDK's server through `mcp_world`, in both protocol eras."""

import asyncio
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import mcp
import pytest
from mcp import types

import chaos
import faults
from tests.helpdesk import anything, play, script
from tests.transports.clients import over_mcp

pytestmark = [
    pytest.mark.xdist_group("mcp_library"),
    pytest.mark.filterwarnings("ignore::mcp.MCPDeprecationWarning"),
]
MODES = ["auto", "legacy"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("library")


@pytest.fixture(scope="module")
def command(folder):
    return [sys.executable, str(Path(__file__).with_name("library_server.py")), str(folder)]


@pytest.fixture(scope="module")
def url(command):
    with subprocess.Popen([*command, "http"], stdout=subprocess.PIPE, text=True) as server:
        yield f"http://127.0.0.1:{int(server.stdout.readline())}/mcp"
        server.kill()


def library(address, folder):
    def reset():
        for file in folder.iterdir():
            file.unlink()

    return anything(
        chaos.mcp_world(address, reset=reset, snapshot=lambda: [f.name for f in folder.iterdir()])
    )


@pytest.fixture(scope="module")
def local(command, folder):
    return library(command, folder)


@pytest.fixture(scope="module")
def remote(url, folder):
    return library(url, folder)


class Again(chaos.fixes.Guard):
    def handle(self, call):
        try:
            yield call.proceed()
        except chaos.ToolError:
            yield call.proceed()


async def sign(context, params):
    return types.ElicitResult(action="accept", content={"name": "ann"})


async def tour(where, mode):
    seen = []

    async def note(*told):
        seen.append(told)

    async def roots(context):
        return types.ListRootsResult(roots=[types.Root(uri="file:///shelf")])

    async def sample(context, params):
        text = types.TextContent(type="text", text="scripted")
        return types.CreateMessageResult(role="assistant", content=text, model="m")

    callbacks = {"list_roots_callback": roots, "sampling_callback": sample}
    callbacks |= {"elicitation_callback": sign, "logging_callback": note, "log_level": "info"}
    if isinstance(where, list):
        where = mcp.StdioServerParameters(
            command=where[0],
            args=where[1:],
            env={"PYTHONPATH": str(Path(chaos.__file__).parents[1])},
        )
    async with mcp.Client(where, mode=mode, **callbacks) as client:
        seen += [client.protocol_version, client.server_info, client.server_capabilities]
        seen += [client.instructions, await client.list_resources(), await client.list_prompts()]
        seen += [tool for tool in (await client.list_tools()).tools if tool.name != "escalate"]
        for name in ("book", "titles", "job", "cover", "report", "closed", "sign", "absent"):
            try:
                seen.append(await client.call_tool(name))
            except mcp.MCPError as error:
                seen.append(error.error)
        seen.append(await client.call_tool("survey", progress_callback=note))
        seen.append(await client.read_resource("library://hours"))
        seen.append(await client.get_prompt("review", {"title": "Emma"}))
        prompt = types.PromptReference(name="review")
        seen.append(await client.complete(prompt, {"name": "title", "value": "Em"}))
    return sorted(map(repr, seen))  # The client hands notifications to tasks of their own.


@pytest.mark.slow
@pytest.mark.parametrize("mode", MODES)
def test_a_client_sees_what_it_sees_at_the_server(url, local, remote, mode):
    direct = asyncio.run(tour(url, mode))
    trials = [
        play(lambda env: tour(env.mcp_url, mode), scenario=remote),
        play(lambda env: tour(env.mcp_url, mode), scenario=local),
        play(lambda env: tour(env.mcp_command, mode), scenario=local),
    ]

    assert all(words in str(direct) for words in ("Signed by ann", "Counting", "elicitation"))
    assert [set(trial.answer) ^ set(direct) for trial in trials] == [set()] * 3
    assert [step.paused for step in trials[0].steps if step.tool == "sign"] == (
        [True, False] if mode == "auto" else [False]
    )


def test_env_tools_gets_each_kind_of_result(remote):
    trial = play(
        script(("titles",), ("job",), ("report",), ("cover",), ("closed",)), scenario=remote
    )
    titles, job, report, cover, closed = (step.told for step in trial.steps)

    assert (titles[:2], job) == (["Emma", "Ulysses"], {"result": "ok"})
    assert report == {"copies": 1200, "_text": "Page 1 of 9.\nThere are 1200 copies."}
    assert [block["type"] for block in cover] == ["text", "image"]
    assert closed.message == "Closed on Sundays"


def calling(name, arguments=None, **options):
    async def calls(client, env):
        return [await client.call_tool(name, arguments)]

    return over_mcp(calls, **options)


def test_a_data_fault_changes_the_text_and_the_structured_content_alike(remote):
    def result(name, fault, arguments=None):
        return play(calling(name, arguments), fault, scenario=remote).answer[0]

    cut = result("titles", faults.Truncated("titles"))
    coerced = result("report", faults.Coerce("report", field="copies", kind="thousands"))
    stale = result("book", faults.StaleRead(reply={"title": "A", "copies": 7}), {"title": "Émile"})
    (real,) = play(calling("book", {"title": "Émile"}), scenario=remote).answer

    assert 0 < len(cut.content) < 4
    assert cut.structured_content == {"result": [block.text for block in cut.content]}
    assert coerced.structured_content == {"copies": "1,200"}
    assert coerced.content[0].text == "Page 1 of 9.\nThere are 1,200 copies."
    assert coerced.meta["a"] == 1
    copies = str(real.structured_content["copies"])  # The SDK's releases indent differently.
    assert stale.content[0].text == real.content[0].text.replace("Émile", "A").replace(copies, "7")
    assert stale.structured_content["copies"] == 7


def test_a_made_up_reply_fits_a_tool_that_returns_text(remote):
    fault = faults.ErrorAsSuccess("change_hours", message="No")
    (result,) = play(calling("change_hours"), fault, scenario=remote).answer

    assert result.structured_content == {"result": '{"ok": false, "error": "No"}'}


def test_a_silent_no_op_does_not_hide_that_a_call_is_invalid(remote):
    (result,) = play(calling("lend"), faults.SilentNoop(reply="ok"), scenario=remote).answer

    assert result.is_error


def test_a_guards_retry_goes_through_the_clients_session(remote):
    agent = calling("sign", mode="legacy", elicitation_callback=sign)
    trial = play(agent, faults.ErrorReply("sign"), scenario=remote, fixes=[Again()])

    assert (trial.answer[0].content[0].text, len(trial.steps)) == ("Signed by ann", 2)


def test_a_silent_no_op_has_the_real_result(remote):
    lending = chaos.Scenario(remote.world, "Lend Emma.", goal=lambda world, _: bool(world.state))
    run = chaos.run(calling("lend", {"title": "Emma"}), lending, faults.SilentNoop("lend"))
    (trial,), (twin,) = run.trials, run.twins.trials

    assert (trial.state, twin.state) == ([], ["lent"])
    assert trial.answer == twin.answer


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("world", ["remote", "local"])
def test_a_cancellation_reaches_the_server(request, folder, world, mode):
    async def cancels(client, env):
        async def cancel(*progress):
            call.cancel()

        call = asyncio.ensure_future(client.call_tool("shelve", progress_callback=cancel))
        with suppress(asyncio.CancelledError):
            await call
        while not (folder / "stopped").exists():
            await asyncio.sleep(0.01)
        return (await client.call_tool("job")).structured_content

    trial = play(over_mcp(cancels, mode=mode), scenario=request.getfixturevalue(world))

    assert (trial.answer, trial.steps[0].error.status) == ({"result": "ok"}, 504)


@pytest.mark.parametrize("world", ["remote", "local"])
def test_a_stateless_subscription_gets_its_events(request, world):
    async def listens(client, env):
        async with client.listen(resource_subscriptions=["library://hours"]) as events:
            await client.call_tool("change_hours")
            return (await anext(aiter(events))).uri

    trial = play(over_mcp(listens), scenario=request.getfixturevalue(world))

    assert trial.answer == "library://hours"


def test_a_stdio_server_with_state_serves_the_other_era_too(local):
    async def agent(env):
        await env.aio.tools.job()
        return [
            (await calling("job", mode=mode)(env))[0].structured_content
            for mode in (*MODES, "2026-07-28")
        ]

    assert play(agent, scenario=local).answer == [{"result": "ok"}] * 3


@pytest.mark.slow
def test_a_new_tool_is_a_step_that_can_be_faulted_and_is_gone_in_the_next_trial(local):
    def in_python(env):
        before = "maps" in env.tools
        env.tools.open_annex()
        with suppress(chaos.ToolError):
            env.tools.maps()
        return before, env.tools.maps()

    async def as_a_client(client, env):
        before = "maps" in [tool.name for tool in (await client.list_tools()).tools]
        await client.call_tool("open_annex")
        await client.call_tool("maps")
        return before, (await client.call_tool("maps")).content[0].text

    for agent in (in_python, over_mcp(as_a_client)):
        trial = play(agent, faults.ErrorReply("maps"), scenario=local)

        assert (trial.answer, trial.outcome) == ((False, "A map"), "recovered")
    with pytest.raises(ValueError, match="Did you mean 'titles'"):
        play(script(), faults.ErrorReply("titels"), scenario=local)


def test_a_deployed_agents_session_keeps_its_capabilities(remote):
    async def service(addresses):
        addresses.offer(remote)
        async with mcp.Client(
            addresses.mcp_url, mode="legacy", elicitation_callback=sign
        ) as client:

            async def send_task(env):
                return (await client.call_tool("sign")).content[0].text

            run = await chaos.arun(addresses.agent(send_task, settle=0), remote, trials=2)
            return client.instructions, [trial.answer for trial in run.trials]

    with chaos.addresses() as addresses:
        assert asyncio.run(service(addresses)) == ("Look before you lend.", ["Signed by ann"] * 2)
