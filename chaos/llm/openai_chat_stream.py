"""The chunks of a Chat Completions stream, and the tool calls that they add up to."""

import json
from typing import Any

from chaos.core.model_messages import ToolUse
from chaos.llm.openai_format import call_keys, definition
from chaos.llm.wire_format import Json, split_in_two, without


class StreamedCalls:
    """Joins the parts of tool calls. Some servers send every call under index 0, or under none."""

    def __init__(self) -> None:
        self.calls: list[Json] = []
        self._indexes: list[Any] = []

    def add(self, part: Json) -> int:
        """Add a part, and return the position of its call."""
        position = self._position(part)
        if position is None:
            position = len(self.calls)
            self.calls.append({})
            self._indexes.append(part.get("index"))
        call = self.calls[position]
        for key, value in without(part, "index").items():
            if key in ("function", "custom") and value:
                join_function(call.setdefault(key, {}), value)
            elif not call.get(key):
                call[key] = value
        return position

    def index_for(self, position: int) -> int:
        """Return the index under which this server would send the call at a position."""
        first = self._indexes[0] if self._indexes and type(self._indexes[0]) is int else 0
        return first if self._indexes[:2] == [first, first] else first + position

    def _position(self, part: Json) -> int | None:
        index, function = part.get("index"), definition(part)
        open_calls = [i for i, each in enumerate(self._indexes) if index is None or each == index]
        if not open_calls:
            return None
        if part.get("id"):
            for position in reversed(open_calls):
                if self.calls[position].get("id") == part["id"]:
                    return position
        last = self.calls[open_calls[-1]]
        if function.get("name") and definition(last).get("name"):
            has_own_id = part.get("id") and last.get("id")
            is_whole = ToolUse("", definition(last).get("arguments") or "").args
            if has_own_id or (is_whole and function.get("arguments")):
                return None
        return open_calls[-1]


def join_function(function: Json, part: Json) -> None:
    for key, value in part.items():
        if key not in ("name", "arguments", "input"):
            function.setdefault(key, value)
        elif key != "name" or value != function.get("name"):  # Some servers repeat the name.
            text = value if isinstance(value, str) else "" if value is None else json.dumps(value)
            function[key] = function.get(key, "") + text


def add_reasoning(message: Json, delta: Json) -> None:
    """Add a delta's reasoning and signatures, which many servers want back with the calls."""
    for key in ("reasoning", "reasoning_content"):
        if isinstance(delta.get(key), str):
            message[key] = message.get(key, "") + delta[key]
    if delta.get("extra_content"):
        message["extra_content"] = delta["extra_content"]
    for key in ("reasoning_details", "thinking_blocks"):
        sent = delta.get(key)
        for part in sent if isinstance(sent, list) else ():
            if isinstance(part, dict):
                _add_thought(message.setdefault(key, []), part)


def _add_thought(thoughts: list[Json], part: Json) -> None:
    last = thoughts[-1] if thoughts else {}
    is_open = bool(last) and not (last.get("signature") or last.get("data"))
    if not is_open or any(last.get(key) != part.get(key) for key in ("type", "index")):
        thoughts.append(dict(part))
        return
    for key, value in part.items():
        if key in ("text", "summary", "thinking") and isinstance(value, str):
            last[key] = (last.get(key) or "") + value
        elif value:
            last[key] = value


def call_deltas(call: Json, index: int) -> list[Json]:
    """Return the deltas that send a whole tool call."""
    kind, key = call_keys(call)
    function = call.get(kind) or {}
    text = function.get(key, "")
    parts = [{**call, "index": index, kind: {**function, key: ""}}]
    for piece in split_in_two(text if isinstance(text, str) else json.dumps(text)):
        parts.append({"index": index, kind: {key: piece}})
    return [{"tool_calls": [part]} for part in parts]


def chunk(head: Json, delta: Json, choice: int = 0, finish: str | None = None) -> Json:
    return {**head, "choices": [{"index": choice, "delta": delta, "finish_reason": finish}]}


def first_choice(event: Json) -> Json:
    """Return what an event says of choice 0, which is the one that we read and edit."""
    return next((each for each in event.get("choices") or () if not each.get("index")), {})


def with_first_choice(event: Json, choice: Json) -> Json:
    old = first_choice(event)
    return {**event, "choices": [choice if each is old else each for each in event["choices"]]}
