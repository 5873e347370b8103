"""The wire format of OpenAI's Responses API."""

from collections.abc import Iterable, Iterator
from typing import Any

from chaos.core.model_messages import Message, Reply, ToolUse, Usage
from chaos.llm.wire_format import Json, ReplyMetadata, WireFormat, split_in_two, text_of


class ResponsesFormat(WireFormat):
    name = "responses"
    endpoint = "/responses"
    history = "input"

    def items(self, body: Json) -> list[Any]:
        sent = body.get("input") or []
        return super().items(
            {"input": [{"role": "user", "content": sent}] if isinstance(sent, str) else sent}
        )

    def continues(self, body: Json) -> str | None:
        return str(body.get("previous_response_id") or "") or None

    def messages(self, item: Json) -> Iterable[Message]:
        kind = item.get("type") or "message"
        if kind in ("function_call", "custom_tool_call"):
            arguments = item.get("arguments", item.get("input")) or ""
            return [
                Message("assistant", calls=(ToolUse(item["name"], arguments, item["call_id"]),))
            ]
        if kind in ("function_call_output", "custom_tool_call_output"):
            return [Message("tool", text_of(item.get("output")), answers=item["call_id"])]
        role = item.get("role", "assistant")
        return [Message("system" if role == "developer" else role, text_of(item.get("content")))]

    def read(self, response: Json) -> Reply:
        items = (item for item in response["output"] if item.get("type") != "reasoning")
        messages = [message for item in items for message in self.messages(item)]
        text = "".join(message.text for message in messages)
        return Reply(text, tuple(call for message in messages for call in message.calls))

    def assemble(self, events: list[Json]) -> Json:
        last: Json = next(
            (event["response"] for event in reversed(events) if "response" in event), {}
        )
        items = [
            event["item"] for event in events if event.get("type") == "response.output_item.done"
        ]
        return {**last, "output": last.get("output") or items}

    def write(self, reply: Reply, metadata: ReplyMetadata) -> Json:
        output: list[Json] = []
        if reply.text or not reply.calls:
            part = {"type": "output_text", "text": reply.text, "annotations": [], "logprobs": []}
            output.append(
                {
                    "type": "message",
                    "id": f"msg_{metadata.id}",
                    "role": "assistant",
                    "content": [part],
                }
            )
        output += (
            {
                "type": "function_call",
                "id": f"fc_{c.id}",
                "call_id": c.id,
                "name": c.name,
                "arguments": c.arguments,
            }
            for c in reply.calls
        )
        done = [{**item, "status": "completed"} for item in output]
        return {
            "id": f"resp_{metadata.id}",
            "object": "response",
            "created_at": metadata.created,
            "model": metadata.model,
            "status": "completed",
            "output": [] if reply.defect == "no_choices" else done,
            "error": None,
            "incomplete_details": None,
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            **({"usage": metadata.usage} if metadata.usage else {}),
        }

    def carry_over(self, response: Json, original: Json) -> Json:
        reasoning = [item for item in original["output"] if item.get("type") == "reasoning"]
        ids = {
            str((item.get("type"), item.get("call_id"))): item.get("id")
            for item in original["output"]
        }
        items = [
            {**item, "id": ids.get(str((item["type"], item.get("call_id")))) or item["id"]}
            for item in response["output"]
        ]
        return {**super().carry_over(response, original), "output": reasoning + items}

    def stream(self, response: Json, request: Json) -> Iterator[tuple[Json, bool]]:
        for number, (kind, fields) in enumerate(_events(response)):
            event = {"type": f"response.{kind}", "sequence_number": number, **fields}
            yield event, kind.endswith(".delta")

    def usage(self, usage: Usage) -> Json:
        return {
            "input_tokens": usage.input,
            "input_tokens_details": {"cached_tokens": usage.cache_read, "cache_write_tokens": 0},
            "output_tokens": usage.output,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": usage.total,
        }


def _events(response: Json) -> Iterator[tuple[str, Json]]:
    begun: Json = {**response, "status": "in_progress", "output": [], "usage": None}
    yield "created", {"response": begun}
    yield "in_progress", {"response": begun}
    for index, item in enumerate(response["output"]):
        at: Json = {"output_index": index, "item_id": item.get("id")}
        blank: Json = {"content": []} if item["type"] == "message" else {}
        blank |= {"arguments": ""} if item["type"] == "function_call" else {}
        yield (
            "output_item.added",
            {"output_index": index, "item": {**item, **blank, "status": "in_progress"}},
        )
        if item["type"] == "message":
            part = item["content"][0]
            at["content_index"] = 0
            yield "content_part.added", {**at, "part": {**part, "text": ""}}
            for delta in split_in_two(part["text"]):
                yield "output_text.delta", {**at, "delta": delta, "logprobs": []}
            yield "output_text.done", {**at, "text": part["text"], "logprobs": []}
            yield "content_part.done", {**at, "part": part}
        elif item["type"] == "function_call":
            for delta in split_in_two(item["arguments"]):
                yield "function_call_arguments.delta", {**at, "delta": delta}
            yield (
                "function_call_arguments.done",
                {**at, "name": item["name"], "arguments": item["arguments"]},
            )
        yield "output_item.done", {"output_index": index, "item": item}
    yield "completed", {"response": response}
