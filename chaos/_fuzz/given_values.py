"""The `values=` option: checks the user's values, and assigns them to the tools' arguments."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from chaos._fuzz.result import short
from chaos.core import validation
from chaos.core.documents import parse_json
from chaos.core.tool import Tool
from chaos.core.values import plain


@dataclass(frozen=True)
class CommandLineValue:
    """The text of a `--value`. It is read as JSON where the argument's schema accepts that."""

    text: str


def check_values(given: Any) -> dict[str, list[Any]]:
    if not isinstance(given, Mapping) or not all(isinstance(name, str) for name in given):
        raise TypeError(f'values must be a dict such as {{"path": ["a.txt"]}}, not {short(given)}.')
    for name, values in given.items():
        if not isinstance(values, list | tuple | range) or not values:
            raise TypeError(
                f"values[{name!r}] must be a list of one or more values, not {short(values)}. "
                'To give them for one tool only, name it "tool.argument".'
            )
    return {name: list(values) for name, values in given.items()}


def assign_values(
    given: Mapping[str, list[Any]], tools: Mapping[str, Tool]
) -> dict[str, dict[str, list[Any]]]:
    """Return the values by tool and argument. "tool.argument" overrides a bare "argument"."""
    places: dict[str, list[tuple[str, str]]] = {}
    for tool in tools.values() if given else ():
        for argument in tool.schema.get("properties") or ():
            for name in (argument, f"{tool.name}.{argument}"):
                places.setdefault(name, []).append((tool.name, argument))
    assigned: dict[str, dict[str, list[Any]]] = {}
    for name in sorted(given, key=len):
        validation.one_of("A name in values (--value)", name, places)
        fitting: dict[tuple[str, str], list[Any]] = {}
        for value in given[name]:
            fits = {
                place: found[0]
                for place in places[name]
                if (found := list(_valid_readings(value, tools[place[0]], place[1])))
            }
            if not fits:
                owner, argument = places[name][0]
                raise ValueError(
                    f"{short(value.text if isinstance(value, CommandLineValue) else value)} is "
                    f"not a valid {name}. Its schema in {owner} is "
                    f"{short(tools[owner].schema['properties'][argument], 200)}."
                )
            for place, reading in fits.items():
                fitting.setdefault(place, []).append(reading)
        for (owner, argument), values in fitting.items():
            assigned.setdefault(owner, {})[argument] = values
    return assigned


def _valid_readings(value: Any, tool: Tool, argument: str) -> Iterator[Any]:
    """Yield the forms of `value` that the argument accepts. One item may stand for a list."""
    # These load jsonschema, which `import chaos` must not.
    from chaos.schemas.normalization import normalize
    from chaos.schemas.schema_expansion import Shapes

    readings = [value.text if isinstance(value, CommandLineValue) else plain(value)]
    if isinstance(value, CommandLineValue):
        with suppress(ValueError):
            readings.insert(0, parse_json(value.text))
    shapes = Shapes(normalize(tool.schema))
    schemas = [shape.property_schemas(argument) for shape in shapes.of([shapes.root])]
    for reading in (*readings, *([each] for each in readings)):
        if any(shapes.accepts(each, reading) for each in schemas):
            yield reading
