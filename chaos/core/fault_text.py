"""A fault as text: Python source, and JSON."""

import dataclasses
import enum
import json
import sys
from collections.abc import Iterator
from typing import Any, TypeVar

from chaos.core import checks

T = TypeVar("T")

FORMAT = 1
_EXCEPTION = "$exception"


def literal(value: Any) -> str:
    """Like `repr`, with double quotes and with classes by name."""
    if isinstance(value, str):
        text = repr(str(value))
        return f'"{text[1:-1]}"' if '"' not in value and text[0] == "'" else text
    if isinstance(value, type):
        return value.__name__ if value.__module__ == "builtins" else f'"{_dotted(value)}"'
    if type(value) is dict:
        return "{" + ", ".join(f"{literal(k)}: {literal(v)}" for k, v in value.items()) + "}"
    if type(value) is list:
        return "[" + ", ".join(map(literal, value)) + "]"
    return repr(value)


def source(fault: Any) -> str:
    positional: list[str] = []
    named: list[str] = []
    in_order = True
    for field in dataclasses.fields(fault):
        if not field.init:
            continue
        value = getattr(fault, field.name)
        usual = _is_default(field, value)
        if not field.kw_only and in_order and (not usual or field.name == "tool"):
            positional.append(literal(value))
            continue
        in_order = in_order and bool(field.kw_only)
        if not usual:
            named.append(f"{field.name}={literal(value)}")
    return f"{type(fault).__name__}({', '.join(positional + named)})"


def dump(fault: Any) -> str:
    def encode(value: Any) -> Any:
        if isinstance(value, enum.Enum):
            return value.value
        if isinstance(value, type):
            return {_EXCEPTION: _dotted(value)}
        if isinstance(value, BaseException):
            return {_EXCEPTION: _dotted(type(value)), "args": value.args}
        raise TypeError(f"{fault!r} cannot be stored, as {value!r} is not JSON data.")

    fields = [field.name for field in dataclasses.fields(fault) if field.init]
    settings = {name: getattr(fault, name) for name in fields}
    stored = {"format": FORMAT, "fault": type(fault).__name__, "settings": settings}
    return json.dumps(stored, default=encode, allow_nan=False)


def load(base: type[T], text: str, always: enum.Enum) -> T:
    from importlib.metadata import entry_points

    stored = json.loads(text, object_hook=_decode)
    if not isinstance(stored, dict) or not {"format", "fault", "settings"} <= set(stored):
        raise ValueError("This is not a stored fault: it needs format, fault and settings.")
    if stored["format"] != FORMAT:
        raise ValueError(f"This fault is in format {stored['format']!r}. Upgrade pytest-chaos.")
    for catalogue in entry_points(group="chaos.faults"):
        catalogue.load()
    kinds = {kind.__name__: kind for kind in _family(base)}
    checks.one_of("The stored fault", stored["fault"], kinds)
    settings = dict(stored["settings"])
    if settings.get("times") == always.value:
        settings["times"] = always
    return kinds[stored["fault"]](**settings)


def _decode(stored: dict[str, Any]) -> Any:
    if _EXCEPTION not in stored:
        return stored
    path = stored[_EXCEPTION]
    module, _, name = path.rpartition(".")
    kind = vars(sys.modules[module]).get(name) if module in sys.modules else None
    if not (isinstance(kind, type) and issubclass(kind, BaseException)):
        raise ValueError(f"{path} is not an exception that has been imported. Import it first.")
    return kind(*stored["args"]) if "args" in stored else kind


def _family(base: type[T]) -> Iterator[type[T]]:
    yield base
    for kind in base.__subclasses__():
        yield from _family(kind)


def _dotted(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def _is_default(field: dataclasses.Field[Any], value: Any) -> bool:
    if field.default_factory is not dataclasses.MISSING:
        return bool(value == field.default_factory())
    return field.default is not dataclasses.MISSING and bool(value == field.default)
