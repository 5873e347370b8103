"""Adds environment variables to each process that the code under test starts."""

import inspect
import operator
import os
import pkgutil
import shlex
import subprocess
import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial, wraps
from multiprocessing import spawn
from typing import Any

from chaos.core.patches import wrapped

Variables = Callable[[Mapping[str, str]], dict[str, str]]
"""Takes the environment that a child would have, and returns what to set in it."""

_POPEN = subprocess.Popen  # A test may mock the name.
_SIGNATURE = inspect.signature(_POPEN.__init__)


def setting_in_children(variables: Variables) -> ExitStack:
    """Return a context that does so. This process's own environment stays as it is."""
    patches = ExitStack()
    patches.enter_context(wrapped(_POPEN, "__init__", partial(_popen, variables)))
    patches.enter_context(wrapped(spawn, "get_preparation_data", partial(_prepared, variables)))
    if os.name == "posix":
        patches.enter_context(wrapped(os, "system", partial(_system, variables)))
    return patches


def _popen(variables: Variables, below: Any) -> Any:
    @wraps(below)
    def init(*args: Any, **kwargs: Any) -> None:
        __tracebackhide__ = True  # With --showlocals, pytest would print the environment.
        if not _is_the_harness():
            call = _SIGNATURE.bind(*args, **kwargs)
            given = call.arguments.get("env")
            pairs = (os.environ if given is None else given).items()
            env = {os.fsdecode(name): os.fsdecode(value) for name, value in pairs}
            call.arguments["env"] = env | variables(env)
            args, kwargs = call.args, call.kwargs
        below(*args, **kwargs)

    return init


def _is_the_harness() -> bool:
    """Sandboxes, programs and git are given exactly the environment that they need."""
    frame: Any = sys._getframe(2)
    while frame.f_back and frame.f_globals.get("__name__") == "subprocess":
        frame = frame.f_back
    return str(frame.f_globals.get("__name__")).startswith("chaos.")


def _system(variables: Variables, below: Any) -> Any:
    def system(command: Any) -> Any:
        pairs = variables(os.environ).items()
        exports = "".join(f"export {name}={shlex.quote(value)}; " for name, value in pairs)
        return below(exports + os.fsdecode(command))

    return system


def _prepared(variables: Variables, below: Any) -> Any:
    """multiprocessing's child unpickles this data before it imports any of the user's code."""

    def get_preparation_data(name: str) -> Any:
        update = operator.methodcaller("update", variables(os.environ))
        environ = _WhenUnpickled(pkgutil.resolve_name, "os:environ")
        return {**below(name), "chaos_variables": _WhenUnpickled(update, environ)}

    return get_preparation_data


class _WhenUnpickled:
    def __init__(self, function: Callable[..., Any], *args: Any) -> None:
        self._call = function, args

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call
