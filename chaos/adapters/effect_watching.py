"""Sees what a user's function does beyond its reply: to files, servers, processes and variables."""

import builtins
import io
import os
import re
import socket
import subprocess
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from functools import partial
from typing import Any

from chaos.adapters.function_lookup import InterceptionPoint
from chaos.adapters.reachable_memory import ReachableMemory
from chaos.backends.outside_effects import OnOutput
from chaos.core.passed_objects import PassedObjects
from chaos.core.patches import wrapped
from chaos.transports.thread_attribution import caller

_POPEN = subprocess.Popen  # A test may mock the name.
_WRITES = re.compile(rb"(POST|PUT|PATCH|DELETE) \S|(?i:mail from:)")
_READS = re.compile(rb"(GET|HEAD|OPTIONS|CONNECT) |[\x14-\x17]\x03")  # Or TLS, seen in clear too.

_Output = tuple[str, bool] | None


class FunctionWatcher:
    """The `EffectWatcher` of one listed function."""

    def __init__(self, sites: Sequence[InterceptionPoint], objects: PassedObjects) -> None:
        self._memory = ReachableMemory(site.function for site in sites)
        self._bound = [each for site in sites for each in (*site.bound, *site.keywords.values())]
        self._objects = objects

    def memory(self) -> dict[str, Any]:
        return self._memory.summary([*self._bound, *self._objects.all()])

    def watching_output(self, on_output: OnOutput) -> AbstractContextManager[object]:
        import ssl

        outlets: list[tuple[object, str, Callable[..., _Output]]] = [
            (builtins, "open", _file),
            (io, "open", _file),
            (os, "system", _process),
            (_POPEN, "__init__", _process),
            (socket.socket, "send", _sent),
            (socket.socket, "sendall", _sent),
            (ssl.SSLSocket, "send", _sent),
            (ssl.SSLObject, "write", _sent),
        ]
        patches = ExitStack()
        for owner, name, describe in outlets:
            patches.enter_context(wrapped(owner, name, partial(_watched, describe, on_output)))
        return patches


def _watched(describe: Callable[..., _Output], on_output: OnOutput, below: Any) -> Any:
    def watched(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        if (sender := caller()).in_harness and (output := describe(*args, **kwargs)):
            on_output(sender.tool, *output)
        return below(*args, **kwargs)

    return watched


def _file(file: Any, mode: str = "r", *_: Any, **__: Any) -> _Output:
    if isinstance(file, int) or not set(mode) & set("wax") or os.fsdecode(file) == os.devnull:
        return None
    return f"wrote to a file in {os.path.dirname(os.path.abspath(os.fsdecode(file)))}", True


def _process(*_: Any, **__: Any) -> _Output:
    return "started a process", True


def _sent(connection: Any, data: Any, *_: Any, **__: Any) -> _Output:
    start, peer = bytes(data[:16]), getattr(connection, "server_hostname", None)
    with suppress(AttributeError, OSError):
        address = connection.getpeername()
        peer = peer or (isinstance(address, tuple) and f"{address[0]}:{address[1]}")
    writes = _WRITES.match(start) is not None
    return (
        (f"sent to {peer or 'a server'}", writes)
        if writes or (peer and not _READS.match(start))
        else None
    )
