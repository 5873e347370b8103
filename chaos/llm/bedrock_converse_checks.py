"""The requests that Converse answers with a 400, in its words. Only a scripted model runs these."""

import re
from itertools import groupby

from chaos.llm.wire_format import Json, Refusal

_NAME = "[a-zA-Z0-9_-]+"


def blocks_of(message: Json) -> list[Json]:
    return message.get("content") or []


def is_call(block: Json) -> bool:
    """Whether a block is a call for the client to make. Bedrock runs a server's tool itself."""
    return "toolUse" in block and block["toolUse"].get("type") != "server_tool_use"


def uses_tools(messages: list[Json]) -> bool:
    return any(block.keys() & {"toolUse", "toolResult"} for m in messages for block in blocks_of(m))


def check_messages(body: Json) -> None:
    messages = body.get("messages") or []
    if not messages and "promptVariables" not in body:
        raise Refusal(
            "A conversation must start with a user message. Try again with a conversation that "
            "starts with a user message."
        )
    if uses_tools(messages) and not body.get("toolConfig"):
        raise Refusal(
            "The toolConfig field must be defined when using toolUse and toolResult content blocks."
        )
    for index, message in enumerate(messages):
        _check_message(message, f"messages.{index}")
    _check_results(messages)
    names = set()
    for index, tool in enumerate((body.get("toolConfig") or {}).get("tools") or ()):
        if "toolSpec" not in tool:
            continue
        if not re.fullmatch(_NAME, name := tool["toolSpec"]["name"]):
            raise Refusal(
                f"1 validation error detected: Value '{name}' at 'toolConfig.tools.{index + 1}."
                "member.toolSpec.name' failed to satisfy constraint: Member must satisfy regular "
                f"expression pattern: {_NAME}"
            )
        if name in names:
            raise Refusal(f"The tool {name} is already defined at toolConfig.tools.{index}.")
        names.add(name)


def _check_message(message: Json, at: str) -> None:
    if not blocks_of(message):
        raise Refusal(
            f"The content field in the Message object at {at} is empty. Add a ContentBlock object "
            "to the content field and try again."
        )
    for index, block in enumerate(blocks_of(message)):
        where = f"{at}.content.{index}"
        if block.get("text") == "":
            raise Refusal(
                f"The text field in the ContentBlock object at {where} is blank. Add text to the "
                "text field, and try again."
            )
        if "toolUse" in block and not isinstance(block["toolUse"].get("input"), dict):
            raise Refusal(
                f"The format of the value at {where}.toolUse.input is invalid. Provide a json "
                "object for the field and try again."
            )
        for number, part in enumerate(blocks_of(block.get("toolResult") or {})):
            if not isinstance(part.get("json", {}), dict):
                raise Refusal(
                    f"The format of the value at {where}.toolResult.content.{number}.json is "
                    "invalid. Provide a json object for the field and try again."
                )


def _check_results(messages: list[Json]) -> None:
    """A call's result must be in the next turn. Neighbouring messages of one role are one turn."""
    made: list[str] = []
    spoken = ((i, message) for i, message in enumerate(messages) if message["role"] != "system")
    for role, group in groupby(spoken, key=lambda each: each[1]["role"]):
        turn = list(group)
        blocks = [block for _, message in turn for block in blocks_of(message)]
        at = f"messages.{turn[0][0]}.content"
        if role == "assistant":
            made = [block["toolUse"]["toolUseId"] for block in blocks if is_call(block)]
            continue
        answered = [block["toolResult"]["toolUseId"] for block in blocks if "toolResult" in block]
        if missing := [call_id for call_id in made if call_id not in answered]:
            raise Refusal(
                f"Expected toolResult blocks at {at} for the following Ids: {', '.join(missing)}"
            )
        if len(answered) > len(made):
            raise Refusal(
                f"The number of toolResult blocks at {at} exceeds the number of toolUse blocks of "
                "previous turn."
            )
