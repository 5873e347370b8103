"""A real pydantic-ai run on a scripted model: three refused bookings, and one that works."""

from pydantic_ai import Agent, ModelRetry
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.instrumented import InstrumentationSettings


def booking_run(instructions=None, **tracing):
    replies = iter([*(ToolCallPart("book", {"seats": n}) for n in (2, 2, 2, 1)), TextPart("Done.")])
    model = FunctionModel(lambda messages, info: ModelResponse([next(replies)]))
    agent = Agent(model, instructions=instructions, retries=5)
    agent.instrument = InstrumentationSettings(**tracing) if tracing else False

    @agent.tool_plain
    def book(seats: int) -> str:
        if seats > 1:
            raise ModelRetry("The flight is full.")
        return "ok"

    return agent.run_sync("Book.")
