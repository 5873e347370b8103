"""Summarises the variables that a user's function can reach, to show whether a call changed any."""

import inspect
import queue
import re
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from chaos.core.late_calls import is_users_file

_MOST_VALUES = 400
_MOST_ITEMS = 16
_SCALARS = (bool, int, float, str)
_CONTAINERS = (dict, list, set, deque, bytearray)
_ID_SOURCE = re.compile(r"(^|[._])(ids?|seq|sequence|next|serial)(_|$)", re.IGNORECASE)


class ReachableMemory:
    """It follows globals, closures, containers and the user's own objects, but no library's."""

    def __init__(self, functions: Iterable[FunctionType]) -> None:
        # Their code is swapped while a run lasts.
        self._code = {function: function.__code__ for function in functions}
        self._packages = {_package(function.__module__) for function in self._code} - {"chaos"}

    def summary(self, objects: Iterable[Any]) -> dict[str, Any]:
        """Return scalars and the sizes of containers by path, the nearest first."""
        found: dict[str, Any] = {}
        names: set[str] = set()
        seen: dict[int, Any] = {}
        waiting: deque[tuple[str, Any]] = deque(("", each) for each in self._code)
        waiting += ((type(each).__name__, each) for each in objects)
        while waiting and len(seen) + len(found) < _MOST_VALUES:
            path, value = waiting.popleft()
            if type(value) in _SCALARS:
                if not _ID_SOURCE.search(path):  # Using up an id is no effect.
                    found[path] = value
            elif value is not None and id(value) not in seen:
                seen[id(value)] = value
                if (size := _size(value)) is not None:
                    found[path] = size
                with suppress(RuntimeError):  # Another thread has changed it.
                    waiting += self._parts(path, value, names)
        return found

    def _parts(self, path: str, value: Any, names: set[str]) -> Iterator[tuple[str, Any]]:
        kind = type(value)
        if kind is FunctionType:
            yield from self._used_by(value, names)
        elif kind is MethodType:
            yield from ((path, value.__func__), (path, value.__self__))
        elif issubclass(kind, dict):
            items = islice(dict.items(value), _MOST_ITEMS)
            yield from ((f"{path}[{k!r}]", v) for k, v in items if type(k) in _SCALARS)
        elif kind in (list, tuple):
            yield from ((f"{path}[{at}]", item) for at, item in enumerate(value[:_MOST_ITEMS]))
        elif kind is ModuleType or issubclass(kind, type):
            if self._is_users(value.__name__ if kind is ModuleType else value.__module__):
                members = vars(value)
                used = sorted(names.intersection(members))
                yield from ((f"{value.__name__}.{name}", members[name]) for name in used)
                yield from (("", base) for base in _bases(value))
        elif kind is SimpleNamespace or self._is_users(kind.__module__):
            yield "", kind
            with suppress(AttributeError):  # It has slots.
                members = object.__getattribute__(value, "__dict__")
                yield from ((f"{path}.{name}", item) for name, item in members.items())

    def _used_by(self, function: FunctionType, names: set[str]) -> Iterator[tuple[str, Any]]:
        code = self._code.get(function, function.__code__)
        if inspect.isfunction(wrapped := vars(function).get("__wrapped__")):
            yield "", wrapped
        if not self._is_users(function.__module__):
            return
        names.update(used := _names_in(code))
        scope = function.__globals__
        yield from ((f"{function.__module__}.{n}", scope[n]) for n in sorted(used) if n in scope)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=False):
            with suppress(ValueError):  # It is not yet assigned.
                yield f"{function.__name__}.{name}", cell.cell_contents

    def _is_users(self, module: str | None) -> bool:
        file = getattr(sys.modules.get(module or ""), "__file__", None)
        return _package(module) in self._packages or bool(file and is_users_file(file))


def _package(module: str | None) -> str:
    return (module or "").partition(".")[0]


def _bases(value: Any) -> tuple[type, ...]:
    return value.__bases__ if isinstance(value, type) else ()


def _names_in(code: CodeType) -> set[str]:
    nested = (_names_in(each) for each in code.co_consts if isinstance(each, CodeType))
    return set(code.co_names).union(*nested)


def _size(value: Any) -> int | None:
    kind, mock = type(value), sys.modules.get("unittest.mock")
    if issubclass(kind, _CONTAINERS):
        return next(each for each in _CONTAINERS if issubclass(kind, each)).__len__(value)
    if issubclass(kind, queue.Queue):
        return int(value.qsize())
    return len(value.mock_calls) if mock and issubclass(kind, mock.NonCallableMock) else None
