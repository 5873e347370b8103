"""The requests that OpenAI refuses, in its words. Only a scripted model runs these checks."""

import re
from typing import Any

from chaos.llm.openai_responses_calls import answered_id
from chaos.llm.wire_format import Json, Refusal, StoredCalls

_CHAT_ROLES = ("system", "assistant", "user", "function", "tool", "developer")
_RESPONSES_ROLES = ("assistant", "system", "developer", "user")
_CALLS = {
    "function_call": "function call",
    "custom_tool_call": "custom tool call",
    "shell_call": "shell call",
    "apply_patch_call": "apply patch call",
}
_NAME = "^[a-zA-Z0-9_-]+$"
_TYPES = {dict: "an object", list: "an array", int: "an integer", bool: "a boolean"}


def check_chat(body: Json) -> None:
    messages = body["messages"]
    _check_not_empty(messages, "messages")
    for index, message in enumerate(messages):
        _check_chat_message(message, f"messages[{index}]")
    _check_chat_results(messages)
    for index, tool in enumerate(body.get("tools") or ()):
        if tool.get("type", "function") == "function":  # Mistral takes a tool with no type.
            _check_name(_required(tool, "function", f"tools[{index}]"), f"tools[{index}].function")
    if body.get("tool_choice") and body.get("tools") is None:
        raise Refusal(
            "Invalid value for 'tool_choice': 'tool_choice' is only allowed when 'tools' are "
            "specified.",
            "tool_choice",
        )
    if body.get("stream_options") and not body.get("stream"):
        raise Refusal(
            "The 'stream_options' parameter is only allowed when 'stream' is enabled.",
            "stream_options",
        )


def _check_chat_message(message: Json, at: str) -> None:
    role, content = message["role"], message.get("content")
    _check_role(role, _CHAT_ROLES, f"{at}.role")
    if role == "tool":
        _required(message, "tool_call_id", at)
    for index, call in enumerate(message.get("tool_calls") or ()):
        where = f"{at}.tool_calls[{index}]"
        _required(call, "id", where)
        if function := call.get("function"):
            _required(function, "arguments", f"{where}.function")
    if content is not None:
        _check_type(content, f"{at}.content")
    elif role != "function" and not any(
        message.get(key) for key in ("tool_calls", "function_call", "audio", "refusal")
    ):
        raise Refusal("Invalid value for 'content': expected a string, got null.", f"{at}.content")


def _check_chat_results(messages: list[Json]) -> None:
    """Each call's result must be among the tool messages that come straight after it."""
    made: list[str] = []
    awaited: list[str] = []
    for index, message in enumerate([*messages, {"role": "user"}]):
        if message["role"] != "tool":
            if awaited:
                raise Refusal(
                    "An assistant message with 'tool_calls' must be followed by tool messages "
                    "responding to each 'tool_call_id'. The following tool_call_ids did not have "
                    f"response messages: {', '.join(awaited)}",
                    "messages",
                )
            made = awaited = [str(call["id"]) for call in message.get("tool_calls") or ()]
        elif not made:
            raise Refusal(
                "Invalid parameter: messages with role 'tool' must be a response to a preceeding "
                f"message with 'tool_calls'. No such message has the id {message['tool_call_id']}.",
                f"messages.[{index}].role",
            )
        elif (answered := str(message["tool_call_id"])) not in made:
            raise Refusal(
                f"Invalid parameter: 'tool_call_id' of '{answered}' not found in 'tool_calls' of "
                "previous message.",
                f"messages.[{index}].tool_call_id",
            )
        else:
            awaited = [each for each in awaited if each != answered]


def check_responses(body: Json, items: list[Json], stored: StoredCalls | None) -> None:
    if body.get("previous_response_id") and body.get("conversation"):
        raise Refusal(
            "Mutually exclusive parameters: ''. Ensure you are only providing one of: "
            "'previous_response_id' or 'conversation'.",
            code="mutually_exclusive_parameters",
        )
    for index, item in enumerate(items):
        kind, at = item.get("type") or "message", f"input[{index}]"
        if kind == "message" and "role" in item:
            _check_role(item["role"], _RESPONSES_ROLES, at)
            if "tool_calls" in item:
                where = f"{at}.tool_calls"
                raise Refusal(f"Unknown parameter: '{where}'.", where, "unknown_parameter")
        elif kind == "function_call":
            _required(item, "call_id", at)
            _check_type(_required(item, "arguments", at), f"{at}.arguments", array=False)
        elif kind == "function_call_output":
            _check_type(_required(item, "output", at), f"{at}.output")
    for index, tool in enumerate(body.get("tools") or ()):
        if _required(tool, "type", f"tools[{index}]") == "function":
            _check_name(tool, f"tools[{index}]")
    # A reference may stand for any call or output.
    if not any(i.get("type") == "item_reference" or i.keys() <= {"id", "type"} for i in items):
        _check_outputs(items, stored)


def _check_outputs(items: list[Json], stored: StoredCalls | None) -> None:
    known = set(stored.known) if stored else set()
    awaited = dict.fromkeys(stored.awaited if stored else (), "function call")
    for item in items:
        kind, call_id = str(item.get("type")), answered_id(item) or ""
        if not kind.endswith("_output"):
            known.add(call_id)
            awaited |= {call_id: _CALLS[kind]} if kind in _CALLS and not item.get("async") else {}
            continue
        what = _CALLS.get(kind.removesuffix("_output"))
        if what and not call_id:
            return  # It may answer any call.
        if what and stored and call_id not in known:
            raise Refusal(f"No tool call found for {what} output with call_id {call_id}.", "input")
        awaited.pop(call_id, None)
    for call_id, what in awaited.items():
        raise Refusal(f"No tool output found for {what} {call_id}.", "input")


def _required(holder: Json, key: str, at: str) -> Any:
    if holder.get(key) is None:
        where = f"{at}.{key}"
        raise Refusal(
            f"Missing required parameter: '{where}'.", where, "missing_required_parameter"
        )
    return holder[key]


def _check_not_empty(values: list[Any], at: str) -> None:
    if not values:
        raise Refusal(
            f"Invalid '{at}': empty array. Expected an array with minimum length 1, but got an "
            "empty array instead.",
            at,
            "empty_array",
        )


def _check_type(value: Any, at: str, *, array: bool = True) -> None:
    if not (isinstance(value, str) or (array and isinstance(value, list))):
        expected = "one of a string or array of objects" if array else "a string"
        got = _TYPES.get(type(value), "a decimal number")
        message = f"Invalid type for '{at}': expected {expected}, but got {got} instead."
        raise Refusal(message, at, "invalid_type")


def _check_role(role: Any, roles: tuple[str, ...], at: str) -> None:
    if role not in roles:
        listed = f"{', '.join(map(repr, roles[:-1]))}, and {roles[-1]!r}"
        raise Refusal(
            f"Invalid value: {role!r}. Supported values are: {listed}.", at, "invalid_value"
        )


def _check_name(tool: Json, at: str) -> None:
    if not re.fullmatch(_NAME, _required(tool, "name", at)):
        raise Refusal(
            f"Invalid '{at}.name': string does not match pattern. Expected a string that matches "
            f"the pattern '{_NAME}'.",
            f"{at}.name",
            "invalid_value",
        )
