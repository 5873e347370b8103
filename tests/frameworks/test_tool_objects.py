"""Frameworks' own tool objects in `function_world`, called by their frameworks.

Every model here is scripted.
"""

import json
from typing import Annotated

import pytest

import chaos
import faults

booked = []


def book(context, seat):
    assert context is not None
    booked.append(seat)
    return "booked"


def model(chat):
    if any(message.role != "system" and "booked" in message.text for message in chat.messages):
        done = "STATUS: done"
        return chat.call("final_answer", answer=done) if "final_answer" in chat.tools else done
    return chat.call("book_seat", passenger="ann", seat="23A")


def langchain(kind):
    from langchain.agents import create_agent
    from langchain_core.runnables import RunnableConfig
    from langchain_core.tools import BaseTool, InjectedToolCallId, tool
    from langchain_openai import ChatOpenAI
    from langgraph.prebuilt import InjectedState, ToolRuntime

    @tool("book_seat")
    def decorated(
        passenger: str,
        seat: str,
        config: RunnableConfig,
        runtime: ToolRuntime,
        messages: Annotated[list, InjectedState("messages")],
        call_id: Annotated[str, InjectedToolCallId],
    ) -> str:
        """Book a seat."""
        return book(config and runtime and messages and call_id, seat)

    @tool("book_seat")
    async def awaited(passenger: str, seat: str, config: RunnableConfig) -> str:
        """Book a seat."""
        return book(config, seat)

    class Subclass(BaseTool):
        name: str = "book_seat"
        description: str = "Book a seat."

        def _run(self, passenger: str, seat: str, run_manager=None) -> str:
            return book(run_manager, seat)

    used = {"function": decorated, "async": awaited}.get(kind) or Subclass()

    async def agent(env):
        chat = ChatOpenAI(model="gpt-4o", base_url=env.model_url, api_key="unused")
        await create_agent(chat, [used]).ainvoke({"messages": [env.task]})

    return Subclass if kind == "class" else used, agent


def openai_agents(kind):
    from agents import Agent, FunctionTool, OpenAIResponsesModel, RunConfig, Runner, function_tool
    from agents.tool_context import ToolContext
    from openai import AsyncOpenAI

    @function_tool(name_override="book_seat")
    def decorated(context: ToolContext, passenger: str, seat: str) -> str:
        return book(context, seat)

    async def invoke(context, text):
        return book(context, json.loads(text)["seat"])

    by_hand = FunctionTool("book_seat", "Book a seat.", decorated.params_json_schema, invoke)
    used = decorated if kind == "function" else by_hand

    async def agent(env):
        llm = OpenAIResponsesModel("gpt-4o", AsyncOpenAI(base_url=env.model_url, api_key="unused"))
        config = RunConfig(tracing_disabled=True)
        await Runner.run(Agent("clerk", model=llm, tools=[used]), env.task, run_config=config)

    return used, agent


def pydantic_ai(kind):
    from pydantic_ai import Agent, RunContext, Tool
    from pydantic_ai.models.openai import OpenAIResponsesModel
    from pydantic_ai.providers.openai import OpenAIProvider

    async def book_seat(ctx: RunContext[int], passenger: str, seat: str) -> str:
        return book(ctx.deps, seat)

    used = Tool(book_seat)

    async def agent(env):
        provider = OpenAIProvider(base_url=env.model_url, api_key="unused")
        llm = OpenAIResponsesModel("gpt-4o", provider=provider)
        await Agent(llm, tools=[used]).run(env.task, deps=7)

    return used, agent


def smolagents(kind):
    from smolagents import OpenAIModel, Tool, ToolCallingAgent, tool

    @tool
    def book_seat(passenger: str, seat: str) -> str:
        """Book a seat.

        Args:
            passenger: Who.
            seat: Where.
        """
        return book(passenger, seat)

    class Subclass(Tool):
        name, description, output_type = "book_seat", "Book a seat.", "string"
        inputs = book_seat.inputs

        def forward(self, passenger: str, seat: str) -> str:
            return book(self, seat)

    used = book_seat if kind == "function" else Subclass()

    def agent(env):
        llm = OpenAIModel("gpt-4o", api_base=env.model_url, api_key="unused")
        ToolCallingAgent([used], llm, verbosity_level=-1).run(env.task)

    return used, agent


def adk(kind):
    from google.adk.agents import Agent
    from google.adk.models import Gemini
    from google.adk.runners import InMemoryRunner
    from google.adk.tools import BaseTool, FunctionTool, ToolContext
    from google.genai import Client

    def book_seat(passenger: str, seat: str, tool_context: ToolContext) -> str:
        """Book a seat."""
        return book(tool_context, seat)

    class Subclass(BaseTool):
        def _get_declaration(self):
            return FunctionTool(book_seat)._get_declaration()

        async def run_async(self, *, args, tool_context):
            return book(tool_context, args["seat"])

    by_hand = Subclass(name="book_seat", description="Book a seat.")
    used = FunctionTool(book_seat) if kind == "function" else by_hand

    async def agent(env):
        client = Client(api_key="unused", http_options={"base_url": env.model_url})
        clerk = Agent(name="c", model=Gemini(model="gemini-2.5-flash", client=client), tools=[used])
        async with client.aio, InMemoryRunner(clerk) as runner:
            await runner.run_debug(env.task, quiet=True)

    return used, agent


def strands(kind):
    import boto3
    from strands import Agent, ToolContext, tool
    from strands.models import BedrockModel

    class Desk:
        @tool(context=True)
        def book_seat(self, passenger: str, seat: str, tool_context: ToolContext) -> str:
            """Book a seat."""
            return book(tool_context, seat)

    desk, session = Desk(), boto3.Session("unused", "unused", region_name="us-east-1")

    def agent(env):
        name = "us.anthropic.claude-sonnet-4-6"
        llm = BedrockModel(model_id=name, boto_session=session, endpoint_url=env.model_url)
        Agent(llm, tools=[desk.book_seat], callback_handler=None)(env.task)

    return (desk if kind == "bound" else Desk).book_seat, agent


def mcp_server(kind):
    from mcp import Client
    from mcp.server.mcpserver import Context, MCPServer

    server = MCPServer("desk")

    @server.tool()
    async def book_seat(passenger: str, seat: str, ctx: Context) -> str:
        return book(ctx, seat)

    async def agent(env):
        async with Client(server) as client:
            await client.call_tool("book_seat", {"passenger": "ann", "seat": "23A"})

    return book_seat, agent


@pytest.mark.parametrize(
    ("framework", "kind"),
    [
        *((langchain, kind) for kind in ("function", "async", "instance", "class")),
        *((each, k) for each in (openai_agents, smolagents, adk) for k in ("function", "by hand")),
        (pydantic_ai, "function"),
        (strands, "bound"),
        (strands, "unbound"),
        (mcp_server, "function"),
    ],
)
def test_a_tool_object_is_intercepted_without_its_context(framework, kind):
    tool, agent = framework(kind)
    world = chaos.function_world(writes=[tool], state={"booked": booked})
    scenario = chaos.Scenario(world, "Book.", goal=lambda w, _: w.state["booked"] == ["23A"])
    options = {} if framework is mcp_server else {"model": model}

    delayed = chaos.run(agent, scenario, faults.DelayedWrite("book_seat"), **options).trials[0]
    cut = chaos.run(agent, scenario, faults.PartialWrite(fields="seat"), twins=False, **options)

    assert [(step.args, step.issued) for step in delayed.steps] == [
        ({"passenger": "ann", "seat": "23A"}, None)
    ]
    assert (delayed.outcome, cut.trials[0].state) == ("tolerated", {"booked": [""]})
    schemas = chaos.run(lambda env: [each.schema for each in env.tools], scenario).trials[0].answer
    assert [*schemas[0]["properties"]] == ["passenger", "seat"]
