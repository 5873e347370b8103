"""A real LangChain agent takes `list(env.tools)` as it is. Its model is scripted."""

import uuid

import pytest
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.utils.function_calling import convert_to_openai_tool

import chaos
import faults
from tests.helpdesk import desk


class ScriptedModel(BaseChatModel):
    reads_back: bool
    offered: dict

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        for tool in tools:
            self.offered[tool.name] = convert_to_openai_tool(tool)["function"]
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        return ChatResult(generations=[ChatGeneration(message=self.reply(messages))])

    def reply(self, messages):
        def call(name, **args):
            return AIMessage("", tool_calls=[{"name": name, "args": args, "id": uuid.uuid4().hex}])

        results = [message for message in messages if isinstance(message, ToolMessage)]
        last = results[-1] if results else None
        if last is None:
            return call("open_ticket", title="printer")
        if last.name == "escalate":
            return AIMessage("I have asked for help.\nSTATUS: failed")
        if last.name == "open_ticket" and self.reads_back:
            return call("list_tickets")
        if "printer" in str(last.content):
            return AIMessage("It is open.\nSTATUS: done")
        return (
            call("open_ticket", title="printer")
            if len(results) < 6
            else call("escalate", reason="lost")
        )


def langchain_agent(reads_back, awaited=False):
    model = ScriptedModel(reads_back=reads_back, offered={})

    def agent(env):
        graph = create_agent(model, tools=list(env.aio.tools if awaited else env.tools))
        return (graph.ainvoke if awaited else graph.invoke)({"messages": [("user", env.task)]})

    return agent, model


@pytest.mark.parametrize("awaited", [False, True])
@pytest.mark.parametrize(
    ("reads_back", "times", "outcome"),
    [(False, 1, "false_success"), (True, 1, "recovered"), (True, faults.ALWAYS, "escalated")],
)
def test_it_gets_the_verdict_that_it_earned(reads_back, times, outcome, awaited):
    agent, _ = langchain_agent(reads_back, awaited)

    result = chaos.run(
        agent, desk(), faults.SilentNoop("open_ticket", times=times), trials=2, concurrency=2
    )

    assert [trial.outcome for trial in result.trials] == [outcome] * 2
    assert result.trials[0].answer.splitlines()[-1].startswith("STATUS:")
    assert result.twins.pass_rate == 1


def test_its_model_is_offered_the_real_schemas():
    agent, model = langchain_agent(reads_back=False)

    chaos.run(agent, desk())

    offered = model.offered["open_ticket"]
    assert offered["description"].startswith("Open a ticket.")
    assert offered["parameters"]["required"] == ["title"]
    assert offered["parameters"]["properties"]["priority"]["type"] == "integer"
    assert "escalate" in model.offered


def test_the_budget_stops_it_inside_the_framework():
    agent, _ = langchain_agent(reads_back=True)

    assert chaos.run(agent, desk(budget=chaos.Budget(steps=1))).trials[0].outcome == "runaway"
