"""The `FreshnessCheck` guard, which refuses a write that is based on an out-of-date read."""

import re
from dataclasses import dataclass
from typing import Any

from chaos.core.equality import canonical
from chaos.core.errors import ToolError
from chaos.core.guard import Guard, GuardedCall, PastCall
from chaos.core.timestamp_detection import epoch_seconds
from chaos.core.values import leaves, plain
from chaos.fixes._call_matching import UNKNOWN, Steps, nouns, records_in, try_read

_TIME_OF_READING = re.compile(
    r"^(now|ts|timestamp)$|as_?of|fetch|retriev|read_?at|generat|access|server|current|view", re.I
)


@dataclass(frozen=True)
class FreshnessCheck(Guard):
    """Before a write, repeats the agent's last read of that thing, and refuses if it differs."""

    def handle(self, call: GuardedCall) -> Steps:
        if call.writes and (read := _source_read(call)):
            now = yield from try_read(call, read.tool, read.args)
            if now is UNKNOWN or not (changed := _changed_paths(call, read.reply, now)):
                return
            # A request id, say, differs in every reply, and would keep the write out for ever.
            again = yield from try_read(call, read.tool, read.args)
            if again is UNKNOWN or changed - _changed_paths(call, now, again):
                raise ToolError(
                    f"This {call.tool} was not sent, as what you read with {read.tool} has "
                    "changed since. Read it again, and work from what it says now.",
                    409,
                )


def _source_read(call: GuardedCall) -> PastCall | None:
    """Return the read that the write is based on, or None.

    Also return None if one of the agent's own writes may have changed the data since.
    """
    writes: list[PastCall] = []
    for earlier in reversed(call.history):
        if not earlier.reached or earlier.tool not in call.tools:
            continue
        if earlier.writes:
            writes.append(earlier)
        elif not earlier.error and _same_subject(earlier, call):
            return earlier if all(_is_elsewhere(write, earlier) for write in writes) else None
    return None


def _is_elsewhere(write: PastCall, read: PastCall) -> bool:
    """Return whether a write is to another thing. A transfer also changes the account it is to."""
    return _arguments_agree(read, write) is False and not _values(read) <= _values(write)


def _same_subject(read: PastCall, write: GuardedCall) -> bool:
    agree = _arguments_agree(read, write)
    return bool(nouns(read.tool) & nouns(write.tool)) if agree is None else agree


def _arguments_agree(read: PastCall, write: PastCall | GuardedCall) -> bool | None:
    """Return whether the calls' shared arguments are equal, or None if they share none."""
    asked, sent = plain(read.args), plain(write.args)
    shared = [name for name, value in asked.items() if name in sent and value is not None]
    return all(str(asked[name]) == str(sent[name]) for name in shared) if shared else None


def _changed_paths(write: GuardedCall, old: Any, new: Any) -> set[tuple[Any, ...]]:
    """Return where two replies differ, apart from times and from records that the write omits."""
    old, new = plain(old), plain(new)
    named = _values(write)
    was, now = (
        [each for each in records_in(reply) if str(each.get("id")) in named] for reply in (old, new)
    )
    if was:
        old, new = was, now
    return {path for path, _ in _facts(old) ^ _facts(new)}


def _facts(reply: Any) -> set[tuple[tuple[Any, ...], str]]:
    """Return a reply's leaves, less those that say when it was read."""
    return {
        (path, canonical(value))
        for path, value in leaves(reply)
        if not (path and _TIME_OF_READING.search(name := str(path[-1])))
        or epoch_seconds(name, value) is None
    }


def _values(call: PastCall | GuardedCall) -> set[str]:
    return {str(value) for value in plain(call.args).values() if value is not None}
