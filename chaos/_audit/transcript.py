"""Parses a recorded conversation in OpenAI's or Anthropic's message formats."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from chaos.core.documents import JsonDocument
from chaos.core.model_messages import Message, ToolUse
from chaos.core.values import plain
from chaos.llm.openai_chat import ChatFormat
from chaos.llm.openai_responses import ResponsesFormat
from chaos.llm.wire_format import Json, text_of

_LISTS = ("messages", "input", "traj")
_ROLES = ("system", "developer", "user", "assistant", "tool", "function")
_ITEMS = ("reasoning", "compaction", "item_reference", "_call", "_output", "mcp_list_tools")
_FORMATS = "The formats are OpenAI's Chat Completions and Responses, and Anthropic's Messages."


class BadMessage(ValueError):
    def __init__(self, number: int, cause: str) -> None:
        super().__init__(f"Message {number} {cause}")
        self.number = number


@dataclass(frozen=True)
class TranscriptEntry(Message):
    flagged: bool = False
    """Whether a tool's result is marked as an error."""


@dataclass(frozen=True)
class Transcript:
    entries: tuple[TranscriptEntry, ...]
    tools: dict[str, Any]
    """The definitions of the available tools by name, if they were recorded."""


def read_transcript(run: Any) -> Transcript:
    wrapper: Json = {**run} if isinstance(run, Mapping) else {"messages": run}
    items = next((wrapper[key] for key in _LISTS if key in wrapper), None)
    if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable):
        found = f"the keys {list(wrapper)!r:.100}" if isinstance(run, Mapping) else f"{run!r:.60}"
        raise TypeError(
            f'A run must be a list of messages, or hold one under "messages". Found {found}.'
        )
    entries = []
    for number, item in enumerate(items, 1):
        try:
            entries += _entries(plain(item))
        except ValueError as error:
            raise BadMessage(number, str(error)) from None
        except (LookupError, TypeError, AttributeError) as error:
            cause = f"has no {error}" if isinstance(error, KeyError) else "has a misshapen field"
            raise BadMessage(number, f"{cause}. {_FORMATS}") from None
    if not entries:
        raise ValueError("There are no messages.")
    if any(each.role == "tool" for each in entries) and not any(each.calls for each in entries):
        raise ValueError(f"There are tool results, but no tool calls. {_FORMATS}")
    system = TranscriptEntry(
        "system", text_of(plain(wrapper.get("system") or wrapper.get("instructions")))
    )
    return Transcript((system, *entries), _tool_definitions(wrapper))


def runs_in(documents: Sequence[JsonDocument]) -> Iterator[tuple[Sequence[JsonDocument], Any]]:
    """Yield each run in a file with its source documents: one per run, or one per message."""
    if _is_message(documents[0].value):
        for document in documents:
            if not _is_message(document.value):
                raise document.error("This is not a message, as the file's first line is.")
        yield documents, [document.value for document in documents]
        return
    for document in documents:
        value = document.value
        several = isinstance(value, list) and value and _is_run(value[0])
        yield from (([document], run) for run in (value if several else [value]))


def _is_run(value: Any) -> bool:
    if isinstance(value, dict):
        return "role" not in value and any(isinstance(value.get(key), list) for key in _LISTS)
    return isinstance(value, list)


def _is_message(value: Any) -> bool:
    return isinstance(value, dict) and not _is_run(value) and bool(value.keys() & {"role", "type"})


def _tool_definitions(wrapper: Json) -> dict[str, Any]:
    tools = plain(wrapper.get("tools") or wrapper.get("functions"))
    definitions = {}
    for tool in tools if isinstance(tools, list) else ():
        inner = (
            (tool.get("function") or tool.get("custom") or tool) if isinstance(tool, dict) else None
        )
        if isinstance(inner, dict) and isinstance(inner.get("name"), str):
            definitions[inner["name"]] = inner
        else:  # Such as a server's tools, whose names are not recorded.
            return {}
    return definitions


def _entries(item: Any) -> list[TranscriptEntry]:
    if _is_run(item):
        raise ValueError("is a whole run. Give one run at a time.")
    if not isinstance(item, dict):
        raise ValueError(f"must be an object with a role, not {item!r:.60}.")
    role, kind = item.get("role"), str(item.get("type"))
    if role is None and kind.endswith(_ITEMS):
        return _responses_item(item, kind)
    if role not in _ROLES or "parts" in item:
        cause = "has no role" if role is None else f"has the role {role!r:.40}"
        raise ValueError(f"{'has parts' if 'parts' in item else cause}. {_FORMATS}")
    if role in ("tool", "function"):
        call = item.get("tool_call_id") if role == "tool" else item.get("name")
        return [_result(item, call, item.get("content"))]
    if legacy := item.get("function_call"):
        item = {**item, "tool_calls": item.get("tool_calls") or [_legacy_call(legacy)]}
    (message,) = ChatFormat().messages(item)
    if not all(_function_name(call) for call in item.get("tool_calls") or ()):
        raise ValueError(f"has a tool call with no function name. {_FORMATS}")
    content = item.get("content")
    blocks = [
        b for b in (content if isinstance(content, list) else [content]) if isinstance(b, dict)
    ]
    return _with_blocks(message, blocks)


def _function_name(call: Json) -> Any:
    return (call.get("function") or call.get("custom") or {}).get("name")


def _legacy_call(function: Json) -> Json:
    return {"id": function["name"], "function": function}


def _with_blocks(message: Message, blocks: list[Json]) -> list[TranscriptEntry]:
    """Convert Anthropic content blocks into entries.

    A server tool's call and its result are both in the assistant's message.
    """
    calls, results = list(message.calls), []
    for block in blocks:
        kind = str(block.get("type"))
        if kind.endswith("tool_use"):
            arguments = json.dumps(block.get("input") or {})
            calls.append(ToolUse(str(block["name"]), arguments, str(block.get("id"))))
        elif kind.endswith("tool_result"):
            results.append(_result(block, block.get("tool_use_id"), block.get("content")))
        elif kind.startswith(("tool-", "tool_call")) or block.keys() & {"toolUse", "toolResult"}:
            raise ValueError(f"holds a tool call or result in another format. {_FORMATS}")
    if message.role == "assistant" and results:
        return [
            TranscriptEntry("assistant", calls=tuple(calls)),
            *results,
            TranscriptEntry("assistant", message.text),
        ]
    return [*results, TranscriptEntry(message.role, message.text, tuple(calls))]


def _responses_item(item: Json, kind: str) -> list[TranscriptEntry]:
    call = str(item.get("call_id") or item.get("id"))
    if kind.endswith("_output"):
        return [_result(item, call, item.get("output"))]
    if kind in ("function_call", "custom_tool_call"):
        if "call_id" not in item:
            raise KeyError("call_id")
        (use,) = next(iter(ResponsesFormat().messages(item))).calls
        return [
            TranscriptEntry(
                "assistant", calls=(ToolUse(str(use.name), _text(use.arguments), call),)
            )
        ]
    if not kind.endswith("_call"):
        return []
    # A hosted tool, whose item may hold its result too.
    arguments = _text(item.get("arguments") or item.get("action") or item.get("operation") or {})
    name = str(item.get("name") or kind.removesuffix("_call"))
    call_entry = TranscriptEntry("assistant", calls=(ToolUse(name, arguments, call),))
    if item.get("call_id"):
        return [call_entry]
    return [call_entry, _result(item, call, item.get("error") or item.get("output") or item)]


def _result(holder: Json, call: Any, content: Any) -> TranscriptEntry:
    flagged = (
        any(holder.get(flag) in (True, "true", "True") for flag in ("is_error", "isError"))
        or holder.get("status") in ("error", "failed")
        or bool(holder.get("error"))
        or (isinstance(content, dict) and str(content.get("type")).endswith("_error"))
    )
    return TranscriptEntry("tool", _text(content), answers=str(call), flagged=flagged)


def _text(content: Any) -> str:
    if content is None or isinstance(content, str):
        return content or ""
    blocks = content if isinstance(content, list) else [content]
    typed = all(isinstance(block, dict) and "type" in block for block in blocks)
    return (text_of(content) if typed else "") or json.dumps(content, ensure_ascii=False)
