"""A schema as a choice of shapes, with its references and combinators worked out."""

import itertools
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from jsonschema import Draft202012Validator

from chaos.core import input_limits
from chaos.schemas.keywords import DEFS, TYPES, Schema, SchemaError, references

_MOST_SHAPES = 256
_NO_RULES = {"$ref", "allOf", "default", "description", "example", "examples", "title"}
_INTEGER_FORMATS = {
    **{f"int{bits}": (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": (0, 2**bits - 1) for bits in (8, 16, 32, 64)},
}
_IMPLYING = {
    "object": ("properties", "required", "additionalProperties", "patternProperties"),
    "array": ("items", "prefixItems", "minItems", "maxItems"),
    "string": ("pattern", "minLength", "maxLength", "format"),
    "number": ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
}


@dataclass(frozen=True)
class Shape:
    """Schemas that all hold of one value. Their `$ref`s and choices are already settled."""

    parts: tuple[Schema, ...] = ()
    recursive: bool = False

    def every(self, keyword: str) -> list[Any]:
        return [part[keyword] for part in self.parts if keyword in part]

    def span(self, unit: str) -> tuple[int, float]:
        """The least and most Length, Items or Properties."""
        least, most = self.every(f"min{unit}"), self.every(f"max{unit}")
        return int(max(least, default=0)), min(map(int, most), default=math.inf)

    @cached_property
    def rules(self) -> list[Schema]:
        """The parts, less what only describes or leads to other parts."""
        bare = ({k: v for k, v in part.items() if k not in _NO_RULES} for part in self.parts)
        return [part for part in bare if part]

    @cached_property
    def types(self) -> list[str]:
        kinds = list(TYPES)
        for given in self.every("type"):
            listed = [given] if isinstance(given, str) else given
            kinds = [k for k in kinds if k in listed or (k == "integer" and "number" in listed)]
        return kinds

    @cached_property
    def likely_types(self) -> list[str]:
        """With no `type`, the one whose keywords are used."""
        if self.every("type"):
            return self.types
        return [k for k, words in _IMPLYING.items() if any(map(self.every, words))] or self.types

    @cached_property
    def choices(self) -> list[Any] | None:
        lists = [*([each] for each in self.every("const")), *self.every("enum")]
        return [v for v in lists[0] if all(v in other for other in lists[1:])] if lists else None

    @cached_property
    def bounds(self) -> tuple[tuple[float, bool], tuple[float, bool]]:
        """The lowest and highest number, each with whether it is excluded."""
        sized = [_INTEGER_FORMATS[f] for f in self.every("format") if f in _INTEGER_FORMATS]
        lows = [(n, False) for n in (-math.inf, *self.every("minimum"), *(s[0] for s in sized))]
        highs = [(n, False) for n in (math.inf, *self.every("maximum"), *(s[1] for s in sized))]
        lows += [(n, True) for n in self.every("exclusiveMinimum")]
        highs += [(n, True) for n in self.every("exclusiveMaximum")]
        return max(lows), min(highs, key=lambda high: (high[0], not high[1]))

    @cached_property
    def names(self) -> list[str]:
        named = (name for each in self.every("properties") for name in each)
        return list(dict.fromkeys([*named, *self.required]))

    @cached_property
    def required(self) -> list[str]:
        return list(dict.fromkeys(name for each in self.every("required") for name in each))

    @cached_property
    def describes_extras(self) -> bool:
        extras = self.every("additionalProperties") + self.every("unevaluatedProperties")
        return False not in extras and any(isinstance(e, dict) and e for e in extras)

    @cached_property
    def is_open(self) -> bool:
        """Whether the schema says that fields which it does not name have a meaning."""
        extras = self.every("additionalProperties") + self.every("unevaluatedProperties")
        return any(self.every("patternProperties")) or (bool(extras) and False not in extras)

    def of_property(self, name: str | None) -> list[Any]:
        """The schemas that hold of a property. None stands for one that is not named."""
        found = []
        for part in self.parts:
            own = [part["properties"][name]] if name in part.get("properties", ()) else []
            for pattern, schema in part.get("patternProperties", {}).items():
                if name is not None and re.search(pattern, name):
                    own.append(schema)
            found += own or ([part[k] for k in ("additionalProperties",) if k in part])
        return found or ([] if name in self.names else self.every("unevaluatedProperties"))

    @cached_property
    def prefix(self) -> int:
        return max(map(len, self.every("prefixItems")), default=0)

    def of_item(self, index: int) -> list[Any]:
        found = []
        for part in self.parts:
            if index < len(part.get("prefixItems", ())):
                found.append(part["prefixItems"][index])
            elif "items" in part:
                found.append(part["items"])
        return found or self.every("unevaluatedItems")


class Shapes:
    """The shapes of a schema in the one dialect, and of the schemas within it."""

    def __init__(self, root: Schema) -> None:
        self.root = root
        self._definitions = root.get("$defs", {})
        self._judge = Draft202012Validator(root, format_checker=Draft202012Validator.FORMAT_CHECKER)
        self._known: dict[tuple[int, ...], tuple[Sequence[Any], list[Shape]]] = {}
        self._needs: dict[str, set[str]] = {}
        self._recursive: dict[str, bool] = {}
        self._fillable: set[int] = set()
        self._steps = 0

    def accepts(self, schemas: Iterable[Any], value: Any) -> bool:
        try:
            return all(self._judge.evolve(schema=each).is_valid(value) for each in schemas)
        except OverflowError:
            return False

    def of(self, schemas: Sequence[Any]) -> list[Shape]:
        """Whatever fits all these schemas fits one of the shapes, though not the reverse."""
        key = tuple(map(id, schemas))
        if key not in self._known:  # The schemas are kept, so that no id is reused.
            found = self._expand(tuple(schemas))
            self._known[key] = schemas, list(itertools.islice(found, _MOST_SHAPES))
        return self._known[key][1]

    def listed(self, shape: Shape) -> list[Any] | None:
        """The values of a shape that has an `enum` or a `const`."""
        return shape.choices and [each for each in shape.choices if self.accepts(shape.parts, each)]

    def require_arguments(self) -> None:
        """Raise `SchemaError` if it is plain that no arguments fit."""
        objects = [shape for shape in self.of([self.root]) if "object" in shape.types]
        if not objects:
            raise SchemaError("No arguments fit the schema, which must describe an object.")
        lacking = [self._lacking(shape, ()) for shape in objects]
        if None not in lacking:
            raise SchemaError(f"{lacking[0]!r} is required, and no value fits its schema.")

    def _lacking(self, shape: Shape, above: tuple[int, ...]) -> str | None:
        if len(above) > input_limits.DEPTH:
            raise SchemaError(f"It requires objects nested more than {input_limits.DEPTH} deep.")
        for name in shape.required:
            options = self.of(shape.of_property(name))
            self._steps = _counted(self._steps + 1 + len(above))
            if id(options) in self._fillable:
                continue
            if id(options) in above or not any(
                self._possible(o, (*above, id(options))) for o in options
            ):
                return name
            self._fillable.add(id(options))
        return None

    def _possible(self, shape: Shape, above: tuple[int, ...]) -> bool:
        if shape.choices is not None:
            return bool(self.listed(shape))
        ranges = {
            "string": shape.span("Length"),
            "array": shape.span("Items"),
            **dict.fromkeys(("integer", "number"), (shape.bounds[0][0], shape.bounds[1][0])),
        }
        kinds = [k for k in shape.types if k not in ranges or ranges[k][0] <= ranges[k][1]]
        return self._lacking(shape, above) is None if kinds == ["object"] else bool(kinds)

    def _expand(self, schemas: tuple[Any, ...]) -> Iterator[Shape]:
        ways, steps = [(Shape(), schemas)], 0
        while ways:
            shape, waiting = ways.pop()
            steps = _counted(steps + 1 + len(shape.parts))
            if not shape.types or shape.choices == []:
                continue
            if waiting:
                ways += reversed(list(self._ways_on(shape, waiting[0], waiting[1:])))
            else:
                yield shape

    def _ways_on(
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
            waiting = [name]
            while waiting and name not in reached:
                if (each := waiting.pop()) not in self._needs:
                    self._needs[each] = set(references(self._definitions[each]))
                waiting += self._needs[each] - reached
                reached |= self._needs[each]
            self._recursive[name] = name in reached
        return self._recursive[name]


def _counted(steps: int) -> int:
    if steps > input_limits.SCHEMA_STEPS:
        raise SchemaError(
            f"Its choices take more than {input_limits.SCHEMA_STEPS:,} steps to work out."
        )
    return steps
