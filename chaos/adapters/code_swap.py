"""Diverting the calls of a function wherever it is referred to.

Patching a module's attribute misses `from tools import charge`, and any decorator that has already
captured the function. Swapping the function's code reaches them all.
"""

import dis
import functools
import inspect
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import CodeType, FunctionType
from typing import Any

Handler = Callable[[FunctionType, tuple[Any, ...], dict[str, Any]], Any]
"""Takes the unswapped function and a call's values. It returns `DECLINED`, or the call's result,
which is awaited if the function is async."""

DECLINED: Any = object()
_PLACEHOLDER = "the dispatcher"
_lock = threading.Lock()
_swaps: dict[FunctionType, "_Diversion"] = {}
copies: weakref.WeakSet[FunctionType] = weakref.WeakSet()
"""The copies that hold swapped functions' own code."""


@contextmanager
def diverting(function: FunctionType, handler: Handler, rank: int) -> Iterator[None]:
    """Offer each call of a function to `handler`, before any of its handlers of a lower rank."""
    entry = (rank, handler)
    with _lock:
        swap = _swaps[function] = _swaps.get(function) or _Diversion(function)
        swap.handlers = sorted([*swap.handlers, entry], key=lambda each: -each[0])
    try:
        yield
    finally:
        with _lock:
            swap.handlers = [each for each in swap.handlers if each is not entry]
            if not swap.handlers:
                _swaps.pop(function).undo()


def is_awaited_at_once() -> bool:
    """Whether the call that a handler has been offered is written as `await function(...)`.

    Otherwise only running a sync function shows that it returns a coroutine, and by then the
    caller's event loop is blocked.
    """
    trampoline = sys._getframe(3)  # Below it are `dispatch` and the handler.
    if (frame := trampoline.f_back) is None or not frame.f_code.co_flags & inspect.CO_COROUTINE:
        return False
    return frame.f_lasti in _before_awaits(frame.f_code)


@functools.lru_cache(maxsize=256)
def _before_awaits(code: CodeType) -> frozenset[int]:
    """Return the offsets within each call instruction whose result is awaited."""
    steps = list(dis.get_instructions(code))
    return frozenset(
        offset
        for before, call, then in zip(steps, steps[1:], steps[2:], strict=False)
        if call.opname.startswith("CALL") and then.opname == "GET_AWAITABLE"
        # In `await other(*map(function, items))`, that instruction calls the function too.
        if call.opname != "CALL_FUNCTION_EX" or before.opname == "DICT_MERGE"
        for offset in range(call.offset, then.offset)
    )


class _Diversion:
    def __init__(self, function: Any) -> None:
        self.handlers: list[tuple[int, Handler]] = []
        self._function = function
        self._original = original = FunctionType(
            function.__code__,
            function.__globals__,
            None,
            function.__defaults__,
            function.__closure__,
        )
        original.__kwdefaults__ = function.__kwdefaults__
        for attribute in functools.WRAPPER_ASSIGNMENTS:
            setattr(original, attribute, getattr(function, attribute))
        copies.add(original)
        self._had_signature = "__signature__" in vars(function)
        function.__signature__ = inspect.signature(function)
        function.__code__ = self._trampoline(function.__code__)

    def undo(self) -> None:
        self._function.__code__ = self._original.__code__
        if not self._had_signature:
            del self._function.__signature__

    def dispatch(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        for _, handler in self.handlers:
            if (result := handler(self._original, args, kwargs)) is not DECLINED:
                return result
        return self._original(*args, **kwargs)

    def _trampoline(self, code: CodeType) -> CodeType:
        free = ", ".join(code.co_freevars)  # New code must close over as many names as the old.
        awaited = bool(code.co_flags & inspect.CO_COROUTINE)
        source = (
            f"def outer({free}):\n"
            # It is one line, so that a traceback shows the `def` and no statement that never ran.
            f"    {'async ' * awaited}def trampoline(*_chaos_args, **_chaos_kwargs): "
            f"lambda: ({free}); _chaos_swap = {_PLACEHOLDER!r}; "
            f"return {'await ' * awaited}_chaos_swap.dispatch(_chaos_args, _chaos_kwargs)\n"
            "    return trampoline"
        )
        scope: dict[str, Any] = {}
        exec(source, scope)
        made: CodeType = scope["outer"](*code.co_freevars).__code__
        return made.replace(
            co_consts=tuple(self if each == _PLACEHOLDER else each for each in made.co_consts),
            co_name=code.co_name,
            co_qualname=code.co_qualname,
            co_filename=code.co_filename,
            co_firstlineno=code.co_firstlineno,
        )
