"""Sandboxes that are started before they are needed. Each is used once, and then destroyed."""

import threading
from collections import deque
from concurrent.futures import Future, wait
from contextlib import suppress

from chaos.core import threads
from chaos.core.errors import SandboxError
from chaos.sandbox.session import Sandbox, SandboxSession

_IDLE_LIFETIME = 24 * 3600


class SandboxPool:
    """With nothing `expected`, it starts and closes each sandbox while the caller waits."""

    def __init__(self, backend: Sandbox, expected: int = 0, ahead: int = 2) -> None:
        self._backend = backend
        self._expected = expected
        self._ahead = ahead
        self._in_background = expected > 0
        self._ready: deque[Future[SandboxSession]] = deque()
        self._closing: list[Future[None]] = []
        self._lock = threading.Lock()
        self._top_up()

    def take(self, lifetime: float) -> SandboxSession:
        with self._lock:
            warm = self._ready.popleft() if self._ready else None
            self._expected -= 1
        try:
            # One that died while it waited is no loss. If the engine did, the next says so.
            with suppress(SandboxError):
                if warm is not None:
                    return _living(warm, lifetime)
            return SandboxSession(self._backend, lifetime)
        finally:
            self._top_up()

    def forgo(self) -> None:
        """One of the expected sandboxes turned out not to be needed."""
        with self._lock:
            self._expected -= 1

    def release(self, session: SandboxSession) -> None:
        with self._lock:
            if self._in_background:
                self._closing = [each for each in self._closing if not each.done()]
                self._closing.append(threads.in_thread(session.close))
                return
        session.close()

    def wait_until_warm(self) -> None:
        wait(self._ready)
        wait(self._closing)

    def close(self) -> None:
        """Returns once every sandbox that was waiting or released has gone."""
        with self._lock:
            self._in_background = False
            while self._ready:
                self._closing.append(_discard(self._ready.pop()))
        wait(self._closing)

    def _top_up(self) -> None:
        with self._lock:
            while self._in_background and len(self._ready) < min(self._ahead, self._expected):
                self._ready.append(
                    threads.in_thread(lambda: SandboxSession(self._backend, _IDLE_LIFETIME))
                )


def _living(warm: Future[SandboxSession], lifetime: float) -> SandboxSession:
    try:
        session = warm.result()
        session.live(lifetime)
    except BaseException:
        _discard(warm)
        raise
    return session


def _discard(warm: Future[SandboxSession]) -> Future[None]:
    return threads.in_thread(lambda: warm.result().close())
