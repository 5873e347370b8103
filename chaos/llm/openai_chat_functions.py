"""Chat Completions' older form of tools: `functions`, one `function_call` a reply, and no ids."""

from collections.abc import Callable

from chaos.llm.openai_format import visible_tools
from chaos.llm.wire_format import Json, without


def offers_functions(body: Json) -> bool:
    return bool(body.get("functions")) and not body.get("tools")


def has_function_call(message: Json) -> bool:
    """Some servers send an empty one, or a copy of the first of `tool_calls`."""
    call = message.get("function_call")
    return isinstance(call, dict) and bool(call.get("name")) and not message.get("tool_calls")


def calls_in(message: Json) -> list[Json]:
    """Return a message's calls as `tool_calls`. A function's name stands in for the id."""
    if not has_function_call(message):
        return message.get("tool_calls") or []
    call = message["function_call"]
    return [{"id": call["name"], "type": "function", "function": call}]


def with_function_call(choice: Json) -> Json:
    """Rewrite a choice's `tool_calls` in the older form, which has room for only the first."""
    message = without(choice["message"], "tool_calls", "function_call")
    calls, finish = choice["message"].get("tool_calls"), choice.get("finish_reason")
    if calls:
        message["function_call"] = calls[0]["function"]
    if finish in ("tool_calls", "function_call"):
        finish = "function_call" if calls else "stop"
    return {**choice, "message": message, "finish_reason": finish}


def without_functions(body: Json, hidden: Callable[[str], bool]) -> Json:
    kept, forced = visible_tools(body["functions"], hidden), body.get("function_call")
    if not kept:
        return without(body, "functions", "function_call")
    if isinstance(forced, dict) and hidden(forced.get("name", "")):
        body = without(body, "function_call")
    return {**body, "functions": kept}
