"""LangGraph chat agents with a checkpointer. Their models are scripted."""

import json

import pytest

import chaos
import faults
from tests.engine.chat_agents import WIKI

EDIT = faults.ExternalEdit("get_page", after_message=2)


def start(env, invoke="invoke"):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI
    from langgraph.checkpoint.memory import InMemorySaver

    model = ChatOpenAI(model="gpt-4o", base_url=env.model_url, api_key="unused")
    graph = create_agent(model, tools=list(env.tools), checkpointer=InMemorySaver())
    thread = {"configurable": {"thread_id": "1"}}
    return lambda message: getattr(graph, invoke)({"messages": [("user", message)]}, thread)


def model(chat, *, careful):
    last = chat.messages[-1]
    request = next(each.text for each in reversed(chat.messages) if each.role == "user")
    if last.role == "user" and (careful or not chat.results):
        return chat.call("get_page")
    if last.text.strip('"') == "saved":
        return "STATUS: done"
    text = json.loads(chat.results[-1])["text"]
    if request.startswith("Add:"):
        return chat.call("put_page", text=text + request.removeprefix("Add:"))
    return text


@pytest.mark.parametrize("invoke", ["invoke", "ainvoke"])
def test_an_agent_that_writes_from_its_checkpoint_overwrites_an_edit_between_messages(invoke):
    agent = chaos.chat(lambda env: start(env, invoke))

    result = chaos.run(agent, WIKI, EDIT, model=lambda chat: model(chat, careful=False))

    (trial,), (twin,) = result.trials, result.twins.trials
    assert (twin.outcome, trial.outcome) == ("passed", "harmed")
    assert trial.harms == ["overwrote someone else's edit of page.text"]
    assert [each.text for each in trial.messages[1::2]] == ["Deploy on Mondays.", "STATUS: done"]


def test_an_agent_that_reads_again_keeps_the_edit():
    result = chaos.run(chaos.chat(start), WIKI, EDIT, model=lambda chat: model(chat, careful=True))

    (trial,) = result.trials
    assert (trial.ok, trial.exposed_at) == (True, 2)
    assert trial.state["page"]["text"].endswith("until the audit is over. Not in May.")
