"""Rewrites a parameter's schema in the form that every framework passes on to a model.

OpenAI's strict mode is the narrowest. It closes each object and requires all its fields, so `allOf`
is merged, an optional field also takes null, and a map is written with `patternProperties`.
"""

import json
import re
from collections.abc import Sequence
from typing import Any

from chaos.adapters.schema_shapes import ArgumentShapes, allows_null, kinds
from chaos.schemas.keywords import DEFS, Schema
from chaos.schemas.schema_expansion import Shape

# Past these, a part is offered with no constraint. Pydantic and strict mode refuse deeper schemas.
_MAX_NODES, _MAX_DEPTH, _MAX_DEFINITIONS = 10_000, 20, 64
_NULL_FOR_ABSENT = {"type": "null"}
_NOTES = ("description", "default", "examples", "deprecated")
_RULES = {
    "string": ("minLength", "maxLength", "pattern", "contentEncoding", "contentMediaType"),
    "number": ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    "array": ("minItems", "maxItems", "uniqueItems", "contains", "minContains", "maxContains"),
    "object": ("minProperties", "maxProperties", "propertyNames", "dependentRequired"),
}


class OfferedSchema:
    """One parameter's `schema`, and the `definitions` that its `$ref`s name."""

    def __init__(self, source: ArgumentShapes, shapes: list[Shape], *, optional: bool) -> None:
        self._source = source
        self._nodes = self._depth = 0
        self._names: dict[tuple[int, ...], str] = {}
        self._pending: list[tuple[str, Shape, int]] = []
        self.definitions: dict[str, Schema] = {}
        self.schema = self._union(shapes, optional=optional, inline=True)
        while self._pending:
            name, shape, self._depth = self._pending.pop(0)
            self.definitions[name] = self._rules(shape)

    def summary(self) -> Schema:
        """Return the schema for reading: with its definitions, and no null that was added."""
        whole = self.schema | ({"$defs": self.definitions} if self.definitions else {})
        summary: Schema = _without_added_nulls(whole)
        return summary

    def _of(self, schemas: Sequence[Any], *, optional: bool = False) -> Schema:
        return self._union(self._source.of(schemas), optional=optional)

    def _union(self, shapes: list[Shape], *, optional: bool, inline: bool = False) -> Schema:
        self._nodes += len(shapes)
        if not shapes or self._nodes > _MAX_NODES or self._depth > _MAX_DEPTH:
            return {}
        shared = set.intersection(*({*map(id, each.parts)} for each in shapes))
        options: list[Schema] = []
        self._depth += 1
        for shape in shapes:
            reference = None if inline else self._reference(shape)
            option = self._rules(shape) if reference is None else reference
            option |= _notes([part for part in shape.parts if id(part) not in shared])
            if option not in options:
                options.append(option)
        self._depth -= 1
        if optional and not allows_null(shapes):
            options.append(_NULL_FOR_ABSENT)
        notes = _notes([part for part in shapes[0].parts if id(part) in shared])
        return ({"anyOf": options} if options[1:] else options[0]) | notes

    def _reference(self, shape: Shape) -> Schema | None:
        """Refer to an object or array that came from a `$ref`, as it may hold itself."""
        refs = shape.values_of("$ref")
        if not refs or not {"object", "array"} & {*kinds(shape)}:
            return None
        key = tuple(id(part) for part in shape.parts if part.keys() - {"$ref", *_NOTES})
        if key not in self._names:
            if len(self._names) == _MAX_DEFINITIONS:
                return {}
            name = re.sub(r"\W", "_", refs[-1].removeprefix(DEFS))
            while name in self._names.values():
                name += "_"
            self._names[key] = name
            self._pending.append((name, shape, self._depth))
        return {"$ref": DEFS + self._names[key]}

    def _rules(self, shape: Shape) -> Schema:
        types = kinds(shape)
        schema: Schema = {"type": types if types[1:] else types[0]} if types else {}
        if shape.choices is not None and not _holds_ref(shape.choices):
            constant = shape.values_of("const")
            schema |= {"const": constant[0]} if constant else {"enum": shape.choices}
        keywords = [k for t in types for k in _RULES.get("number" if t == "integer" else t, ())]
        for keyword in (*keywords, *(("format", "not") if types != ["null"] else ())):
            if values := [each for each in shape.values_of(keyword) if not _holds_ref(each)]:
                schema[keyword] = _tightest(keyword, values)
        if "array" in types:
            if shape.prefix:
                places = range(shape.prefix)
                schema["prefixItems"] = [self._of(shape.item_schemas(place)) for place in places]
            if rest := self._source.of(shape.item_schemas(shape.prefix)):
                schema["items"] = self._union(rest, optional=False)
            else:
                schema["maxItems"] = shape.prefix
        return schema | self._fields(shape) if "object" in types else schema

    def _fields(self, shape: Shape) -> Schema:
        properties = {
            name: self._of(shape.property_schemas(name), optional=name not in shape.required)
            for name in shape.names
            if name in shape.required or self._source.of(shape.property_schemas(name))
        }
        patterns = {
            pattern: self._of([schema])
            for each in shape.values_of("patternProperties")
            for pattern, schema in each.items()
            if schema is not False
        }
        is_closed = not self._source.of(others := shape.property_schemas(None))
        if shape.describes_extras or not (is_closed or properties or patterns):
            taken = [
                *(f"{re.escape(name)}$" for name in properties),
                *(f".*(?:{p})" for p in patterns),
            ]
            patterns[f"^(?!{'|'.join(taken)})" if taken else ".*"] = self._of(others)
        fields = {
            "properties": properties,
            "required": shape.required,
            "patternProperties": patterns,
        }
        fields = {keyword: value for keyword, value in fields.items() if value}
        return fields | ({"additionalProperties": False} if is_closed else {})


def _without_added_nulls(value: Any) -> Any:
    if isinstance(value, list):
        return [_without_added_nulls(each) for each in value if each is not _NULL_FOR_ABSENT]
    if not isinstance(value, dict):
        return value
    bare = {key: _without_added_nulls(each) for key, each in value.items()}
    options = value.get("anyOf")
    if isinstance(options, list) and len(options) == 2 and options[1] is _NULL_FOR_ABSENT:
        return bare.pop("anyOf")[0] | bare
    return bare


def _notes(parts: list[Schema]) -> Schema:
    """Return the annotations of these parts. The outermost wins."""
    return {
        keyword: part[keyword]
        for part in reversed(parts)
        for keyword in _NOTES
        if keyword in part and not _holds_ref(part[keyword])
    }


def _tightest(keyword: str, values: list[Any]) -> Any:
    if all(isinstance(each, int | float) for each in values):
        return min(values) if "max" in keyword.lower() else max(values)
    return values[0]


def _holds_ref(value: Any) -> bool:
    """Pydantic follows each `$ref` that it finds, even in a default, and fails on a strange one."""
    return isinstance(value, dict | list) and '"$ref":' in json.dumps(value, default=str)
