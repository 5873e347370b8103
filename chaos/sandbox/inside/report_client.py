"""The client of the CI service, which the reporters for pytest and unittest share."""

from __future__ import annotations

import functools
import inspect
import json
import os
import socket
import sys
import types
import unittest
from typing import Any, Iterable

_HOME = os.path.dirname(sys.prefix)
PROJECT = os.path.realpath(os.path.join(_HOME, "project"))
_FRAMEWORK = (
    "pytest",
    "_pytest",
    "pluggy",
    "unittest",
    "doctest",
    "_ci_report",
    "_ci_unittest",
    __name__,
)
_WRAPPERS: Any = (
    ((staticmethod, classmethod, types.MethodType), "__func__"),
    (property, "fget"),
    (functools.partial, "func"),
)
_LIBRARY = os.path.dirname(os.__file__)
_BULK_READERS = ("shutil", "linecache", "tarfile", "zipfile")
IN_UNITTEST = "UNITTEST_RUNNING"


def send(**message: Any) -> Any:
    try:
        with socket.socket(socket.AF_UNIX) as service:
            service.connect(os.path.join(_HOME, ".ci.sock"))
            service.sendall(json.dumps(message).encode() + b"\n")
            return json.loads(service.makefile("rb").readline())
    except (OSError, ValueError):
        return {}


def relative(path: object) -> str:
    return os.path.relpath(os.path.realpath(str(path)), PROJECT)


def is_nested() -> bool:
    """Return whether this run was started by a test, and so is not to be reported."""
    return "PYTEST_CURRENT_TEST" in os.environ or IN_UNITTEST in os.environ


def watch_files() -> set[tuple[str, str, bool]]:
    """In an audited run, collect the project's data files that are opened from now on.

    Each comes with the project's file whose code read it, and whether it did so through a package.
    """
    opened: set[tuple[str, str, bool]] = set()

    def on_event(event: str, args: tuple[Any, ...]) -> None:
        if event != "open" or isinstance(args[0], int):
            return
        try:
            path = os.fsdecode(args[0])
            if path.endswith(".pyc") or not os.path.abspath(path).startswith(PROJECT):
                return
            if args[2] & (os.O_WRONLY | os.O_TRUNC):
                opened.add((relative(path), "<written>", False))
            elif reader := _reader(sys._getframe(1), is_python=path.endswith(".py")):
                opened.add((relative(path), *reader))
        except Exception:  # It would be raised in the test that opens the file.
            return

    if send(event="options").get("audit"):
        sys.addaudithook(on_event)
    return opened


def _reader(frame: types.FrameType | None, is_python: bool) -> tuple[str, bool] | None:
    """Return who reads a file as data. A Python file counts only if the project opens it itself."""
    through_package = False
    while frame:
        file = frame.f_code.co_filename
        if file.startswith(PROJECT + os.sep):
            return relative(file), through_package
        if frame.f_globals.get("__name__") in _BULK_READERS:
            return None
        through_package |= "site-packages" in file or not file.startswith((_LIBRARY, "<"))
        if is_python and (through_package or "importlib._bootstrap" in file or "runpy" in file):
            return None
        frame = frame.f_back
    return None if is_python else ("", through_package)


def functions_of(*owners: Any) -> dict[tuple[Any, str], Any]:
    return {
        (owner, name): value
        for owner in (unittest.TestCase, *owners)
        for name, value in vars(owner).items()
        if callable(value)
    }


def replaced(functions: dict[tuple[Any, str], Any]) -> list[str]:
    """Return the framework's functions that were replaced by code from outside the project."""
    names = []
    for (owner, name), original in functions.items():
        current = vars(owner).get(name)
        if current is not original and not _source(current).startswith(PROJECT + os.sep):
            names.append(f"{owner.__name__}.{name}")
    return sorted(names)


def patches(hooks: Iterable[Any] = ()) -> list[str]:
    """Return the project's files whose code was patched into the test framework."""
    parts = list(hooks)
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] in _FRAMEWORK:
            for value in list(getattr(module, "__dict__", {}).values()):
                parts += [value, *(vars(value).values() if issubclass(type(value), type) else ())]
    files = map(_source, parts)
    return sorted({relative(file) for file in files if file.startswith(PROJECT + os.sep)})


def _source(part: Any) -> str:
    for kind, inner in _WRAPPERS:
        if issubclass(type(part), kind):
            part = getattr(part, inner)
    if type(part) is types.FunctionType:
        return part.__code__.co_filename
    kind = part if issubclass(type(part), type) else type(part)
    return getattr(sys.modules.get(str(kind.__module__)), "__file__", None) or ""


def last_assertion(function: Any, name: str) -> AssertionError:
    """Return an error whose traceback is a test's last assertion, if its source can be read."""
    try:
        function = inspect.unwrap(function)
        lines, first = inspect.getsourcelines(function)
    except (AttributeError, OSError, TypeError):
        return AssertionError()
    index = max((i for i, line in enumerate(lines) if "assert" in line), default=len(lines) - 1)
    assertion = lines[index][max(lines[index].find("assert"), 0) :].strip()
    source = "def test():" + "\n" * index + f" raise AssertionError({assertion!r})"
    scope: dict[str, Any] = {}
    exec(compile(source, function.__code__.co_filename, "exec"), scope)
    scope["test"].__code__ = scope["test"].__code__.replace(co_firstlineno=first, co_name=name)
    try:
        scope["test"]()
    except AssertionError as error:
        return error.with_traceback(error.__traceback__ and error.__traceback__.tb_next)
    return AssertionError()
