"""Traverses and rebuilds nested values (dicts, lists, dataclasses, models), keeping their types."""

import copy
import dataclasses
import json
import keyword
import re
from collections import namedtuple
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from faults._library_records import is_record, record_fields, with_fields

Path = tuple[Any, ...]

MORE = re.compile(r"(has|is)_(more|next|next_page|truncated)|more|truncated|incomplete_results")
CURSOR = re.compile(r"(\w+_)?cursor|next(_\w+)?|(page|continuation)_token|after|remaining")
TOTAL = re.compile(r"total(_(count|results|items|hits|size))?|count")
PAGES = re.compile(r"(total|num)_pages|page_count|pages|last_page")
_ITEMS = ("data", "items", "results", "records", "rows", "hits", "entries", "messages", "value")
_MAX_DEPTH = 20


def members_of(value: Any) -> Iterable[tuple[Any, Any]] | None:
    if isinstance(value, Mapping):
        return value.items()
    if isinstance(value, list | tuple):
        return enumerate(value)
    if is_record(value):
        return record_fields(value).items()
    if dataclasses.is_dataclass(type(value)):
        return ((field.name, getattr(value, field.name)) for field in dataclasses.fields(value))
    return vars(value).items() if hasattr(type(value), "model_fields") else None


def fields_of(value: Any) -> dict[Any, Any] | None:
    """Return the fields of a mapping, dataclass, named tuple or pydantic model, or else None."""
    if isinstance(value, list | tuple):
        return value._asdict() if hasattr(value, "_asdict") else None
    members = members_of(value)
    return None if members is None else dict(members)


def is_list(value: Any) -> bool:
    return isinstance(value, list | tuple) and not hasattr(value, "_asdict")


def replaced(value: Any, changed: dict[Any, Any]) -> Any:
    """Return a copy of a container, of the same type, with the `changed` members replaced."""
    if isinstance(value, Mapping):
        return {**value, **changed}
    if isinstance(value, list | tuple):
        names = getattr(value, "_fields", range(len(value)))
        items = [changed.get(n, changed.get(p, value[p])) for p, n in enumerate(names)]
        return with_items(value, items)
    if is_record(value):
        return with_fields(value, record_fields(value) | changed)
    record = copy.copy(value)
    for name, member in changed.items():
        object.__setattr__(record, name, member)
    return record


def with_items(sequence: Any, items: Iterable[Any]) -> Any:
    return getattr(type(sequence), "_make", type(sequence))(items)


def walk(
    value: Any, path: Path = (), ancestors: tuple[int, ...] = ()
) -> Iterator[tuple[Path, Any]]:
    """Yield (path, value) for the value and for everything nested in it."""
    yield path, value
    if can_enter(value, ancestors):
        for key, member in _children(value).items():
            yield from walk(member, (*path, key), (*ancestors, id(value)))


def can_enter(value: Any, ancestors: tuple[int, ...]) -> bool:
    """Return whether to descend into `value`: it is not too deep, and not its own ancestor."""
    return len(ancestors) < _MAX_DEPTH and id(value) not in ancestors


def get_path(value: Any, path: Path) -> Any:
    return get_path(_children(value)[path[0]], path[1:]) if path else value


def set_path(value: Any, path: Path, new: Any) -> Any:
    if not path:
        return new
    return replaced(value, {path[0]: set_path(get_path(value, path[:1]), path[1:], new)})


def _children(value: Any) -> dict[Any, Any]:
    return fields_of(value) or dict(members_of(value) or ())


def is_named(path: Path, field: str) -> bool:
    """Whether `field`, a key at any depth or a dotted path, names the end of `path`."""
    dotted = "".join(f".{key}" for key in path if isinstance(key, str))
    if not (path and isinstance(path[-1], str)):
        return False
    # A form spells a nested key as metadata[order], and has no key for the whole of metadata.
    nested = "[" in path[-1] and f".{field}." in dotted.replace("[", ".").replace("]", "") + "."
    return nested or dotted.endswith(f".{field}")


def is_within(path: Path, field: str) -> bool:
    """Whether `field` names the end of `path`, or a list or record on the way there."""
    return any(is_named(path[:end], field) for end in range(1, len(path) + 1))


def last_name(path: Path) -> str:
    """Return the last key of a path that is not a list's index, in snake case, or else ""."""
    return next((snake_case(key) for key in reversed(path) if isinstance(key, str)), "")


def map_leaves(
    change: Callable[[Path, Any, Any], Any],
    value: Any,
    path: Path = (),
    ancestors: tuple[Any, ...] = (),
) -> Any:
    """Replace each scalar by `change(path, scalar, its container)`, unless that is None."""
    if members_of(value) is None:
        new = change(path, value, ancestors[-1] if ancestors else None)
        return value if new is None else new
    if not can_enter(value, tuple(map(id, ancestors))):
        return value
    changed = {}
    for key, member in _children(value).items():
        if (new := map_leaves(change, member, (*path, key), (*ancestors, value))) is not member:
            changed[key] = new
    return replaced(value, changed) if changed else value


def equal(one: Any, other: Any) -> bool:
    """Compare like `==`, but also handle NaN, cycles, and arrays whose `==` is not a bool."""
    if one is other:
        return True
    with suppress(Exception):
        if one == other:
            return True
        if one == one:  # `==` works for this value.
            return False
    return type(one) is type(other) and _comparable(one) == _comparable(other)


def _comparable(value: Any) -> list[tuple[Path, Any]]:
    def shown(part: Any) -> Any:
        with suppress(Exception):
            if members_of(part) is None:
                return repr(part.tolist() if hasattr(part, "tolist") else part)
        return type(part)

    return [(path, shown(part)) for path, part in walk(value)]


def snake_case(name: object) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|\W+", "_", str(name)).lower().strip("_")


def is_id(name: object) -> bool:
    return bool(re.search(r"(^|_)(id|key|uuid|version|revision|etag|token)$", snake_case(name)))


def items_path(reply: Any, depth: int = 2) -> Path | None:
    """Return the path to the items of a list or page, or None for a single record."""
    if is_list(reply):
        return ()
    fields = fields_of(reply)
    if not fields or not depth:
        return None
    lists = [name for name, value in fields.items() if is_list(value)]
    paged = any(
        MORE.fullmatch(snake_case(name)) or CURSOR.fullmatch(snake_case(name)) for name in fields
    )
    if not paged and any(snake_case(name) in ("id", "uuid") for name in fields):
        return None
    if usual := [name for name in lists if snake_case(name) in _ITEMS]:
        return (usual[0],)
    for name in lists:
        if paged or len(fields) <= 2 or not fields[name] or fields_of(fields[name][0]):
            return (name,)
    for name, value in fields.items():
        wraps = len(fields) == 1 or snake_case(name) in (*_ITEMS, "result", "response")
        if wraps and (below := items_path(value, depth - 1)) is not None:
            return (name, *below)
    return None


def longest_text(reply: Any) -> Path | None:
    """Return the path to the longest string, preferring prose to ids and cursors."""

    def rank(found: tuple[Path, str]) -> tuple[bool, bool, int]:
        path, text = found
        name = snake_case(path[-1]) if path else ""
        return not (is_id(name) or CURSOR.fullmatch(name)), " " in text, len(text)

    texts = [(path, value) for path, value in walk(reply) if type(value) is str]
    return max(texts, key=rank)[0] if texts else None


def first_half(text: str) -> str:
    """Return the first half of the text, cut at a line, sentence or word so that it looks whole."""
    for gap, end in (("\n", "\n" * text.endswith("\n")), (". ", "."), (" ", "")):
        if len(parts := text.rstrip().split(gap)) > 1:
            return gap.join(parts[: len(parts) // 2]) + end
    return text


def with_note(reply: Any, text: str) -> Any:
    """Add `text` as a "note" field to the reply's outermost record, if it has one."""
    for path, value in walk(reply):
        if can_extend(value) and "note" not in _children(value):
            return set_path(reply, path, extended(value, "note", text))
    return reply


def renamed(record: Any, old: str, new: str) -> Any:
    """Return the record with a field renamed. An object gets a new class of the same name."""
    fields = {new if name == old else name: value for name, value in _children(record).items()}
    name = type(record).__name__
    if is_record(record):
        return with_fields(record, fields)
    if isinstance(record, Mapping) or not new.isidentifier() or keyword.iskeyword(new):
        return fields
    if isinstance(record, tuple):
        return namedtuple(name, fields, rename=True)(*fields.values())
    if dataclasses.is_dataclass(record):
        return dataclasses.make_dataclass(name, fields)(**fields)
    from pydantic import create_model

    declared: dict[str, Any] = dict.fromkeys(fields, (Any, ...))
    return create_model(name, **declared).model_construct(**fields)


def extended(record: Any, name: str, value: Any) -> Any:
    """Return the record with one more field. An object becomes an instance of a new subclass."""
    if isinstance(record, Mapping):
        return {**record, name: value}
    if is_record(record):
        return with_fields(record, record_fields(record) | {name: value})
    kind: Any = type(record)
    if dataclasses.is_dataclass(record):
        field = (name, type(value), dataclasses.field(default=None, kw_only=True))
        frozen = kind.__dataclass_params__.frozen
        wider = dataclasses.make_dataclass(kind.__name__, [field], bases=(kind,), frozen=frozen)
        made: Any = object.__new__(wider)
        for key, member in {**_children(record), name: value}.items():
            object.__setattr__(made, key, member)
        return made
    from pydantic import create_model

    added: dict[str, Any] = {name: (type(value), None)}
    model = create_model(kind.__name__, __base__=kind, **added)
    return model.model_construct(**dict(record), **{name: value})


def can_extend(value: Any) -> bool:
    return fields_of(value) is not None and not isinstance(value, tuple)


def jsonable(value: Any) -> Any:
    """Stand in for an object that JSON cannot hold."""
    return record_fields(value) if is_record(value) else str(value)


def as_json(value: Any) -> str:
    from pydantic_core import to_jsonable_python

    with suppress(Exception):
        return json.dumps(to_jsonable_python(value, fallback=jsonable))
    with suppress(Exception):  # For bytes that are not text, say.
        return json.dumps(value, default=str, skipkeys=True)
    return json.dumps(f"<{type(value).__name__}>")


def apply_inside_json(change: Callable[[Any], Any], reply: Any) -> Any:
    """Apply `change` to the reply, or to the parsed data if the reply is a JSON string."""
    if isinstance(reply, str) and reply.lstrip().startswith(("{", "[")):
        try:
            data = json.loads(reply)
        except ValueError:
            return change(reply)
        changed = change(data)
        return reply if changed == data else json.dumps(changed, ensure_ascii=False)
    return change(reply)
