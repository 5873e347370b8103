"""Reads the alternatives of a tool's schema, and tells a null that is meant from a placeholder."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pydantic import BaseModel

from chaos.schemas.keywords import TYPES, SchemaError
from chaos.schemas.repair import repair
from chaos.schemas.schema_expansion import Shape, Shapes

_KINDS = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}


class ArgumentShapes(Shapes):
    """The shapes of any schema, however malformed. One that is too complex allows anything."""

    def __init__(self, schema: Any) -> None:
        root = repair(schema)
        super().__init__({**root, "type": "object"})
        self.roots = self.of([self.root]) or [Shape()]

    def of(self, schemas: Sequence[Any]) -> list[Shape]:
        try:
            return super().of(schemas)
        except SchemaError:
            self._cache[tuple(map(id, schemas))] = schemas, [Shape()]
            return [Shape()]

    def as_meant(self, value: Any, shapes: Sequence[Shape]) -> Any:
        """Return the value without the nulls that stand for fields which were left out.

        In OpenAI's strict mode a model must send every field, and sends null for one that it
        does not want. Such a null is on an optional field whose schema does not allow null.
        """
        if isinstance(value, BaseModel):
            value = value.model_dump(mode="json", by_alias=True, exclude_unset=True)
        if isinstance(value, list | tuple):
            return [
                self.as_meant(item, self._union(each.item_schemas(index) for each in shapes))
                for index, item in enumerate(value)
            ]
        objects = [each for each in shapes if "object" in each.types and each.parts]
        if not (isinstance(value, dict) and objects):
            return value
        fits = [self._fit(each, value) for each in objects]
        best = [each for each, fit in zip(objects, fits, strict=True) if fit == max(fits)]
        return {
            name: self.as_meant(item, self._union(each.property_schemas(name) for each in best))
            for name, item in value.items()
            if item is not None
            or not any(name in each.names for each in objects)
            or any(self._takes_null(each, name) or name in each.required for each in best)
        }

    def _union(self, options: Iterable[Sequence[Any]]) -> list[Shape]:
        return list({id(each): each for schemas in options for each in self.of(schemas)}.values())

    def _takes_null(self, shape: Shape, name: str) -> bool:
        return name in shape.names and allows_null(self.of(shape.property_schemas(name)))

    def _fit(self, shape: Shape, value: Mapping[str, Any]) -> tuple[int, int, int]:
        """Rank an option of a union by its tags, then its required fields, then its other ones."""
        given = [name for name in value if value[name] is not None or self._takes_null(shape, name)]
        wrong_tags = sum(
            all(
                each.choices is not None and value[name] not in each.choices
                for each in self.of(shape.property_schemas(name))
            )
            for name in given
            if name in shape.names
        )
        return -wrong_tags, -len({*shape.required} - {*given}), -len({*given} - {*shape.names})


def kinds(shape: Shape) -> list[str]:
    """Return the JSON types of a shape's values, or none if it takes any."""
    if shape.choices is None:
        found = shape.likely_types
    else:
        found = [kind for kind in shape.types if kind in map(kind_of, shape.choices)]
    if len(found) == len(TYPES):
        return []
    return [kind for kind in found if kind != "integer" or "number" not in found]


def kind_of(value: Any) -> str | None:
    return _KINDS.get(type(value))


def allows_null(shapes: Iterable[Shape]) -> bool:
    return any("null" in (kinds(each) or each.types) for each in shapes)
