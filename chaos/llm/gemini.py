"""The wire format of Gemini's generateContent, on Google's own API and on Vertex AI."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any
from urllib.parse import parse_qs, quote, unquote

from chaos.core.model_messages import Message, Reply, ToolUse, Usage
from chaos.core.trajectory import Failure
from chaos.llm import gemini_stream, sse
from chaos.llm.gemini_checks import check_contents, check_signatures, signs_calls
from chaos.llm.gemini_parts import (
    each,
    edit_parts,
    field,
    finish_fields,
    is_call,
    is_text,
    key_of,
    listed,
    parts_of,
    read_call,
    result_text,
    text_in,
)
from chaos.llm.gemini_stream import candidate_of, streamed_parts, with_candidate, with_parts
from chaos.llm.reply_edit import ReplyEdit
from chaos.llm.wire_format import (
    Json,
    ReplyMetadata,
    StoredCalls,
    WireFormat,
    split_in_two,
    without,
)

_PATH = re.compile(r"([^?]*/)([^/?]+)(?::|%3[Aa])(generateContent|streamGenerateContent)/?(?=\?|$)")
_TOO_LONG = re.compile(r"prompt is too long: (\d+) tokens > (\d+)")
_STATUSES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    402: "FAILED_PRECONDITION",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    408: "DEADLINE_EXCEEDED",
    409: "ABORTED",
    429: "RESOURCE_EXHAUSTED",
    499: "CANCELLED",
    500: "INTERNAL",
    501: "UNIMPLEMENTED",
    504: "DEADLINE_EXCEEDED",
}


class GeminiFormat(WireFormat):
    name = "gemini"
    endpoint = ":generateContent"
    history = "contents"
    unread_fields = frozenset({"serviceTier", "service_tier", "store"})
    usage_key = "usageMetadata"
    usage_details = (
        "cachedContentTokenCount",
        "cacheTokensDetails",
        "candidatesTokensDetails",
        "promptTokensDetails",
        "thoughtsTokenCount",
        "toolUsePromptTokensDetails",
    )
    in_stream_failure = Failure(503, "The model is overloaded. Please try again later.")

    def matches(self, method: str, path: str) -> bool:
        return method == "POST" and bool(_PATH.match(path))

    def model(self, body: Json, target: str) -> str:
        return unquote(_parsed(target)[2])

    def with_model(self, body: Json, target: str, name: str) -> tuple[Json, str]:
        found, name = _parsed(target), name.removeprefix("models/")
        body = {**body, "model": f"models/{name}"} if "model" in body else body
        return body, found[1] + quote(name, safe="@") + target[found.end(2) :]

    def streams(self, body: Json, target: str) -> bool:
        return _parsed(target)[3] == "streamGenerateContent"

    def unstreamed(self, body: Json, target: str) -> tuple[Json, str]:
        found = _parsed(target)
        query = "&".join(p for p in target.partition("?")[2].split("&") if p != "alt=sse")
        return body, f"{found[1]}{found[2]}{self.endpoint}" + (f"?{query}" if query else "")

    def items(self, body: Json) -> list[Any]:
        return listed(body[self.history])

    def messages(self, item: Json) -> Iterable[Message]:
        """A call or a result that has no id goes by its tool's name, until `link_results`."""
        parts, is_model = parts_of(item), item.get("role") in ("model", "assistant")
        results = [
            Message("tool", result_text(result), answers=result.get("id") or result["name"])
            for result in each(parts, "functionResponse")
        ]
        read = map(read_call, each(parts, "functionCall"))
        calls = tuple(replace(call, id=call.id or call.name) for call in read)
        text = text_in(parts, "" if is_model else "\n")
        if results and not (text or calls):
            return results
        return [*results, Message("assistant" if is_model else "user", text, calls)]

    def link_results(self, messages: list[Message]) -> list[Message]:
        linked: list[Message] = []
        awaited: list[ToolUse] = []
        for number, message in enumerate(messages):
            if message.calls:
                calls = tuple(
                    replace(call, id=f"{call.name}_{number}_{i}") if call.id == call.name else call
                    for i, call in enumerate(message.calls)
                )
                is_same_turn = bool(linked) and linked[-1].role == "assistant"
                awaited = [*(awaited if is_same_turn else ()), *calls]
                message = replace(message, calls=calls)
            elif message.answers is not None and awaited:
                fitting = (call for call in awaited if message.answers in (call.id, call.name))
                awaited.remove(answered := next(fitting, awaited[0]))
                message = replace(message, answers=answered.id)
            linked.append(message)
        return linked

    def system(self, body: Json) -> str:
        instruction = field(body, "systemInstruction")
        return instruction if isinstance(instruction, str) else text_in(parts_of(instruction), "\n")

    def text_item(self, role: str, text: str) -> Json:
        return {"role": "model" if role == "assistant" else role, "parts": [{"text": text}]}

    def tools(self, body: Json) -> dict[str, Any]:
        return {
            declared["name"]: field(declared, "parametersJsonSchema") or declared.get("parameters")
            for tool in listed(body.get("tools"))
            for declared in listed(field(tool, "functionDeclarations"))
        }

    def without_tools(self, body: Json, hidden: Callable[[str], bool]) -> Json:
        if not any(map(hidden, self.tools(body))):
            return body
        tools = []
        for tool in listed(body["tools"]):
            key = key_of(tool, "functionDeclarations")
            kept = [declared for declared in listed(tool.get(key)) if not hidden(declared["name"])]
            tools.append({**tool, key: kept} if kept else without(tool, key))
        tools = list(filter(None, tools))
        body = {**body, "tools": tools} if tools else without(body, "tools")
        calling = field(field(body, "toolConfig") or {}, "functionCallingConfig") or {}
        key = key_of(calling, "allowedFunctionNames")
        if not self.tools(body):
            return _with_calling(body, None)
        if not any(map(hidden, calling.get(key) or ())):
            return body
        allowed = [name for name in calling[key] if not hidden(name)]
        return _with_calling(body, {**calling, key: allowed} if allowed else None)

    def forbid_calls(self, body: Json) -> Json:
        return _with_calling(body, {"mode": "NONE"}) if self.tools(body) else body

    def check(self, body: Json, stored: StoredCalls | None) -> None:
        check_contents(body)

    def check_for_model(self, body: Json, model: str) -> None:
        if signs_calls(model):
            check_signatures(body)

    def read(self, response: Json) -> Reply:
        # A prompt that is blocked gets no candidate.
        if not response.keys() & {"candidates", "promptFeedback", self.usage_key}:
            raise KeyError("candidates")
        parts = parts_of(candidate_of(response).get("content"))
        return Reply(text_in(parts, ""), tuple(map(read_call, each(parts, "functionCall"))))

    def response_id(self, response: Json) -> Any:
        return response.get("responseId")

    def write(self, reply: Reply, metadata: ReplyMetadata) -> Json:
        response = {
            self.usage_key: metadata.usage,
            "modelVersion": metadata.model,
            "responseId": metadata.id,
        }
        if reply.defect == "no_choices":
            return response
        empty = {"content": {"parts": [], "role": "model"}, "finishReason": "STOP", "index": 0}
        edit = ReplyEdit.between(Reply(), reply, metadata.id)
        return self.edit({"candidates": [empty], **response}, edit)

    def edit(self, response: Json, edit: ReplyEdit) -> Json:
        if not edit.changes_anything:
            return response
        candidate = candidate_of(response) or {"finishReason": "STOP"}
        parts = parts_of(candidate.get("content"))
        if edit.text is not None or edit.changes_calls:
            blocks = edit_parts(parts, edit, ids=_gives_ids(response, parts))
            candidate = with_parts(candidate, [block.value for block in blocks])
        return with_candidate(response, _finished(candidate, edit))

    def usage(self, usage: Usage) -> Json:
        return {
            "promptTokenCount": usage.input,
            "candidatesTokenCount": usage.output,
            "totalTokenCount": usage.total,
            **({"cachedContentTokenCount": usage.cache_read} if usage.cache_read else {}),
            "promptTokensDetails": [{"modality": "TEXT", "tokenCount": usage.input}],
        }

    def stream_type(self, target: str) -> str:
        return sse.CONTENT_TYPE if _wants_events(target) else "application/json"

    def decode(self, data: bytes) -> list[Json]:
        return gemini_stream.decode(data)

    def encode(self, events: Iterable[Json], target: str, *, complete: bool) -> bytes:
        return gemini_stream.encode(events, as_array=not _wants_events(target), complete=complete)

    def assemble(self, events: list[Json]) -> Json:
        response: Json = {}
        candidate: Json = {}
        for chunk in events:
            # The counts are running totals, and some of Vertex's chunks have none.
            usage = chunk.get(self.usage_key) or {}
            has_counts = any(name.endswith("TokenCount") for name in usage)
            response |= without(chunk, "candidates", *([] if has_counts else [self.usage_key]))
            candidate |= candidate_of(chunk)
        if not candidate:
            return response
        return with_candidate(response, with_parts(candidate, streamed_parts(events)[0]))

    def stream(self, response: Json, request: Json) -> Iterator[Json]:
        candidate = candidate_of(response)
        pieces = [piece for part in parts_of(candidate.get("content")) for piece in _pieces(part)]
        for piece in pieces[:-1]:
            yield with_candidate(response, with_parts({"index": 0}, [piece]))
        yield with_candidate(response, with_parts(candidate, pieces[-1:])) if pieces else response

    def edit_stream(self, events: list[Json], edit: ReplyEdit) -> Iterable[Json]:
        parts, owners = streamed_parts(events)
        blocks = edit_parts(parts, edit, ids=_gives_ids(events[-1], parts))
        for chunk in gemini_stream.splice(events, owners, blocks):
            candidate = candidate_of(chunk)
            finished = _finished(candidate, edit) if "finishReason" in candidate else candidate
            yield chunk if finished == candidate else with_candidate(chunk, finished)

    def has_output(self, event: Json) -> bool:
        parts = parts_of(candidate_of(event).get("content"))
        return any(is_text(part) or is_call(part) for part in parts)

    def is_closing(self, event: Json) -> bool:
        blocked = (event.get("promptFeedback") or {}).get("blockReason")
        return bool(blocked or candidate_of(event).get("finishReason"))

    def error(self, status: int, message: str) -> Json:
        if found := _TOO_LONG.match(message):  # Frameworks detect this error by its wording.
            message = (
                f"The input token count ({found[1]}) exceeds the maximum number of tokens "
                f"allowed ({found[2]})."
            )
        name = _STATUSES.get(status, "UNAVAILABLE" if status >= 500 else "INVALID_ARGUMENT")
        return {"error": {"code": status, "message": message, "status": name}}


def _parsed(target: str) -> re.Match[str]:
    if (found := _PATH.match(target)) is None:
        raise ValueError("its path names no model")
    return found


def _wants_events(target: str) -> bool:
    query = parse_qs(target.partition("?")[2])
    return "sse" in query.get("alt", query.get("$alt", ()))


def _with_calling(body: Json, calling: Json | None) -> Json:
    """Replace or remove the settings for calling functions."""
    key = key_of(body, "toolConfig")
    config = without(body.get(key) or {}, "functionCallingConfig", "function_calling_config")
    config |= {"functionCallingConfig": calling} if calling else {}
    return {**body, key: config} if config else without(body, key)


def _gives_ids(response: Json, parts: list[Json]) -> bool:
    if calls := each(parts, "functionCall"):
        return "id" in calls[0]
    return signs_calls(response.get("modelVersion") or "")


def _finished(candidate: Json, edit: ReplyEdit) -> Json:
    fields = finish_fields(candidate.get("finishReason"), edit)
    is_outdated = fields or (edit.calls_before and not edit.calls)
    return (without(candidate, "finishMessage") if is_outdated else candidate) | fields


def _pieces(part: Json) -> list[Json]:
    if not is_text(part):
        return [part]
    *first, last = split_in_two(part["text"])
    return [*({"text": text} for text in first), {**part, "text": last}]
