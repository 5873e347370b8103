"""Near misses: valid arguments, with one value sent as a model might get it wrong."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from hypothesis import strategies as st

from chaos.lab.schemas.dialect import standard
from chaos.lab.schemas.shapes import Shape, Shapes
from chaos.lab.schemas.values import Values

Path = tuple[str | int, ...]

_ABSENT = object()
_UNKNOWN = "unknown_field"
_LARGE = 2**53 + 1


@dataclass(frozen=True, slots=True)
class Slip:
    """What was `sent`, and the valid arguments that were `meant`. They differ only at `path`."""

    sent: dict[str, Any]
    meant: dict[str, Any]
    kind: str
    path: Path


def slips(schema: Mapping[str, Any]) -> st.SearchStrategy[Slip]:
    """Every near miss that the schema leaves room for. It is empty if there is none."""
    shapes = Shapes(standard(schema))
    valid = Values(shapes).arguments()

    @st.composite
    def slipped(draw: st.DrawFn) -> Slip:
        found = list(_slips(shapes, draw(valid)))
        kinds = list(dict.fromkeys(slip.kind for slip in found))
        kind = draw(st.sampled_from(kinds) if kinds else st.nothing())
        return draw(st.sampled_from([slip for slip in found if slip.kind == kind]))

    return slipped()


def _slips(shapes: Shapes, meant: dict[str, Any]) -> Iterator[Slip]:
    root = [shapes.root]
    for path, value, fits in _places(shapes, root, meant, ()):
        for kind, wrong in _spellings(value, fits) if path else ():
            if not shapes.accepts(root, sent := _with(meant, path, wrong)):
                yield Slip(sent, meant, kind, path)
        if isinstance(value, dict):
            names = dict.fromkeys(name for shape in fits for name in shape.names)
            for name in names:
                at = (*path, name)
                if name not in value and not shapes.accepts(root, sent := _with(meant, at, None)):
                    yield Slip(sent, meant, "null_for_absent", at)
            if not path and not any(shape.describes_extras for shape in fits):
                yield Slip(_with(meant, (_UNKNOWN,), 1), meant, "unknown_field", (_UNKNOWN,))


def _places(
    shapes: Shapes, schemas: Sequence[Any], value: Any, path: Path
) -> Iterator[tuple[Path, Any, list[Shape]]]:
    fits = shapes.fitting(schemas, value)
    yield path, value, fits
    if fits and isinstance(value, dict):
        for name, each in value.items():
            yield from _places(shapes, fits[0].of_property(name), each, (*path, name))
    elif fits and isinstance(value, list):
        for index, each in enumerate(value):
            yield from _places(shapes, fits[0].of_item(index), each, (*path, index))


def _spellings(value: Any, fits: list[Shape]) -> Iterator[tuple[str, Any]]:
    if isinstance(value, bool):
        yield "boolean_as_string", json.dumps(value)
    elif isinstance(value, int | float):
        yield "number_as_string", json.dumps(value)
    elif isinstance(value, dict | list):
        yield "json_in_string", json.dumps(value)
    elif isinstance(value, str) and re.fullmatch(r"\d{4}-\d\d-\d\d", value):
        yield "compact_date", value.replace("-", "")


def _with(whole: Any, path: Path, value: Any) -> Any:
    copy = inner = deepcopy(whole)
    for step in path[:-1]:
        inner = inner[step]
    inner[path[-1]] = value
    return copy
