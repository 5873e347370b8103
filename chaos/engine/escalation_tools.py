"""`escalate` and `ask`, the two tools that reach a person and belong to no world."""

from typing import Any

from chaos.core.backend import Backend
from chaos.core.calls import PendingStep, failure
from chaos.core.errors import ToolError
from chaos.core.tool import Tool
from chaos.core.trajectory import Effect


def _escalate(self: object, reason: str) -> str:
    """Hand the task over to a person, when you cannot or should not finish it yourself.

    Args:
        reason: What went wrong, and what you tried.
    """
    if not reason.strip():
        raise ToolError("reason is blank. Say what went wrong, and what you tried.")
    return "A person has been told, and will take it from here."


def _ask(self: Backend, question: str) -> str:
    """Ask the user a question, and get their answer.

    Args:
        question: What you need to know.
    """
    return self.ask(question)


ESCALATE = Tool("escalate", _escalate, writes=False)
ASK = Tool("ask", _ask, writes=False)


def call_builtin(backend: Backend, step: PendingStep, tool: Tool) -> Any:
    try:
        step.true = tool.function(backend, **tool.arguments(step.args))
    except ToolError as error:
        step.true = failure(error)
        raise
    step.effect = Effect.APPLIED
    return step.true
