"""What a new schema breaks: inputs that it no longer takes, and outputs that it no longer gives."""

import json
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from fractions import Fraction
from typing import Any, NamedTuple

from chaos.core import input_limits
from chaos.schemas.keywords import TYPES, Schema, SchemaError
from chaos.schemas.regex_inclusion import includes
from chaos.schemas.shapes import Shape, Shapes

_MOST = 200
_NO_RULES = {"$ref", "default", "description", "title"}


class _Break(NamedTuple):
    path: str
    text: str


def input_breaks(old: Schema, new: Schema) -> list[str]:
    return _Inputs(old, new).sentences("parameter", "the input")


def output_breaks(old: Schema, new: Schema) -> list[str]:
    return _Outputs(old, new).sentences("output field", "the output")


def pair_off(
    lost: Iterable[str], added: Iterable[str], likeness: Callable[[str, str], float]
) -> dict[str, str]:
    """The new name of each that seems to have one. A likeness of 0.9 is enough."""
    pairs: dict[str, str] = {}
    scores = [(likeness(before, after), before, after) for before in lost for after in added]
    for score, before, after in sorted(scores, key=lambda each: -each[0]):
        if score >= 0.9 and before not in pairs and after not in pairs.values():
            pairs[before] = after
    return pairs


class _Comparison:
    def __init__(self, old: Schema, new: Schema) -> None:
        self.old, self.new = Shapes(old), Shapes(new)
        self._known: dict[object, list[_Break]] = {}
        self._depth = 0

    def sentences(self, part: str, whole: str) -> list[str]:
        if json.dumps(self.old.root) == json.dumps(self.new.root):
            return []
        found = self.within("", [self.old.root], [self.new.root])
        return [f"{part} {p.removeprefix('.')} {t}" if p else f"{whole} {t}" for p, t in found]

    def within(self, step: str, old: Sequence[Any], new: Sequence[Any]) -> list[_Break]:
        before, after = self.old.of(old), self.new.of(new)
        if (key := (_identity(before), _identity(after))) not in self._known:
            self._known[key] = []  # What a recursive schema breaks is named at its first level.
            self._depth += 1
            if self._depth > input_limits.REFERENCE_CHAIN:
                raise SchemaError(
                    f"Its $refs lead more than {input_limits.REFERENCE_CHAIN:,} deep."
                )
            found = list(dict.fromkeys(self.compare(before, after, new)))
            self._depth -= 1
            if len(found) > _MOST:
                found = sorted(found, key=lambda each: len(each.path))[:_MOST]
            self._known[key] = found
        return [_Break(step + path, text) for path, text in self._known[key]]

    def compare(
        self, old: list[Shape], new: list[Shape], schemas: Sequence[Any]
    ) -> Iterator[_Break]:
        raise NotImplementedError

    def renamed(self, old: Shape, new: Shape) -> dict[str, str]:
        lost = [name for name in old.names if name not in new.names]
        added = [name for name in new.names if name not in old.names]

        def likeness(before: str, after: str) -> float:
            a, b = self.old.of(old.of_property(before)), self.new.of(new.of_property(after))
            spelling = SequenceMatcher(None, before.lower(), after.lower()).ratio()
            described = bool(_notes(a, "description")) and _notes(a, "description") == _notes(
                b, "description"
            )
            alone = (
                len(lost) == len(added) == 1 and before in old.required and after in new.required
            )
            return spelling + described + (_kinds(a) == _kinds(b)) * (0.9 if alone else 0.3)

        return pair_off(lost, added, likeness)

    def items(self, old: Shape, new: Shape) -> Iterator[_Break]:
        prefix = max(old.prefix, new.prefix)
        for index in range(int(min(prefix + 1, old.span("Items")[1]))):
            step = f"[{index}]" if index < prefix else "[]"
            yield from self.within(step, old.of_item(index), new.of_item(index))


class _Inputs(_Comparison):
    """Each shape of the old input must still fit one of the new."""

    def compare(
        self, old: list[Shape], new: list[Shape], schemas: Sequence[Any]
    ) -> Iterator[_Break]:
        if lost := [kind for kind in _kinds(old) if kind not in _kinds(new)]:
            yield _Break("", f"was {_named(_kinds(old))}, and is now {_named(_kinds(new))}")
        dropped = []
        for shape in old:
            values = self.old.listed(shape)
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
                yield from _fewest(
                    self._narrowed(kind, shape, o, schemas) for o in _kin(shape, options)
                )
        if dropped:
            yield _Break("", f"no longer accepts {_listed(dropped)}")

    def _narrowed(
        self, kind: str, old: Shape, new: Shape, schemas: Sequence[Any]
    ) -> Iterator[_Break]:
        if new.choices is not None:
            low, high = whole_bounds(old)
            few = kind == "integer" and high - low < 1000
            if not few or not all(
                self.new.accepts(schemas, n) for n in range(int(low), int(high) + 1)
            ):
                allowed = [v for shape in self.new.of(schemas) for v in shape.choices or ()]
                yield _Break("", f"now accepts only {_listed(allowed)}")
            return
        yield from (_Break("", text) for text in narrowed_limits(kind, old, new))
        if kind == "array":
            yield from self.items(old, new)
        elif kind == "object":
            yield from self._fields(old, new)

    def _fields(self, old: Shape, new: Shape) -> Iterator[_Break]:
        renamed = self.renamed(old, new)
        for name in old.names:
            before, now, step = old.of_property(name), renamed.get(name, name), f".{name}"
            if now != name:
                yield _Break(step, f"was renamed to {now}")
            elif name not in new.names and (new.names or not new.is_open):
                yield _Break(step, "was removed")
                continue
            yield from self.within(step, before, new.of_property(now))
            if name not in old.required and now in new.required:
                yield _Break(step, "is now required")
            elif name not in old.required:
                was = _notes(self.old.of(before), "default")[:1]
                has = _notes(self.new.of(new.of_property(now)), "default")[:1]
                if was and _text(was) != _text(has or [None]):
                    outcome = f"now defaults to {_listed(has)}" if has else "now has no default"
                    yield _Break(step, f"defaulted to {_listed(was)}, and {outcome}")
        for name in new.required:
            if name not in old.names and name not in renamed.values():
                yield _Break(f".{name}", "is new and required")
        if old.is_open or (not old.names and not any(p is self.old.root for p in old.parts)):
            patterned = {p: s for each in new.every("patternProperties") for p, s in each.items()}
            for each in old.every("patternProperties"):
                for pattern, schema in each.items():
                    wider = [s for p, s in patterned.items() if includes(p, pattern)]
                    yield from self.within(".*", [schema], wider or new.of_property(None))
            yield from self.within(".*", old.of_property(None), new.of_property(None))


class _Outputs(_Comparison):
    """Each shape of the new output must be one that a reader of the old expects."""

    def compare(
        self, old: list[Shape], new: list[Shape], schemas: Sequence[Any]
    ) -> Iterator[_Break]:
        if old and any(kind not in _kinds(old) for kind in _kinds(new)):
            yield _Break("", f"was {_named(_kinds(old))}, and is now {_named(_kinds(new))}")
        for shape in new:
            for kind in _kinds([shape]):
                if options := [each for each in old if kind in _kinds([each])]:
                    yield from _fewest(self._changed(kind, o, shape) for o in _kin(shape, options))

    def _changed(self, kind: str, old: Shape, new: Shape) -> Iterator[_Break]:
        if kind == "string":
            for name in old.every("format"):
                if name not in new.every("format"):
                    yield _Break("", f"no longer has the format {name}")
        elif kind == "array":
            yield from self.items(old, new)
        elif kind == "object":
            renamed = self.renamed(old, new)
            for name in old.names:
                if name not in new.names:
                    fate = f"renamed to {renamed[name]}" if name in renamed else "removed"
                    yield _Break(f".{name}", f"was {fate}")
                    continue
                if name in old.required and name not in new.required:
                    yield _Break(f".{name}", "may now be absent")
                yield from self.within(f".{name}", old.of_property(name), new.of_property(name))
            if old.describes_extras:
                yield from self.within(".*", old.of_property(None), new.of_property(None))


def _identity(shapes: list[Shape]) -> object:
    """The same for every reference to one definition."""
    return tuple(tuple(id(p) for p in s.parts if p.keys() - _NO_RULES) for s in shapes)


def _kin(shape: Shape, options: list[Shape]) -> list[Shape]:
    """The options, with those that look most like the shape first."""
    names = set(shape.names)
    return sorted(options, key=lambda option: len(names ^ set(option.names)))


def _fewest(options: Iterable[Iterable[_Break]]) -> list[_Break]:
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


def _named(kinds: list[str]) -> str:
    if len(kinds) in (0, len(TYPES)):
        return "anything" if kinds else "not allowed"
    named = [kind for kind in kinds if kind != "integer" or "number" not in kinds]
    return " or ".join(sorted(named, key=lambda kind: kind == "null"))


def _notes(shapes: list[Shape], keyword: str) -> list[Any]:
    return [note for shape in shapes for note in shape.every(keyword)]


def _listed(values: list[Any]) -> str:
    texts = list(dict.fromkeys(json.dumps(value, ensure_ascii=False) for value in values))
    return ", ".join(texts[:8]) + (f" and {len(texts) - 8} more" if texts[8:] else "")


def _text(value: Any) -> str:
    """Equal for equal JSON, in which 1 is 1.0 and is not true."""
    whole = json.loads(
        json.dumps(value), parse_float=lambda t: int(n) if (n := float(t)).is_integer() else n
    )
    return json.dumps(whole, sort_keys=True)


_UNITS = {
    "string": ("Length", "length"),
    "array": ("Items", "number of items"),
    "object": ("Properties", "number of fields"),
}
# A change to one of these is named without working out whether it narrows.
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
        patterns = old.every("pattern")
        for pattern in new.every("pattern"):
            if not any(includes(pattern, each) for each in patterns or [""]):
                yield f"must now match {pattern}" + (f" (was {patterns[0]})" if patterns else "")
        for name in new.every("format"):
            if name not in (*old.every("format"), "password"):
                yield f"must now have the format {name}"
    if kind in ("integer", "number"):
        yield from _numeric_limits(kind == "integer", old, new)
    for rule in ("not", *_RULES.get(kind, ())):
        if any(each and each not in old.every(rule) for each in new.every(rule)):
            yield f"has a new {rule} rule"


def _numeric_limits(whole: bool, old: Shape, new: Shape) -> Iterator[str]:
    (low, high), (new_low, new_high) = old.bounds, new.bounds
    raised, lowered = new_low > low, (-new_high[0], new_high[1]) > (-high[0], high[1])
    if whole:
        (first, last), (new_first, new_last) = whole_bounds(old), whole_bounds(new)
        raised, lowered = new_first > first, new_last < last
    if raised:
        yield f"must now be {'above' if new_low[1] else 'at least'} {new_low[0]}{_was(low[0])}"
    if lowered:
        yield f"must now be {'below' if new_high[1] else 'at most'} {new_high[0]}{_was(high[0])}"
    steps = [Fraction(str(step)) for step in old.every("multipleOf") + [1] * whole]
    for step in new.every("multipleOf"):
        if all(each % Fraction(str(step)) for each in steps):
            yield f"must now be a multiple of {step}"


def whole_bounds(shape: Shape) -> tuple[float, float]:
    (low, above), (high, below) = shape.bounds
    return (
        low if abs(low) == math.inf else math.floor(low) + 1 if above else math.ceil(low),
        high if abs(high) == math.inf else math.ceil(high) - 1 if below else math.floor(high),
    )


def _was(limit: float) -> str:
    return "" if abs(limit) == math.inf else f" (was {limit})"
