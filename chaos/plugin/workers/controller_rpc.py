"""Calls from a worker to the controller, on a channel of xdist's own connection."""

import itertools
import json
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from chaos.core.signals import terminate_main_thread

TERMINATE = "terminate"
"""The controller's message that it has received SIGTERM."""

_DISCONNECTED = "The connection to xdist's controller is lost."


class ControllerClient:
    """A worker's thread-safe client. Arguments and answers are JSON data."""

    def __init__(self, channel: Any) -> None:
        self._channel = channel
        self._numbers = itertools.count()
        self._waiting: dict[int, Future[Any]] = {}
        self._closed = False
        channel.setcallback(self._on_message, endmarker=None)

    def ask(self, name: str, *arguments: Any) -> Any:
        number = next(self._numbers)
        answer = self._waiting[number] = Future()
        try:
            if self._closed:
                raise ConnectionError(_DISCONNECTED)
            self._channel.send(json.dumps([number, name, arguments]))
            return answer.result()
        finally:
            del self._waiting[number]

    def _on_message(self, message: str | None) -> None:
        if message is None:
            self._closed = True
            for each in list(self._waiting.values()):
                if not each.done():
                    each.set_exception(ConnectionError(_DISCONNECTED))
            return
        if message == TERMINATE:
            terminate_main_thread()
            return
        number, value, error = json.loads(message)
        if (answer := self._waiting.get(number)) is None:
            return  # The caller was interrupted.
        if error:
            answer.set_exception(RuntimeError(f"xdist's controller failed:\n{error}"))
        else:
            answer.set_result(value)


def serve(channel: Any, message: str, handle: Callable[..., Any]) -> None:
    """Answer one call on the controller. It uses a thread, as it may wait for other workers."""

    def answer() -> None:
        number, name, arguments = json.loads(message)
        try:
            reply = json.dumps([number, handle(name, *arguments), None])
        except BaseException:
            reply = json.dumps([number, None, traceback.format_exc()])
        with suppress(OSError):  # The worker has died.
            channel.send(reply)

    threading.Thread(target=answer, name="chaos-rpc", daemon=True).start()
