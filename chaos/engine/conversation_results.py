"""Reads the results of the agent's own tools from its requests, and writes a fault's into them."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from chaos.core.agent_tools import NO_RESULT, AgentResult, command_in
from chaos.core.calls import ToolResponse
from chaos.core.equality import canonical
from chaos.core.error_replies import failure_from_text
from chaos.core.errors import ToolError
from chaos.core.model_messages import ToolUse
from chaos.core.trajectory import Trajectory
from chaos.core.values import plain
from chaos.llm.history_position import has_unique_id, same_content
from chaos.llm.request import ModelRequest
from chaos.llm.tool_history import Told, ToolResult, with_results

_ANSWERS_BY_EXIT_CODE = re.compile(
    r"(^|[|;&] *|-l?c )(git )?(e?grep|rg|test|\[|diff|cmp|which) [^|;&]*$"
)


def find_results(
    calls: Sequence[ToolUse], results: Sequence[ToolResult]
) -> list[ToolResult | None]:
    """Return each call's result, if it is there. Some servers give no ids, or the same ones."""
    by_id = {result.call_id: result for result in results}
    found = [by_id.get(call.id) if has_unique_id(call) else None for call in calls]
    free = [each for each in results if each.latest and not any(each is f for f in found)]
    for place, call in enumerate(calls):
        for index, result in enumerate(free if found[place] is None else ()):
            if _answers(result, call):
                found[place] = free.pop(index)
                break
    return found


def _answers(result: ToolResult, call: ToolUse) -> bool:
    if result.call is None:
        return result.call_id == call.id
    return same_content(result.call, call) and not (
        has_unique_id(call) and has_unique_id(result.call)
    )


def read_result(result: ToolResult | None, call: ToolUse) -> AgentResult:
    if result is None:
        return NO_RESULT
    text, code = result.text, result.exit_code
    if result.failed and not code:
        return AgentResult(text=text, error=ToolError(text, failure_from_text(text).status))
    is_answer = code == 1 and _ANSWERS_BY_EXIT_CODE.search(command_in(call.args))
    complaint = result.stable_text if code and not is_answer else None
    return AgentResult(_parsed(text), text, code, complaint=complaint)


def _parsed(text: str) -> Any:
    if text.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return json.loads(text)
    return text


class ResultTexts:
    """Writes what a fault gives as a tool's result."""

    def __init__(self, twin: Trajectory | None) -> None:
        self._twin = twin

    def told(self, response: ToolResponse) -> Told:
        if failure := response.failure:
            return f"Error {failure.status}: {failure.message}", True
        value = plain(response.value)
        if isinstance(value, str):
            return str(value), False
        return self._twins_texts.get(canonical(value), json.dumps(value, ensure_ascii=False)), False

    @cached_property
    def _twins_texts(self) -> dict[str, str]:
        """The JSON as the agent wrote it, so that a trial's request can be its twin's."""
        texts = (text for turn in (self._twin.turns if self._twin else ()) for text in turn.heard)
        values = ((_parsed(text), text) for text in texts)
        return {canonical(value): text for value, text in values if value is not text}


@dataclass(frozen=True)
class _Rewrite:
    """`place` counts the earlier results that look the same, for a call with no id of its own."""

    result: ToolResult
    place: int
    told: Told


class ResultRewrites(list[_Rewrite]):
    """The results that faults have changed. The agent goes on sending the true ones."""

    def add(self, result: ToolResult, among: Sequence[ToolResult], told: Told) -> None:
        alike = [each for each in among if _is_alike(each, result)]
        self.append(_Rewrite(result, next(i for i, e in enumerate(alike) if e is result), told))

    def apply(self, request: ModelRequest, results: Sequence[ToolResult]) -> ModelRequest:
        told: dict[int, Told] = {}
        for rewrite in self:
            alike = [i for i, each in enumerate(results) if _is_alike(each, rewrite.result)]
            told |= dict.fromkeys(alike[rewrite.place :][:1], rewrite.told)
        return with_results(request, told)


def _is_alike(one: ToolResult, other: ToolResult) -> bool:
    if not (one.call and other.call) or has_unique_id(other.call):
        return one.call_id == other.call_id
    return same_content(one.call, other.call) and one.text == other.text
