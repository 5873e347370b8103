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

_GONE = "The connection to xdist's controller is lost."


class ControllerClient:
    """The worker's end. Any thread may ask. Arguments and answers are JSON data."""

    def __init__(self, channel: Any) -> None:
        self._channel = channel
        self._numbers = itertools.count()
        self._waiting: dict[int, Future[Any]] = {}
        self._closed = False
        channel.setcallback(self._hear, endmarker=None)

    def ask(self, name: str, *arguments: Any) -> Any:
        number = next(self._numbers)
        answer = self._waiting[number] = Future()
        try:
            if self._closed:
                raise ConnectionError(_GONE)
            self._channel.send(json.dumps([number, name, arguments]))
            return answer.result()
        finally:
            del self._waiting[number]

    def _hear(self, message: str | None) -> None:
        if message is None:
            self._closed = True
            for each in list(self._waiting.values()):
                if not each.done():
                    each.set_exception(ConnectionError(_GONE))
            return
        if message == TERMINATE:
            terminate_main_thread()
            return
        number, value, error = json.loads(message)
        if (answer := self._waiting.get(number)) is None:
            return  # Whoever asked was interrupted.
        if error:
            answer.set_exception(RuntimeError(f"xdist's controller failed:\n{error}"))
        else:
            answer.set_result(value)


def serve(channel: Any, message: str, handle: Callable[..., Any]) -> None:
    """The controller's end. On a thread, as an answer may have to wait for other workers."""

    def answer() -> None:
        number, name, arguments = json.loads(message)
        try:
            reply = json.dumps([number, handle(name, *arguments), None])
        except BaseException:
            reply = json.dumps([number, None, traceback.format_exc()])
        with suppress(OSError):  # The worker has died.
            channel.send(reply)

    threading.Thread(target=answer, name="chaos-link", daemon=True).start()
