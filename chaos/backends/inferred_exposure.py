"""Guessing whether a call reveals a faulted write, where it cannot be repeated to find out."""

import re

from chaos.backends.twin_calls import TwinCalls
from chaos.core.calls import PendingStep
from chaos.core.http_operations import split_name
from chaos.core.names import words
from chaos.core.trajectory import walk_steps
from chaos.core.values import leaves, plain

_ID = re.compile(r"(^|_)(id|key|uuid|number)$|Id$")
_LISTING = {"list", "search", "find", "query", "all"}
_FILLERS = {*_LISTING, "get", "read", "post", "put", "patch", "delete", "create", "add", "api", "v"}


def infer_shown(call: PendingStep, write: PendingStep, twin: TwinCalls) -> bool:
    """Judge by the twin's reply to the same call, and by names and identifiers."""
    agrees = twin.agrees(call, write)
    if agrees is False:
        return True
    if call.tool and call.tool.writes and not call.error:
        return False  # Its name and arguments say what it is to change, not what it tells.
    if not write.inner_faults:
        return seems_to_show(call, write)
    hits = [each for each in walk_steps(write.inner) if each.faults]
    hits += [write] * bool(write.error and write.changes)
    return (not agrees or bool(write.error)) and any(seems_to_show(call, hit) for hit in hits)


def seems_to_show(read: PendingStep, write: PendingStep) -> bool:
    """True if the read names one of the write's identifiers, or lists its collection."""
    named = {str(value) for _, value in leaves(plain(read.args))} | set(read.name.split("/")[1:])
    if not named.isdisjoint(_identifiers(write)):
        return True
    reply = read.told if read.error is None else None
    holds_list = isinstance(reply, list) or (
        isinstance(reply, dict) and any(isinstance(v, list) for v in reply.values())
    )
    lists = holds_list or not _LISTING.isdisjoint(_stems(read.name))
    return lists and not (_stems(read.name) - _FILLERS).isdisjoint(_stems(write.name))


def _identifiers(write: PendingStep) -> set[str]:
    """Return a write's text arguments, and the ids in its arguments, reply and route."""
    envelope = ("Version",) if split_name(write.name)[1] else ()  # Each of AWS's calls has it.
    found = {v for name, v in write.args.items() if isinstance(v, str) and name not in envelope}
    for path, value in leaves(plain([write.args, write.told if write.error is None else None])):
        if type(value) in (str, int) and (path == (1,) or _ID.search(str(path[-1]))):
            found.add(str(value))
    return (found | {part for part in write.name.split("/")[2:] if re.search(r"\d", part)}) - {""}


def _stems(name: str) -> set[str]:
    route, operations = split_name(name)  # A route that all operations share says nothing.
    return {
        word if word in _FILLERS else re.sub(r"ies$", "y", word).removesuffix("s").removesuffix("e")
        for word in words(" ".join(operations) or route)
    }
