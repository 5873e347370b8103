"""A write of which only a part is kept."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from chaos import Call, ToolError, ToolFault
from faults._settings import Steps, choices, refuse
from faults._shapes import (
    Path,
    at,
    equal,
    fields_of,
    first_half,
    is_id,
    is_list,
    is_named,
    put,
    walk,
    with_items,
)

Args = dict[str, Any]


@dataclass(frozen=True)
class PartialWrite(ToolFault):
    """Some fields or items of the write are lost, and the reply is that of the whole write.

    Attributes:
        fields: What is lost: arguments, keys at any depth of one, or dotted paths. By default, the
            later half of a list or a dict, or else an optional argument, or else half of a text.
    """

    family = "writes"
    needs = "write"
    believable = True

    _: KW_ONLY
    fields: str | Sequence[str] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        names = (self.fields,) if isinstance(self.fields, str) else self.fields
        if not isinstance(names, list | tuple) or not all(n and isinstance(n, str) for n in names):
            raise TypeError(f'fields must be names, such as ["email"], not {self.fields!r}.')
        object.__setattr__(self, "fields", tuple(names))

    def suits(self, tool: str, tools: Mapping[str, Any]) -> bool:
        schema = tools[tool].schema
        if _names_all_its_keys(schema):
            known = {
                key: None
                for path, _ in walk(schema)
                for key in path[-1:]
                if path[-2:-1] == ("properties",)
            }
            for name in self.fields:
                if name.rpartition(".")[2] not in known:
                    return refuse(self, tool, f"has no field {name!r}. {choices(name, known)}")
        return True

    def inject(self, call: Call) -> Steps:
        try:
            whole, again = (yield call.peek()), (yield call.peek())
        except ToolError:
            return None
        for args in self._named(call.args) if self.fields else _halved(call):
            try:
                yield call.peek(args)
                real = yield call.proceed(args)
            except ToolError:
                continue
            if whole is NotImplemented:
                return _echoed(real, call.args, args)
            return _with_real_ids(whole, again, real)
        return None

    def _named(self, args: Args) -> Iterator[Args]:
        """Left out; and in case the tool insists on them, left blank."""
        paths = [p for p, _ in walk(args) if any(is_named(p, name) for name in self.fields)]
        for lose in (_without, _blank):
            left = args
            for path in reversed(paths):
                left = lose(left, path)
            if not equal(left, args):
                yield left


def _names_all_its_keys(schema: Mapping[str, Any]) -> bool:
    """False if an argument can hold a dict with any keys."""
    for path, part in walk(schema):
        if isinstance(part, Mapping) and path[-1:] not in (("properties",), ("$defs",)):
            untyped = part.keys().isdisjoint(("type", "$ref", "anyOf", "oneOf", "enum", "const"))
            if untyped or part.get("additionalProperties") or part.get("items") == {}:
                return False
            if part.get("type") == "object" and "properties" not in part:
                return False
    return True


def _halved(call: Call) -> Iterator[Args]:
    """Ways to lose a part, the most natural first."""
    args = call.args
    inside = [(path, value) for path, value in walk(args) if path and not is_id(path[-1])]
    for path, value in inside:
        if is_list(value) and len(value) > 1:
            yield put(args, path, with_items(value, value[: len(value) // 2]))
    for path, value in inside:
        if len(names := [name for name in fields_of(value) or () if not is_id(name)]) > 1:
            left = args
            for name in names[len(names) // 2 :]:
                left = _without(left, (*path, name))
            yield left
            yield from (_without(args, (*path, name)) for name in reversed(names))
    schema = call.tools[call.tool].schema
    for name in reversed(args):
        default = schema.get("properties", {}).get(name, {}).get("default")
        if not (name in schema.get("required", ()) or is_id(name) or equal(args[name], default)):
            yield _without(args, (name,))
    for path, value in inside:
        if (is_list(value) or isinstance(value, Mapping)) and len(value):
            yield _blank(args, path)
    for path, value in reversed(inside):
        if isinstance(value, str) and (half := first_half(value)) != value:
            yield put(args, path, half)


def _without(args: Args, path: Path) -> Any:
    fields = fields_of(at(args, path[:-1])) or {}
    return put(args, path[:-1], {name: v for name, v in fields.items() if name != path[-1]})


def _blank(args: Args, path: Path) -> Any:
    kind = type(at(args, path))
    return put(args, path, kind() if kind in (str, int, float, bool, list, tuple, dict) else None)


def _with_real_ids(whole: Any, again: Any, real: Any) -> Any:
    """What differs from call to call, such as a uuid4(), must be what the world has kept."""
    second, kept = dict(walk(again)), dict(walk(real))
    for path, value in walk(whole):
        if path in kept and fields_of(value) is None and not is_list(value):
            whole = whole if equal(second.get(path), value) else put(whole, path, kept[path])
    return whole


def _echoed(real: Any, sent: Args, kept: Args) -> Any:
    """With no copy of the world to ask: the real reply, with what was lost put back in it."""
    left = dict(walk(kept))
    lost = {
        path[-1]: v
        for path, v in walk(sent)
        if path and not equal(left.get(path, NotImplemented), v)
    }
    fields = fields_of(real) or {}
    for name in lost.keys() & fields.keys():
        real = put(real, (name,), lost[name])
    return real
