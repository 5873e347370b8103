"""Intercepting a function wherever it is referred to.

Patching a module's attribute misses `from tools import charge`, and any decorator that has already
captured the function. Swapping the function's code reaches them all.
"""

import functools
import gc
import inspect
import pkgutil
from collections.abc import Iterator
from contextlib import contextmanager
from types import CodeType, FunctionType, ModuleType
from typing import Any

from chaos.core.stage import Path
from chaos.doors.attribution import caller, following_threads
from chaos.doors.python import request_for, unwrap

_PLACEHOLDER = "the dispatcher"


class InPlace:
    def __init__(self, dotted: str, name: str | None) -> None:
        self._function = function = _find(dotted)
        self.name = name or function.__name__
        self.original = FunctionType(
            function.__code__,
            function.__globals__,
            None,
            function.__defaults__,
            function.__closure__,
        )
        self.original.__kwdefaults__ = function.__kwdefaults__
        for attribute in functools.WRAPPER_ASSIGNMENTS:
            setattr(self.original, attribute, getattr(function, attribute))

    @contextmanager
    def intercepting(self) -> Iterator[None]:
        function: Any = self._function
        code, attributes = function.__code__, dict(vars(function))
        function.__signature__ = inspect.signature(function)
        function.__code__ = self._trampoline(code)
        try:
            with following_threads:
                yield
        finally:
            function.__code__ = code
            if "__signature__" not in attributes:
                del function.__signature__

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if (path := self._trial()) is None:
            return self.original(*args, **kwargs)
        return unwrap(path.send(request_for(self.name, path.tools.get(self.name), args, kwargs)))

    async def acall(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if (path := self._trial()) is None:
            return await self.original(*args, **kwargs)
        request = request_for(self.name, path.tools.get(self.name), args, kwargs)
        return unwrap(await path.asend(request))

    def _trial(self) -> Path | None:
        """None for a call that is not the agent's own: a goal's, or one tool's of another."""
        who = caller()
        return None if who.in_harness else who.path

    def _trampoline(self, code: CodeType) -> CodeType:
        free = ", ".join(code.co_freevars)  # New code must close over as many names as the old.
        awaited = inspect.iscoroutinefunction(self.original)
        call = "await _dispatcher.acall" if awaited else "_dispatcher.call"
        source = (
            f"def outer({free}):\n"
            f"    {'async ' * awaited}def trampoline(*_args, **_kwargs):\n"
            f"        lambda: ({free})\n"
            f"        _dispatcher = {_PLACEHOLDER!r}\n"
            f"        return {call}(_args, _kwargs)\n"
            "    return trampoline"
        )
        scope: dict[str, Any] = {}
        exec(source, scope)
        made: CodeType = scope["outer"](*code.co_freevars).__code__
        return made.replace(
            co_consts=tuple(self if each == _PLACEHOLDER else each for each in made.co_consts),
            co_name=code.co_name,
            co_filename=code.co_filename,
            co_firstlineno=code.co_firstlineno,
        )


def _find(dotted: str) -> FunctionType:
    """The function that was written under this name, beneath any decorators."""
    owner_name, _, name = dotted.replace(":", ".").rpartition(".")
    try:
        owner = pkgutil.resolve_name(owner_name)
        found = getattr(owner, name)
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(f"{dotted!r} cannot be imported: {error}") from None
    found = inspect.unwrap(found) if callable(found) else found
    if isinstance(owner, ModuleType) and not _is_written_as(found, getattr(found, "__name__", "")):
        # A framework's tool object keeps the function somewhere of its own choosing.
        functions = (each for each in gc.get_objects() if _is_written_as(each, name))
        candidates = [each for each in functions if each.__globals__ is vars(owner)]
        found = candidates[0] if len(candidates) == 1 else found
    if not (isinstance(owner, ModuleType) and type(found) is FunctionType) or _yields(found):
        raise TypeError(
            f"{dotted} cannot be intercepted in place, as it is not a plain Python function of a "
            "module. Pass the callable itself, and give the agent env.tools."
        )
    return found


def _is_written_as(function: Any, name: str) -> bool:
    return type(function) is FunctionType and function.__code__.co_qualname == name


def _yields(function: Any) -> bool:
    return inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)
