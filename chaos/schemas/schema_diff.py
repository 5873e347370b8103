"""Finds the breaking changes between two versions of an input or output schema."""

import json
from collections.abc import Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from typing import Any, NamedTuple

from chaos.core import input_limits
from chaos.schemas import conditions
from chaos.schemas.keywords import TYPES, Schema, SchemaError
from chaos.schemas.narrowed_limits import integer_bounds, narrowed_limits
from chaos.schemas.normalization import prune_definitions
from chaos.schemas.regex_inclusion import includes
from chaos.schemas.renames import guess_successors
from chaos.schemas.schema_expansion import Shape, Shapes

_MAX_BREAKS = 200
# Comparing shapes takes quadratic time, so beyond this many, first look for any change at all.
_MANY_SHAPES = 16
_BRANCHING = ("anyOf", "oneOf", "if", "then", "else")
_NON_CONSTRAINTS = {"$ref", "default", "description", "title"}


class _SchemaBreak(NamedTuple):
    path: str
    text: str


_NEW_CONDITION = _SchemaBreak("", "has a new if rule")


def input_breaks(old: Schema, new: Schema) -> list[str]:
    return _InputComparison(old, new).messages("parameter", "the input")


def output_breaks(old: Schema, new: Schema) -> list[str]:
    return _OutputComparison(old, new).messages("output field", "the output")


class _SchemaComparison:
    def __init__(self, old: Schema, new: Schema) -> None:
        self.old, self.new = Shapes(old), Shapes(new)
        self._cache: dict[object, list[_SchemaBreak]] = {}
        self._depth = 0

    def messages(self, part: str, whole: str) -> list[str]:
        if json.dumps(self.old.root) == json.dumps(self.new.root):
            return []
        found = self.within("", [self.old.root], [self.new.root])
        return [f"{part} {p.removeprefix('.')} {t}" if p else f"{whole} {t}" for p, t in found]

    def within(self, step: str, old: Sequence[Any], new: Sequence[Any]) -> list[_SchemaBreak]:
        before, after = self.old.of(old), self.new.of(new)
        if len(before) > _MANY_SHAPES and _as_text(self.old, old) == _as_text(self.new, new):
            return []
        if (key := (_identity(before), _identity(after))) not in self._cache:
            self._cache[key] = []  # Report a recursive schema's change only at its first level.
            self._depth += 1
            if self._depth > input_limits.REFERENCE_CHAIN:
                raise SchemaError(
                    f"Its $refs lead more than {input_limits.REFERENCE_CHAIN:,} deep."
                )
            found = list(dict.fromkeys(self.compare(before, after, new)))
            self._depth -= 1
            is_cut = self.old.is_cut(old) or self.new.is_cut(new)
            if is_cut and _alternatives(self.old, before) != _alternatives(self.new, after):
                found.append(_SchemaBreak("", "has other alternatives, too many to compare"))
            if len(found) > _MAX_BREAKS:
                found = sorted(found, key=lambda each: len(each.path))[:_MAX_BREAKS]
            self._cache[key] = found
        return [_SchemaBreak(step + path, text) for path, text in self._cache[key]]

    def compare(
        self, old: list[Shape], new: list[Shape], schemas: Sequence[Any]
    ) -> Iterator[_SchemaBreak]:
        raise NotImplementedError

    def successors(self, old: Shape, new: Shape) -> dict[str, str]:
        lost = [name for name in old.names if name not in new.names]
        added = [name for name in new.names if name not in old.names]

        def similarity(before: str, after: str) -> float:
            a, b = (
                self.old.of(old.property_schemas(before)),
                self.new.of(new.property_schemas(after)),
            )
            spelling = SequenceMatcher(None, before.lower(), after.lower()).ratio()
            described = bool(_keyword_values(a, "description")) and _keyword_values(
                a, "description"
            ) == _keyword_values(b, "description")
            alone = (
                len(lost) == len(added) == 1 and before in old.required and after in new.required
            )
            return spelling + described + (_kinds(a) == _kinds(b)) * (0.9 if alone else 0.3)

        return guess_successors(lost, added, similarity)

    def items(self, old: Shape, new: Shape) -> Iterator[_SchemaBreak]:
        prefix = max(old.prefix, new.prefix)
        for index in range(int(min(prefix + 1, old.span("Items")[1]))):
            step = f"[{index}]" if index < prefix else "[]"
            yield from self.within(step, old.item_schemas(index), new.item_schemas(index))


class _InputComparison(_SchemaComparison):
    """Checks that each shape of the old input still fits a shape of the new one."""

    def compare(
        self, old: list[Shape], new: list[Shape], schemas: Sequence[Any]
    ) -> Iterator[_SchemaBreak]:
        if lost := [kind for kind in _kinds(old) if kind not in _kinds(new)]:
            yield _SchemaBreak(
                "", f"was {_format_types(_kinds(old))}, and is now {_format_types(_kinds(new))}"
            )
        dropped = []
        for shape in old:
            values = self.old.enum_values(shape)
            if values is not None:
                dropped += [
                    v for v in values if _kind(v) not in lost and not self.new.accepts(schemas, v)
                ]
                continue
            for kind in _kinds([shape]):
                if kind in lost or (kind == "integer" and "number" in shape.types):
                    continue
                if kind in ("null", "boolean"):
                    values = [None] if kind == "null" else [True, False]
                    dropped += [v for v in values if not self.new.accepts(schemas, v)]
                    continue
                options = [each for each in new if kind in _kinds([each])]
                if not (alike := conditions.on_same_branches(shape, options)):
                    yield _NEW_CONDITION
                yield from _fewest_breaks(
                    self._narrowed(kind, shape, o, schemas)
                    for o in _most_similar_first(shape, alike)
                )
        if dropped:
            yield _SchemaBreak("", f"no longer accepts {_format_values(dropped)}")

    def _narrowed(
        self, kind: str, old: Shape, new: Shape, schemas: Sequence[Any]
    ) -> Iterator[_SchemaBreak]:
        if new.choices is not None:
            low, high = integer_bounds(old)
            few = kind == "integer" and high - low < 1000
            if not few or not all(
                self.new.accepts(schemas, n) for n in range(int(low), int(high) + 1)
            ):
                allowed = [v for shape in self.new.of(schemas) for v in shape.choices or ()]
                yield _SchemaBreak("", f"now accepts only {_format_values(allowed)}")
            return
        yield from (_SchemaBreak("", text) for text in narrowed_limits(kind, old, new))
        if conditions.adds_rule(self.old, old, self.new, new):
            yield _NEW_CONDITION
        if kind == "array":
            yield from self.items(old, new)
        elif kind == "object":
            yield from self._fields(old, new)

    def _fields(self, old: Shape, new: Shape) -> Iterator[_SchemaBreak]:
        successors = self.successors(old, new)
        for name in old.names:
            before, step = old.property_schemas(name), f".{name}"
            if name not in new.names and (new.names or not new.is_open):
                yield _removal(name, successors.get(name), new.required)
                continue
            yield from self.within(step, before, new.property_schemas(name))
            if name not in old.required and name in new.required:
                yield _SchemaBreak(step, "is now required")
            elif name not in old.required:
                was = _keyword_values(self.old.of(before), "default")[:1]
                has = _keyword_values(self.new.of(new.property_schemas(name)), "default")[:1]
                if was and _canonical_json(was) != _canonical_json(has or [None]):
                    outcome = (
                        f"now defaults to {_format_values(has)}" if has else "now has no default"
                    )
                    yield _SchemaBreak(step, f"defaulted to {_format_values(was)}, and {outcome}")
        for name in new.required:
            if name not in old.names and name not in successors.values():
                yield _SchemaBreak(f".{name}", "is new and required")
        if old.is_open or (not old.names and not any(p is self.old.root for p in old.parts)):
            patterned = {
                p: s for each in new.values_of("patternProperties") for p, s in each.items()
            }
            for each in old.values_of("patternProperties"):
                for pattern, schema in each.items():
                    wider = [s for p, s in patterned.items() if includes(p, pattern)]
                    yield from self.within(".*", [schema], wider or new.property_schemas(None))
            yield from self.within(".*", old.property_schemas(None), new.property_schemas(None))


class _OutputComparison(_SchemaComparison):
    """Checks that each shape of the new output is one that a reader of the old expects."""

    def compare(
        self, old: list[Shape], new: list[Shape], schemas: Sequence[Any]
    ) -> Iterator[_SchemaBreak]:
        if old and any(kind not in _kinds(old) for kind in _kinds(new)):
            yield _SchemaBreak(
                "", f"was {_format_types(_kinds(old))}, and is now {_format_types(_kinds(new))}"
            )
        for shape in new:
            for kind in _kinds([shape]):
                if options := [each for each in old if kind in _kinds([each])]:
                    yield from _fewest_breaks(
                        self._changed(kind, o, shape) for o in _most_similar_first(shape, options)
                    )

    def _changed(self, kind: str, old: Shape, new: Shape) -> Iterator[_SchemaBreak]:
        if kind == "string":
            for name in old.values_of("format"):
                if name not in new.values_of("format"):
                    yield _SchemaBreak("", f"no longer has the format {name}")
        elif kind == "array":
            yield from self.items(old, new)
        elif kind == "object":
            successors = self.successors(old, new)
            for name in old.names:
                if name not in new.names:
                    yield _removal(name, successors.get(name))
                    continue
                if name in old.required and name not in new.required:
                    yield _SchemaBreak(f".{name}", "may now be absent")
                yield from self.within(
                    f".{name}", old.property_schemas(name), new.property_schemas(name)
                )
            if old.describes_extras:
                yield from self.within(".*", old.property_schemas(None), new.property_schemas(None))


def _removal(name: str, successor: str | None, required: Sequence[str] = ()) -> _SchemaBreak:
    state = "new and required" if successor in required else "new"
    hint = "" if successor is None else f"; {successor} is {state}, and may replace it"
    return _SchemaBreak(f".{name}", f"was removed{hint}")


def _identity(shapes: list[Shape]) -> object:
    """Return a cache key that is equal for all references to one definition."""
    return tuple(tuple(id(p) for p in s.parts if p.keys() - _NON_CONSTRAINTS) for s in shapes)


def _as_text(source: Shapes, schemas: Sequence[Any]) -> str:
    """Return the schemas and the definitions that they use, as canonical JSON."""
    whole = {"allOf": list(schemas), "$defs": source.root.get("$defs", {})}
    return _canonical_json(prune_definitions(whole))


def _alternatives(source: Shapes, shapes: list[Shape]) -> str:
    """Return the keywords that give the shapes their alternatives, with their definitions."""
    parts = {id(part): part for shape in shapes for part in shape.parts}.values()
    branching = [{key: part[key] for key in _BRANCHING if key in part} for part in parts]
    return _as_text(source, list(filter(None, branching)))


def _most_similar_first(shape: Shape, options: list[Shape]) -> list[Shape]:
    """Sort the options by how similar their property names are to the shape's."""
    names = set(shape.names)
    return sorted(options, key=lambda option: len(names ^ set(option.names)))


def _fewest_breaks(options: Iterable[Iterable[_SchemaBreak]]) -> list[_SchemaBreak]:
    tried = []
    for option in options:
        if not (found := list(option)):
            return []
        tried.append(found)
    return min(tried, key=len, default=[])


def _kind(value: Any) -> str:
    if isinstance(value, float):
        return "integer" if value.is_integer() else "number"
    kinds = {bool: "boolean", int: "integer", str: "string", list: "array", dict: "object"}
    return kinds.get(type(value), "null")


def _kinds(shapes: list[Shape]) -> list[str]:
    found: set[str] = set()
    for shape in shapes:
        kinds = shape.likely_types if shape.choices is None else map(_kind, shape.choices)
        found |= {kind for kind in kinds if kind in shape.types}
    return [kind for kind in TYPES if kind in found or (kind == "integer" and "number" in found)]


def _format_types(kinds: list[str]) -> str:
    if len(kinds) in (0, len(TYPES)):
        return "anything" if kinds else "not allowed"
    named = [kind for kind in kinds if kind != "integer" or "number" not in kinds]
    return " or ".join(sorted(named, key=lambda kind: kind == "null"))


def _keyword_values(shapes: list[Shape], keyword: str) -> list[Any]:
    return [note for shape in shapes for note in shape.values_of(keyword)]


def _format_values(values: list[Any]) -> str:
    texts = list(dict.fromkeys(json.dumps(value, ensure_ascii=False) for value in values))
    return ", ".join(texts[:8]) + (f" and {len(texts) - 8} more" if texts[8:] else "")


def _canonical_json(value: Any) -> str:
    """Return canonical JSON text, in which 1 equals 1.0 but not true."""
    whole = json.loads(
        json.dumps(value), parse_float=lambda t: int(n) if (n := float(t)).is_integer() else n
    )
    return json.dumps(whole, sort_keys=True)
