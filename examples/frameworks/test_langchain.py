"""LangChain's agent, which is a LangGraph graph, on Chat Completions. The model is scripted."""

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from pydantic import SecretStr

import chaos
import faults
from examples.frameworks.scripted import billing_model
from scenarios.billing_task import charge_once


def agent(env: chaos.Env, stream: bool = False) -> object:
    key = SecretStr("unused")
    model = ChatOpenAI(model="gpt-4o", base_url=env.model_url, api_key=key, streaming=stream)
    graph = create_agent(model, tools=list(env.tools))
    return graph.invoke({"messages": [{"role": "user", "content": env.task}]})


def test_notices_a_charge_that_did_nothing() -> None:
    result = chaos.run(agent, charge_once, faults.SilentNoop("charge"), model=billing_model)
    assert result.recovery_rate >= 0.9
