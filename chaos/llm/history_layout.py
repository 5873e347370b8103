"""Where each wire format keeps tool calls and results in a history, and how it writes a result."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from chaos.core.model_messages import Message, ToolUse
from chaos.llm import gemini_parts
from chaos.llm.anthropic_messages import MessagesFormat
from chaos.llm.bedrock_converse import ConverseFormat
from chaos.llm.command_results import exit_code_in
from chaos.llm.gemini import GeminiFormat
from chaos.llm.gemini_parts import SIGNATURE
from chaos.llm.gemini_stream import candidate_of
from chaos.llm.openai_chat import ChatFormat
from chaos.llm.openai_chat_functions import has_function_call
from chaos.llm.openai_responses import ResponsesFormat
from chaos.llm.openai_responses_calls import result_for, shell_exit_code, with_output
from chaos.llm.wire_format import PARSE_ERRORS, Json, WireFormat, without


@dataclass(frozen=True)
class Entry:
    """One call, result, text or piece of reasoning in a history.

    Attributes:
        item: The position of its item.
        part: Its position within that item, or None if it is the whole item.
    """

    item: int
    part: int | None
    value: Json
    message: Message

    @property
    def call(self) -> ToolUse | None:
        return self.message.calls[0] if self.message.calls else None

    @property
    def is_result(self) -> bool:
        return self.message.role == "tool"

    @property
    def by_model(self) -> bool:
        return self.message.role == "assistant"


class Layout(ABC):
    parts_key = ""
    """The field of an item that lists its calls or results, if they are not items themselves."""

    def __init__(self, wire: WireFormat) -> None:
        self.wire = wire

    def entries(self, items: list[Any]) -> list[Entry]:
        """Flatten a history, leaving out what cannot be read."""
        entries: list[Entry] = []
        for index, item in enumerate(items):
            with suppress(*PARSE_ERRORS):
                entries += list(self._entries_of(item, index))
        return entries

    def _entries_of(self, item: Json, index: int) -> Iterator[Entry]:
        parts = self.parts(item)
        if not parts:
            yield Entry(index, None, item, next(iter(self.wire.messages(item))))
        for number, part in enumerate(parts):
            message = next(iter(self.wire.messages({**item, self.parts_key: [part]})))
            yield Entry(index, number, part, message)

    def parts(self, item: Json) -> list[Json]:
        parts = item.get(self.parts_key)
        return parts if isinstance(parts, list) else []

    def splice(self, items: list[Any], at: Entry, values: list[Json]) -> None:
        """Replace an entry with `values`. The items themselves are not changed."""
        if at.part is None:
            items[at.item : at.item + 1] = values
            return
        parts = self.parts(items[at.item])
        parts = [*parts[: at.part], *values, *parts[at.part + 1 :]]
        items[at.item] = {**items[at.item], self.parts_key: parts}

    @abstractmethod
    def reply_items(self, response: Json, request: Json) -> list[Json]:
        """Return a response's output as items of a later request."""

    def result_items(self, results: list[Json]) -> list[Json]:
        return [{"role": "user", self.parts_key: results}]

    @abstractmethod
    def result(self, call: Json, text: str, failed: bool) -> Json:
        """Write the result of a call."""

    @abstractmethod
    def rewrite(self, result: Json, text: str, failed: bool) -> Json: ...

    def error_mark(self, result: Json) -> bool | None:
        """Return whether the format's own mark says that a call failed, or None if it has none."""
        return None

    def text(self, result: Entry) -> str:
        return result.message.text

    def exit_code(self, result: Entry, call: ToolUse | None) -> int | None:
        return exit_code_in(self.text(result), call, marked=self.error_mark(result.value))

    def beside(self, kept: Json, held: Json) -> Json:
        """Return a call that the agent got, as it was before `held` was taken from beside it."""
        return kept


class _ChatLayout(Layout):
    parts_key = "tool_calls"

    def reply_items(self, response: Json, request: Json) -> list[Json]:
        # A request takes back a gateway's reasoning, but not every field of a response.
        message = without(response["choices"][0]["message"], "annotations", "audio")
        calls = [without(call, "index") for call in self.parts(message)]
        # DeepSeek wants its reasoning back even if it is empty.
        filled = {key: value for key, value in message.items() if value or value == ""}
        if has_function_call(message):
            return [{"content": None, **filled, "role": "assistant"}]
        return [{**filled, "role": "assistant", "tool_calls": calls}]

    def result_items(self, results: list[Json]) -> list[Json]:
        return results

    def result(self, call: Json, text: str, failed: bool) -> Json:
        if has_function_call(call):
            return {"role": "function", "name": call["function_call"]["name"], "content": text}
        return {"role": "tool", "tool_call_id": call.get("id"), "content": text}

    def rewrite(self, result: Json, text: str, failed: bool) -> Json:
        return {**result, "content": _content(result.get("content"), text)}


class _ResponsesLayout(Layout):
    def reply_items(self, response: Json, request: Json) -> list[Json]:
        items = [{k: v for k, v in each.items() if v is not None} for each in response["output"]]
        # With nothing stored, OpenAI cannot look up reasoning by its id, nor what followed it.
        if request.get("store") is False and any(map(_is_only_a_reference, items)):
            return [without(each, "id") for each in items if not _is_only_a_reference(each)]
        return items

    def result_items(self, results: list[Json]) -> list[Json]:
        return results

    def result(self, call: Json, text: str, failed: bool) -> Json:
        return result_for(call, text, failed)

    def rewrite(self, result: Json, text: str, failed: bool) -> Json:
        return with_output(result, text, failed)

    def error_mark(self, result: Json) -> bool | None:
        if result.get("type") == "shell_call_output":
            return shell_exit_code(result) != 0
        return True if result.get("status") == "failed" else None

    def exit_code(self, result: Entry, call: ToolUse | None) -> int | None:
        if result.value.get("type") == "shell_call_output":
            return shell_exit_code(result.value)
        return super().exit_code(result, call)


class _MessagesLayout(Layout):
    parts_key = "content"

    def reply_items(self, response: Json, request: Json) -> list[Json]:
        blocks = [block for block in response["content"] if block.get("text") != ""]
        return [{"role": "assistant", "content": blocks}]

    def result(self, call: Json, text: str, failed: bool) -> Json:
        return self.rewrite({"type": "tool_result", "tool_use_id": call["id"]}, text, failed)

    def rewrite(self, result: Json, text: str, failed: bool) -> Json:
        # Anthropic refuses an empty block of text, and an error that says nothing.
        content = _content(result.get("content"), text) if text else "Error" * failed
        mark = {"is_error": failed} if failed or "is_error" in result else {}
        return {**result, "content": content, **mark}

    def error_mark(self, result: Json) -> bool | None:
        return None if result.get("is_error") is None else bool(result["is_error"])


class _ConverseLayout(Layout):
    parts_key = "content"

    def reply_items(self, response: Json, request: Json) -> list[Json]:
        blocks = self.parts(response["output"]["message"])
        spoken = [block for block in blocks if block.get("text", "x").strip()]
        return [{"role": "assistant", "content": spoken}]

    def result(self, call: Json, text: str, failed: bool) -> Json:
        empty = {"toolUseId": call["toolUse"]["toolUseId"]}
        return self.rewrite({"toolResult": empty}, text, failed)

    def rewrite(self, result: Json, text: str, failed: bool) -> Json:
        old = result["toolResult"]
        is_json = any("json" in part for part in self.parts(old))
        value = _object(text) if is_json else None
        content = {"text": text or "Error" * failed} if value is None else {"json": value}
        mark = {"status": "error" if failed else "success"} if failed or "status" in old else {}
        return {**result, "toolResult": {**old, "content": [content], **mark}}

    def error_mark(self, result: Json) -> bool | None:
        status = result["toolResult"].get("status")
        return status == "error" if status else None


class _GeminiLayout(Layout):
    parts_key = "parts"

    def parts(self, item: Json) -> list[Json]:
        return gemini_parts.parts_of(item)

    def reply_items(self, response: Json, request: Json) -> list[Json]:
        parts = self.parts(candidate_of(response)["content"])
        return [{"role": "model", "parts": [part for part in parts if part != {"text": ""}]}]

    def result(self, call: Json, text: str, failed: bool) -> Json:
        made = gemini_parts.field(call, "functionCall")
        names = {key: made[key] for key in ("id", "name") if made.get(key)}
        return self.rewrite({"functionResponse": names}, text, failed)

    def rewrite(self, result: Json, text: str, failed: bool) -> Json:
        key = gemini_parts.key_of(result, "functionResponse")
        wrapper = gemini_parts.wrapper_of(old := result[key].get("response"))
        value = _object(text)
        if failed:
            response = value if value and value.get("error") else {"error": text or "Error"}
        elif wrapper:
            is_text = isinstance(old[wrapper], str)
            response = {wrapper: text if is_text else _parsed(text)}
        else:
            response = {"output": text} if value is None else value
        return {**result, key: {**without(result[key], "parts"), "response": response}}

    def error_mark(self, result: Json) -> bool | None:
        response = gemini_parts.field(result, "functionResponse").get("response")
        return True if isinstance(response, dict) and response.get("error") else None

    def text(self, result: Entry) -> str:
        response = gemini_parts.field(result.value, "functionResponse").get("response")
        error = response.get("error") if isinstance(response, dict) and len(response) == 1 else None
        return error if isinstance(error, str) else result.message.text

    def beside(self, kept: Json, held: Json) -> Json:
        # Only the first of parallel calls is signed, so the next one was lent the signature.
        if _signature(held) == _signature(kept):
            return without(kept, SIGNATURE, "thought_signature")
        return kept


_LAYOUTS: tuple[tuple[type[WireFormat], type[Layout]], ...] = (
    (ChatFormat, _ChatLayout),
    (ResponsesFormat, _ResponsesLayout),
    (MessagesFormat, _MessagesLayout),
    (ConverseFormat, _ConverseLayout),
    (GeminiFormat, _GeminiLayout),
)


def layout_of(wire: WireFormat) -> Layout:
    return next(layout(wire) for kind, layout in _LAYOUTS if isinstance(wire, kind))


def _is_only_a_reference(item: Json) -> bool:
    has_thoughts = item.get("encrypted_content") or item.get("content")
    return item.get("type") == "reasoning" and not has_thoughts


def _signature(part: Json) -> str:
    """Google's SDK sends a signature back in the other Base64 alphabet."""
    return str(gemini_parts.field(part, SIGNATURE) or "").replace("-", "+").replace("_", "/")


def _content(old: Any, text: str) -> Any:
    """Write a text as `old` was written: as a string, or as a block with its cache marker."""
    if not isinstance(old, list):
        return text
    marked = [block for block in old if isinstance(block, dict) and "cache_control" in block]
    marker = {"cache_control": marked[-1]["cache_control"]} if marked else {}
    return [{"type": "text", "text": text, **marker}]


def _parsed(text: str) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    return text


def _object(text: str) -> Json | None:
    return value if isinstance(value := _parsed(text), dict) else None
