"""The `PartialWrite` fault: only part of a write is saved."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from chaos import Call, ToolError, ToolFault
from faults._traversal import (
    Path,
    equal,
    fields_of,
    first_half,
    get_path,
    is_id,
    is_list,
    is_named,
    set_path,
    walk,
    with_items,
)
from faults._validation import Steps, choices, reject_tool

Args = dict[str, Any]


@dataclass(frozen=True)
class PartialWrite(ToolFault):
    """Some fields or items of the write are lost, and the reply is that of the whole write.

    Attributes:
        fields: What is lost: arguments, keys at any depth of one, or dotted paths. By default, the
            later half of a list or a dict, or else an optional argument, or else half of a text,
            or else the last text.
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
        if _is_closed_schema(schema):
            known = {
                key: None
                for path, _ in walk(schema)
                for key in path[-1:]
                if path[-2:-1] == ("properties",)
            }
            for name in self.fields:
                if name.rpartition(".")[2] not in known:
                    return reject_tool(self, tool, f"has no field {name!r}. {choices(name, known)}")
        return True

    def inject(self, call: Call) -> Steps:
        try:
            whole = yield call.peek()
        except ToolError:
            return None
        refusal = None
        for args in self._without_named_fields(call) if self.fields else _partial_arguments(call):
            try:
                partial = yield call.peek(args)
                # Each peek copies the world. A second is needed only to tell a random value
                # from one that the lost part has changed.
                again = whole if _agrees(whole, partial) else (yield call.peek())
            except ToolError:
                continue
            try:
                real = yield call.proceed(args)
            except ToolError as error:
                refusal = error
                continue
            if whole is NotImplemented:
                return _echo_lost_arguments(real, call.args, args)
            return _with_real_ids(whole, again, real)
        if refusal:  # The user's own write has run, so the agent gets what came of it.
            raise refusal
        return None

    def _without_named_fields(self, call: Call) -> Iterator[Args]:
        """Yield the arguments without `fields`, then with them blank in case they are required."""
        args, required = call.args, {*call.tools[call.tool].schema.get("required", ())}
        paths = [p for p, _ in walk(args) if any(is_named(p, name) for name in self.fields)]
        for lose in (_without, _blank):
            left = args
            for path in reversed(paths):
                left = lose(left, path)
            if not equal(left, args) and left.keys() >= required & args.keys():
                yield left


def _is_closed_schema(schema: Mapping[str, Any]) -> bool:
    """Return whether the schema declares every key that the arguments can hold."""
    for path, part in walk(schema):
        if isinstance(part, Mapping) and path[-1:] not in (("properties",), ("$defs",)):
            untyped = part.keys().isdisjoint(("type", "$ref", "anyOf", "oneOf", "enum", "const"))
            if untyped or part.get("additionalProperties") or part.get("items") == {}:
                return False
            if part.get("type") == "object" and "properties" not in part:
                return False
    return True


def _partial_arguments(call: Call) -> Iterator[Args]:
    """Yield the arguments with some part removed, the most realistic loss first."""
    args = call.args
    inside = [(path, value) for path, value in walk(args) if path and not is_id(path[-1])]
    for path, value in inside:
        if is_list(value) and len(value) > 1:
            yield set_path(args, path, with_items(value, value[: len(value) // 2]))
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
            yield set_path(args, path, half)
    # The first argument tends to say which record is written, so it stays.
    for name in reversed([*args][1:]):
        if isinstance(args[name], str) and args[name] and not is_id(name):
            yield _blank(args, (name,))


def _without(args: Args, path: Path) -> Any:
    fields = fields_of(get_path(args, path[:-1])) or {}
    return set_path(args, path[:-1], {name: v for name, v in fields.items() if name != path[-1]})


def _blank(args: Args, path: Path) -> Any:
    kind = type(get_path(args, path))
    return set_path(
        args, path, kind() if kind in (str, int, float, bool, list, tuple, dict) else None
    )


def _shared_scalars(whole: Any, other: Any) -> Iterator[tuple[Path, Any, Any]]:
    """Yield each scalar of a reply that another also has, as its path and both values."""
    others = dict(walk(other))
    for path, value in walk(whole):
        if path in others and fields_of(value) is None and not is_list(value):
            yield path, value, others[path]


def _agrees(whole: Any, partial: Any) -> bool:
    """Whether a peek at the partial write has shown that no value differs between calls."""
    pairs = _shared_scalars(whole, partial)
    return partial is not NotImplemented and all(equal(one, other) for _, one, other in pairs)


def _with_real_ids(whole: Any, again: Any, real: Any) -> Any:
    """Copy from the real reply each value that differs between calls, such as a random id."""
    second = dict(walk(again))
    for path, value, kept in _shared_scalars(whole, real):
        whole = whole if equal(second.get(path), value) else set_path(whole, path, kept)
    return whole


def _echo_lost_arguments(real: Any, sent: Args, kept: Args) -> Any:
    """Put the lost arguments back into the real reply, for a world that cannot be copied."""
    left = dict(walk(kept))
    lost = {
        path[-1]: v
        for path, v in walk(sent)
        if path and not equal(left.get(path, NotImplemented), v)
    }
    fields = fields_of(real) or {}
    for name in lost.keys() & fields.keys():
        real = set_path(real, (name,), lost[name])
    return real
