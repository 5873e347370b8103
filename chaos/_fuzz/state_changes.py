"""Tells a change to a world's data from bookkeeping, such as a counter, a log or an access time."""

from typing import Any

from chaos._fuzz import heuristics
from chaos._fuzz.call_sequence import FuzzSession
from chaos._fuzz.heuristics import ABSENT, Differences, stems

_CACHES = stems("cache cached memo lru recent recently")
_RECORDS = stems(
    "log logged audit trail history journal trace event metric stats statistic telemetry usage "
    "count counter hit miss view viewed visit read call request query lookup attempt tries "
    "access accessed atime seen touched last at timestamp next seq sequence "
    "error failure failed refusal refused rejection rejected denial denied declined"
)


def caused_changes(session: FuzzSession, before: Any) -> Differences:
    """Return how the state differs from `before`, but for what also changes with no call."""
    if before == session.state:
        return {}
    drifting = heuristics.differences(session.state, session.target.state(session.world))
    found = heuristics.differences(before, session.state)
    return {path: pair for path, pair in found.items() if path not in drifting}


def without_bookkeeping(changes: Differences, tool: str, *, writes: bool) -> Differences:
    """Drop the changes that may only record the call. Names decide, so that is a guess."""
    # The events of `create_event` are its data.
    records = _RECORDS - stems(tool) if writes else _RECORDS

    def is_bookkeeping(path: tuple[Any, ...], old: Any, new: Any) -> bool:
        named = stems(" ".join(key for key in path if isinstance(key, str)))
        numbers = type(old) in (int, float) and type(new) in (int, float)
        if named & _CACHES or (numbers and not writes and new == old + 1):
            return True
        lost = (new is ABSENT and old not in ([], {}, None)) or (numbers and new < old)
        return bool(named & records) and not lost

    kept = {path: pair for path, pair in changes.items() if not is_bookkeeping(path, *pair)}
    # An empty container is a leaf, which goes when it gets its first item.
    filled = {path[:length] for path in changes for length in range(len(path))}
    return {
        path: pair for path, pair in kept.items() if path not in filled or pair[0] not in ([], {})
    }
