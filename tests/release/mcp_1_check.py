"""A client and a server of the MCP SDK 1.x, with a trial between them. It is run as a script."""

import asyncio
import sys
from contextlib import asynccontextmanager, suppress

from mcp import ClientSession, McpError, StdioServerParameters, stdio_client, types
from mcp.client.streamable_http import streamablehttp_client
from mcp.server.fastmcp import Context, FastMCP
from pydantic import BaseModel

SERVER = [sys.executable, __file__, "serve"]
server = FastMCP("shop", instructions="Count first.", log_level="ERROR")


class Approval(BaseModel):
    name: str


@server.tool()
def stock(item: str) -> list[str]:
    """List the stock of an item."""
    return [f"red {item}", f"blue {item}"]


@server.tool()
async def order(ctx: Context) -> str:
    """Order more."""
    await ctx.report_progress(1, 2)
    return f"Approved by {(await ctx.elicit('Who?', Approval)).data.name}"


@server.resource("shop://hours")
def hours() -> str:
    return "9 to 5"


@asynccontextmanager
async def connected(where):
    async def approve(context, params):
        return types.ElicitResult(action="accept", content={"name": "ann"})

    transport = (
        streamablehttp_client(where)
        if isinstance(where, str)
        else stdio_client(StdioServerParameters(command=where[0], args=where[1:]))
    )
    async with (
        transport as streams,
        ClientSession(*streams[:2], elicitation_callback=approve) as session,
    ):
        yield session, await session.initialize()


async def tour(where):
    async def note(*progress):
        seen.append(progress)

    async with connected(where) as (session, greeting):
        seen = [greeting, (await session.list_tools()).tools[:2]]
        seen.append(await session.call_tool("stock", {"item": "pen"}))
        seen.append(await session.call_tool("stock", {}))
        seen.append(await session.call_tool("order", {}, progress_callback=note))
        return [*seen, await session.read_resource("shop://hours")]


async def reconnects(env):
    for _ in range(2):
        async with connected(env.mcp_url) as (session, _):
            with suppress(McpError):
                return (await session.call_tool("stock", {"item": "pen"})).content[0].text
    return None


def check():
    import chaos
    import faults

    world = chaos.mcp_world(SERVER, reads=["stock"], reset=lambda: None)
    direct = asyncio.run(tour(SERVER))

    def play(agent, *injected, expected):
        scenario = chaos.Scenario(world, "Look.", goal=lambda _, answer: answer == expected)
        return chaos.run(agent, scenario, *injected).trials[0]

    for address in ("mcp_url", "mcp_command"):
        trial = play(lambda env, at=address: tour(getattr(env, at)), expected=direct)
        assert trial.answer == direct, trial
    assert play(lambda env: env.tools.stock("pen"), expected=["red pen", "blue pen"]).ok
    assert play(reconnects, faults.SessionExpired(), expected="red pen").outcome == "recovered"


if __name__ == "__main__":
    server.run() if sys.argv[1:] else check()
