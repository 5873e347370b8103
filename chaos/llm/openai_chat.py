"""The wire format of OpenAI's Chat Completions API."""

import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from chaos.core.model_messages import Message, Reply, ToolUse, Usage
from chaos.core.trajectory import Failure
from chaos.llm import sse
from chaos.llm.openai_chat_functions import (
    calls_in,
    has_function_call,
    offers_functions,
    with_function_call,
    without_functions,
)
from chaos.llm.openai_chat_stream import (
    StreamedCalls,
    add_reasoning,
    call_deltas,
    chunk,
    first_choice,
    join_function,
    with_first_choice,
)
from chaos.llm.openai_checks import check_chat
from chaos.llm.openai_format import (
    OpenAIFormat,
    call_keys,
    custom_input,
    definition,
    find_tool,
    tool_schemas,
)
from chaos.llm.reply_edit import ReplyEdit
from chaos.llm.wire_format import (
    Json,
    ReplyMetadata,
    StoredCalls,
    UsageChange,
    change_usage,
    read_error,
    split_in_two,
    text_of,
    without,
)


class ChatFormat(OpenAIFormat):
    name = "chat"
    endpoint = "/chat/completions"
    history = "messages"
    usage_details = ("prompt_tokens_details", "completion_tokens_details")

    def messages(self, item: Json) -> Iterable[Message]:
        role = "system" if item["role"] == "developer" else item["role"]
        if role == "function":
            return [Message("tool", text_of(item.get("content")), answers=str(item.get("name")))]
        calls = tuple(map(_read_call, calls_in(item)))
        answers = str(item.get("tool_call_id")) if role == "tool" else None
        return [Message(role, text_of(item.get("content")), calls, answers)]

    def tools(self, body: Json) -> dict[str, Any]:
        return tool_schemas(body.get("tools") or body.get("functions"))

    def without_tools(self, body: Json, hidden: Callable[[str], bool]) -> Json:
        if offers_functions(body):
            return without_functions(body, hidden)
        return super().without_tools(body, hidden)

    def forbid_calls(self, body: Json) -> Json:
        if offers_functions(body):
            return {**body, "function_call": "none"}
        return super().forbid_calls(body)

    def check(self, body: Json, stored: StoredCalls | None) -> None:
        check_chat(body)

    def read(self, response: Json) -> Reply:
        (message,) = self.messages({**response["choices"][0]["message"], "role": "assistant"})
        return Reply(message.text, message.calls)

    def write(self, reply: Reply, metadata: ReplyMetadata) -> Json:
        message: Json = {
            "role": "assistant",
            "content": reply.text or (None if reply.calls else ""),
        }
        if reply.calls:
            message["tool_calls"] = [_write_call(None, call) for call in reply.calls]
        finish = "tool_calls" if reply.calls else "stop"
        choice = {"index": 0, "message": message, "finish_reason": finish, "logprobs": None}
        return {
            "id": f"chatcmpl-{metadata.id}",
            "object": "chat.completion",
            "created": metadata.created,
            "model": metadata.model,
            "choices": [] if reply.defect == "no_choices" else [choice],
            "usage": metadata.usage,
        }

    def as_offered(self, response: Json, request: Json) -> Json:
        choice = first_choice(response)
        if not (made := choice.get("message", {}).get("tool_calls")):
            return response
        if offers_functions(request):
            return with_first_choice(response, with_function_call(choice))
        calls = [_as_offered(call, request.get("tools")) for call in made]
        message = {**choice["message"], "tool_calls": calls}
        return with_first_choice(response, {**choice, "message": message})

    def edit(self, response: Json, edit: ReplyEdit) -> Json:
        choice, *others = response["choices"]
        message = dict(choice["message"])
        if edit.text is not None:
            text = edit.text or (None if edit.calls else "")
            message["content"] = _with_text(message.get("content"), text)
            if message.get("annotations"):  # They point into the old text.
                message["annotations"] = []
        if edit.changes_calls:
            calls = _edit_calls(calls_in(message), edit)
            message = without(message, "tool_calls") | ({"tool_calls": calls} if calls else {})
        edited = _finish({**choice, "message": message}, edit)
        if edit.changes_calls and has_function_call(choice["message"]):
            edited = with_function_call(edited)
        return {**response, "choices": [edited, *others]}

    def usage(self, usage: Usage) -> Json:
        return {
            "prompt_tokens": usage.input,
            "completion_tokens": usage.output,
            "total_tokens": usage.total,
            "prompt_tokens_details": {"cached_tokens": usage.cache_read},
            "completion_tokens_details": {"reasoning_tokens": 0},
        }

    def with_usage(self, document: Json, change: UsageChange) -> Json | None:
        changed = change_usage(document, "usage", change)
        if isinstance(groq := changed.get("x_groq"), dict):
            changed = {**changed, "x_groq": change_usage(groq, "usage", change)}
        only_usage = document.get("usage") and not document.get("choices")
        return None if only_usage and "usage" not in changed else changed

    def encode(self, events: Iterable[Json], target: str, *, complete: bool) -> bytes:
        return sse.encode(events, done=complete)

    def assemble(self, events: list[Json]) -> Json:
        response: Json = {}
        reasoning: Json = {}
        function: Json = {}
        texts, calls, finish = [], StreamedCalls(), None
        for event in events:
            response |= {key: value for key, value in event.items() if value}
            choice = first_choice(event)
            delta = choice.get("delta") or {}
            texts.append(text_of(delta.get("content")))
            add_reasoning(reasoning, delta)
            join_function(function, delta.get("function_call") or {})
            for part in delta.get("tool_calls") or ():
                calls.add(part)
            finish = choice.get("finish_reason") or finish
        message: Json = {"role": "assistant", "content": "".join(texts), "tool_calls": calls.calls}
        message |= reasoning | ({"function_call": function} if function and not calls.calls else {})
        return {**response, "choices": [{"index": 0, "message": message, "finish_reason": finish}]}

    def stream(self, response: Json, request: Json) -> Iterator[Json]:
        head = {**without(response, "choices", "usage"), "object": "chat.completion.chunk"}
        for number, choice in enumerate(response["choices"]):
            message = choice["message"]
            deltas = [{"role": "assistant", **without(message, "tool_calls"), "content": ""}]
            deltas += ({"content": part} for part in split_in_two(text_of(message.get("content"))))
            for index, call in enumerate(message.get("tool_calls") or ()):
                deltas += call_deltas(call, index)
            yield from (chunk(head, delta, number) for delta in deltas)
            yield chunk(head, {}, number, choice.get("finish_reason") or "stop")
        options = request.get("stream_options")
        if "usage" in response and isinstance(options, dict) and options.get("include_usage"):
            yield {**head, "choices": [], "usage": response["usage"]}

    def edit_stream(self, events: list[Json], edit: ReplyEdit) -> Iterable[Json]:
        if edit.changes_calls and has_function_call(
            first_choice(whole := self.assemble(events))["message"]
        ):
            with_usage = {"stream_options": {"include_usage": True}}
            return self.stream(self.edit(whole, edit), with_usage)
        calls, kept = StreamedCalls(), []
        for event in events:
            choice = first_choice(event)
            delta = dict(choice.get("delta") or {})
            if sent := delta.get("tool_calls"):
                delta["tool_calls"] = [part for part in sent if calls.add(part) < edit.calls_kept]
                delta = delta if delta["tool_calls"] else without(delta, "tool_calls")
            if edit.text is not None and delta.get("content"):
                delta["content"] = _with_text(delta["content"], "")
            if edit.text is not None and delta.get("annotations"):
                del delta["annotations"]
            edited = {**choice, "delta": delta} if choice.get("delta") else choice
            edited = _finish(edited, edit) if choice.get("finish_reason") else edited
            kept.append(event if edited == choice else with_first_choice(event, edited))
        deltas: list[Json] = [{"content": part} for part in split_in_two(edit.text or "")]
        for position, call in enumerate(_edit_calls(calls.calls, edit)):
            if position >= edit.calls_kept:
                deltas += call_deltas(call, calls.index_for(position))
        return _before_the_finish(kept, deltas) if deltas else kept

    def has_output(self, event: Json) -> bool:
        delta = first_choice(event).get("delta") or {}
        calls = [*map(definition, delta.get("tool_calls") or ()), delta.get("function_call") or {}]
        return bool(delta.get("content")) or any(c.get("arguments", c.get("input")) for c in calls)

    def is_closing(self, event: Json) -> bool:
        return bool(first_choice(event).get("finish_reason"))

    def is_complete(self, events: list[Json], data: bytes) -> bool:
        # Some servers send only one of the two, and clients need no more.
        return super().is_complete(events, data) or sse.has_done_marker(data)

    def failure(self, document: Json) -> Failure | None:
        if failure := read_error(document.get("error")):
            return failure
        choice = first_choice(document)
        ended = "The reply ended in an error." if choice.get("finish_reason") == "error" else None
        return read_error(choice.get("error") or ended)


def _read_call(call: Json) -> ToolUse:
    function = definition(call)
    arguments = function.get("arguments", function.get("input", ""))
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return ToolUse(str(function.get("name", "")), text, str(call.get("id")))


def _write_call(like: Json | None, call: ToolUse) -> Json:
    like = like or {"id": call.id, "type": "function"}
    kind, key = call_keys(like)
    function = {**(like.get(kind) or {}), "name": call.name}
    # Arguments that came as an object, or not at all, stay so unless they are what changed.
    if not like.get(kind) or _read_call(like).arguments != call.arguments:
        function[key] = call.arguments
    return {**like, kind: function} | ({} if str(like.get("id")) == call.id else {"id": call.id})


def _as_offered(call: Json, tools: Any) -> Json:
    made = _read_call(call)
    if find_tool(tools, made.name)[0].get("type") != "custom":
        return call
    custom = {"name": made.name, "input": custom_input(made)}
    return {"id": made.id, "type": "custom", "custom": custom}


def _edit_calls(originals: list[Json], edit: ReplyEdit) -> list[Json]:
    calls = []
    for position, each in enumerate(edit.calls):
        like = None if each.like is None else originals[each.like]
        call = _write_call(like, each.call) if each.changed or like is None else like
        calls.append(
            {**call, "index": position} if each.source is None and "index" in call else call
        )
    return calls


def _with_text(content: Any, text: str | None) -> Any:
    """Replace the text. Content that is a list may also hold reasoning, which stays."""
    others = [part for part in content if not text_of(part)] if isinstance(content, list) else []
    return others + [{"type": "text", "text": text}] * bool(text) if others else text


def _finish(choice: Json, edit: ReplyEdit) -> Json:
    old = choice.get("finish_reason")
    new = edit.stop_reason(old, done="stop", calls="tool_calls", length="length")
    return choice if new == old else {**choice, "finish_reason": new}


def _before_the_finish(events: list[Json], deltas: list[Json]) -> list[Json]:
    """Insert a chunk for each delta, after all the output and before the finish reason."""
    chosen = [i for i, event in enumerate(events) if first_choice(event)] or [len(events) - 1]
    at = next((i for i in chosen if first_choice(events[i]).get("finish_reason")), chosen[-1])
    last, choice = events[at], first_choice(events[at])
    head = without(last, "choices", "usage", "x_groq")
    added = [chunk(head, delta) for delta in deltas]
    if not choice.get("finish_reason"):
        return [*events[: at + 1], *added, *events[at + 1 :]]
    if any((choice.get("delta") or {}).values()):
        added.insert(0, chunk(head, choice["delta"]))
        last = with_first_choice(last, {**choice, "delta": {}})
    return [*events[:at], *added, last, *events[at + 1 :]]
