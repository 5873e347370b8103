"""Writes a fault as Python source or JSON, and loads it from JSON."""

import dataclasses
import enum
import inspect
import json
from collections.abc import Iterator
from typing import Any, TypeVar

from chaos.core import exception_serialization, validation
from chaos.core.documents import json_documents, parse_json
from chaos.core.exception_serialization import dotted
from chaos.core.fault_entry_points import load_catalogues

T = TypeVar("T")

FORMAT = 2


def literal(value: Any) -> str:
    """Like `repr`, with double quotes and with classes by name."""
    if isinstance(value, str):
        text = repr(str(value))
        return f'"{text[1:-1]}"' if '"' not in value and text[0] == "'" else text
    if isinstance(value, type):
        return value.__name__ if value.__module__ == "builtins" else f'"{dotted(value)}"'
    if inspect.isfunction(value):  # Its repr holds an address, which differs between runs.
        return value.__name__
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
        is_default = _is_default(field, value)
        if not field.kw_only and in_order and (not is_default or field.name == "tool"):
            positional.append(literal(value))
            continue
        in_order = in_order and bool(field.kw_only)
        if not is_default:
            named.append(f"{field.name}={literal(value)}")
    return f"{type(fault).__name__}({', '.join(positional + named)})"


def dump(fault: Any) -> str:
    def encode(value: Any) -> Any:
        if isinstance(value, enum.Enum):
            return value.value
        if isinstance(value, type):
            return {exception_serialization.KEY: dotted(value)}
        if isinstance(value, BaseException):
            return exception_serialization.encode(value)
        raise TypeError(f"{fault!r} cannot be stored, as {value!r} is not JSON data.")

    fields = [field.name for field in dataclasses.fields(fault) if field.init]
    settings = {name: getattr(fault, name) for name in fields}
    stored = {"format": FORMAT, "fault": type(fault).__name__, "settings": settings}
    text = json.dumps(stored, default=encode, allow_nan=False)
    parse_json(text)  # What is stored must be readable.
    return text


def load(base: type[T], text: str, always: enum.Enum) -> T:
    if not isinstance(text, str):
        raise TypeError(f"from_json needs the text that to_json gave, not {text!r:.60}.")
    document, *more = json_documents("The stored fault", text)
    stored = None if more else document.value
    if not (
        isinstance(stored, dict)
        and {"format", "fault"} <= set(stored)
        and isinstance(stored.get("settings"), dict)
    ):
        raise ValueError("This is not a stored fault: it needs format, fault and settings.")
    if stored["format"] not in range(1, FORMAT + 1):
        raise ValueError(f"This fault is in format {stored['format']!r}. Upgrade pytest-chaos.")
    _, errors = load_catalogues(base)
    # A user's fault may have the name of one in the catalogue. Their settings tell them apart.
    given = {*stored["settings"]}
    fitting_last = sorted(
        _subclasses(base), key=lambda kind: (_settings(kind) == given, _settings(kind) >= given)
    )
    kinds = {kind.__name__: kind for kind in fitting_last}
    name = str(stored["fault"])
    if name not in kinds:
        hints = " ".join([validation.nearest(name, kinds), *errors])
        raise ValueError(f"The stored fault cannot be {name!r:.80}. {hints}")
    try:
        settings = {key: _decode(value) for key, value in stored["settings"].items()}
        if settings.get("times") == always.value:
            settings["times"] = always
        return kinds[name](**settings)
    except TypeError as error:
        raise ValueError(f"The settings of the stored {name} do not fit: {error}") from None


def _decode(stored: Any) -> Any:
    if isinstance(stored, list):
        return [_decode(item) for item in stored]
    if not isinstance(stored, dict):
        return stored
    stored = {key: _decode(value) for key, value in stored.items()}
    is_exception = exception_serialization.KEY in stored
    return exception_serialization.decode(stored) if is_exception else stored


def _subclasses(base: type[T]) -> Iterator[type[T]]:
    yield base
    for kind in base.__subclasses__():
        yield from _subclasses(kind)


def _settings(kind: Any) -> set[str]:
    return {field.name for field in dataclasses.fields(kind) if field.init}


def _is_default(field: dataclasses.Field[Any], value: Any) -> bool:
    if field.default_factory is not dataclasses.MISSING:
        return bool(value == field.default_factory())
    return field.default is not dataclasses.MISSING and bool(value == field.default)
