"""The wire format of OpenAI's Responses API."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from chaos.core.model_messages import Message, Reply, Usage
from chaos.core.trajectory import Failure
from chaos.llm.openai_checks import check_responses
from chaos.llm.openai_format import OpenAIFormat, tool_schemas, visible_tools
from chaos.llm.openai_responses_calls import (
    answered_id,
    as_offered,
    built_in_tools,
    is_call,
    output_text,
    read_call,
    result_for,
    write_call,
)
from chaos.llm.openai_responses_stream import (
    item_events,
    numbered,
    streamed_items,
)
from chaos.llm.reply_edit import Block, ReplyEdit, edit_blocks, splice_events
from chaos.llm.wire_format import (
    Json,
    ReplyMetadata,
    StatefulFormat,
    StoredCalls,
    UsageChange,
    change_usage,
    read_error,
    text_of,
    without,
)

_RESULTS = ("function_call_output", "custom_tool_call_output")
_TOOL_LISTS = ("additional_tools", "tool_search_output")
_CLOSING = ("response.completed", "response.incomplete", "response.failed", "response.done")


class ResponsesFormat(OpenAIFormat, StatefulFormat):
    name = "responses"
    endpoint = "/responses"
    history = "input"
    usage_details = ("input_tokens_details", "output_tokens_details")

    def items(self, body: Json) -> list[Any]:
        sent = body.get("input") or []
        return (
            [self.text_item("user", sent)]
            if isinstance(sent, str)
            else super().items({"input": sent})
        )

    def messages(self, item: Json) -> Iterable[Message]:
        if is_call(item):
            return [Message("assistant", calls=(read_call(item),))]
        if _is_result(item):
            return [Message("tool", output_text(item), answers=answered_id(item))]
        role = item.get("role", "assistant")
        return [Message("system" if role == "developer" else role, text_of(item.get("content")))]

    def system(self, body: Json) -> str:
        return text_of(body.get("instructions"))

    def tools(self, body: Json) -> dict[str, Any]:
        added = [item for item in self.items(body) if _lists_tools(item)]
        offered = [*(body.get("tools") or ()), *added]
        return dict.fromkeys(built_in_tools(offered)) | tool_schemas(offered)

    def without_tools(self, body: Json, hidden: Callable[[str], bool]) -> Json:
        sent, items = self.items(body), []
        for item in sent:
            if _lists_tools(item):
                item = {**item, "tools": visible_tools(item["tools"], hidden)}
                if not item["tools"] and item["type"] == "additional_tools":
                    continue
            items.append(item)
        return super().without_tools(
            body if items == sent else self.with_items(body, items), hidden
        )

    def check(self, body: Json, stored: StoredCalls | None) -> None:
        check_responses(body, self.items(body), stored)

    def continues(self, body: Json) -> str | None:
        return str(body.get("previous_response_id") or "") or None

    def conversation_id(self, body: Json) -> str | None:
        named = body.get("conversation")
        return str((named.get("id") if isinstance(named, dict) else named) or "") or None

    def continuing(self, body: Json, previous: str | None) -> Json:
        alone = without(body, "conversation", "previous_response_id")
        return {**alone, "previous_response_id": previous} if previous else alone

    def stranded(self, true: Json, told: Json) -> set[str]:
        # Reasoning is taken back only with the item that followed it.
        kept = [item.get("id") for item in told["output"]]
        stranded, follower_is_gone = set(), False
        for item in reversed(true["output"]):
            if item.get("type") != "reasoning":
                follower_is_gone = item.get("id") not in kept
            elif follower_is_gone and item.get("id"):
                stranded.add(str(item["id"]))
        return stranded

    def result_item(self, response: Json, call_id: str, text: str) -> Json:
        call = next(
            i for i in response["output"] if is_call(i) and (i.get("call_id") or "") == call_id
        )
        return result_for(call, text, failed=True)

    def without_results(self, items: list[Any], call_ids: set[str]) -> list[Any]:
        return [i for i in items if not (_is_result(i) and answered_id(i) in call_ids)]

    def read(self, response: Json) -> Reply:
        items = (item for item in response["output"] if _is_text(item) or is_call(item))
        messages = [message for item in items for message in self.messages(item)]
        text = "".join(message.text for message in messages)
        return Reply(text, tuple(call for message in messages for call in message.calls))

    def write(self, reply: Reply, metadata: ReplyMetadata) -> Json:
        output = (
            [_write_text(None, reply.text, metadata.id)] if reply.text or not reply.calls else []
        )
        output += (write_call(None, call) for call in reply.calls)
        return {
            "id": f"resp_{metadata.id}",
            "object": "response",
            "created_at": metadata.created,
            "model": metadata.model,
            "status": "completed",
            "output": [] if reply.defect == "no_choices" else output,
            "error": None,
            "incomplete_details": None,
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "usage": metadata.usage,
        }

    def as_offered(self, response: Json, request: Json) -> Json:
        offered = [*(request.get("tools") or ()), *filter(_lists_tools, self.items(request))]
        output = [as_offered(i, offered) if is_call(i) else i for i in response["output"]]
        return {**response, "output": output}

    def edit(self, response: Json, edit: ReplyEdit) -> Json:
        blocks = _edit_items(response["output"], edit, response)
        edited = _with_status({**response, "output": [block.value for block in blocks]}, edit)
        if edit.text is not None and "output_text" in response:
            edited["output_text"] = edit.text
        return edited

    def usage(self, usage: Usage) -> Json:
        return {
            "input_tokens": usage.input,
            "input_tokens_details": {"cached_tokens": usage.cache_read, "cache_write_tokens": 0},
            "output_tokens": usage.output,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": usage.total,
        }

    def with_usage(self, document: Json, change: UsageChange) -> Json | None:
        if isinstance(response := document.get("response"), dict) and response.get("usage"):
            return {**document, "response": change_usage(response, "usage", change)}
        return change_usage(document, "usage", change)

    def assemble(self, events: list[Json]) -> Json:
        last = _last_response(events)
        return {**last, "output": last.get("output") or streamed_items(events)[0]}

    def stream(self, response: Json, request: Json) -> Iterator[Json]:
        begun: Json = {**response, "status": "in_progress", "output": [], "usage": None}
        begun["incomplete_details"] = None
        events = [{"type": f"response.{k}", "response": begun} for k in ("created", "in_progress")]
        for index, item in enumerate(response["output"]):
            events += item_events(item, index)
        return numbered([*events, {"type": _closing_type(response), "response": response}])

    def edit_stream(self, events: list[Json], edit: ReplyEdit) -> Iterable[Json]:
        whole = self.assemble(events)
        items, owners = streamed_items(events)
        # The items in the events can differ from those in the last one, as in their ids.
        if self.read({"output": items}) == self.read(whole):
            blocks = _edit_items(items, edit, whole)
        else:
            edited_items = _edit_items(whole["output"], edit, whole)
            blocks = [Block(each.value, None, True) for each in edited_items]
        spliced = splice_events(
            events,
            owners,
            blocks,
            renumber=lambda event, index: {**event, "output_index": index},
            block_events=item_events,
            is_closing=self.is_closing,
        )
        edited = [self._edit_closing(e, edit) if self.is_closing(e) else e for e in spliced]
        first = events[0].get("sequence_number")
        return numbered(edited, first) if type(first) is int else edited

    def _edit_closing(self, event: Json, edit: ReplyEdit) -> Json:
        old = event.get("response") or {}
        new = self.edit(old, edit) if old.get("output") else _with_status(old, edit)
        kind = event["type"] if new.get("status") == old.get("status") else _closing_type(new)
        return {**event, "type": kind, "response": new}

    def has_output(self, event: Json) -> bool:
        kind = str(event.get("type"))
        return kind.endswith(".delta") and "reasoning" not in kind

    def is_closing(self, event: Json) -> bool:
        return event.get("type") in _CLOSING

    def error_events(self, sent: list[Json], failure: Failure) -> list[Json]:
        error = {**self.error(failure.status, failure.message)["error"], "code": "server_error"}
        failed = self.failed_response(_last_response(sent), failure)
        # The API reference has the fields at the top. The service nests them, and the SDK raises
        # only on those.
        events = [
            {**error, "type": "error", "error": error},
            {"type": "response.failed", "response": failed},
        ]
        last = sent[-1].get("sequence_number") if sent else None
        return list(numbered(events, last + 1 if type(last) is int else len(sent)))

    def failed_response(self, response: Json, failure: Failure) -> Json:
        error = {"code": "server_error", "message": failure.message}
        return {**response, "status": "failed", "error": error, "output": [], "usage": None}

    def failure(self, document: Json) -> Failure | None:
        if document.get("type") == "error":
            return read_error(document.get("error") or document)
        response = document.get("response") or document
        failed = "The response failed." if response.get("status") == "failed" else None
        return read_error(response.get("error")) or read_error(failed)


def _lists_tools(item: Any) -> bool:
    return isinstance(item, dict) and item.get("type") in _TOOL_LISTS and bool(item.get("tools"))


def _is_result(item: Json) -> bool:
    kind = item.get("type") or ""
    return kind in _RESULTS or (kind.endswith("_call_output") and bool(answered_id(item)))


def _is_text(item: Json) -> bool:
    return (item.get("type") or "message") == "message"


def _write_text(like: Json | None, text: str, name: str) -> Json:
    part = {"type": "output_text", "text": text, "annotations": [], "logprobs": []}
    new = {"type": "message", "id": f"msg_{name}", "role": "assistant", "status": "completed"}
    return {**(like or new), "content": [part]}


def _edit_items(items: list[Json], edit: ReplyEdit, response: Json) -> list[Block]:
    name = str(response.get("id")).removeprefix("resp_")[-48:]
    blocks = edit_blocks(
        items,
        edit,
        is_text=_is_text,
        is_call=is_call,
        write_text=lambda like, text: _write_text(like, text, name),
        write_call=lambda like, each: write_call(like, each.call),
    )
    calls = [i for i, block in enumerate(blocks) if is_call(block.value)]
    if edit.length and calls:
        cut = blocks[calls[-1]]
        blocks[calls[-1]] = Block({**cut.value, "status": "incomplete"}, cut.origin, True)
    return blocks


def _with_status(response: Json, edit: ReplyEdit) -> Json:
    old = response.get("status")
    new = edit.stop_reason(old, done="completed", calls="completed", length="incomplete")
    if new == old and not edit.length:
        return response
    details = {"reason": "max_output_tokens"} if edit.length else None
    return {**response, "status": new, "incomplete_details": details}


def _closing_type(response: Json) -> str:
    return f"response.{'incomplete' if response.get('status') == 'incomplete' else 'completed'}"


def _last_response(events: list[Json]) -> Json:
    return next(
        (e["response"] for e in reversed(events) if isinstance(e.get("response"), dict)), {}
    )
