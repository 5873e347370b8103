"""Telling a function's arguments from the objects that it is only handed, such as a session.

Those objects are passed through. A model does not send them, and they may hold secrets.
"""

import dataclasses
import inspect
import numbers
import re
import types
import typing
from collections import abc, deque
from contextlib import suppress
from enum import Enum
from functools import reduce
from operator import or_
from typing import Annotated, Any

from chaos.core.frozen_time import real_class

_MAX_DEPTH = 30
_SCALARS = (str, bytes, bytearray, numbers.Number, Enum, range, type(None))
_CONTAINERS = (dict, list, tuple, set, frozenset, deque, types.MappingProxyType)
_VALUE_PACKAGES = {"datetime", "uuid", "pathlib", "ipaddress", "zoneinfo", "pydantic_core"}
_ABSTRACT_PACKAGES = {"typing", "typing_extensions", "collections", "os"}

# Those that would pass for data, by top-level package and the name of a base class.
_FRAMEWORK_CLASSES = {
    ("agents", "RunContextWrapper"),
    ("fastmcp", "Context"),
    ("google", "ReadonlyContext"),
    ("langchain_core", "InjectedToolArg"),
    ("langchain_core", "RunnableConfig"),
    ("langchain_core", "_DirectlyInjectedToolArg"),
    ("langgraph", "Runtime"),
    ("mcp", "Context"),
    ("pydantic_ai", "RunContext"),
    ("strands", "ToolContext"),
}
_FRAMEWORK_ANNOTATION = re.compile(
    r"\b(RunContext(Wrapper)?|ToolContext|ToolRuntime|RunnableConfig|Injected[A-Z]\w*)\b"
)
_INJECTED_BY_NAME = ("tool_context", "run_manager")


def is_context_parameter(parameter: inspect.Parameter, hint: Any) -> bool:
    """Whether a parameter never takes data. `hint` is its annotation, if that could be resolved."""
    if hint is Any or parameter.annotation is parameter.empty:
        return parameter.name in _INJECTED_BY_NAME
    if hint is not parameter.empty:
        return not _may_be_data(hint, ())
    return _FRAMEWORK_ANNOTATION.search(str(parameter.annotation)) is not None


def data_part(hint: Any) -> Any:
    """Return an annotation without the members of a union that are not data."""
    kept = [member for member in _members(hint) if _may_be_data(member, ())]
    if len(kept) == len(_members(hint)):
        return hint
    return reduce(
        or_, [*kept, type(None)] if type(None) in typing.get_args(hint) else kept or [Any]
    )


def object_class(hint: Any) -> type | None:
    """Return the class by which an object for a context parameter can be recognized."""
    kind = _members(hint)[0]
    kind = typing.get_origin(kind) or kind
    unfit = kind in (Annotated, Any, inspect.Parameter.empty) or not isinstance(kind, type)
    return None if unfit or issubclass(kind, _CONTAINERS) else kind


def is_data(value: Any, depth: int = 0) -> bool:
    kind = type(value)
    if _is_value_class(kind):
        return True
    if issubclass(kind, _CONTAINERS):
        members = value.values() if isinstance(value, abc.Mapping) else value
    elif _is_live_class(kind):
        return False
    elif dataclasses.is_dataclass(kind) and not re.search("Context|Runtime", kind.__name__):
        members = [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    elif hasattr(kind, "model_fields"):
        members = vars(value).values()
    else:
        return False
    return depth < _MAX_DEPTH and all(is_data(member, depth + 1) for member in members)


def _is_value_class(kind: type) -> bool:
    if issubclass(kind, _SCALARS) or any(_package(b) in _VALUE_PACKAGES for b in kind.__mro__):
        return True
    has_fields = hasattr(kind, "model_fields") or dataclasses.is_dataclass(kind)
    return hasattr(kind, "__get_pydantic_core_schema__") and not has_fields


def _is_live_class(kind: type) -> bool:
    """Whether a class is a framework's context or a database's row, though it may have fields."""
    return hasattr(kind, "_sa_class_manager") or any(
        (_package(base), base.__name__) in _FRAMEWORK_CLASSES for base in kind.__mro__
    )


def _package(kind: type) -> str:
    return str(kind.__module__).partition(".")[0]


def _members(hint: Any) -> list[Any]:
    if typing.get_origin(hint) not in (typing.Union, types.UnionType):
        return [hint]
    return [member for member in typing.get_args(hint) if member is not type(None)]


def _may_be_data(hint: Any, above: tuple[type, ...]) -> bool:
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if origin is Annotated:
        marks = (mark if isinstance(mark, type) else type(mark) for mark in parts[1:])
        return not any(map(_is_live_class, marks)) and _may_be_data(parts[0], above)
    if origin in (typing.Union, types.UnionType):
        return any(_may_be_data(member, above) for member in _members(hint))
    kind = real_class(origin or hint)
    if kind is abc.Callable:
        return False
    if not isinstance(kind, type) or kind is object or kind in above:
        return True
    if _is_live_class(kind):
        return False
    if _is_value_class(kind):
        return True
    if hasattr(kind, "model_fields"):
        parts = tuple(field.annotation for field in kind.model_fields.values())
    elif dataclasses.is_dataclass(kind):
        with suppress(Exception):
            parts = tuple(typing.get_type_hints(kind)[f.name] for f in dataclasses.fields(kind))
    elif not (issubclass(kind, _CONTAINERS) or _package(kind) in _ABSTRACT_PACKAGES):
        return False
    return all(_may_be_data(part, (*above, kind)) for part in parts)
