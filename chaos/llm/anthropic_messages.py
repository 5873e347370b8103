"""The wire format of Anthropic's Messages API, also as Vertex AI serves it."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any
from urllib.parse import quote, unquote

from chaos.core.model_messages import Message, Reply, ToolUse, Usage
from chaos.core.trajectory import Failure
from chaos.llm.anthropic_checks import blocks_of, check_messages
from chaos.llm.anthropic_stream import block_events, streamed_blocks
from chaos.llm.reply_edit import Block, ReplyEdit, edit_blocks, splice_events
from chaos.llm.wire_format import (
    Arguments,
    Json,
    ReplyMetadata,
    StatefulFormat,
    StoredCalls,
    UsageChange,
    arguments_text,
    change_usage,
    text_of,
    without,
)

_VERTEX = re.compile(
    r"^([^?]*/publishers/anthropic/models/)(?!count-tokens:)([^/?]+):(?:streamR|r)awPredict"
)
_ASSISTANTS = re.compile(r"/threads/[^/]+/messages$")  # OpenAI's, which calls no model.
_ERRORS = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}


class MessagesFormat(StatefulFormat):
    name = "messages"
    endpoint = "/messages"
    history = "messages"
    keeps_tools = True
    unread_fields = frozenset({"service_tier"})
    usage_details = (
        "cache_creation",
        "cache_creation_input_tokens",
        "cache_read_input_tokens",
        "output_tokens_details",
        "server_tool_use",
    )
    in_stream_failure = Failure(529, "Overloaded")

    def matches(self, method: str, path: str) -> bool:
        if method == "POST" and _VERTEX.match(path):
            return True
        return super().matches(method, path) and not _ASSISTANTS.search(path)

    def model(self, body: Json, target: str) -> str:
        found = _VERTEX.match(target)
        return unquote(found[2]) if found else super().model(body, target)

    def with_model(self, body: Json, target: str, name: str) -> tuple[Json, str]:
        if found := _VERTEX.match(target):
            return body, found[1] + quote(name, safe="@") + target[found.end(2) :]
        return super().with_model(body, target, name)

    def unstreamed(self, body: Json, target: str) -> tuple[Json, str]:
        return without(body, "stream"), target.replace(":streamRawPredict", ":rawPredict")

    def messages(self, item: Json) -> Iterable[Message]:
        blocks = blocks_of(item)
        results = [
            Message("tool", text_of(block.get("content")), answers=str(block.get("tool_use_id")))
            for block in blocks
            if block.get("type") == "tool_result"
        ]
        calls = tuple(
            ToolUse(block["name"], arguments_text(block["input"]), block["id"])
            for block in blocks
            if _is_call(block)
        )
        text = text_of(item.get("content"))
        if results and not (text or calls):
            return results
        return [*results, Message(item["role"], text, calls)]

    def system(self, body: Json) -> str:
        return text_of(body.get("system"))

    def tools(self, body: Json) -> dict[str, Any]:
        items = (item for item in self.items(body) if isinstance(item, dict))
        added = (_added_tool(block).get("definition") for i in items for block in blocks_of(i))
        offered = [*(body.get("tools") or ()), *filter(None, added)]
        return {
            t["name"]: t.get("input_schema", t.get("parameters")) for t in offered if "name" in t
        }

    def without_tools(self, body: Json, hidden: Callable[[str], bool]) -> Json:
        if not any(map(hidden, self.tools(body))):
            return body

        def stays(block: Json) -> bool:
            tool = _added_tool(block)
            return not (tool and hidden((tool.get("definition") or tool).get("name", "")))

        body = self.with_items(body, _filter_blocks(self.items(body), stays))
        kept = [tool for tool in body.get("tools") or () if not hidden(tool.get("name", ""))]
        if not kept:
            return without(body, "tools", "tool_choice")
        forced = (body.get("tool_choice") or {}).get("name")
        return {
            **(without(body, "tool_choice") if forced and hidden(forced) else body),
            "tools": kept,
        }

    def forbid_calls(self, body: Json) -> Json:
        return {**body, "tool_choice": {"type": "none"}} if body.get("tools") else body

    def check(self, body: Json, stored: StoredCalls | None) -> None:
        check_messages(body, stored)

    def continues(self, body: Json) -> str | None:
        thread = body.get("thread")
        previous = thread.get("previous_message_id") if isinstance(thread, dict) else None
        return str(previous) if previous else None

    def continuing(self, body: Json, previous: str | None) -> Json:
        if previous:
            return {**body, "thread": {"type": "continue", "previous_message_id": previous}}
        return {**body, "thread": {"type": "create"}} if self.continues(body) else body

    def result_item(self, response: Json, call_id: str, text: str) -> Json:
        result = {"type": "tool_result", "tool_use_id": call_id, "content": text, "is_error": True}
        return {"role": "user", "content": [result]}

    def without_results(self, items: list[Any], call_ids: set[str]) -> list[Any]:
        return _filter_blocks(items, lambda block: block.get("tool_use_id") not in call_ids)

    def read(self, response: Json) -> Reply:
        *_, message = self.messages({"role": "assistant", "content": response["content"]})
        return Reply(message.text, message.calls)

    def write(self, reply: Reply, metadata: ReplyMetadata) -> Json:
        content = [_write_text(None, reply.text)] if reply.text else []
        content += (_write_call(None, call, reply.defect == "length") for call in reply.calls)
        if reply.defect == "no_choices":
            content = []
        stop = "tool_use" if any(map(_is_call, content)) else "end_turn"
        return {
            "id": f"msg_{metadata.id}",
            "type": "message",
            "role": "assistant",
            "model": metadata.model,
            "content": content,
            "stop_reason": "max_tokens" if any(map(_is_cut, content)) else stop,
            "stop_sequence": None,
            "usage": metadata.usage,
        }

    def edit(self, response: Json, edit: ReplyEdit) -> Json:
        content = response["content"]
        blocks = _edit_content(
            content if isinstance(content, list) else [_write_text(None, text_of(content))], edit
        )
        return _with_stop({**response, "content": [each.value for each in blocks]}, blocks, edit)

    def usage(self, usage: Usage) -> Json:
        return {
            "input_tokens": usage.input - usage.cache_read - usage.cache_write,
            "output_tokens": usage.output,
            "cache_creation_input_tokens": usage.cache_write,
            "cache_read_input_tokens": usage.cache_read,
        }

    def with_usage(self, document: Json, change: UsageChange) -> Json | None:
        if isinstance(message := document.get("message"), dict):
            return {**document, "message": change_usage(message, "usage", change)}
        return change_usage(document, "usage", change)

    def assemble(self, events: list[Json]) -> Json:
        response: Json = {}
        usage: Json = {}
        for event in events:
            response |= event.get("message") or {}
            if event.get("type") == "message_delta":
                response |= without(event, "type", "delta") | (event.get("delta") or {})
            counts = (event.get("message") or event).get("usage") or {}
            usage |= {name: count for name, count in counts.items() if count is not None}
        return {**response, "content": streamed_blocks(events)[0], "usage": usage}

    def stream(self, response: Json, request: Json) -> Iterator[Json]:
        yield {"type": "message_start", "message": {**response, "content": [], "stop_reason": None}}
        for index, block in enumerate(response["content"]):
            yield from block_events(block, index)
        ending = {key: response.get(key) for key in ("stop_reason", "stop_sequence")}
        usage = {"usage": response["usage"]} if "usage" in response else {}
        yield {"type": "message_delta", "delta": ending, **usage}
        yield {"type": "message_stop"}

    def edit_stream(self, events: list[Json], edit: ReplyEdit) -> Iterable[Json]:
        if any((event.get("message") or {}).get("content") for event in events):
            # A call that the provider's code execution makes comes whole, in the first event.
            yield from self.stream(self.edit(self.assemble(events), edit), {})
            return
        content, owners = streamed_blocks(events)
        blocks = _edit_content(content, edit)
        for event in splice_events(
            events,
            owners,
            blocks,
            renumber=lambda event, index: {**event, "index": index},
            block_events=block_events,
            is_closing=self.is_closing,
        ):
            if event.get("type") == "message_delta":
                yield {**event, "delta": _with_stop(event.get("delta") or {}, blocks, edit)}
            else:
                yield event

    def has_output(self, event: Json) -> bool:
        delta = event.get("delta") or {}
        return bool(delta.get("text") or delta.get("partial_json"))

    def is_closing(self, event: Json) -> bool:
        return event.get("type") in ("message_delta", "message_stop")

    def is_complete(self, events: list[Json], data: bytes) -> bool:
        return any(event.get("type") == "message_stop" for event in reversed(events))

    def error(self, status: int, message: str) -> Json:
        return {
            "type": "error",
            "error": {"type": _ERRORS.get(status, "api_error"), "message": message},
        }


def _added_tool(block: Any) -> Json:
    is_addition = isinstance(block, dict) and block.get("type") == "tool_addition"
    tool: Json = block["tool"] if is_addition else {}
    return tool


def _filter_blocks(items: list[Any], stays: Callable[[Json], bool]) -> list[Any]:
    """Remove blocks from a history, and the messages that this leaves empty."""
    kept = []
    for item in items:
        blocks = list(filter(stays, blocks_of(item)))
        if len(blocks) == len(blocks_of(item)):
            kept.append(item)
        elif blocks:
            kept.append({**item, "content": blocks})
    return kept


def _is_call(block: Json) -> bool:
    return block.get("type") == "tool_use"


def _is_cut(block: Json) -> bool:
    return isinstance(arguments := block.get("input"), Arguments) and arguments.broken


def _write_text(like: Json | None, text: str) -> Json:
    return {**without(like or {}, "citations"), "type": "text", "text": text}


def _write_call(like: Json | None, call: ToolUse, partial: bool) -> Json:
    arguments = Arguments(call, partial=partial)
    return {
        **(like or {}),
        "type": "tool_use",
        "id": call.id,
        "name": call.name,
        "input": arguments,
    }


def _edit_content(content: list[Json], edit: ReplyEdit) -> list[Block]:
    return edit_blocks(
        content,
        edit,
        is_text=lambda block: bool(text_of(block)) or block.get("type") == "text",
        is_call=_is_call,
        write_text=_write_text,
        write_call=lambda like, each: _write_call(like, each.call, edit.length),
    )


def _with_stop(holder: Json, blocks: list[Block], edit: ReplyEdit) -> Json:
    old = holder.get("stop_reason")
    new = edit.stop_reason(old, done="end_turn", calls="tool_use", length="max_tokens")
    # The SDK parses cut arguments without a word, so the stop reason is all that can tell.
    if any(block.changed and _is_cut(block.value) for block in blocks):
        new = "max_tokens"
    return holder if new == old else {**holder, "stop_reason": new}
