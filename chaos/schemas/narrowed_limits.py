"""Describes the bounds, patterns and rules that a new input shape adds to an old one."""

import math
from collections.abc import Iterator
from fractions import Fraction

from chaos.schemas.regex_inclusion import includes
from chaos.schemas.schema_expansion import Shape

_UNITS = {
    "string": ("Length", "length"),
    "array": ("Items", "number of items"),
    "object": ("Properties", "number of fields"),
}
# Any new rule of these kinds is reported, without checking whether it narrows the schema.
_RULES = {
    "array": ("contains", "minContains", "maxContains", "uniqueItems"),
    "object": ("dependentRequired", "dependentSchemas", "propertyNames"),
}


def narrowed_limits(kind: str, old: Shape, new: Shape) -> Iterator[str]:
    if kind in _UNITS:
        unit, words = _UNITS[kind]
        (least, most), (new_least, new_most) = old.span(unit), new.span(unit)
        if new_least > max(least, len(old.required) if kind == "object" else 0):
            yield f"now has a minimum {words} of {new_least}{_was(least or math.inf)}"
        if new_most < most:
            yield f"now has a maximum {words} of {new_most}{_was(most)}"
    if kind == "string":
        patterns = old.values_of("pattern")
        for pattern in new.values_of("pattern"):
            if not any(includes(pattern, each) for each in patterns or [""]):
                yield f"must now match {pattern}" + (f" (was {patterns[0]})" if patterns else "")
        for name in new.values_of("format"):
            if name not in (*old.values_of("format"), "password"):
                yield f"must now have the format {name}"
    if kind in ("integer", "number"):
        yield from _numeric_limits(kind == "integer", old, new)
    for rule in ("not", *_RULES.get(kind, ())):
        if any(each and each not in old.values_of(rule) for each in new.values_of(rule)):
            yield f"has a new {rule} rule"


def _numeric_limits(whole: bool, old: Shape, new: Shape) -> Iterator[str]:
    (low, high), (new_low, new_high) = old.bounds, new.bounds
    raised, lowered = new_low > low, (-new_high[0], new_high[1]) > (-high[0], high[1])
    if whole:
        (first, last), (new_first, new_last) = integer_bounds(old), integer_bounds(new)
        raised, lowered = new_first > first, new_last < last
    if raised:
        yield f"must now be {'above' if new_low[1] else 'at least'} {new_low[0]}{_was(low[0])}"
    if lowered:
        yield f"must now be {'below' if new_high[1] else 'at most'} {new_high[0]}{_was(high[0])}"
    steps = [Fraction(str(step)) for step in old.values_of("multipleOf") + [1] * whole]
    for step in new.values_of("multipleOf"):
        if all(each % Fraction(str(step)) for each in steps):
            yield f"must now be a multiple of {step}"


def integer_bounds(shape: Shape) -> tuple[float, float]:
    (low, above), (high, below) = shape.bounds
    return (
        low if abs(low) == math.inf else math.floor(low) + 1 if above else math.ceil(low),
        high if abs(high) == math.inf else math.ceil(high) - 1 if below else math.floor(high),
    )


def _was(limit: float) -> str:
    return "" if abs(limit) == math.inf else f" (was {limit})"
