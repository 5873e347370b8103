"""The wire format of Bedrock's Converse and ConverseStream."""

import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from chaos.core.model_messages import Message, Reply, ToolUse, Usage
from chaos.llm.bedrock_converse_checks import blocks_of, check_messages, is_call, uses_tools
from chaos.llm.bedrock_converse_stream import block_events, renumber, streamed_blocks
from chaos.llm.bedrock_format import BedrockFormat
from chaos.llm.reply_edit import Block, CallEdit, ReplyEdit, edit_blocks, splice_events
from chaos.llm.wire_format import (
    Arguments,
    Json,
    ReplyMetadata,
    StoredCalls,
    UsageChange,
    arguments_text,
    change_usage,
    text_of,
    without,
)

_PADDING = "p"  # Bedrock pads each event to a random length.
_MALFORMED = "malformed_tool_use"
_TEXT_BESIDE_RESULTS = ("anthropic.", "amazon.nova")


class ConverseFormat(BedrockFormat):
    name = "converse"
    endpoint = "/converse"
    stream_endpoint = "/converse-stream"
    history = "messages"
    unread_fields = frozenset({"performanceConfig", "serviceTier"})
    usage_details = ("cacheDetails", "cacheReadInputTokens", "cacheWriteInputTokens")

    def items(self, body: Json) -> list[Any]:
        """A request for a stored prompt may have no messages."""
        return super().items({self.history: [], **body})

    def with_items(self, body: Json, items: list[Any]) -> Json:
        merged: list[Json] = []
        for item in items:
            if merged and merged[-1]["role"] == item["role"]:
                item = {**item, "content": blocks_of(merged.pop()) + blocks_of(item)}
            merged.append(item)
        return super().with_items(body, merged)

    def messages(self, item: Json) -> Iterable[Message]:
        blocks, role = blocks_of(item), item["role"]
        results = [
            Message("tool", _result_text(result), answers=result["toolUseId"])
            for block in blocks
            if (result := block.get("toolResult")) and role != "assistant"
        ]
        calls = tuple(_read_call(block["toolUse"]) for block in blocks if is_call(block))
        text = "\n".join(filter(None, map(_text, blocks)))
        if results and not (text or calls):
            return results
        return [*results, Message(role, text, calls)]

    def system(self, body: Json) -> str:
        return "\n".join(filter(None, map(_text, body.get("system") or ())))

    def text_item(self, role: str, text: str) -> Json:
        return {"role": role, "content": [{"text": text}]}

    def nudge_items(self, text: str, before: list[Any], model: str) -> list[Json]:
        """Roles must alternate, and most models take no text in the message with a result."""
        nudge = self.text_item("user", text)
        if any(name in model for name in _TEXT_BESIDE_RESULTS) or not uses_tools(before[-1:]):
            return [nudge]
        return [self.text_item("assistant", "I have the result."), nudge]

    def tools(self, body: Json) -> dict[str, Any]:
        return {
            spec["name"]: (spec.get("inputSchema") or {}).get("json")
            for tool in (body.get("toolConfig") or {}).get("tools") or ()
            if (spec := tool.get("toolSpec"))
        }

    def without_tools(self, body: Json, hidden: Callable[[str], bool]) -> Json:
        if not any(map(hidden, self.tools(body))):
            return body
        config = body["toolConfig"]
        kept = [
            t for t in config["tools"] if not ("toolSpec" in t and hidden(t["toolSpec"]["name"]))
        ]
        if all("cachePoint" in tool for tool in kept):
            return self.forbid_calls(body)
        forced = (config.get("toolChoice") or {}).get("tool")
        config = without(config, "toolChoice") if forced and hidden(forced["name"]) else config
        return {**body, "toolConfig": {**config, "tools": kept}}

    def forbid_calls(self, body: Json) -> Json:
        """No `toolChoice` says none, and with no tools the history may hold no call or result."""
        items, body = self.items(body), without(body, "toolConfig")
        if not uses_tools(items):
            return body
        told = [{**item, "content": list(map(_as_text, blocks_of(item)))} for item in items]
        return self.with_items(body, told)

    def check(self, body: Json, stored: StoredCalls | None) -> None:
        check_messages(body)

    def read(self, response: Json) -> Reply:
        (message,) = self.messages({**response["output"]["message"], "role": "assistant"})
        return Reply(message.text, message.calls)

    def write(self, reply: Reply, metadata: ReplyMetadata) -> Json:
        empty = {
            "output": {"message": {"role": "assistant", "content": []}},
            "stopReason": "end_turn",
            "usage": metadata.usage,
            "metrics": {"latencyMs": 0},
        }
        if reply.defect == "no_choices":
            return empty
        return self.edit(empty, ReplyEdit.between(Reply(), reply, metadata.id))

    def edit(self, response: Json, edit: ReplyEdit) -> Json:
        message = response["output"]["message"]
        blocks = _edit_content(blocks_of(message), edit)
        message = {**message, "content": [block.value for block in blocks]}
        response = _with_stop(
            {**response, "output": {**response["output"], "message": message}}, edit
        )
        # A whole response holds arguments as an object, so only the stop reason can tell of a cut.
        is_cut = any(block.changed and _is_cut(block.value) for block in blocks)
        return {**response, "stopReason": _MALFORMED} if is_cut and not edit.length else response

    def usage(self, usage: Usage) -> Json:
        return {
            "inputTokens": usage.input - usage.cache_read - usage.cache_write,
            "outputTokens": usage.output,
            "totalTokens": usage.total,
            "cacheReadInputTokens": usage.cache_read,
            "cacheWriteInputTokens": usage.cache_write,
        }

    def with_usage(self, document: Json, change: UsageChange) -> Json | None:
        if "metadata" in document:
            return {"metadata": change_usage(document["metadata"], "usage", change)}
        return change_usage(document, "usage", change)

    def assemble(self, events: list[Json]) -> Json:
        if not events:
            raise ValueError("the stream has no events")
        message = {"role": "assistant", "content": streamed_blocks(events)[0]}
        response: Json = {"output": {"message": message}}
        for event in events:
            response |= without(event.get("messageStop") or event.get("metadata") or {}, _PADDING)
        return response

    def stream(self, response: Json, request: Json) -> Iterator[Json]:
        blocks = blocks_of(response["output"]["message"])
        yield {"messageStart": {"role": "assistant"}}
        for index, block in enumerate(blocks):
            yield from block_events(block, index)
        ending = ("stopReason", "additionalModelResponseFields")
        stop = {name: response[name] for name in ending if name in response}
        if stop.get("stopReason") == _MALFORMED and any(map(_is_cut, blocks)):
            stop["stopReason"] = "tool_use"  # A stream sends the cut text itself.
        yield {"messageStop": stop}
        yield {"metadata": without(response, "output", *ending)}

    def edit_stream(self, events: list[Json], edit: ReplyEdit) -> Iterable[Json]:
        content, owners = streamed_blocks(events)
        for event in splice_events(
            events,
            owners,
            _edit_content(content, edit),
            renumber=renumber,
            block_events=block_events,
            is_closing=self.is_closing,
        ):
            stop = event.get("messageStop")
            yield event if stop is None else {"messageStop": _with_stop(stop, edit)}

    def has_output(self, event: Json) -> bool:
        delta = (event.get("contentBlockDelta") or {}).get("delta") or {}
        return bool(delta.get("text") or (delta.get("toolUse") or {}).get("input"))

    def is_closing(self, event: Json) -> bool:
        return "messageStop" in event or "metadata" in event


def _text(block: Json) -> str:
    if "citationsContent" in block:
        return text_of(block["citationsContent"].get("content"))
    return text_of(block["guardContent"].get("text") if "guardContent" in block else block)


def _read_call(call: Json) -> ToolUse:
    return ToolUse(call["name"], arguments_text(call.get("input", {})), call["toolUseId"])


def _result_text(result: Json) -> str:
    texts = (json.dumps(p["json"]) if "json" in p else text_of(p) for p in blocks_of(result))
    return "\n".join(filter(None, texts))


def _as_text(block: Json) -> Json:
    if "toolUse" in block:
        call = _read_call(block["toolUse"])
        return {"text": f"(Called {call.name} with {call.arguments})"}
    if "toolResult" in block:
        return {"text": f"(The tool's result: {_result_text(block['toolResult'])})"}
    return block


def _is_cut(block: Json) -> bool:
    arguments = (block.get("toolUse") or {}).get("input")
    return isinstance(arguments, Arguments) and arguments.broken


def _edit_content(content: list[Json], edit: ReplyEdit) -> list[Block]:
    def write_call(like: Json | None, each: CallEdit) -> Json:
        arguments = Arguments(each.call, partial=edit.length)
        call = {"toolUseId": each.call.id, "name": each.call.name, "input": arguments}
        return {"toolUse": {**(like["toolUse"] if like else {}), **call}}

    return edit_blocks(
        content,
        edit,
        is_text=lambda block: bool(_text(block)),
        is_call=is_call,
        write_text=lambda like, text: {"text": text},
        write_call=write_call,
    )


def _with_stop(holder: Json, edit: ReplyEdit) -> Json:
    old = holder.get("stopReason")
    new = edit.stop_reason(old, done="end_turn", calls="tool_use", length="max_tokens")
    return holder if new == old else {**holder, "stopReason": new}
