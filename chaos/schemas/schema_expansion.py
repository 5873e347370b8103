"""Expands a schema into alternative shapes, by resolving its references and combinators."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from jsonschema import Draft202012Validator

from chaos.core import input_limits
from chaos.schemas.keywords import DEFS, TYPES, Schema, SchemaError, references

_MAX_SHAPES = 256
_MAX_WITH_CONSTANTS = 2048
_NON_CONSTRAINTS = {"$ref", "allOf", "default", "description", "example", "examples", "title"}
_INTEGER_FORMATS = {
    **{f"int{bits}": (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": (0, 2**bits - 1) for bits in (8, 16, 32, 64)},
}
_TYPE_KEYWORDS = {
    "object": ("properties", "required", "additionalProperties", "patternProperties"),
    "array": ("items", "prefixItems", "minItems", "maxItems"),
    "string": ("pattern", "minLength", "maxLength", "format"),
    "number": ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
}


@dataclass(frozen=True)
class Shape:
    """One alternative of a schema: subschemas that must all hold, with no choice left open."""

    parts: tuple[Schema, ...] = ()
    recursive: bool = False

    def values_of(self, keyword: str) -> list[Any]:
        """Return the keyword's value in each part that has it."""
        return [part[keyword] for part in self.parts if keyword in part]

    def span(self, unit: str) -> tuple[int, float]:
        """Return the (minimum, maximum) for `unit`, which is "Length", "Items" or "Properties"."""
        least, most = self.values_of(f"min{unit}"), self.values_of(f"max{unit}")
        return int(max(least, default=0)), min(map(int, most), default=math.inf)

    @cached_property
    def rules(self) -> list[Schema]:
        """The parts without their annotations, `$ref` and `allOf`."""
        bare = ({k: v for k, v in part.items() if k not in _NON_CONSTRAINTS} for part in self.parts)
        return [part for part in bare if part]

    @cached_property
    def types(self) -> list[str]:
        kinds = list(TYPES)
        for given in self.values_of("type"):
            listed = [given] if isinstance(given, str) else given
            kinds = [k for k in kinds if k in listed or (k == "integer" and "number" in listed)]
        return kinds

    @cached_property
    def likely_types(self) -> list[str]:
        """The declared types, or without `type`, those that the keywords imply."""
        if self.values_of("type"):
            return self.types
        return [
            k for k, words in _TYPE_KEYWORDS.items() if any(map(self.values_of, words))
        ] or self.types

    @cached_property
    def choices(self) -> list[Any] | None:
        lists = [*([each] for each in self.values_of("const")), *self.values_of("enum")]
        return [v for v in lists[0] if all(v in other for other in lists[1:])] if lists else None

    @cached_property
    def bounds(self) -> tuple[tuple[float, bool], tuple[float, bool]]:
        """The lowest and highest number, each with whether it is excluded."""
        sized = [_INTEGER_FORMATS[f] for f in self.values_of("format") if f in _INTEGER_FORMATS]
        lows = [(n, False) for n in (-math.inf, *self.values_of("minimum"), *(s[0] for s in sized))]
        highs = [(n, False) for n in (math.inf, *self.values_of("maximum"), *(s[1] for s in sized))]
        lows += [(n, True) for n in self.values_of("exclusiveMinimum")]
        highs += [(n, True) for n in self.values_of("exclusiveMaximum")]
        return max(lows), min(highs, key=lambda high: (high[0], not high[1]))

    @cached_property
    def names(self) -> list[str]:
        named = (name for each in self.values_of("properties") for name in each)
        return list(dict.fromkeys([*named, *self.required]))

    @cached_property
    def required(self) -> list[str]:
        return list(dict.fromkeys(name for each in self.values_of("required") for name in each))

    @cached_property
    def describes_extras(self) -> bool:
        extras = self.values_of("additionalProperties") + self.values_of("unevaluatedProperties")
        return False not in extras and any(isinstance(e, dict) and e for e in extras)

    @cached_property
    def is_open(self) -> bool:
        """Whether the schema says that fields which it does not name have a meaning."""
        extras = self.values_of("additionalProperties") + self.values_of("unevaluatedProperties")
        return any(self.values_of("patternProperties")) or (bool(extras) and False not in extras)

    def property_schemas(self, name: str | None) -> list[Any]:
        """Return the schemas that apply to a property. None means any undeclared property."""
        found = []
        for part in self.parts:
            own = [part["properties"][name]] if name in part.get("properties", ()) else []
            for pattern, schema in part.get("patternProperties", {}).items():
                if name is not None and re.search(pattern, name):
                    own.append(schema)
            found += own or ([part[k] for k in ("additionalProperties",) if k in part])
        return found or ([] if name in self.names else self.values_of("unevaluatedProperties"))

    @cached_property
    def prefix(self) -> int:
        return max(map(len, self.values_of("prefixItems")), default=0)

    def item_schemas(self, index: int) -> list[Any]:
        found = []
        for part in self.parts:
            if index < len(part.get("prefixItems", ())):
                found.append(part["prefixItems"][index])
            elif "items" in part:
                found.append(part["items"])
        return found or self.values_of("unevaluatedItems")


class Shapes:
    """Expands and validates against a normalized schema and its subschemas."""

    def __init__(self, root: Schema) -> None:
        self.root = root
        self._definitions = root.get("$defs", {})
        self._validator = Draft202012Validator(
            root, format_checker=Draft202012Validator.FORMAT_CHECKER
        )
        self._cache: dict[tuple[int, ...], tuple[Sequence[Any], list[Shape]]] = {}
        self._cut: set[tuple[int, ...]] = set()
        self._needs: dict[str, set[str]] = {}
        self._recursive: dict[str, bool] = {}
        self._satisfiable: set[int] = set()
        self._steps = 0

    def accepts(self, schemas: Iterable[Any], value: Any) -> bool:
        try:
            return all(self._validator.evolve(schema=each).is_valid(value) for each in schemas)
        except OverflowError:
            return False

    def of(self, schemas: Sequence[Any]) -> list[Shape]:
        """Return shapes that cover every value that fits all of `schemas`, unless `is_cut`."""
        key = tuple(map(id, schemas))
        if key not in self._cache:  # The schemas are kept, so that no id is reused.
            found: list[Shape] = []
            general = 0
            for shape in self._expand(tuple(schemas)):
                # A constant is cheap, and a list of time zones or countries may have hundreds.
                general += shape.choices is None
                if general > _MAX_SHAPES or len(found) == _MAX_WITH_CONSTANTS:
                    self._cut.add(key)
                    break
                found.append(shape)
            self._cache[key] = schemas, found
        return self._cache[key][1]

    def is_cut(self, schemas: Sequence[Any]) -> bool:
        """Return whether `of` left shapes out, as there were too many."""
        return tuple(map(id, schemas)) in self._cut

    def enum_values(self, shape: Shape) -> list[Any] | None:
        """Return the valid values of a shape with an `enum` or a `const`, or None."""
        return shape.choices and [each for each in shape.choices if self.accepts(shape.parts, each)]

    def require_arguments(self) -> None:
        """Raise `SchemaError` if it is plain that no arguments fit."""
        objects = [shape for shape in self.of([self.root]) if "object" in shape.types]
        if not objects:
            raise SchemaError("No arguments fit the schema, which must describe an object.")
        unsatisfiable = [self._unsatisfiable_property(shape, ()) for shape in objects]
        if None not in unsatisfiable:
            raise SchemaError(f"{unsatisfiable[0]!r} is required, and no value fits its schema.")

    def _unsatisfiable_property(self, shape: Shape, ancestors: tuple[int, ...]) -> str | None:
        if len(ancestors) > input_limits.DEPTH:
            raise SchemaError(f"It requires objects nested more than {input_limits.DEPTH} deep.")
        for name in shape.required:
            options = self.of(shape.property_schemas(name))
            self._steps = _check_steps(self._steps + 1 + len(ancestors))
            if id(options) in self._satisfiable:
                continue
            if id(options) in ancestors or not any(
                self._is_satisfiable(o, (*ancestors, id(options))) for o in options
            ):
                return name
            self._satisfiable.add(id(options))
        return None

    def _is_satisfiable(self, shape: Shape, ancestors: tuple[int, ...]) -> bool:
        if shape.choices is not None:
            return bool(self.enum_values(shape))
        ranges = {
            "string": shape.span("Length"),
            "array": shape.span("Items"),
            **dict.fromkeys(("integer", "number"), (shape.bounds[0][0], shape.bounds[1][0])),
        }
        kinds = [k for k in shape.types if k not in ranges or ranges[k][0] <= ranges[k][1]]
        return (
            self._unsatisfiable_property(shape, ancestors) is None
            if kinds == ["object"]
            else bool(kinds)
        )

    def _expand(self, schemas: tuple[Any, ...]) -> Iterator[Shape]:
        stack, steps = [(Shape(), schemas)], 0
        while stack:
            shape, pending = stack.pop()
            steps = _check_steps(steps + 1 + len(shape.parts))
            if not shape.types or shape.choices == []:
                continue
            if pending:
                stack += reversed(list(self._branches(shape, pending[0], pending[1:])))
            else:
                yield shape

    def _branches(
        self, shape: Shape, first: Any, rest: tuple[Any, ...]
    ) -> Iterator[tuple[Shape, tuple[Any, ...]]]:
        if isinstance(first, list):
            yield from ((shape, (*option, *rest)) for option in first)
        elif first is True or any(first is part for part in shape.parts):
            yield shape, rest
        elif first is not False and first.get("not") not in ({}, True):
            more, recursive = list(first.get("allOf", ())), shape.recursive
            if "$ref" in first:
                name = first["$ref"].removeprefix(DEFS)
                more.append(self._definitions[name])
                recursive = recursive or self._is_recursive(name)
            more += [[(each,) for each in first[k]] for k in ("anyOf", "oneOf") if k in first]
            if "if" in first:
                more.append([(first["if"], first.get("then", True)), (first.get("else", True),)])
            yield Shape((*shape.parts, first), recursive), (*more, *rest)

    def _is_recursive(self, name: str) -> bool:
        if name not in self._recursive:
            reached: set[str] = set()
            pending = [name]
            while pending and name not in reached:
                if (each := pending.pop()) not in self._needs:
                    self._needs[each] = set(references(self._definitions[each]))
                pending += self._needs[each] - reached
                reached |= self._needs[each]
            self._recursive[name] = name in reached
        return self._recursive[name]


def _check_steps(steps: int) -> int:
    if steps > input_limits.SCHEMA_STEPS:
        raise SchemaError(
            f"Its choices take more than {input_limits.SCHEMA_STEPS:,} steps to work out."
        )
    return steps
