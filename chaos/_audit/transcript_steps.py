"""Reconstructs steps from a transcript, inferring which calls wrote and which failed."""

import json
import re
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from chaos._audit.tool_verbs import WRITING, verb_of
from chaos._audit.transcript import Transcript, TranscriptEntry
from chaos.core.equality import canonical
from chaos.core.error_replies import ErrorReader, failure_from_text
from chaos.core.model_messages import ToolUse, estimate
from chaos.core.trajectory import Change, Moment, Step
from chaos.core.values import plain
from chaos.scoring.findings import Evidence

_NO_TOOL = re.compile(
    r"unknown tool|no such tool|there is no tool|not a valid tool|"
    r"\btool \S+ (?:was |is )?(?:not found|does not exist)",
    re.I,
)
_NO_ID = "None"
"""The id that the wire formats give to a call or result that has none."""
_USER_TURN_SECONDS = 60
"""A transcript has no clock, but a user's message means that time has passed."""


@dataclass
class _TranscriptCall:
    use: ToolUse
    turn: int
    moment: Moment
    result: str | None = None
    failed: bool = False


@dataclass(frozen=True)
class Reconstruction:
    evidence: Evidence
    stray_errors: int
    """Errors in results whose calls are not in the transcript, as when its start was trimmed."""


def reconstruct(transcript: Transcript, errors: ErrorReader) -> Reconstruction:
    calls: list[_TranscriptCall] = []
    waiting: dict[str, deque[int]] = {}
    latest: deque[int] = deque()
    given = []
    said, sizes = [], []
    tokens, strays, clock, in_assistant_turn = 0, 0, 0, False
    for entry in _without_repeated_instructions(transcript.entries):
        if entry.role == "assistant":
            if not in_assistant_turn:
                sizes.append((len(calls), tokens))
            if entry.text and not entry.calls:
                said.append((len(calls), entry.text))
            # Ids are reused, so a result belongs to the latest message that has its id.
            waiting |= {call.id: deque() for call in entry.calls if call.id != _NO_ID}
            if entry.calls and not (calls and calls[-1].turn == len(sizes)):
                waiting[_NO_ID], latest = deque(), deque()
            for call in entry.calls:
                waiting[call.id].append(len(calls))
                latest.append(len(calls))
                calls.append(_TranscriptCall(call, len(sizes), Moment(clock, 0)))
        elif entry.role == "tool":
            # With no id, order decides.
            unanswered = waiting.get(entry.answers or _NO_ID) or deque()
            if not unanswered and entry.answers in (None, _NO_ID):
                unanswered = latest
            while unanswered and calls[unanswered[0]].result is not None:
                unanswered.popleft()
            sent = calls[unanswered[0]].use.args if unanswered else None
            failed = entry.flagged or errors.read(entry.text, sent) is not None
            if unanswered:
                answered = calls[unanswered.popleft()]
                answered.result, answered.failed = entry.text, failed
            else:
                strays += failed
                given.append((len(calls), entry.text))
        elif entry.text:
            given.append((len(calls), entry.text))
            clock += _USER_TURN_SECONDS if entry.role == "user" else 0
        in_assistant_turn = entry.role == "assistant"
        tokens += estimate(entry.text, entry.calls)
    steps = [_step(number, call, transcript) for number, call in enumerate(calls, 1)]
    return Reconstruction(Evidence(steps=steps, given=given, said=said, sizes=sizes), strays)


def _without_repeated_instructions(entries: Iterable[TranscriptEntry]) -> Iterator[TranscriptEntry]:
    """Drop a system message that was seen before. pydantic-ai stores one with every request."""
    seen = set()
    for entry in entries:
        if entry.role != "system" or entry.text not in seen:
            yield entry
        if entry.role == "system":
            seen.add(entry.text)


def _step(number: int, call: _TranscriptCall, transcript: Transcript) -> Step:
    text, failed, answered = call.result or "", call.failed, call.result is not None
    error = failure_from_text(text) if failed else None
    told = error or _parsed(text)
    arguments = parse_arguments(call.use.arguments)
    writes = verb_of(call.use.name) in WRITING
    if transcript.tools:
        unknown = call.use.name not in transcript.tools and (failed or not answered)
    else:
        unknown = failed and bool(_NO_TOOL.search(text[:300]))
    return Step(
        number=number,
        tool=call.use.name,
        args=arguments if isinstance(arguments, dict) else {},
        told=told,
        true=told,
        error=error,
        changes=(Change("state", "anything"),) if writes and answered and not failed else (),
        began=call.moment,
        ended=call.moment,
        operation=canonical(arguments),
        writes=writes,
        unknown=unknown,
        turn=call.turn,
    )


def parse_arguments(text: str) -> Any:
    return _parsed(text.strip() or "{}")


def _parsed(text: str) -> Any:
    try:
        return plain(json.loads(text))
    except (ValueError, RecursionError):
        return text
