"""Strategies for the values that a schema accepts."""

import json
from collections.abc import Mapping, Sequence
from copy import deepcopy
from functools import partial
from typing import Any

from hypothesis import strategies as st

from chaos.schemas.keywords import SchemaError
from chaos.schemas.normalization import normalize
from chaos.schemas.scalar_strategies import matching, numbers, sometimes_long, strings
from chaos.schemas.schema_expansion import Shape, Shapes

# After this many steps through recursive definitions, only what is required is drawn.
_FREE_DEPTH = 3
_MAX_DEPTH = 12
_SPARE_ITEMS = 4
_LONGEST_LIST = 120
_SCALARS = st.one_of(st.integers(), st.text(st.characters(codec="utf-8")), st.booleans(), st.none())
_ANYTHING = st.one_of(
    _SCALARS,
    st.lists(_SCALARS, max_size=2),
    st.dictionaries(st.text("abc", min_size=1, max_size=2), _SCALARS, max_size=2),
)
_MISMATCH_VALUES = (None, 0, "")
_OBJECT = {"type": "object"}
_TEXT = {"type": "string"}
# Values are not built to satisfy these keywords, so `jsonschema` filters them.
_FILTERED_KEYWORDS = (
    *("not", "oneOf", "if", "contains", "uniqueItems", "multipleOf", "pattern", "format"),
    *("dependentRequired", "dependentSchemas", "minProperties", "maxProperties", "propertyNames"),
    *("patternProperties", "unevaluatedProperties", "unevaluatedItems"),
)


def arguments(schema: Mapping[str, Any]) -> st.SearchStrategy[dict[str, Any]]:
    """Return a strategy for valid arguments. Raise `SchemaError` if there are none."""
    return ValueStrategies(Shapes(normalize(schema, literal=True))).arguments()


class ValueStrategies:
    def __init__(self, shapes: Shapes) -> None:
        self._shapes = shapes
        self._cache: dict[tuple[int, ...], st.SearchStrategy[Any]] = {}

    def arguments(self) -> st.SearchStrategy[dict[str, Any]]:
        self._shapes.require_arguments()
        root = [self._shapes.root, _OBJECT]
        strategy = self.of(root)
        if strategy.is_empty:
            raise SchemaError("No arguments fit the schema: its rules contradict each other.")
        return strategy.filter(partial(self._shapes.accepts, root))

    def of(self, schemas: Sequence[Any], depth: int = 0) -> st.SearchStrategy[Any]:
        shapes = self._shapes.of(schemas)
        key = (depth, id(shapes))
        if key not in self._cache:
            self._cache[key] = self._of_shapes(shapes, depth)
        return self._cache[key]

    def _of_shapes(self, shapes: list[Shape], depth: int) -> st.SearchStrategy[Any]:
        """Combine the shapes, with those that end a recursion first.

        Past `_FREE_DEPTH`, keep only the shapes that end it soonest.
        """
        if depth < _FREE_DEPTH:
            shapes = sorted(
                shapes, key=lambda s: s.recursive and self._of_shape(s, _MAX_DEPTH).is_empty
            )
        for start in [depth] if depth < _FREE_DEPTH else range(_MAX_DEPTH, depth - 1, -1):
            options = [self._of_shape(shape, start + shape.recursive) for shape in shapes]
            if options := [each for each in options if not each.is_empty]:
                return st.one_of(options)
        return st.nothing()

    def _of_shape(self, shape: Shape, depth: int) -> st.SearchStrategy[Any]:
        accepts = partial(self._shapes.accepts, shape.parts)
        if depth > _MAX_DEPTH or self._fits_twice(shape):
            return st.nothing()
        if shape.choices is not None:
            choices = self._shapes.enum_values(shape)
            return st.sampled_from(choices).map(deepcopy) if choices else st.nothing()
        if not any(shape.parts):
            return _ANYTHING
        kinds = sorted(shape.likely_types, key=lambda kind: kind == "null")
        strategy = st.one_of([self._of_type(kind, shape, depth) for kind in kinds])
        if {"object", "number"} & set(kinds) and shape.values_of("oneOf"):
            strategy = strategy.map(partial(self._disambiguate, shape))
        return (
            strategy.filter(accepts) if any(map(shape.values_of, _FILTERED_KEYWORDS)) else strategy
        )

    def _fits_twice(self, shape: Shape) -> bool:
        """Whether every value of the shape plainly fits two options of one `oneOf`."""

        def is_implied(option: Any) -> bool:
            others = self._shapes.of([option])
            return any(all(rule in shape.rules for rule in other.rules) for other in others)

        return any(sum(map(is_implied, options)) > 1 for options in shape.values_of("oneOf"))

    def _disambiguate(self, shape: Shape, value: Any) -> Any:
        """Adjust a value so that it fits only one option of a `oneOf`.

        An open object fits the other options too, until it has a field that they reject.
        """
        accepts = self._shapes.accepts
        if type(value) is float and not accepts(shape.parts, value):
            return value % 2**32 + 0.5  # A whole float fits an integer option too.
        if not isinstance(value, dict):
            return value
        options = [option for each in shape.values_of("oneOf") for option in each]
        for rival in (o for o in options if not any(o is part for part in shape.parts)):
            for other in self._shapes.of([rival]) if accepts([rival], value) else ():
                fields = (
                    {name: mismatch}
                    for name in other.names
                    if name not in value and name not in shape.names
                    for mismatch in _MISMATCH_VALUES
                    if accepts(shape.property_schemas(name), mismatch)
                    and not accepts(other.property_schemas(name), mismatch)
                )
                if accepts(other.parts, value):
                    value = value | next(fields, {})
        return value

    def _of_type(self, kind: str, shape: Shape, depth: int) -> st.SearchStrategy[Any]:
        match kind:
            case "object":
                return self._objects(shape, depth)
            case "array":
                return self._arrays(shape, depth)
            case "string":
                return strings(shape)
            case "integer" | "number":
                return numbers(shape, whole=kind == "integer")
        return st.booleans() if kind == "boolean" else st.none()

    def _arrays(self, shape: Shape, depth: int) -> st.SearchStrategy[list[Any]]:
        least, most = shape.span("Items")
        wanted = [
            self.of([part["contains"], *shape.item_schemas(shape.prefix)], depth)
            for part in shape.parts
            if "contains" in part
            for _ in range(int(part.get("minContains", 1)))
        ]
        head: list[st.SearchStrategy[Any]] = []
        for index in range(int(min(shape.prefix, most))):
            if (item := self.of(shape.item_schemas(index), depth)).is_empty:
                most = index
                break
            head.append(item)
        head += wanted
        least, most = max(least - len(head), 0), most - len(head)
        if least > most:
            return st.nothing()
        described = shape.item_schemas(shape.prefix)
        spare = 0 if depth >= _FREE_DEPTH or (shape.prefix and not described) else _SPARE_ITEMS
        longest = int(min(most, _LONGEST_LIST))
        most = min(most, least + spare // (depth + 1))
        item = self.of(described, depth) if most else st.nothing()
        if item.is_empty:
            return st.nothing() if least else st.tuples(*head).map(list)
        unique = (
            partial(json.dumps, sort_keys=True) if any(shape.values_of("uniqueItems")) else None
        )
        tail = st.lists(item, min_size=least, max_size=int(most), unique_by=unique)
        flat = all(
            {"object", "array"}.isdisjoint(s.likely_types) for s in self._shapes.of(described)
        )
        if spare and flat and not unique:
            tail = sometimes_long(tail, longest)
        return st.builds(lambda a, b: [*a, *b], st.tuples(*head), tail) if head else tail

    def _objects(self, shape: Shape, depth: int) -> st.SearchStrategy[dict[str, Any]]:
        least, most = shape.span("Properties")
        required = {name: self.of(shape.property_schemas(name), depth) for name in shape.required}
        if max(least, len(required)) > most or any(each.is_empty for each in required.values()):
            return st.nothing()
        if depth >= _FREE_DEPTH and least <= len(required):
            return st.fixed_dictionaries(required)
        named = {name: self.of(shape.property_schemas(name), depth) for name in shape.names}
        optional = [name for name in named if name not in required and not named[name].is_empty]
        extra_names = self._extra_names(shape, needed=least > len(required) + len(optional))
        needs = shape.values_of("dependentRequired")

        @st.composite
        def objects(draw: st.DrawFn) -> dict[str, Any]:
            names = list(required)
            for index, name in enumerate(optional):
                short = extra_names.is_empty and len(names) + len(optional) - index <= least
                if len(names) < most and (short or draw(st.booleans())):
                    names.append(name)
            if not extra_names.is_empty and len(names) < most:
                fewest = max(least - len(names), 0)
                room = int(min(most - len(names), fewest + 2))
                names += draw(st.lists(extra_names, min_size=fewest, max_size=room, unique=True))
            for name in names:
                names += [n for each in needs for n in each.get(name, ()) if n not in names]
            return {name: draw(self.of(shape.property_schemas(name), depth)) for name in names}

        return objects()

    def _extra_names(self, shape: Shape, *, needed: bool) -> st.SearchStrategy[str]:
        patterned = [
            (p, s) for each in shape.values_of("patternProperties") for p, s in each.items()
        ]
        sources = [matching(pattern) for pattern, schema in patterned if schema is not False]
        rules = shape.values_of("propertyNames")
        # A bare `dict` accepts any fields, but a tool with no parameters takes none.
        free = not (shape.names or patterned or any(part is _OBJECT for part in shape.parts))
        wanted = shape.describes_extras or rules or needed or free
        if wanted and False not in shape.property_schemas(None):
            sources.append(self.of([*rules, _TEXT]))
        return st.one_of(sources).filter(lambda name: name not in shape.names)
