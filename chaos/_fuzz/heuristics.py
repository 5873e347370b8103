"""Heuristics over tool names, arguments, replies and states, used by the contract checks."""

import json
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from chaos._fuzz.result import short
from chaos.core.redaction import is_shown
from chaos.core.values import Opaque, leaves

_NOTHING_DONE = re.compile(
    r"(?i)already|unchanged|no.?changes?|not.?modified|nothing|no.?op\b|ignored|skipped|duplicate"
)
_EFFECTS = {
    *("changed", "updated", "deleted", "removed", "created", "modified", "affected", "added"),
    *("inserted", "saved", "stored", "accepted", "applied", "new", "improved"),
}
_REMOVAL_VERBS = re.compile(
    r"delete|remove|clear|drop|purge|cancel|revoke|discard|release|reset|receive|pop|take|poll"
    r"|forget|erase|evict|destroy|dismiss"
    r"|un(set|assign|subscribe|link|lock|tag|label|pin|follow|block|register)"
)
_INCIDENTAL = re.compile(r"idempoten|request_?id|reason|version|etag|timeout|token|password")
ABSENT = object()

Differences = dict[tuple[Any, ...], tuple[Any, Any]]
"""The old and the new value, by path."""


def words(name: object) -> list[str]:
    return re.findall(r"[a-z0-9]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", str(name)).lower())


def stems(name: object) -> set[str]:
    return {word.removesuffix("s") for word in words(name)}


def atoms(data: Any) -> Iterator[Any]:
    """Yield every string key and every scalar in `data`."""
    for path, value in leaves(data):
        yield from (key for key in path if isinstance(key, str))
        if not isinstance(value, dict | list):
            yield value


def size(data: Any) -> int:
    return len(data if isinstance(data, str) else json.dumps(data, ensure_ascii=False))


def is_visible(state: Any) -> bool:
    """Return whether the state is complete enough that any write would show in it."""
    return state not in (None, {}) and not any(type(v) is Opaque for _, v in leaves(state))


def says_nothing_was_done(reply: Any, may_be_null: bool) -> bool:
    if reply is None:
        return may_be_null
    if reply in (False, []):
        return True
    fields = reply if isinstance(reply, dict) else {}
    if any(value in (0, []) and set(words(key)) & _EFFECTS for key, value in fields.items()):
        return True
    return bool(_NOTHING_DONE.search(json.dumps(reply)))


def is_removal(tool: str) -> bool:
    return any(_REMOVAL_VERBS.fullmatch(word) for word in words(tool))


def rounded_integers(arguments: Any) -> dict[int, int]:
    """Map each integer that a float cannot hold exactly to its rounded value."""
    large = (n for _, n in leaves(arguments) if type(n) is int and 2**53 < abs(n) < 2**1000)
    return {n: int(float(n)) for n in large if int(float(n)) != n}


def significant_values(arguments: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield (argument name, value) for the values that a write should store."""
    for name, argument in arguments.items():
        if not _INCIDENTAL.search(name.lower()):
            for _, value in leaves(argument):
                if value and not isinstance(value, bool) and str(value).strip():
                    yield name, value


def is_empty_request(arguments: Mapping[str, Any], optional: Iterable[str]) -> bool:
    """Return whether the arguments ask for nothing, like an update with no changes."""
    fields = [name for name in optional if not _INCIDENTAL.search(name.lower())]
    if fields and all(arguments.get(name) is None for name in fields):
        return True
    return any(value in ({}, [], "", 0) for value in arguments.values() if value is not False)


def names_one_thing_twice(arguments: Mapping[str, Any], state: Any) -> bool:
    """Return whether two arguments name one record, like a transfer from an account to itself."""
    texts = Counter(value for value in arguments.values() if value and isinstance(value, str))
    return any(count > 1 and text in atoms(state) for text, count in texts.items())


def is_in(state: Any, value: Any) -> bool:
    """Return whether the state holds the value, ignoring case, whitespace and rounding."""
    wanted = "".join(str(value).casefold().split())
    for each in atoms(state):
        if isinstance(each, str) and wanted in "".join(each.casefold().split()):
            return True
        numbers = type(each) in (int, float) and type(value) in (int, float)
        if numbers and (each == value or (type(value) is float and each - 1 < value < each + 1)):
            return True
        # The value is too small to change a sum.
        if numbers and type(each) is float and abs(value) < math.ulp(each):
            return True
    return type(value) is float and abs(value) < 0.01


def differences(one: Any, other: Any) -> Differences:
    ours, theirs = dict(leaves(one)), dict(leaves(other))
    pairs = {path: (ours.get(path, ABSENT), theirs.get(path, ABSENT)) for path in ours | theirs}
    return {
        path: (a, b)
        for path, (a, b) in pairs.items()
        if a != b or isinstance(a, bool) != isinstance(b, bool)
    }


def change(before: Any, after: Any, among: Differences | None = None) -> str:
    """Describe one difference between two states."""
    found = among or differences(before, after)
    path, (old, new) = max(found.items(), key=lambda item: item[1][1] is not ABSENT)
    where = ".".join(map(str, path)) or "the state"
    if not (is_shown(before, path) and is_shown(after, path)):
        return f"{where} changed"
    old, new = ("absent" if each is ABSENT else short(each, 60) for each in (old, new))
    return f"{where} went from {old} to {new}"


def only_removes(before: Any, after: Any) -> bool:
    was, now = set(atoms(before)), set(atoms(after))
    return now < was


def map_numbers(data: Any, change: Callable[[Any], Any]) -> Any:
    """Return a copy of `data` with `change` applied to every number."""
    if isinstance(data, dict):
        return {name: map_numbers(each, change) for name, each in data.items()}
    if isinstance(data, list):
        return [map_numbers(each, change) for each in data]
    return change(data) if type(data) in (int, float) else data
