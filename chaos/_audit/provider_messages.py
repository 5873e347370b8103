"""Reads a transcript's messages with the model proxy's wire formats.

The proxy passes over a provider's own tools and whatever it does not know. Here the first count
as calls, and the second is refused if it may be one.
"""

import json
import re
from collections.abc import Iterable
from typing import Any

from chaos._audit.transcript import SEE_FORMATS, BadMessage, TranscriptEntry
from chaos.core.model_messages import Message, ToolUse
from chaos.llm import gemini_parts
from chaos.llm.anthropic_messages import MessagesFormat
from chaos.llm.bedrock_converse import ConverseFormat
from chaos.llm.gemini import GeminiFormat
from chaos.llm.history_layout import Entry, layout_of
from chaos.llm.openai_chat import ChatFormat
from chaos.llm.openai_responses import ResponsesFormat
from chaos.llm.openai_responses_calls import answered_id, is_call, output_text
from chaos.llm.wire_format import Json, WireFormat, check_texts, text_of, without

_CHAT, _RESPONSES, _ANTHROPIC = ChatFormat(), ResponsesFormat(), MessagesFormat()
_GEMINI, _BEDROCK = GeminiFormat(), ConverseFormat()
_ROLES = ("system", "developer", "user", "assistant", "model", "tool", "function")
_ITEMS = ("reasoning", "compaction", "item_reference", "_call", "_output", "mcp_list_tools")
_ABOUT_CALLS = re.compile(
    r"^(dynamic.)?tool(-|$)|(tool|function).?(call|use|invocation|result|respons|request|return)"
    r"|_call$|^(calls|actions?)$",
    re.I,
)
_CALL_FIELDS = ("tool", "tool_name", "toolName", "tool_input", "args", "arguments")
_TOOL_CHANGES = ("tool_addition", "tool_removal", "tool_reference")
_READ_FIELDS = ("tool_calls", "function_call")


def read_item(item: Json) -> list[TranscriptEntry]:
    """Read one message in any provider's format."""
    role, kind = item.get("role"), str(item.get("type"))
    if role is None and kind.endswith(_ITEMS):
        return _responses_item(item, kind)
    if role not in _ROLES and not (role is None and "parts" in item):
        cause = "has no role" if role is None else f"has the role {role!r:.40}"
        raise ValueError(f"{cause}. {SEE_FORMATS}")
    role = {"model": "assistant", "developer": "system"}.get(str(role), str(role or "user"))
    if role in ("tool", "function") and "parts" not in item:
        return _chat_results(item)
    _refuse_unread(without(item, *_READ_FIELDS))
    (message,) = _CHAT.messages({**item, "role": "assistant"})
    if not all(call.name for call in message.calls):
        raise ValueError(f"has a tool call with no function name. {SEE_FORMATS}")
    if "parts" in item:
        parts = [_gemini_part(part) for part in gemini_parts.parts_of(item)]
        text = "" if parts else message.text
    else:
        blocks = gemini_parts.listed(item.get("content"))
        parts = [_block(block) for block in blocks if isinstance(block, dict)]
        text = text_of([block for block in blocks if isinstance(block, str)])
    read = [TranscriptEntry(role, text, message.calls), *(e for part in parts for e in part)]
    return _joined("user" if role in ("tool", "function") else role, read)


def explain(number: int, error: Exception) -> BadMessage:
    """Convert what a reader raised on a strange message to an error for the user."""
    if isinstance(error, ValueError):
        return BadMessage(number, str(error))
    cause = f"has no {error}" if isinstance(error, KeyError) else "has a misshapen field"
    return BadMessage(number, f"{cause}. {SEE_FORMATS}")


def as_text(content: Any) -> str:
    """Return a result's text blocks, or else its data as JSON."""
    if content is None or isinstance(content, str):
        return content or ""
    blocks = gemini_parts.listed(content)
    typed = all(isinstance(b, dict) and ("type" in b or b.keys() == {"text"}) for b in blocks)
    return (text_of(content) if typed else "") or json.dumps(content, ensure_ascii=False)


def _joined(role: str, read: list[TranscriptEntry]) -> list[TranscriptEntry]:
    results = [each for each in read if each.role == "tool"]
    others = [each for each in read if each.role != "tool"]
    text = "\n".join(each.text for each in others if each.text)
    calls = tuple(call for each in others for call in each.calls)
    check_texts(calls=calls)
    if calls and role != "assistant":
        raise ValueError(f"has tool calls, but the role {role!r}. {SEE_FORMATS}")
    if calls and results:  # A provider's own tool, whose result is in the model's message.
        return [TranscriptEntry(role, calls=calls), *results, TranscriptEntry(role, text)]
    return [*results, TranscriptEntry(role, text, calls)]


def _refuse_unread(holder: Json) -> None:
    names = [key for key, value in holder.items() if value and isinstance(value, list | dict)]
    names += (str(holder.get(key)) for key in ("type", "kind", "part_kind"))
    for name in (*names, *(key for key in _CALL_FIELDS if holder.get(key))):
        if name in _CALL_FIELDS or _ABOUT_CALLS.search(name):
            raise ValueError(
                f"holds tool calls or results in another format, {name!r:.40}. {SEE_FORMATS}"
            )


def _block(block: Json) -> list[TranscriptEntry]:
    kind = str(block.get("type"))
    if kind.endswith("tool_use"):
        call = {"id": "None", **block, "type": "tool_use", "input": block.get("input") or {}}
        return _part(_ANTHROPIC, call)
    if kind.endswith("tool_result"):
        return [_result(block, block.get("tool_use_id"), block.get("content"))]
    if block.get("toolUse") is not None:
        return _part(_BEDROCK, {"toolUse": without(block["toolUse"], "type")})
    if block.get("toolResult") is not None:
        return _part(_BEDROCK, block)
    if kind.endswith("_call") and kind != "tool_call":
        return _responses_item(block, kind)
    if kind not in _TOOL_CHANGES:
        _refuse_unread(block)
    return _part(_BEDROCK if "type" not in block else _ANTHROPIC, block)


def _gemini_part(part: Json) -> list[TranscriptEntry]:
    if code := gemini_parts.field(part, "executableCode"):
        part = {"functionCall": {"name": "code_execution", "args": code}}
    elif ran := gemini_parts.field(part, "codeExecutionResult"):
        failed = ran.get("outcome") not in (None, "OUTCOME_OK")
        return [_result({"is_error": failed}, "code_execution", ran.get("output"))]
    known = (gemini_parts.key_of(part, name) for name in ("functionCall", "functionResponse"))
    _refuse_unread(without(part, *known))
    return _part(_GEMINI, part)


def _part(wire: WireFormat, part: Json) -> list[TranscriptEntry]:
    layout = layout_of(wire)
    return [
        TranscriptEntry(
            "tool",
            layout.text(Entry(0, 0, part, each)),
            answers=each.answers,
            flagged=bool(layout.error_mark(part)),
        )
        if each.role == "tool"
        else TranscriptEntry(each.role, each.text, each.calls)
        for each in wire.messages({"role": "user", layout.parts_key: [part]})
    ]


def link_gemini(entries: Iterable[TranscriptEntry]) -> list[TranscriptEntry]:
    """Pair Gemini's calls and results, either of which may lack an id."""
    messages: list[Message] = list(entries)
    return [each for each in _GEMINI.link_results(messages) if isinstance(each, TranscriptEntry)]


def _chat_results(item: Json) -> list[TranscriptEntry]:
    if item.get("content") is None and (other := item.keys() & {"output", "result", "response"}):
        raise ValueError(f'has its result under {min(other)!r}, not "content". {SEE_FORMATS}')
    blocks = [each for each in gemini_parts.listed(item.get("content")) if isinstance(each, dict)]
    if results := [_part(_BEDROCK, block)[0] for block in blocks if block.get("toolResult")]:
        return results
    for block in blocks:
        if block.get("type") in ("tool-result", "tool_result"):
            _refuse_unread(block)
    (message,) = _CHAT.messages(without(item, *_READ_FIELDS))
    return [_result(item, message.answers, item.get("content"))]


def _responses_item(item: Json, kind: str) -> list[TranscriptEntry]:
    if kind.endswith("_output"):
        marked = {"is_error": True} if layout_of(_RESPONSES).error_mark(item) else item
        output = output_text(item) if kind == "shell_call_output" else item.get("output")
        return [_result(marked, answered_id(item) or item.get("id"), output)]
    if is_call(item):
        (message,) = _RESPONSES.messages({**item, "call_id": str(item["call_id"])})
        check_texts(calls=message.calls)
        return [TranscriptEntry("assistant", calls=message.calls)]
    if not kind.endswith("_call"):
        return []
    if kind == "tool_call":
        _refuse_unread(item)
    # A hosted tool, whose item may hold its result too.
    call = str(item.get("call_id") or item.get("id"))
    arguments = as_text(item.get("arguments") or item.get("action") or item.get("operation") or {})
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
    return TranscriptEntry("tool", as_text(content), answers=str(call), flagged=flagged)
