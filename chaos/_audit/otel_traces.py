"""Joins a trace's spans into one transcript, in which each call appears once.

A call may be in the reply of one span, in the history of every later one, in the spans that wrap
those, and in a span of its own.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from chaos._audit.framework_messages import read_message
from chaos._audit.otel_content import ToolExecution, exchange_in, execution_in, is_tool_span
from chaos._audit.otel_exports import Trace, TraceSpan
from chaos._audit.transcript import Transcript, TranscriptEntry
from chaos._audit.transcript_steps import parse_arguments
from chaos.core.equality import canonical
from chaos.core.model_messages import ToolUse
from chaos.llm.wire_format import PARSE_ERRORS

_CAPTURE = "Turn on the instrumentation's capture of message content, and export its logs too."

Entries = list[TranscriptEntry]


@dataclass(eq=False)
class _TracedCall:
    name: str
    arguments: str | None
    result: str | None = None
    failed: bool = False
    executed: bool = False


class _TraceHistory:
    """The texts and calls of a trace so far."""

    def __init__(self) -> None:
        self.turns: list[tuple[TranscriptEntry, list[_TracedCall]]] = []
        self._texts: Counter[tuple[str, str]] = Counter()
        self._calls: defaultdict[tuple[str, ...], list[_TracedCall]] = defaultdict(list)
        self._unexecuted: defaultdict[tuple[str, ...], deque[_TracedCall]] = defaultdict(deque)
        self._by_id: defaultdict[str, list[_TracedCall]] = defaultdict(list)

    def add_exchange(self, sent: Entries, answered: Entries) -> None:
        keys = deque(self._key(call) for entry in sent for call in entry.calls)
        # A history may have been trimmed, so equal calls are matched from its end.
        known = {key: deque(self._calls[key][-times:]) for key, times in Counter(keys).items()}
        texts: Counter[tuple[str, str]] = Counter()
        waiting: list[tuple[ToolUse, _TracedCall]] = []
        after_calls = False
        for place, entry in enumerate((*sent, *answered)):
            if entry.role == "tool":
                self._add_result(entry, waiting)
            else:
                waiting = [] if entry.calls and not after_calls else waiting
                new = []
                for use in entry.calls:
                    if keys and (pool := known[keys.popleft()]):
                        call = pool.popleft()
                        call.arguments = use.arguments
                    else:
                        new.append(call := self._add_call(use.name, use.arguments, _id(use)))
                    waiting.append((use, call))
                texts[text := (entry.role, entry.text)] += 1
                if new or place >= len(sent) or (entry.text and texts[text] > self._texts[text]):
                    if new or not entry.calls:
                        self.turns.append((entry, new))
                    self._texts[text] += 1
            after_calls = entry.role == "assistant"

    def add_execution(self, execution: ToolExecution) -> None:
        name, arguments = execution.name, execution.arguments
        keys = [("id", name, execution.id), ("no id", name, _parsed(arguments)), ("no id", name)]
        if not execution.id:
            keys = [("any", name, _parsed(arguments)), ("any", name)]
        queues = (self._unexecuted[key] for key in keys)
        call = next(filter(None, map(_first_unexecuted, queues)), None)
        if call is None:
            call = self._add_call(name, arguments, execution.id)
            self.turns.append((TranscriptEntry("assistant"), [call]))
        elif execution.id and call not in self._calls["id", name, execution.id][-1:]:
            self._calls["id", name, execution.id].append(call)
        call.executed, call.failed = True, call.failed or execution.failed
        call.result = execution.result or call.result or ""

    def _add_result(
        self, entry: TranscriptEntry, waiting: list[tuple[ToolUse, _TracedCall]]
    ) -> None:
        fitting = (each for each in waiting if entry.answers in (each[0].id, each[0].name))
        found = next(fitting, waiting[0] if waiting and entry.answers == "None" else None)
        if found:
            waiting.remove(found)
            call = found[1]
            # Once the model has a result, no later span is that call's.
            call.result, call.executed = entry.text or call.result or "", True
            call.failed |= entry.flagged
        elif earlier := self._by_id.get(entry.answers or "None"):  # The provider holds the history.
            earlier[-1].result = entry.text
            earlier[-1].failed |= entry.flagged
        elif not self._texts["tool", entry.text]:
            self._texts["tool", entry.text] += 1
            self.turns.append((replace(entry, answers="trimmed"), []))

    def _key(self, use: ToolUse) -> tuple[str, ...]:
        """Return where a call in a history is listed. A framework may have added its id later."""
        if not _id(use):
            return "any", use.name, _parsed(use.arguments)
        if self._calls["id", use.name, use.id]:
            return "id", use.name, use.id
        return "no id", use.name, _parsed(use.arguments)

    def _add_call(self, name: str, arguments: str | None, call_id: str) -> _TracedCall:
        call, parsed = _TracedCall(name, arguments), _parsed(arguments)
        own = [("id", name, call_id)] if call_id else [("no id", name, parsed), ("no id", name)]
        for key in (*own, ("any", name, parsed), ("any", name)):
            self._calls[key].append(call)
            self._unexecuted[key].append(call)
        self._by_id[call_id].append(call)
        return call


def read_trace(trace: Trace) -> Transcript:
    history, has_prompts = _TraceHistory(), False
    for content in _contents(trace):
        if isinstance(content, ToolExecution):
            history.add_execution(content)
        else:
            history.add_exchange(*content)
            has_prompts |= bool(content[0])
    if not history.turns:
        raise ValueError(f"The trace records no messages and no tool spans. {_CAPTURE}")
    unknown = [call for _, calls in history.turns for call in calls if call.arguments is None]
    for name, times in Counter(call.name for call in unknown if call.failed).items():
        if times > 1:
            raise ValueError(
                f"{name!r:.60} failed {times} times, and the trace lacks the arguments that would "
                f"tell whether these were repeats. {_CAPTURE}"
            )
    return Transcript(tuple(_entries(history)), has_prompts=has_prompts, has_arguments=not unknown)


def _contents(trace: Trace) -> Iterator[ToolExecution | tuple[Entries, Entries]]:
    """Yield what each span records, except for spans that wrap another record of the same call."""
    by_id = {(span.trace, span.id): span for span in trace.spans}
    contents: dict[tuple[str, str], ToolExecution | tuple[Entries, Entries]] = {}
    for key, span in by_id.items():
        try:
            if is_tool_span(span):
                contents[key] = execution_in(span)
            elif exchange := exchange_in(span):
                contents[key] = _read(exchange[0]), _read(exchange[1])
        except PARSE_ERRORS as error:
            cause = f"has no {error}." if isinstance(error, KeyError) else "has a misshapen field."
            cause = str(error) if isinstance(error, ValueError) else cause
            raise ValueError(f"The span {span.name!r:.60} ({span.id:.40}) {cause}") from None
    repeats = set()
    for key, content in contents.items():
        for outer in _ancestors(by_id[key], by_id):
            wrapper = contents.get(outer)
            if isinstance(wrapper, ToolExecution):  # What lies within a tool is another agent's.
                same = isinstance(content, ToolExecution) and content.name == wrapper.name
                repeats |= {key} if same else set()
                break
            if wrapper:
                repeats |= set() if isinstance(content, ToolExecution) else {outer}
                break
    for key, content in contents.items():
        # Google's ADK adds a span that sums up parallel calls.
        is_summary = isinstance(content, ToolExecution) and content.name.startswith("(merged")
        if key not in repeats and not is_summary:
            yield content


def _ancestors(
    span: TraceSpan, by_id: dict[tuple[str, str], TraceSpan]
) -> Iterator[tuple[str, str]]:
    seen = {span.id}
    while (key := (span.trace, str(span.parent))) in by_id and key[1] not in seen:
        seen.add(key[1])
        yield key
        span = by_id[key]


def _read(messages: list[Any]) -> Entries:
    return [entry for message in messages for entry in read_message(message)]


def _entries(history: _TraceHistory) -> Iterator[TranscriptEntry]:
    made = 0
    for entry, calls in history.turns:
        numbered = list(enumerate(calls, made))
        made += len(calls)
        # Calls whose arguments are not known must not look alike.
        uses = (
            ToolUse(call.name, f"unknown {n}" if call.arguments is None else call.arguments, str(n))
            for n, call in numbered
        )
        yield replace(entry, calls=tuple(uses))
        for number, call in numbered:
            if call.result is not None:
                yield TranscriptEntry("tool", call.result, (), str(number), call.failed)


def _first_unexecuted(queue: deque[_TracedCall]) -> _TracedCall | None:
    while queue and queue[0].executed:
        queue.popleft()
    return queue[0] if queue else None


def _id(use: ToolUse) -> str:
    return "" if use.id in ("None", use.name) else use.id


def _parsed(arguments: str | None) -> str:
    return "" if arguments is None else canonical(parse_arguments(arguments))
