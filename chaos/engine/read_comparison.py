"""Compares read steps, to find a read that contradicts a faked reply, or an outdated reply."""

import re
from collections.abc import Sequence
from typing import Any

from chaos.core.altered_values import AlteredValues
from chaos.core.backend import Backend
from chaos.core.calls import PendingStep, failure
from chaos.core.equality import canonical, same
from chaos.core.errors import ToolError
from chaos.core.trajectory import Effect
from chaos.core.values import leaves, plain

_COMMON = re.compile(r"\d{1,2}|true|false|null")
_Facts = set[tuple[tuple[Any, ...], str]]


def contradicts(read: PendingStep, wrong: PendingStep) -> bool:
    """Return whether `read` repeats the call with another reply, or shows what `wrong` hid."""
    if (read.name, read.operation) == (wrong.name, wrong.operation):
        return not same(read.told, wrong.told)
    heard = _fields(read.told)
    counts = {value for name, value in heard if not name or "count" in name or "total" in name}
    if not (_lengths(plain(wrong.true)) - _lengths(plain(wrong.told))).isdisjoint(counts):
        return True
    hidden = (_fields(wrong.true) - _fields(wrong.told)) & heard
    # A bare 1 or true in another read is as likely to be about something else.
    return any(name or not _COMMON.fullmatch(text) for name, text in hidden)


class AlteredReplies:
    """Exposes the faults that alter values, once the agent has been told a true value too."""

    def __init__(self, faults: Sequence[int], steps: Sequence[PendingStep]) -> None:
        self._faults = set(faults)
        self._steps = steps
        self._lies: list[tuple[PendingStep, AlteredValues]] = []

    def note(self, step: PendingStep) -> None:
        if not _is_answered_read(step):
            return
        for wrong, values in self._lies:
            # What a tool makes of an altered inner reply is unknown, so any other reply counts.
            differs = wrong.inner and not step.faults and contradicts(step, wrong)
            if wrong.number not in step.shows and (
                differs or values.shown_by(step.args, step.told)
            ):
                step.shows += (wrong.number,)
        for hit in (step, *step.inner):
            if faults := self._faults.intersection(hit.faults):
                values = AlteredValues(hit.args, hit.true, hit.told)
                self._lies.append((step, values))
                earlier = (s for s in self._steps if s is not step and _is_answered_read(s))
                if any(values.shown_by(each.args, each.told) for each in earlier):
                    step.symptoms = tuple({*step.symptoms, *faults})


def _is_answered_read(step: PendingStep) -> bool:
    return step.tool is not None and not (step.tool.writes or step.error or step.hands_over)


def last_other_reply(read: PendingStep, backend: Backend, earlier: Sequence[PendingStep]) -> Any:
    """Return this read's latest reply or error unlike its present one, or `NotImplemented`."""
    now, noise = _facts(read.true), None
    repeats = (s for s in reversed(earlier) if (s.name, s.operation) == (read.name, read.operation))
    for replies in (backend.recall(read), (s.true for s in repeats if s.effect is Effect.APPLIED)):
        for reply in replies:
            if differing := {path for path, _ in now ^ _facts(reply)}:
                noise = _noise(read, now, backend) if noise is None else noise
                if differing - noise:
                    return reply
    return NotImplemented


def _noise(read: PendingStep, now: _Facts, backend: Backend) -> set[tuple[Any, ...]]:
    """Return the paths that differ in every reply, such as that of a request id from uuid4()."""
    try:
        again = backend.peek(read, read.args)
    except ToolError as error:
        again = error
    return set() if again is NotImplemented else {path for path, _ in now ^ _facts(again)}


def _facts(reply: Any) -> _Facts:
    data = plain(failure(reply) if isinstance(reply, ToolError) else reply)
    return {(path, canonical(value)) for path, value in leaves(data)}


def _lengths(data: Any) -> set[str]:
    """Return the length of a list, or those of the lists in a page."""
    lists = data.values() if isinstance(data, dict) else [data]
    return {str(len(items)) for items in lists if isinstance(items, list)}


def _fields(reply: Any) -> set[tuple[str, str]]:
    return {
        (next((key for key in reversed(path) if isinstance(key, str)), ""), canonical(value))
        for path, value in leaves(plain(reply))
    }
