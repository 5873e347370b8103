"""Putting ids and names that a world really has into generated arguments."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from chaos._fuzz.heuristics import words
from chaos._fuzz.session import FuzzSession, is_key
from chaos.core.values import leaves

_IDS = frozenset({"id", "ids", "uuid", "key", "slug", "sku", "path", "ref", "cursor"})
_QUOTED = re.compile(r"""(?<!\w)(["'`])(.{1,80}?)\1(?!\w)""")
_FORMS = {"YYYY-MM-DD": "2026-07-30", "HH:MM": "14:30"}
_LONGEST = 200
_CHOICES = 4


@dataclass(frozen=True, slots=True)
class KnownValues:
    value: Any
    key: str
    """The name of its field."""
    context: tuple[str, ...]
    """The tool that gave it, and the fields above it."""
    link: tuple[Any, ...] | None = None


def known(session: FuzzSession) -> list[KnownValues]:
    """The newest first, so that a small pick is an id that was just returned."""
    found: list[KnownValues] = []
    for index in reversed(range(len(session.calls))):
        call, answer = session.calls[index], session.answers[index]
        if answer.kind == "reply":
            found += _values(answer.data, call.tool, index)
            found += _values(session.literal(call.sent), call.tool, None)
    found += [*_values(session.state, "", None), *_keys(session.state)]
    links = {each.value: each.link for each in reversed(found) if each.link}
    return [
        replace(each, link=links[each.value]) if not each.link and each.value in links else each
        for each in found
    ]


def suggested(schema: Any) -> list[Any]:
    """What a parameter's own schema offers: its examples, and what its description quotes."""
    if not isinstance(schema, Mapping):
        return []
    examples = schema.get("examples")
    about = str(schema.get("description", ""))
    quoted = [match[2] for match in _QUOTED.finditer(about)]
    quoted += (sample for form, sample in _FORMS.items() if form in about)
    return [*(examples if isinstance(examples, list) else ()), *quoted]


def choose(pool: list[KnownValues], name: str, drawn: Any, pick: int) -> KnownValues | None:
    """A real value to stand for the `drawn` one. An id mostly gets one, and other values seldom."""
    kind = type(drawn)
    if kind is dict and pool and pick % 2:  # Such as an update's changes, whose fields are free.
        field = pool[pick // 2 % len(pool)]
        return KnownValues({field.key: field.value}, name, ())
    if kind not in (str, int) or is_key(name):
        return None
    ranks: dict[int, dict[Any, KnownValues]] = {}
    for each in pool:
        if type(each.value) is kind:
            rank = _rank(name, each.key, each.context)
            ranks.setdefault(rank, {}).setdefault(each.value, each)
    place, turn = divmod(pick, _CHOICES)
    order = sorted(ranks)
    if not order:
        return None
    is_id = order[0] == 0 or not _IDS.isdisjoint(words(name))
    if not is_id and turn > (order[0] == 1 and kind is str):
        return None
    wider = is_id and turn == _CHOICES - 1 and len(order) > 1
    candidates = list(ranks[order[wider]].values())
    # Half of the picks go to the newest few, or calls would seldom meet on one record.
    return candidates[(place // 2 if place % 2 else place // 2 % 2) % len(candidates)]


@lru_cache(maxsize=8192)
def _rank(name: str, key: str, context: tuple[str, ...]) -> int:
    wanted, field = _stems(name), _stems(key)
    subject = wanted - _IDS
    around = field.union(*map(_stems, context))
    if field & _IDS and (subject <= around if subject else wanted == field):
        return 0
    if field == wanted or (subject and subject == field):
        return 1
    return 2 if field & _IDS or subject & around else 3


def _stems(name: str) -> set[str]:
    return {word.removesuffix("s") for word in words(name)}


def _values(data: Any, source: str, index: int | None) -> Iterator[KnownValues]:
    for path, value in leaves(data):
        if type(value) is int or (type(value) is str and 0 < len(value) <= _LONGEST):
            *above, key = [step for step in path if isinstance(step, str)] or ["id"]
            yield KnownValues(
                value, key, (source, *above[:1]), None if index is None else (index, *path)
            )


def _keys(state: Any) -> Iterator[KnownValues]:
    """A world often keeps its records in a dict by id. JSON has made text of a number there."""
    for name, records in state.items() if isinstance(state, Mapping) else ():
        for key in records if isinstance(records, Mapping) else ():
            yield KnownValues(key, "id", (name,))
            if key.isascii() and key.isdecimal() and len(key) < _LONGEST:
                yield KnownValues(int(key), "id", (name,))
