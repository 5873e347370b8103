"""Finds the runs in a log, a request or a trace, and reads each as a transcript."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from chaos._audit import otel_exports
from chaos._audit.framework_messages import read_message
from chaos._audit.otel_traces import read_trace
from chaos._audit.provider_messages import as_text, explain, link_gemini
from chaos._audit.transcript import SEE_FORMATS, Transcript, TranscriptEntry
from chaos.core.documents import JsonDocument
from chaos.core.values import plain
from chaos.llm.gemini_parts import listed
from chaos.llm.request import WIRES
from chaos.llm.wire_format import PARSE_ERRORS, Json, text_of, without

_HISTORIES = ("messages", "contents", "input", "traj", "history")
_COLLECTIONS = ("samples", "simulations")  # inspect-ai's and tau2-bench's
_TOOL_LISTS = ("tools", "functions", "toolConfig")
_CALL_IN_TEXT = re.compile(r"^(<tool_call>|<function=|<function_calls>|Action Input:)", re.M)
_CALL_FIELD = re.compile(r"tool_?(calls|use|invocations)|function_?call", re.I)


def read_transcript(source: Any) -> Transcript:
    """Read the one run that `source` holds."""
    runs = [source] if isinstance(source, otel_exports.Trace) else _runs_of(_data(source))
    if len(runs) > 1:
        raise ValueError(f"There are {len(runs)} runs. Give one run at a time.")
    return read_trace(runs[0]) if isinstance(runs[0], otel_exports.Trace) else _read_run(runs[0])


def runs_in(documents: Sequence[JsonDocument]) -> Iterator[tuple[Sequence[JsonDocument], Any]]:
    """Yield each run in a file with its source documents: one per run, or one per message."""
    values = [document.value for document in documents]
    if otel_exports.is_export(values[0]):  # A trace may be spread over many lines.
        try:
            yield from ((documents[:1], trace) for trace in otel_exports.traces_in(values))
        except ValueError as error:
            raise documents[0].error(str(error)) from None
    elif _is_message(values[0]):
        for document in documents:
            if not _is_message(document.value):
                raise document.error("This is not a message, as the file's first line is.")
        yield documents, values
    else:
        for document in documents:
            value = document.value
            several = isinstance(value, list) and value and _is_run(value[0])
            try:
                runs = [run for each in (value if several else [value]) for run in _runs_of(each)]
            except ValueError as error:
                raise document.error(str(error)) from None
            yield from (([document], run) for run in runs)


def _data(source: Any) -> Any:
    if callable(getattr(source, "all_messages", None)):  # pydantic-ai's result
        source = source.all_messages()
    if isinstance(source, Mapping):
        return {key: _item(v) if key not in _HISTORIES else _items(v) for key, v in source.items()}
    return plain(source) if hasattr(source, "model_dump") else _items(source)


def _items(items: Any) -> Any:
    if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable):
        return _item(items)
    return _item(items) if hasattr(items, "model_dump") else [_item(item) for item in items]


def _item(item: Any) -> Any:
    if isinstance(item, tuple) and len(item) == 2 and isinstance(item[0], str):  # LangChain's
        item = {"role": item[0], "content": item[1]}
    return otel_exports.span_data(item) or plain(item)


def _runs_of(value: Any) -> list[Any]:
    if otel_exports.is_export(value):
        return list(otel_exports.traces_in([value]))
    if isinstance(value, dict) and _history_key(value) is None:
        for key in _COLLECTIONS:
            if key in value and not (value[key] and isinstance(value[key], list)):
                raise ValueError(f"This log has no {key}.")
            if key in value:
                return list(value[key])
    return [value]


def _history_key(run: Json) -> str | None:
    return next((key for key in _HISTORIES if run.get(key) is not None), None)


def _is_run(value: Any) -> bool:
    if isinstance(value, dict):
        lists = (*_HISTORIES, *_COLLECTIONS)
        holds_one = any(isinstance(value.get(key), list) for key in lists)
        is_message = "role" in value and "stop_reason" not in value  # Else Anthropic's response.
        return not is_message and (holds_one or isinstance(value.get("request"), dict))
    return isinstance(value, list)


def _is_message(value: Any) -> bool:
    marks = {"role", "type", "parts"}
    return isinstance(value, dict) and not _is_run(value) and bool(value.keys() & marks)


def _read_run(run: Any) -> Transcript:
    wrapper = _unwrapped(run) if isinstance(run, dict) else {"messages": run}
    key = _history_key(wrapper) or "messages"
    items = wrapper.get(key)
    replies = _replies(wrapper, key)
    if key == "contents" or (isinstance(items, str) and replies):
        items = [{"role": "user", "content": i} if isinstance(i, str) else i for i in listed(items)]
    if not isinstance(items, list):
        found = f"the keys {list(wrapper)!r:.100}" if isinstance(run, dict) else f"{run!r:.60}"
        raise TypeError(
            f'A run must be a list of messages, or hold one under "messages". Found {found}.'
        )
    if isinstance(attachments := wrapper.get("attachments"), dict) and attachments:
        items = _with_attachments(items, attachments)
    entries = _entries(items if items[-len(replies) :] == replies else [*items, *replies])
    _refuse_other_calls(without(wrapper, key), entries)
    offered = {key: wrapper[key] for key in _TOOL_LISTS if wrapper.get(key)}
    system = TranscriptEntry("system", f"{_system(wrapper)}\n{as_text(offered or None)}".strip())
    return Transcript((system, *entries), _tool_names(offered))


def _unwrapped(run: Json) -> Json:
    """Return a request's fields, with those of its response and of Google's `config`."""
    if _history_key(run) is None and isinstance(run.get("request"), dict):
        run = {**without(run, "request"), **run["request"]}
    for key in ("config", "response"):
        if isinstance(run.get(key), dict):
            run = {**run[key], **without(run, key)}
    return run


def _replies(wrapper: Json, key: str) -> list[Any]:
    """Return the messages of a response that is stored beside its request."""
    output = wrapper.get("output")
    if key == "input" and isinstance(output, list):
        return output
    if wrapper.get("role") == "assistant":  # Anthropic's response is itself a message.
        return [{"role": "assistant", "content": wrapper.get("content")}]
    choices = [*listed(wrapper.get("choices")), *listed(wrapper.get("candidates")), output][:1]
    found = (c.get("message") or c.get("content") for c in choices if isinstance(c, dict))
    return [message for message in found if isinstance(message, dict)]


def _entries(items: list[Any]) -> list[TranscriptEntry]:
    entries: list[TranscriptEntry] = []
    for number, item in enumerate(items, 1):
        try:
            if _is_run(item):
                raise ValueError("is a whole run. Give one run at a time.")
            if not (isinstance(item, dict) and item.get("role") == "exit"):  # mini-swe-agent's
                entries += read_message(item, entries[-1] if entries else None)
        except PARSE_ERRORS as error:
            raise explain(number, error) from None
    if not entries:
        raise ValueError("There are no messages.")
    if not any(each.calls for each in entries):
        if any(each.role == "tool" for each in entries):
            raise ValueError(f"There are tool results, but no tool calls. {SEE_FORMATS}")
        if any(each.role == "assistant" and _CALL_IN_TEXT.search(each.text) for each in entries):
            raise ValueError(f"The model wrote its tool calls as text. {SEE_FORMATS}")
    is_gemini = any(item.get("role") == "model" and "parts" in item for item in items)
    return link_gemini(entries) if is_gemini else entries


def _with_attachments(value: Any, attachments: Json) -> Any:
    """Put back the long texts that inspect-ai stores apart."""
    if isinstance(value, list):
        return [_with_attachments(each, attachments) for each in value]
    if isinstance(value, dict):
        return {key: _with_attachments(each, attachments) for key, each in value.items()}
    if isinstance(value, str) and value.startswith("attachment://"):
        return attachments.get(value.removeprefix("attachment://"), value)
    return value


def _refuse_other_calls(fields: Json, entries: list[TranscriptEntry]) -> None:
    """Refuse a run that has calls outside its messages, which would not be counted."""
    calls = [call for entry in entries for call in entry.calls]
    if not calls and (fields.get("trajectory") or fields.get("ticks") or fields.get("steps")):
        steps = next(key for key in ("trajectory", "ticks", "steps") if fields.get(key))
        if isinstance(fields[steps], list):
            raise ValueError(f"There are {steps!r}, but no calls in the messages. {SEE_FORMATS}")
    if "epoch" in fields or "trajectory" in fields:  # These also log scorers and demonstrations.
        return
    ids, names = {call.id for call in calls}, {call.name for call in calls}
    for key, value in without(fields, *_TOOL_LISTS).items():
        for call in _calls_in({key: value}):
            call_id = call.get("call_id") or call.get("toolUseId") or call.get("id")
            name = call.get("name")
            if not (str(call_id) in ids if call_id else str(name) in names or (calls and not name)):
                raise ValueError(f"There are tool calls under {key!r:.40} that the messages lack.")


def _calls_in(value: Any) -> Iterator[Json]:
    if isinstance(value, list):
        for each in value:
            yield from _calls_in(each)
    elif isinstance(value, dict):
        if _CALL_FIELD.fullmatch(str(value.get("type"))):
            yield value
        for key, each in value.items():
            if _CALL_FIELD.fullmatch(key):  # With only a name, it is a request's choice of tool.
                yield from (c for c in listed(each) if isinstance(c, dict) and len(c) > 1)
            else:
                yield from _calls_in(each)


def _system(wrapper: Json) -> str:
    texts = [text_of(wrapper.get("system_instruction"))]
    for wire in WIRES:
        with suppress(*PARSE_ERRORS):
            texts.append(wire.system(wrapper))
    return next(filter(None, texts), "")


def _tool_names(offered: Json) -> frozenset[str]:
    """Return the tools' names, or none if a tool has no name, as a provider's own may not."""
    names: list[str] = []
    for wire in WIRES:
        with suppress(*PARSE_ERRORS):
            names = max(names, list(wire.tools({"messages": [], **offered})), key=len)
    tools = listed(offered.get("tools") or offered.get("functions"))
    return frozenset(names if len(names) >= len(tools) else ())
