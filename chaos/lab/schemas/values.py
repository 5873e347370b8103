"""Strategies for the values that a schema accepts."""

import json
from collections.abc import Mapping, Sequence
from copy import deepcopy
from functools import partial
from typing import Any

from hypothesis import strategies as st

from chaos.lab.schemas.dialect import SchemaError, standard
from chaos.lab.schemas.scalars import matching, numbers, strings
from chaos.lab.schemas.shapes import Shape, Shapes

# After this many steps through recursive definitions, only what is required is drawn.
_FREE_DEPTH = 3
_DEEPEST = 12
_SPARE_ITEMS = 4
_SCALARS = st.one_of(st.integers(), st.text(st.characters(codec="utf-8")), st.booleans(), st.none())
_ANYTHING = st.one_of(
    _SCALARS,
    st.lists(_SCALARS, max_size=2),
    st.dictionaries(st.text("abc", min_size=1, max_size=2), _SCALARS, max_size=2),
)
_OBJECT = {"type": "object"}
_TEXT = {"type": "string"}
# Keywords that values are not built to satisfy, so `jsonschema` picks among them.
_JUDGED = (
    *("not", "oneOf", "if", "contains", "uniqueItems", "multipleOf", "pattern", "format"),
    *("dependentRequired", "dependentSchemas", "minProperties", "maxProperties", "propertyNames"),
    *("patternProperties", "unevaluatedProperties", "unevaluatedItems"),
)


def arguments(schema: Mapping[str, Any]) -> st.SearchStrategy[dict[str, Any]]:
    """Argument sets that `jsonschema` finds valid. Raises `SchemaError` if there can be none."""
    return Values(Shapes(standard(schema, literal=True))).arguments()


class Values:
    def __init__(self, shapes: Shapes) -> None:
        self._shapes = shapes
        self._known: dict[tuple[int, ...], st.SearchStrategy[Any]] = {}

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
        if key not in self._known:
            if depth >= _FREE_DEPTH:
                shapes = [shape for shape in shapes if not shape.recursive] or shapes
            options = [self._of_shape(shape, depth + shape.recursive) for shape in shapes]
            self._known[key] = st.one_of([each for each in options if not each.is_empty])
        return self._known[key]

    def _of_shape(self, shape: Shape, depth: int) -> st.SearchStrategy[Any]:
        accepts = partial(self._shapes.accepts, shape.parts)
        if depth > _DEEPEST:
            return st.nothing()
        if shape.choices is not None:
            choices = self._shapes.listed(shape)
            return st.sampled_from(choices).map(deepcopy) if choices else st.nothing()
        if not any(shape.parts):
            return _ANYTHING
        kinds = sorted(shape.likely_types, key=lambda kind: kind == "null")
        strategy = st.one_of([self._of_type(kind, shape, depth) for kind in kinds])
        return strategy.filter(accepts) if any(map(shape.every, _JUDGED)) else strategy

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
            self.of([part["contains"], *shape.of_item(shape.prefix)], depth)
            for part in shape.parts
            if "contains" in part
            for _ in range(part.get("minContains", 1))
        ]
        head: list[st.SearchStrategy[Any]] = []
        for index in range(int(min(shape.prefix, most))):
            if (item := self.of(shape.of_item(index), depth)).is_empty:
                most = index
                break
            head.append(item)
        head += wanted
        least, most = max(least - len(head), 0), most - len(head)
        if least > most:
            return st.nothing()
        described = shape.of_item(shape.prefix)
        spare = 0 if depth >= _FREE_DEPTH or (shape.prefix and not described) else _SPARE_ITEMS
        most = min(most, least + spare // (depth + 1))
        item = self.of(described, depth) if most else st.nothing()
        if item.is_empty:
            return st.nothing() if least else st.tuples(*head).map(list)
        unique = partial(json.dumps, sort_keys=True) if any(shape.every("uniqueItems")) else None
        tail = st.lists(item, min_size=least, max_size=int(most), unique_by=unique)
        return st.builds(lambda a, b: [*a, *b], st.tuples(*head), tail) if head else tail

    def _objects(self, shape: Shape, depth: int) -> st.SearchStrategy[dict[str, Any]]:
        least, most = shape.span("Properties")
        required = {name: self.of(shape.of_property(name), depth) for name in shape.required}
        if max(least, len(required)) > most or any(each.is_empty for each in required.values()):
            return st.nothing()
        if depth >= _FREE_DEPTH and least <= len(required):
            return st.fixed_dictionaries(required)
        named = {name: self.of(shape.of_property(name), depth) for name in shape.names}
        optional = [name for name in named if name not in required and not named[name].is_empty]
        extra_names = self._extra_names(shape, needed=least > len(required) + len(optional))
        needs = shape.every("dependentRequired")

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
            return {name: draw(self.of(shape.of_property(name), depth)) for name in names}

        return objects()

    def _extra_names(self, shape: Shape, *, needed: bool) -> st.SearchStrategy[str]:
        patterned = [(p, s) for each in shape.every("patternProperties") for p, s in each.items()]
        sources = [matching(pattern) for pattern, schema in patterned if schema is not False]
        rules = shape.every("propertyNames")
        if False not in shape.of_property(None) and (shape.describes_extras or rules or needed):
            sources.append(self.of([*rules, _TEXT]))
        return st.one_of(sources).filter(lambda name: name not in shape.names)
