"""Rewrites the messages of frameworks and benchmarks as Chat Completions messages.

They are those of LangChain, pydantic-ai, inspect-ai, AgentDojo, tau2-bench and SWE-agent, and the
message parts of OpenTelemetry. Any other message is left as it is.
"""

from collections.abc import Iterator
from typing import Any

from chaos._audit.provider_messages import as_text, read_item
from chaos._audit.transcript import SEE_FORMATS, TranscriptEntry
from chaos.llm.gemini_parts import listed
from chaos.llm.wire_format import Json, without

_LANGCHAIN_ROLES = {
    "human": "user",
    "ai": "assistant",
    "system": "system",
    "tool": "tool",
    "function": "function",
    "chat": "user",
}
_OTEL_CALLS = ("tool_call", "server_tool_call")
_OTEL_RESULTS = ("tool_call_response", "server_tool_call_response")
_ACTION = "action"
"""The id of a command that an agent wrote as text. Its output comes back as a user's message."""


def read_message(item: Any, previous: TranscriptEntry | None = None) -> list[TranscriptEntry]:
    """Read one message in any format. `previous` is the entry before it."""
    if not isinstance(item, dict):
        raise ValueError(f"must be an object with a role, not {item!r:.60}.")
    if previous and previous.calls and previous.calls[0].id == _ACTION:
        item = {**item, "role": "tool"} if item.get("role") == "user" else item
    return [entry for message in _as_chat(item) for entry in read_item(message)]


def _as_chat(item: Json) -> Iterator[Json]:
    parts = [part for part in listed(item.get("parts")) if isinstance(part, dict)]
    if (unwrapped := _from_langchain(item)) is not None:
        yield from _near_chat(unwrapped)
    elif item.get("kind") in ("request", "response") and "parts" in item:
        yield from _from_pydantic_ai(item)
    elif any("type" in part for part in parts):
        yield from _from_otel(item)
    elif "role" in item and "parts" not in item:
        yield from _near_chat(item)
    else:
        yield item


def _call(name: Any, arguments: Any, call_id: Any) -> Json:
    function = {"name": name or "", "arguments": {} if arguments is None else arguments}
    return {"id": call_id or None, "function": function}


def _result(call_id: Any, content: Any, failed: bool = False) -> Json:
    text = as_text(content)
    return {"role": "tool", "tool_call_id": call_id or None, "content": text, "is_error": failed}


def _from_langchain(item: Json) -> Json | None:
    """Unwrap a message object's fields, or the output of `dumpd` or `messages_to_dict`."""
    kind = item.get("type")
    if kind == "constructor" and "lc" in item:
        kind, item = item["id"][-1], item["kwargs"]
    elif isinstance(item.get("data"), dict) and "role" not in item:
        item = item["data"]
    elif "role" in item and kind != "chat":
        kind = item["role"] if item["role"] in ("human", "ai") else None
    role = _LANGCHAIN_ROLES.get(str(kind).removesuffix("Chunk").removesuffix("Message").lower())
    if role is None or "content" not in item:
        return None
    raw = item.get("additional_kwargs") or {}
    calls = [*listed(item.get("tool_calls")), *listed(item.get("invalid_tool_calls"))]
    calls = calls or listed(raw.get("tool_calls"))
    # The content may repeat each call as its provider wrote it.
    ids = [call.get("id") for call in calls]
    blocks = [block for block in listed(item["content"]) if not _repeats(block, ids)]
    return {
        **without(item, "type", "invalid_tool_calls", "tool_call_chunks"),
        "role": item["role"] if item.get("role") in ("assistant", "system") else role,
        "content": blocks if isinstance(item["content"], list) else item["content"],
        "tool_calls": calls,
        "function_call": raw.get("function_call"),
    }


def _repeats(block: Any, ids: list[Any]) -> bool:
    if not isinstance(block, dict) or block.get("type") == "text":
        return False
    return (block.get("call_id") or block.get("id") or "") in ids


def _near_chat(item: Json) -> Iterator[Json]:
    """Rewrite a message that differs from Chat Completions only in the names of its fields."""
    # In tau2-bench the user has tools too. SWE-agent's prompt may hold a demonstration.
    if item.get("requestor") == "user":
        return
    if item.get("is_demo"):
        yield {"role": "system", "content": item.get("content")}
        return
    if "tool_messages" in item:
        yield from (each for inner in item["tool_messages"] for each in _near_chat(inner))
        return
    if isinstance(item.get("content"), list):
        item = {**item, "content": [b for block in item["content"] for b in _blocks(block)]}
    if item["role"] == "tool":
        yield _named_result(item)
        return
    made = listed(item.get("tool_calls") or None)
    calls = [_named_call(call) for call in made if call.get("requestor") != "user"]
    if item["role"] == "assistant":
        calls = calls or [_command(command) for command in _commands(item)]
    if item["role"] == "user":
        item = without(item, "tool_call_id")  # inspect-ai's, on a message with a result's images.
    yield {**item, "tool_calls": calls}


def _named_call(call: Json) -> Json:
    if isinstance(call.get("function") or call.get("custom"), dict):
        return call
    name = call.get("function") or call.get("name")
    arguments = [call[key] for key in ("arguments", "args") if key in call]
    if not arguments and (other := without(call, "id", "type", "name", "function")) and name:
        raise ValueError(f"has a call with {min(other)!r:.40} but no arguments. {SEE_FORMATS}")
    return _call(name, arguments[0] if arguments else None, call.get("id"))


def _named_result(item: Json) -> Json:
    ids = listed(item.get("tool_call_ids"))
    if len(ids) > 1:
        raise ValueError("is one result for several calls, so it is not known which failed.")
    # tau2-bench's `id` is the call's. Where there is a `tool_call_id`, `id` is the message's own.
    own = item.get("id") if "tool_call_id" not in item and "error" in item else None
    call_id = item.get("tool_call_id") or (ids[0] if ids else own) or None
    error = item.get("error")
    said = error.get("message") if isinstance(error, dict) else error
    # AgentDojo and inspect-ai show the model the error in place of the content.
    content = said if said and isinstance(said, str) else item.get("content")
    extra = item.get("extra")  # mini-swe-agent's, with a command's exit code.
    failed = {"is_error": True} if isinstance(extra, dict) and extra.get("returncode") else {}
    return {**item, **failed, "tool_call_id": call_id, "content": content}


def _commands(item: Json) -> list[str]:
    """Return the commands that SWE-agent or mini-swe-agent parsed from a message's text."""
    extra = item.get("extra")
    actions = listed(extra.get("actions")) if isinstance(extra, dict) else []
    commands = [item.get("action"), *(action["command"] for action in actions)]
    return [each.strip() for each in commands if isinstance(each, str) and each.strip()]


def _command(command: str) -> Json:
    return _call(command.split()[0], {"command": command}, _ACTION)


def _blocks(block: Any) -> list[Any]:
    """Rewrite a content block as Anthropic's."""
    kind = block.get("type") if isinstance(block, dict) else None
    if kind == "text" and "text" not in block:  # AgentDojo
        return [{"type": "text", "text": block.get("content")}]
    if kind == "tool_use" and "tool_type" in block:  # inspect-ai, for a provider's own tool
        result = {"tool_use_id": block["id"], "content": block.get("error") or block["result"]}
        return [
            {**block, "input": {"arguments": block["arguments"]}},
            {"type": "tool_result", "error": block.get("error"), **result},
        ]
    if kind in ("tool_call", "server_tool_call") and "args" in block:  # LangChain
        return [{**block, "type": "tool_use", "input": block["args"]}]
    if kind == "server_tool_result" and "tool_call_id" in block:
        return [{**block, "tool_use_id": block["tool_call_id"], "content": block.get("output")}]
    return [block]


def _from_pydantic_ai(item: Json) -> Iterator[Json]:
    role = "assistant" if item["kind"] == "response" else "user"
    if item.get("instructions"):
        yield {"role": "system", "content": item["instructions"]}
    texts, calls, results = [], [], []
    for part in item["parts"]:
        kind = part["part_kind"]
        if kind.endswith("tool-call"):
            calls.append(_call(part["tool_name"], part.get("args"), part.get("tool_call_id")))
        elif kind.endswith("tool-return") or (kind == "retry-prompt" and part.get("tool_name")):
            failed = part.get("outcome", "success") not in ("success", "skipped")
            failed |= kind == "retry-prompt"
            results.append(_result(part.get("tool_call_id"), part["content"], failed))
        elif part.get("tool_name"):
            raise ValueError(f"has a part of the unknown kind {kind!r:.40}. {SEE_FORMATS}")
        elif kind != "thinking":
            texts.append(as_text(part.get("content")))
    yield from _in_order(role, texts, calls, results)


def _from_otel(item: Json) -> Iterator[Json]:
    texts, calls, results, others = [], [], [], []
    for part in item["parts"]:
        kind = part["type"]
        if kind in _OTEL_CALLS:
            arguments = part.get("arguments", part.get(kind))
            calls.append(_call(part["name"], arguments, part.get("id")))
        elif kind in _OTEL_RESULTS:
            content = part.get("response", part.get("result", part.get(kind)))
            results.append(_result(part.get("id"), content))
        elif kind == "text":
            texts.append(as_text(part.get("content", part.get("text"))))
        else:
            others.append({"type": kind, "text": ""})
    role = "user" if item["role"] == "tool" else item["role"]
    if others:  # To be refused, if one may be a call.
        yield {"role": role, "content": others}
    yield from _in_order(role, texts, calls, results)


def _in_order(role: str, texts: list[str], calls: list[Json], results: list[Json]) -> list[Json]:
    message = {"role": role, "content": "\n".join(texts), "tool_calls": calls}
    return [message, *results] if calls else [*results, message]
