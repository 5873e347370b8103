"""Intercepting a function wherever it is referred to.

Patching a module's attribute misses `from tools import charge`, and any decorator that has already
captured the function. Swapping the function's code reaches them all.
"""

import dataclasses
import functools
import gc
import inspect
import pkgutil
import re
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from enum import Enum
from types import CodeType, FunctionType, ModuleType
from typing import Any

from chaos.adapters.external_world import function_method
from chaos.core.calls import CallTarget, ToolRequest, ToolResponse
from chaos.core.values import canonical
from chaos.transports.python import asend, request_for, send, unwrap
from chaos.transports.thread_attribution import caller, following_threads

_PLACEHOLDER = "the dispatcher"
_MAX_DEPTH = 30
_copies: weakref.WeakSet[FunctionType] = weakref.WeakSet()


class FunctionInterceptor:
    def __init__(self, dotted: str, name: str | None) -> None:
        outer, function = _find(dotted)
        self._function = function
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
        _copies.add(self.original)
        self.decorated = (
            outer if type(outer) is FunctionType and outer is not function else self.original
        )
        """The function with its decorators. `env.tools` calls this."""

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
        if (trial := self._trial()) is None:
            return self.original(*args, **kwargs)
        replies: list[Any] = []
        return _reply(send(trial, lambda: self._request(trial, args, kwargs, replies)), replies)

    async def acall(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if (trial := self._trial()) is None:
            return await self.original(*args, **kwargs)
        replies: list[Any] = []
        response = await asend(trial, lambda: self._request(trial, args, kwargs, replies))
        return _reply(response, replies)

    def _request(
        self, trial: CallTarget, args: tuple[Any, ...], kwargs: dict[str, Any], replies: list[Any]
    ) -> ToolRequest:
        """Build the tool request. Arguments that no fault changed are passed on by identity.

        Each object that the function returns is added to `replies`.
        """
        tool = trial.tools.get(self.name)
        sent = request_for(self.name, tool, args, kwargs)
        recorded = {name: _recordable(value) for name, value in sent.args.items()}
        if tool is None or tool.renamed or sent.refusal:
            return replace(sent, args=recorded)
        as_sent = {name: canonical(value) for name, value in recorded.items()}

        def call_original(given: dict[str, Any]) -> Any:
            untouched = (name for name in given if canonical(given[name]) == as_sent.get(name))
            return self.original(**given | {name: sent.args[name] for name in untouched})

        def call(**given: Any) -> Any:
            replies.append(reply := call_original(given))
            return reply

        async def acall(**given: Any) -> Any:
            replies.append(reply := await call_original(given))
            return reply

        body = acall if inspect.iscoroutinefunction(self.original) else call
        function = function_method(self.name, body, tool.signature, tool.description)
        direct = replace(tool, function=function, validates=False)
        vars(direct)["parameters"] = tool.parameters  # Reuse it, as it is slow to build.
        return ToolRequest(self.name, recorded, ad_hoc=direct)

    def _trial(self) -> CallTarget | None:
        """Return the calling agent's trial, or None if a goal, a hook or a tool is calling."""
        sender = caller()
        return None if sender.in_harness else sender.trial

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


def _reply(response: ToolResponse, replies: list[Any]) -> Any:
    """Return the very object that the function returned, unless a fault or a guard stepped in."""
    value = unwrap(response)
    if not replies or inspect.isawaitable(replies[0]):
        return value
    if isinstance(replies[0], Iterator) and isinstance(value, list):
        return (item for item in value)  # Recording the reply has used the iterator up.
    return replies[0] if response.untouched else value


def _recordable(value: Any) -> Any:
    """Record an object such as a connection by its type's name, as it may hold secrets."""
    return value if _is_data(value, 0) else f"<{type(value).__name__}>"


def _is_data(value: Any, depth: int) -> bool:
    kind = type(value)
    if isinstance(value, Enum) or kind.__module__ in ("datetime", "decimal", "uuid", "pathlib"):
        return True
    if value is None or isinstance(value, str | bytes | int | float):
        return True
    if isinstance(value, dict | list | tuple | set):
        members = value.values() if isinstance(value, dict) else value
    elif dataclasses.is_dataclass(value) and not re.search("Context|Runtime", kind.__name__):
        members = [getattr(value, field.name) for field in dataclasses.fields(value)]
    elif hasattr(kind, "model_fields"):
        members = vars(value).values()
    else:
        return False
    return depth < _MAX_DEPTH and all(_is_data(member, depth + 1) for member in members)


def _find(dotted: str) -> tuple[Any, FunctionType]:
    """Return the object with this dotted name, and the function beneath its decorators."""
    owner_name, _, name = dotted.replace(":", ".").rpartition(".")
    try:
        owner = pkgutil.resolve_name(owner_name)
        outer = getattr(owner, name)
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(f"{dotted!r} cannot be imported: {error}") from None
    found = inspect.unwrap(outer) if callable(outer) else outer
    if isinstance(owner, ModuleType) and not _is_defined_as(found, getattr(found, "__name__", "")):
        # A framework's tool object keeps the function somewhere of its own choosing.
        functions = (each for each in gc.get_objects() if _is_defined_as(each, name))
        candidates = [
            each for each in functions if each.__globals__ is vars(owner) and each not in _copies
        ]
        found = candidates[0] if len(candidates) == 1 else found
    if not (isinstance(owner, ModuleType) and type(found) is FunctionType) or _yields(found):
        raise TypeError(
            f"{dotted} cannot be intercepted in place, as it is not a plain Python function of a "
            "module. Pass the callable itself, and give the agent env.tools."
        )
    return outer, found


def _is_defined_as(function: Any, name: str) -> bool:
    return type(function) is FunctionType and function.__code__.co_qualname == name


def _yields(function: Any) -> bool:
    return inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)
