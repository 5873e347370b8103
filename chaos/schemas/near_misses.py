"""Near misses: valid arguments, with one value sent as a model might get it wrong."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, NamedTuple

from hypothesis import strategies as st

from chaos.schemas.normalization import normalize
from chaos.schemas.schema_expansion import Shape, Shapes
from chaos.schemas.value_strategies import arguments

Path = tuple[str | int, ...]

_KEEP: Any = object()
# The smallest positive integer that a float cannot hold. It exposes tools that parse via float.
_LARGE = 2**53 + 1
_DATE, _TIME = r"\d{4}-\d\d-\d\d", r"\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:\d\d)?"
_SAMPLES = (
    *(("boolean", True), ("integer", 7), ("number", 0.5), ("array", []), ("object", {})),
    *(
        ("string", text)
        for text in ("2024-01-05", "2024-01-05T09:30:00Z", "09:30:00Z", "09:30", "a_b")
    ),
)


@dataclass(frozen=True, slots=True)
class NearMiss:
    """What was `sent`, and the valid arguments that were `meant`. They differ only at `path`."""

    sent: dict[str, Any]
    meant: dict[str, Any]
    kind: str
    path: Path


class _ArgumentEdit(NamedTuple):
    kind: str
    path: Path
    sent: Any
    meant: Any = _KEEP
    # The wrong field name to send the value under, if that is the mistake.
    name: str | None = None


def near_miss_cases(schema: Mapping[str, Any]) -> st.SearchStrategy[NearMiss]:
    """Return a strategy for the schema's near misses, which is empty if it allows none."""
    valid, shapes = arguments(schema), Shapes(normalize(schema))
    if not any(_allows_near_miss(shapes, shape) for shape in shapes.of([shapes.root])):
        return st.nothing()

    @st.composite
    def draw_near_miss(draw: st.DrawFn) -> NearMiss | None:
        given = draw(valid)
        edits: dict[str, list[_ArgumentEdit]] = {}
        for edit in _edits(shapes, [[shapes.root]], given, ()):
            edits.setdefault(edit.kind, []).append(edit)
        while edits:
            kind = draw(st.sampled_from(list(edits)))
            edit = edits[kind].pop(draw(st.integers(0, len(edits[kind]) - 1)))
            if miss := _apply(shapes, given, edit):
                return miss
            edits = {kind: left for kind, left in edits.items() if left}
        return None

    return draw_near_miss().filter(bool)  # type: ignore[return-value]


def _apply(shapes: Shapes, given: dict[str, Any], edit: _ArgumentEdit) -> NearMiss | None:
    """Apply an edit. Return None if the sent value is valid, or the intended one is not."""
    sent, meant, last = deepcopy(given), deepcopy(given), edit.path[-1]
    if edit.meant is not _KEEP:
        _parent(meant, edit.path)[last] = edit.meant
        if not shapes.accepts([shapes.root], meant):
            return None
    parent = _parent(sent, edit.path)
    if edit.name is None:
        parent[last] = edit.sent
        if shapes.accepts([shapes.root], sent):
            return None
    else:
        parent[edit.name] = parent.pop(last, edit.sent)
    return NearMiss(sent, meant, edit.kind, edit.path)


def _parent(whole: Any, path: Path) -> Any:
    for step in path[:-1]:
        whole = whole[step]
    return whole


def _edits(
    shapes: Shapes, options: Sequence[Sequence[Any]], value: Any, path: Path
) -> Iterator[_ArgumentEdit]:
    if path:
        yield from (_ArgumentEdit(kind, path, sent) for kind, sent in _wrong_encodings(value))
    if type(value) is int:
        yield _ArgumentEdit("large_integer", path, str(_LARGE), meant=_LARGE)
    if not isinstance(value, dict | list):
        return
    candidates = [shape for schemas in options for shape in shapes.of(schemas)]
    fits = (
        [shape for shape in candidates if shapes.accepts(shape.parts, value)]
        if candidates[1:]
        else candidates
    )
    if isinstance(value, list):
        for index, each in enumerate(value):
            yield from _edits(shapes, [s.item_schemas(index) for s in fits], each, (*path, index))
        return
    for name, each in value.items():
        yield from _edits(shapes, [s.property_schemas(name) for s in fits], each, (*path, name))
    names = dict.fromkeys(name for shape in fits for name in shape.names)
    yield from (_ArgumentEdit("null_for_absent", (*path, n), None) for n in names if n not in value)
    if (names or not path) and not any(shape.is_open for shape in fits):

        def is_unknown(name: str) -> bool:
            return name not in value and not any(name in shape.names for shape in candidates)

        for name in names:
            if name in value and is_unknown(hyphened := name.replace("_", "-")):
                yield _ArgumentEdit("hyphen_for_underscore", (*path, name), None, name=hyphened)
        name = "unknown_field"
        while not is_unknown(name):
            name += "_"
        yield _ArgumentEdit("unknown_field", (*path, name), 1, name=name)


def _wrong_encodings(value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, bool):
        yield "boolean_as_string", json.dumps(value)
        yield "boolean_as_string", str(value)
    elif isinstance(value, int | float):
        yield "number_as_string", json.dumps(value)
        if isinstance(value, int) and value >= 0:
            yield "leading_zeros", f"00{value}"
    elif isinstance(value, dict | list):
        yield "json_in_string", json.dumps(value)
    elif isinstance(value, str):
        if re.fullmatch(_DATE, value):
            yield "compact_date", value.replace("-", "")
        elif re.fullmatch(f"({_DATE}T)?{_TIME}", value):
            day, mark, time = value.rpartition("T")
            yield "compact_time", day.replace("-", "") + mark + time.replace(":", "")
        if "_" in value:
            yield "hyphen_for_underscore", value.replace("_", "-")


def _allows_near_miss(shapes: Shapes, root: Shape) -> bool:
    """Return whether the schema appears to allow a near miss, without drawing any values."""
    if not root.is_open:
        return True
    patterned = [[s] for each in root.values_of("patternProperties") for s in each.values()]
    if any(
        not shapes.accepts(root.property_schemas(n), None)
        for n in root.names
        if n not in root.required
    ):
        return True
    for schemas in (*map(root.property_schemas, [*root.names, None]), *patterned):
        for shape in shapes.of(schemas):
            samples = shape.choices or [s for k, s in _SAMPLES if k in shape.likely_types]
            for value in samples:
                fits = not isinstance(value, str) or shapes.accepts(schemas, value)
                if fits and any(not shapes.accepts(schemas, s) for _, s in _wrong_encodings(value)):
                    return True
    return False
