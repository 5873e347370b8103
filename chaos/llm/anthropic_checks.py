"""The requests that Anthropic refuses, in its words. Only a scripted model runs these checks."""

import re
from itertools import groupby, takewhile

from chaos.llm.wire_format import Json, Refusal, StoredCalls

_NAME = "^[a-zA-Z0-9_-]{1,128}$"


def blocks_of(message: Json) -> list[Json]:
    content = message.get("content")
    return content if isinstance(content, list) else []


def check_messages(body: Json, stored: StoredCalls | None) -> None:
    messages = body["messages"]
    if not messages:
        raise Refusal("messages: at least one message is required")
    for index, message in enumerate(messages):
        _check_message(message, f"messages.{index}", last=index == len(messages) - 1)
    _check_results(messages, stored)
    names = []
    for index, tool in enumerate(body.get("tools") or ()):
        if tool.get("type") in (None, "custom") and not re.fullmatch(_NAME, tool["name"]):
            raise Refusal(f"tools.{index}.custom.name: String should match pattern '{_NAME}'")
        names += [tool["name"]] if "name" in tool else []
    if len(set(names)) < len(names):
        raise Refusal("tools: Tool names must be unique.")


def _check_message(message: Json, at: str, *, last: bool) -> None:
    role, content = message["role"], message.get("content")
    if role == "system":  # Newer models take one within the conversation.
        return
    if role not in ("user", "assistant"):
        raise Refusal(
            f'messages: Unexpected role "{role}". Allowed roles are "user" or "assistant"'
        )
    if not isinstance(content, str | list):
        raise Refusal(f"{at}.content: Input should be a valid list")
    if not content and not (last and role == "assistant"):
        raise Refusal(
            f"{at}: all messages must have non-empty content except for the optional final "
            "assistant message"
        )
    for index, block in enumerate(blocks_of(message)):
        kind, where = block.get("type"), f"{at}.content.{index}"
        if kind == "text" and block.get("text") == "" and not (last and role == "assistant"):
            raise Refusal("messages: text content blocks must be non-empty")
        if kind == "tool_use" and not isinstance(block["input"], dict):
            raise Refusal(f"{where}.tool_use.input: Input should be a valid dictionary")
        if kind == "tool_result" and not isinstance(block.get("content"), str | list | None):
            raise Refusal(
                f"{where}.tool_result.content: Input should be a valid string or a list of "
                "content blocks"
            )


def _check_results(messages: list[Json], stored: StoredCalls | None) -> None:
    """A call's result must open the next turn. Neighbouring messages of one role are one turn."""
    made = list(stored.awaited) if stored else None
    spoken = ((i, message) for i, message in enumerate(messages) if message["role"] != "system")
    asked_at = 0
    for _, group in groupby(spoken, key=lambda each: each[1]["role"]):
        members = list(group)
        turn = [
            (f"messages.{index}.content.{number}", block)
            for index, message in members
            for number, block in enumerate(blocks_of(message) or [{"type": "text"}])
        ]
        _check_answers(turn, made, asked_at)
        made, asked_at = [], members[-1][0]
        for at, block in turn:
            if block.get("type") == "tool_use":
                if block["id"] in made:
                    raise Refusal(f"{at}: `tool_use` ids must be unique")
                made.append(block["id"])
    _check_answers([], made, asked_at)


def _check_answers(turn: list[tuple[str, Json]], made: list[str] | None, asked_at: int) -> None:
    """Check one turn against the calls of the turn before, which are None if they are not known."""
    answered = set()
    for at, block in turn:
        if block.get("type") != "tool_result":
            continue
        call_id = block["tool_use_id"]
        if made is not None and call_id not in made:
            raise Refusal(
                f"{at}: unexpected `tool_use_id` found in `tool_result` blocks: {call_id}. Each "
                "`tool_result` block must have a corresponding `tool_use` block in the previous "
                "message."
            )
        if call_id in answered:
            raise Refusal(
                f"{at}: each tool_use must have a single result. Found multiple `tool_result` "
                f"blocks with id: {call_id}"
            )
        answered.add(call_id)
    opening = takewhile(lambda each: each[1].get("type") == "tool_result", turn)
    in_time = {block["tool_use_id"] for _, block in opening}
    if missing := [call_id for call_id in made or () if call_id not in in_time]:
        raise Refusal(
            f"messages.{asked_at}: `tool_use` ids were found without `tool_result` blocks "
            f"immediately after: {', '.join(missing)}. Each `tool_use` block must have a "
            "corresponding `tool_result` block in the next message."
        )
