"""Timelines of real frameworks' agents that hand off to each other. Their models are scripted."""

import re
from pathlib import Path

import chaos
import faults
from chaos.report.timeline import timeline
from tests.helpdesk import desk, play
from tests.report.teams import in_turn


def story(agent, *replies):
    """Return each row's number and first cell, without the cost."""
    (trial,) = chaos.run(agent, desk(), model=in_turn(*replies), twins=False).trials
    rows = [re.split(r" {2,}| \[~", line.strip()) for line in timeline(trial)[2:]]
    ending = next(at for at, row in enumerate(rows) if row[-1].startswith("goal"))
    return [" ".join(row[:2]) if row[0][-1].isdigit() else row[0] for row in rows[:ending]]


def agents_sdk(connect):
    async def agent(env):
        from agents import Agent, OpenAIResponsesModel, RunConfig, Runner, function_tool
        from openai import AsyncOpenAI

        client = AsyncOpenAI(base_url=env.model_url, api_key="unused")
        model, tools = OpenAIResponsesModel("gpt-4o", client), map(function_tool, env.tools)
        triage = Agent("Triage", instructions="Route the request.", model=model)
        support = Agent("IT support", instructions="Open tickets.", model=model, tools=[*tools])
        connect(triage, support)
        return await Runner.run(triage, env.task, run_config=RunConfig(tracing_disabled=True))

    return agent


OPEN = "open_ticket", {"title": "printer"}


def test_the_timeline_that_the_manual_shows():
    agent = agents_sdk(lambda triage, support: triage.handoffs.append(support))
    hand_off, escalate = ("transfer_to_it_support", {}), ("escalate", {"reason": "No access."})
    model = in_turn(["One for IT.", hand_off], OPEN, escalate, "STATUS: failed")

    trial = play(agent, faults.ErrorReply("open_ticket", status=403), model=model, seed=1)

    shown = Path(__file__).with_name("hand_off_timeline.txt").read_text("utf-8").splitlines()
    assert timeline(trial)[: len(shown)] == shown


def test_the_agents_sdk_hands_off_and_back():
    def connect(triage, support):
        triage.handoffs, support.handoffs = [support], [triage]

    replies = ("transfer_to_it_support", {}), OPEN, ("transfer_to_triage", {}), "STATUS: done"

    assert story(agents_sdk(connect), *replies) == [
        "m1 Triage asks for transfer_to_it_support({})",
        "hand-off: Triage → IT support",
        "m2 IT support asks for open_ticket",
        '1 open_ticket("printer", 3, null)',
        "m3 IT support asks for transfer_to_triage({})",
        "hand-off: IT support → Triage",
        'm4 Triage says "STATUS: done"',
    ]


def test_a_hand_off_under_any_name_is_shown_and_so_is_a_hand_over():
    def connect(triage, support):
        from agents import handoff

        triage.handoffs = [handoff(support, tool_name_override="route")]

    replies = ("route", {}), ("escalate", {"reason": "No."}), "STATUS: failed"

    assert story(agents_sdk(connect), *replies)[:5] == [
        "m1 agent 1 asks for route({})",
        "hand-off: agent 1 → IT support",
        "m2 IT support asks for escalate",
        '1 escalate("No.")',
        "hand-over: IT support → a person",
    ]


def test_an_agent_that_is_called_as_a_tool_is_no_hand_off():
    def connect(triage, support):
        triage.tools = [support.as_tool("support", "Opens tickets.")]

    replies = ("support", {"input": "Printer"}), OPEN, "Opened.", "STATUS: done"

    assert story(agents_sdk(connect), *replies) == [
        'm1 agent 1 asks for support({"input": "Printer"})',
        "m2 agent 2 asks for open_ticket",
        '1 open_ticket("printer", 3, null)',
        'm3 agent 2 says "Opened."',
        'm4 agent 1 says "STATUS: done"',
    ]


def test_adk_names_both_agents():
    async def agent(env):
        from google.adk.agents import Agent
        from google.adk.models import Gemini
        from google.adk.runners import InMemoryRunner
        from google.genai import Client

        client = Client(api_key="unused", http_options={"base_url": env.model_url})
        model = Gemini(model="gemini-2.5-flash", client=client)
        support = Agent(name="support", model=model, tools=list(env.tools))
        triage = Agent(name="triage", model=model, sub_agents=[support])
        async with client.aio, InMemoryRunner(triage) as runner:
            await runner.run_debug(env.task, quiet=True)

    replies = ("transfer_to_agent", {"agent_name": "support"}), OPEN, "STATUS: done"

    assert story(agent, *replies)[:3] == [
        'm1 triage asks for transfer_to_agent({"agent_name": "support"})',
        "hand-off: triage → support",
        "m2 support asks for open_ticket",
    ]


def test_an_edge_of_a_langgraph_is_a_hand_off_with_no_call():
    def agent(env):
        from langchain.agents import create_agent
        from langchain_openai import ChatOpenAI
        from langgraph.graph import START, MessagesState, StateGraph

        model = ChatOpenAI(model="gpt-4o", base_url=env.model_url, api_key="unused")
        graph = StateGraph(MessagesState)
        graph.add_node("plan", create_agent(model, system_prompt="Plan."))
        graph.add_node("act", create_agent(model, list(env.tools), system_prompt="Act."))
        graph.add_edge(START, "plan").add_edge("plan", "act")
        return graph.compile().invoke({"messages": [("user", env.task)]})

    assert story(agent, "Open a ticket.", OPEN, "STATUS: done")[:3] == [
        'm1 agent 1 says "Open a ticket."',
        "hand-off: agent 1 → agent 2",
        "m2 agent 2 asks for open_ticket",
    ]
