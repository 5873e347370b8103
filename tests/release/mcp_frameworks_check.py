"""Calls a trial's tool through each framework's own MCP client. It is run as a script."""

from langchain_mcp_adapters.client import MultiServerMCPClient
from mcp.client.streamable_http import streamable_http_client
from semantic_kernel.connectors.mcp import MCPStreamableHttpPlugin
from strands.tools.mcp import MCPClient

import chaos

SUM = {"expression": "6 * 7"}


def with_strands(env):
    with MCPClient(lambda: streamable_http_client(env.mcp_url)) as client:
        assert client.list_tools_sync()[0].tool_name == "calculate"
        return client.call_tool_sync("1", "calculate", SUM)["content"][0]["text"]


async def with_langchain(env):
    client = MultiServerMCPClient({"sums": {"transport": "streamable_http", "url": env.mcp_url}})
    return (await (await client.get_tools())[0].ainvoke(SUM))[0]["text"]


async def with_semantic_kernel(env):
    async with MCPStreamableHttpPlugin(name="sums", url=env.mcp_url) as plugin:
        return (await plugin.call_tool("calculate", **SUM))[0].text


if __name__ == "__main__":
    sums = chaos.Scenario(chaos.mocks.Calculator, "6 * 7", goal=lambda _, answer: answer == "42")
    for agent in (with_strands, with_langchain, with_semantic_kernel):
        (trial,) = chaos.run(agent, sums).trials
        assert (trial.answer, len(trial.steps)) == ("42", 1), (agent, trial.error, trial)
