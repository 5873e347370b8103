"""A pool that starts sandboxes ahead of use. Each is used once, and then destroyed."""

import threading
from collections import deque
from concurrent.futures import Future, wait
from contextlib import suppress

from chaos.core import threads
from chaos.core.errors import SandboxError
from chaos.sandbox.session import Sandbox, SandboxSession

_IDLE_LIFETIME = 24 * 3600


class SandboxPool:
    """Starts up to `ahead` of the `expected` sandboxes in the background.

    If none is expected, each sandbox is started and closed while the caller waits.
    """

    def __init__(self, sandbox: Sandbox, expected: int = 0, ahead: int = 2) -> None:
        self._sandbox = sandbox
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
            # Replace a sandbox that died while idle. If the engine died, the new one reports it.
            with suppress(SandboxError):
                if warm is not None:
                    return _activate(warm, lifetime)
            return SandboxSession(self._sandbox, lifetime)
        finally:
            self._top_up()

    def expect_one_fewer(self) -> None:
        """Record that one of the expected sandboxes is not needed."""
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
        """Close the idle sandboxes, and wait until they and the released ones have exited."""
        with self._lock:
            self._in_background = False
            while self._ready:
                self._closing.append(_discard(self._ready.pop()))
        wait(self._closing)

    def _top_up(self) -> None:
        with self._lock:
            while self._in_background and len(self._ready) < min(self._ahead, self._expected):
                self._ready.append(
                    threads.in_thread(lambda: SandboxSession(self._sandbox, _IDLE_LIFETIME))
                )


def _activate(warm: Future[SandboxSession], lifetime: float) -> SandboxSession:
    try:
        session = warm.result()
        session.set_lifetime(lifetime)
    except BaseException:
        _discard(warm)
        raise
    return session


def _discard(warm: Future[SandboxSession]) -> Future[None]:
    return threads.in_thread(lambda: warm.result().close())
