"""The wire format of Anthropic's Messages API."""

import json
from collections.abc import Iterable, Iterator

from chaos.core.model_messages import Message, Reply, ToolUse, Usage
from chaos.llm.wire_format import Json, ReplyMetadata, WireFormat, split_in_two, text_of

_THINKING_BLOCKS = ("thinking", "redacted_thinking")
_ERRORS = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}


class _Unparsed(dict[str, object]):
    """A tool call's input with its raw text, which a stream sends even if it is not valid JSON."""

    text: str


class MessagesFormat(WireFormat):
    name = "messages"
    endpoint = "/messages"
    history = "messages"
    keeps_tools = True

    def continues(self, body: Json) -> str | None:
        thread = body.get("thread")
        previous = thread.get("previous_message_id") if isinstance(thread, dict) else None
        return str(previous) if previous else None

    def messages(self, item: Json) -> Iterable[Message]:
        content = item.get("content")
        blocks = content if isinstance(content, list) else []
        results = [
            Message("tool", text_of(block.get("content")), answers=str(block.get("tool_use_id")))
            for block in blocks
            if block.get("type") == "tool_result"
        ]
        calls = tuple(
            ToolUse(
                block["name"], block.get("partial_json") or json.dumps(block["input"]), block["id"]
            )
            for block in blocks
            if block.get("type") == "tool_use"
        )
        text = text_of(content)
        return [*results, Message(item["role"], text, calls)] if text or not results else results

    def read(self, response: Json) -> Reply:
        (message,) = self.messages({"role": "assistant", "content": response["content"]})
        return Reply(message.text, message.calls)

    def assemble(self, events: list[Json]) -> Json:
        response: Json = {}
        usage: Json = {}
        blocks: dict[int, Json] = {}
        for event in events:
            response |= event.get("message") or {}
            counts = (event.get("message") or event).get("usage") or {}
            usage |= {name: count for name, count in counts.items() if count is not None}
            if "content_block" in event:
                blocks[event["index"]] = dict(event["content_block"])
            elif event.get("type") == "content_block_delta":
                block = blocks[event["index"]]
                for key in event["delta"].keys() & {
                    "text",
                    "partial_json",
                    "thinking",
                    "signature",
                }:
                    block[key] = block.get(key, "") + event["delta"][key]
        return {**response, "content": list(blocks.values()), "usage": usage}

    def write(self, reply: Reply, metadata: ReplyMetadata) -> Json:
        content: list[Json] = [{"type": "text", "text": reply.text}] if reply.text else []
        stop = "tool_use" if reply.calls else "end_turn"
        for call in reply.calls:
            arguments = _Unparsed(call.args)
            arguments.text = call.arguments
            content.append(
                {"type": "tool_use", "id": call.id, "name": call.name, "input": arguments}
            )
            if not call.args and call.arguments.replace(" ", "") not in ("", "{}"):
                stop = "max_tokens"  # How the real service ends a call that was cut.
        return {
            "id": f"msg_{metadata.id}",
            "type": "message",
            "role": "assistant",
            "model": metadata.model,
            "content": [] if reply.defect == "no_choices" else content,
            "stop_reason": "end_turn" if reply.defect == "no_choices" else stop,
            "stop_sequence": None,
            **({"usage": metadata.usage} if metadata.usage else {}),
        }

    def carry_over(self, response: Json, original: Json) -> Json:
        blocks = original["content"] if isinstance(original["content"], list) else []
        thinking = [block for block in blocks if block.get("type") in _THINKING_BLOCKS]
        return {**super().carry_over(response, original), "content": thinking + response["content"]}

    def stream(self, response: Json, request: Json) -> Iterator[tuple[Json, bool]]:
        yield (
            {"type": "message_start", "message": {**response, "content": [], "stop_reason": None}},
            False,
        )
        for index, block in enumerate(response["content"]):
            if block["type"] == "text":
                blank, kind, key, text = {**block, "text": ""}, "text_delta", "text", block["text"]
            elif block["type"] != "tool_use":  # A thinking block is sent whole.
                blank, text = block, ""
            else:
                blank, text = {**block, "input": {}}, block["input"].text
                kind, key = "input_json_delta", "partial_json"
            yield {"type": "content_block_start", "index": index, "content_block": blank}, False
            for part in split_in_two(text):
                delta = {"type": kind, key: part}
                yield {"type": "content_block_delta", "index": index, "delta": delta}, True
            yield {"type": "content_block_stop", "index": index}, False
        ending = {"stop_reason": response["stop_reason"], "stop_sequence": None}
        usage = {"usage": response["usage"]} if "usage" in response else {}
        yield {"type": "message_delta", "delta": ending, **usage}, False
        yield {"type": "message_stop"}, False

    def usage(self, usage: Usage) -> Json:
        return {"input_tokens": usage.input, "output_tokens": usage.output}

    def error(self, status: int, message: str) -> Json:
        return {
            "type": "error",
            "error": {"type": _ERRORS.get(status, "api_error"), "message": message},
        }
