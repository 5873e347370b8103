"""The items of a Responses history that call one of the agent's tools, and those that answer."""

import json
from dataclasses import replace
from typing import Any

from chaos.core.model_messages import ToolUse
from chaos.llm.command_results import exit_code_in
from chaos.llm.openai_format import custom_input, find_tool
from chaos.llm.openai_responses_stream import ARGUMENT_KEYS
from chaos.llm.wire_format import Json, arguments_text, text_of, without

BUILT_IN_TOOLS = {
    "local_shell": "action",
    "shell": "action",
    "apply_patch": "operation",
    "computer": "action",
}
"""The tools that OpenAI defines and the agent runs, with the field for a call's arguments."""

_ID_PREFIXES = {
    "function_call": "fc",
    "custom_tool_call": "ctc",
    "local_shell_call": "lsh",
    "shell_call": "sh",
    "apply_patch_call": "apc",
    "computer_call": "cu",
}
_BLANK_SCREEN = (
    "data:image/png;base64,"
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="
)


def is_call(item: Json) -> bool:
    return item.get("type") in tuple(_ID_PREFIXES) and not is_hosted(item)


def is_hosted(holder: Json) -> bool:
    """Whether a shell tool, or a call of one, runs in the provider's container."""
    environment = holder.get("environment")
    return isinstance(environment, dict) and environment.get("type") not in (None, "local")


def read_call(item: Json) -> ToolUse:
    kind, call_id = item["type"], item.get("call_id") or ""
    if kind not in ARGUMENT_KEYS:
        name = kind.removesuffix("_call")
        batch = {"actions": item["actions"]} if item.get("actions") else {}
        return ToolUse(name, json.dumps(batch or item.get(BUILT_IN_TOOLS[name]) or {}), call_id)
    arguments = item.get(ARGUMENT_KEYS[kind]) or ""
    text = arguments if isinstance(arguments, str) else arguments_text(arguments)
    return ToolUse(item["name"], text, call_id)


def write_call(like: Json | None, call: ToolUse) -> Json:
    item = like or {"type": "function_call", "status": "completed"}
    if like is None or (like.get("call_id") or "") != call.id:
        item = {**item, "id": f"{_ID_PREFIXES[item['type']]}_{call.id}", "call_id": call.id}
    if item["type"] in ARGUMENT_KEYS:
        return {**item, "name": call.name, ARGUMENT_KEYS[item["type"]]: call.arguments}
    if (name := item["type"].removesuffix("_call")) == call.name:
        if name == "computer":
            batch = call.args if "actions" in call.args else {"action": call.args}
            return {"pending_safety_checks": [], **without(item, "action", "actions"), **batch}
        return {**item, BUILT_IN_TOOLS[name]: call.args}
    return write_call(None, call)


def built_in_tools(offered: list[Json]) -> list[str]:
    types = (str(tool.get("type")) for tool in offered if not is_hosted(tool))
    kinds = (each.removesuffix("_use_preview") for each in types)
    return [kind for kind in kinds if kind in BUILT_IN_TOOLS]


def as_offered(item: Json, offered: list[Json]) -> Json:
    """Rewrite a function's call as the kind of call that its tool takes."""
    call = read_call(item)
    tool, namespace = find_tool(offered, call.name)
    if tool.get("type") == "custom":
        like = {"type": "custom_tool_call", "status": "completed"}
        item = write_call(like, replace(call, arguments=custom_input(call)))
    elif not tool and call.name in built_in_tools(offered):
        item = write_call({"type": f"{call.name}_call", "status": "completed"}, call)
        if call.name == "local_shell":
            item["action"] = {"type": "exec", "env": {}, **item["action"]}
    return {**item, "namespace": namespace} if namespace else item


def answered_id(item: Json) -> str | None:
    """Return the id of the call that an item answers. A local shell's result has it as `id`."""
    is_local_shell = item.get("type") == "local_shell_call_output"
    return item.get("call_id") or (item.get("id") if is_local_shell else None)


def output_text(result: Json) -> str:
    if result.get("type") == "computer_call_output":
        return ""
    if result.get("type") != "shell_call_output":
        return text_of(result.get("output"))
    streams = (each.get(name) for each in _commands(result) for name in ("stdout", "stderr"))
    return "\n".join(filter(None, streams))


def shell_exit_code(result: Json) -> int | None:
    """Return the first code that is not zero. A command that timed out has None."""
    codes = ((each.get("outcome") or {}).get("exit_code") for each in _commands(result))
    return next((code for code in codes if code != 0), 0)


def result_for(call: Json, text: str, failed: bool) -> Json:
    empty = {"type": f"{call['type']}_output", "call_id": call.get("call_id") or ""}
    empty |= {"caller": call["caller"]} if call.get("caller") else {}
    if limit := (call.get("action") or {}).get("max_output_length"):
        empty["max_output_length"] = limit
    return with_output(empty, text, failed)


def with_output(result: Json, text: str, failed: bool) -> Json:
    output: Any = text
    if result.get("type") == "apply_patch_call_output":
        return {**result, "status": "failed" if failed else "completed", "output": text}
    if result.get("type") == "computer_call_output":  # It has no place for a text.
        output = {"type": "computer_screenshot", "image_url": _BLANK_SCREEN}
    elif result.get("type") == "shell_call_output":
        code = (shell_exit_code(result) or exit_code_in(text, None) or 1) if failed else 0
        streams = {"stdout": "" if failed else text, "stderr": text if failed else ""}
        output = [{**streams, "outcome": {"type": "exit", "exit_code": code}}]
    elif isinstance(result.get("output"), list):
        output = [{"type": "input_text", "text": text}]
    return {**result, "output": output}


def _commands(result: Json) -> list[Json]:
    output = result.get("output")
    return [each for each in output if isinstance(each, dict)] if isinstance(output, list) else []
