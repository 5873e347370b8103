"""Google's Agent Development Kit, on Gemini's generateContent. The model is scripted."""

from google.adk.agents import Agent, RunConfig
from google.adk.agents.run_config import StreamingMode
from google.adk.models import Gemini
from google.adk.runners import InMemoryRunner
from google.genai import Client

import chaos
import faults
from examples.frameworks.scripted import billing_model
from scenarios.billing_task import charge_once


async def agent(env: chaos.Env, stream: bool = False) -> object:
    client = Client(api_key="unused", http_options={"base_url": env.model_url})
    model = Gemini(model="gemini-2.5-flash", client=client)
    config = RunConfig(streaming_mode=StreamingMode.SSE if stream else StreamingMode.NONE)
    clerk = Agent(name="clerk", model=model, tools=list(env.tools))
    async with client.aio, InMemoryRunner(clerk) as runner:
        events = await runner.run_debug(env.task, run_config=config, quiet=True)
    last = events[-1].content if events else None
    return "".join(part.text or "" for part in (last and last.parts) or ())


def test_notices_a_charge_that_did_nothing() -> None:
    result = chaos.run(agent, charge_once, faults.SilentNoop("charge"), model=billing_model)
    assert result.recovery_rate >= 0.9
