"""Collects ids and names that exist in a world, to substitute into generated arguments."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from chaos._fuzz.call_sequence import FuzzSession, is_idempotency_key
from chaos._fuzz.heuristics import stems, words
from chaos.core.values import leaves

_IDS = frozenset({"id", "ids", "uuid", "key", "slug", "sku", "path", "ref", "cursor"})
_QUOTED = re.compile(r"""(?<!\w)(["'`])(.{1,80}?)\1(?!\w)""")
_FORMAT_SAMPLES = {"YYYY-MM-DD": "2026-07-30", "HH:MM": "14:30"}
_MAX_LENGTH = 200
_CHOICES = 4


@dataclass(frozen=True, slots=True)
class KnownValue:
    value: Any
    key: str
    """The name of its field."""
    context: tuple[str, ...]
    """The tool that gave it, and the fields above it."""
    link: tuple[Any, ...] | None = None


def known_values(session: FuzzSession) -> list[KnownValue]:
    """Return the session's values, newest first, so a small pick is a recently returned id."""
    found: list[KnownValue] = []
    for index in reversed(range(len(session.calls))):
        call, answer = session.calls[index], session.outcomes[index]
        if answer.kind == "reply":
            found += _values(answer.data, call.tool, index)
            found += _values(session.resolve_links(call.sent), call.tool, None)
    found += [*_values(session.state, "", None), *_keys(session.state)]
    links = {each.value: each.link for each in reversed(found) if each.link}
    return [
        replace(each, link=links[each.value]) if not each.link and each.value in links else each
        for each in found
    ]


def suggested_values(schema: Any) -> list[Any]:
    """Return a parameter's examples, and the values that its description quotes."""
    if not isinstance(schema, Mapping):
        return []
    examples = schema.get("examples")
    description = str(schema.get("description", ""))
    quoted = [match[2] for match in _QUOTED.finditer(description)]
    quoted += (sample for form, sample in _FORMAT_SAMPLES.items() if form in description)
    return [*(examples if isinstance(examples, list) else ()), *quoted]


def choose_value(pool: list[KnownValue], name: str, drawn: Any, pick: int) -> KnownValue | None:
    """Pick a known value to replace `drawn`, or None. Ids are replaced most often."""
    kind = type(drawn)
    if kind is dict and pool and pick % 2:  # Such as an update's changes, whose fields are free.
        field = pool[pick // 2 % len(pool)]
        return KnownValue({field.key: field.value}, name, ())
    if kind not in (str, int) or is_idempotency_key(name):
        return None
    ranks: dict[int, dict[Any, KnownValue]] = {}
    for each in pool:
        if type(each.value) is kind:
            rank = _rank(name, each.key, each.context)
            ranks.setdefault(rank, {}).setdefault(each.value, each)
    index, variant = divmod(pick, _CHOICES)
    order = sorted(ranks)
    if not order:
        return None
    is_id = order[0] == 0 or not _IDS.isdisjoint(words(name))
    if not is_id and variant > (order[0] == 1 and kind is str):
        return None
    wider = is_id and variant == _CHOICES - 1 and len(order) > 1
    candidates = list(ranks[order[wider]].values())
    # Half of the picks take the newest values, so that calls often share a record.
    return candidates[(index // 2 if index % 2 else index // 2 % 2) % len(candidates)]


@lru_cache(maxsize=8192)
def _rank(name: str, key: str, context: tuple[str, ...]) -> int:
    """Score how well a known value's field matches the parameter `name`. 0 is the best."""
    wanted, field = stems(name), stems(key)
    subject = wanted - _IDS
    context_words = field.union(*map(stems, context))
    if field & _IDS and (subject <= context_words if subject else wanted == field):
        return 0
    if field == wanted or (subject and subject == field):
        return 1
    return 2 if field & _IDS or subject & context_words else 3


def _values(data: Any, source: str, index: int | None) -> Iterator[KnownValue]:
    for path, value in leaves(data):
        if type(value) is int or (type(value) is str and 0 < len(value) <= _MAX_LENGTH):
            *above, key = [step for step in path if isinstance(step, str)] or ["id"]
            yield KnownValue(
                value, key, (source, *above[:1]), None if index is None else (index, *path)
            )


def _keys(state: Any) -> Iterator[KnownValue]:
    """Yield the keys of the state's dicts as ids, also as integers where they are numeric."""
    for name, records in state.items() if isinstance(state, Mapping) else ():
        for key in records if isinstance(records, Mapping) else ():
            yield KnownValue(key, "id", (name,))
            if key.isascii() and key.isdecimal() and len(key) < _MAX_LENGTH:
                yield KnownValue(int(key), "id", (name,))
