"""Shows each gRPC call's method to the service that wants it, which refuses it by raising."""

import inspect
import os
from typing import Any

from chaos.transports.intercept.patching import ClientPatches
from chaos.transports.intercept.rules import find

_HEADERS = {"content-type": "application/grpc"}


def patch(channel: Any, patches: ClientPatches) -> None:
    kinds = [
        each
        for name, each in vars(channel).items()
        if name.endswith(("UnaryMultiCallable", "StreamMultiCallable")) and inspect.isclass(each)
    ]
    if not kinds:
        raise AttributeError(f"{channel.__name__} has no MultiCallable")
    for kind in kinds:
        for name in {"__call__", "with_call", "future"}.intersection(vars(kind)):
            patches.wrap(kind, name, _asking)


def _asking(below: Any) -> Any:
    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True  # With --showlocals, pytest would print the metadata.
        # A stub does not know its host, and the method's name says whose service it is.
        if found := find("POST", f"https://grpc.invalid{os.fsdecode(self._method)}", _HEADERS):
            found.answer()
        return below(self, *args, **kwargs)

    return call
