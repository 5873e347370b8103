"""The wire format of OpenAI's Chat Completions API."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from chaos.core.model_messages import Message, Reply, ToolUse, Usage
from chaos.llm.wire_format import Json, ReplyMetadata, WireFormat, split_in_two, text_of


class ChatFormat(WireFormat):
    name = "chat"
    endpoint = "/chat/completions"
    history = "messages"
    named_events = False

    def messages(self, item: Json) -> Iterable[Message]:
        role = "system" if item["role"] == "developer" else item["role"]
        calls = tuple(map(_call, item.get("tool_calls") or ()))
        answers = str(item.get("tool_call_id")) if role == "tool" else None
        return [Message(role, text_of(item.get("content")), calls, answers)]

    def read(self, response: Json) -> Reply:
        (message,) = self.messages({**response["choices"][0]["message"], "role": "assistant"})
        return Reply(message.text, message.calls)

    def assemble(self, events: list[Json]) -> Json:
        response: Json = {}
        text = ""
        calls: dict[Any, Json] = {}
        for event in events:
            response |= {key: event[key] for key in ("id", "model", "usage") if event.get(key)}
            for choice in event.get("choices") or ():
                delta = (choice.get("delta") or {}) if not choice.get("index") else {}
                text += text_of(delta.get("content"))
                for part in delta.get("tool_calls") or ():
                    empty = {"id": part.get("id"), "function": {"name": "", "arguments": ""}}
                    call = calls.setdefault(part.get("index", part.get("id")), empty)
                    for key in ("name", "arguments"):
                        call["function"][key] += (part.get("function") or {}).get(key) or ""
        message = {"content": text, "tool_calls": list(calls.values())}
        return {**response, "choices": [{"message": message}]}

    def write(self, reply: Reply, metadata: ReplyMetadata) -> Json:
        message: Json = {
            "role": "assistant",
            "content": reply.text or (None if reply.calls else ""),
        }
        if reply.calls:
            message["tool_calls"] = [
                {
                    "id": c.id,
                    "type": "function",
                    "function": {"name": c.name, "arguments": c.arguments},
                }
                for c in reply.calls
            ]
        finish = "tool_calls" if reply.calls else "stop"
        choice = {"index": 0, "message": message, "finish_reason": finish, "logprobs": None}
        return {
            "id": f"chatcmpl-{metadata.id}",
            "object": "chat.completion",
            "created": metadata.created,
            "model": metadata.model,
            "choices": [] if reply.defect == "no_choices" else [choice],
            **({"usage": metadata.usage} if metadata.usage else {}),
        }

    def stream(self, response: Json, request: Json) -> Iterator[tuple[Json, bool]]:
        head = {key: response[key] for key in ("id", "created", "model")}
        head["object"] = "chat.completion.chunk"

        def chunk(delta: Json, finish: str | None = None) -> Json:
            return {**head, "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

        for choice in response["choices"]:
            yield chunk({"role": "assistant", "content": ""}), False
            for part in split_in_two(choice["message"]["content"] or ""):
                yield chunk({"content": part}), True
            for index, call in enumerate(choice["message"].get("tool_calls", ())):
                opening = {
                    **call,
                    "index": index,
                    "function": {**call["function"], "arguments": ""},
                }
                yield chunk({"tool_calls": [opening]}), False
                for part in split_in_two(call["function"]["arguments"]):
                    more = {"index": index, "function": {"arguments": part}}
                    yield chunk({"tool_calls": [more]}), True
            yield chunk({}, choice["finish_reason"]), False
        options = request.get("stream_options")
        if "usage" in response and isinstance(options, dict) and options.get("include_usage"):
            yield {**head, "choices": [], "usage": response["usage"]}, False

    def usage(self, usage: Usage) -> Json:
        return {
            "prompt_tokens": usage.input,
            "completion_tokens": usage.output,
            "total_tokens": usage.total,
        }


def _call(call: Json) -> ToolUse:
    function = call.get("function") or call.get("custom") or {}
    arguments = function.get("arguments", function.get("input", ""))
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return ToolUse(str(function.get("name", "")), text, str(call.get("id")))
