"""Gives each of a trial's model calls a thread, so that its client can read while it goes on."""

import threading
import weakref
from collections.abc import Callable
from functools import partial

from chaos.core import threads
from chaos.core.errors import Stopped
from chaos.engine.context import POLL_SECONDS, TrialContext
from chaos.engine.model_streaming import ClientChannel
from chaos.transports.http import TIMED_OUT

Delivery = Callable[[], None]
"""Sends the client the rest of its reply, once the call is on record."""


class OpenCalls:
    def __init__(self, context: TrialContext) -> None:
        self.closed = False
        self._context = context
        self._clients: weakref.WeakSet[ClientChannel] = weakref.WeakSet()
        self._lock = threading.Lock()
        # It holds the clients and not the trial, which must be freed as soon as it ends.
        context.on_stop.append(partial(_stop, self._clients, self._lock))

    def start(self, client: ClientChannel, work: Callable[[], Delivery]) -> None:
        with self._lock:
            earlier = [each for each in self._clients if not each.settled.is_set()]
            self._clients.add(client)
        self._context.check_open()
        threads.in_thread(partial(self._run, client, work, earlier))

    def close(self) -> None:
        """End the calls that are still open, and wait until what they had is on record."""
        for client in _stop(self._clients, self._lock):
            client.wait_until_settled()
        self.closed = True

    def skip_stall(self, client: ClientChannel) -> bool:
        """Move the clock to the client's timeout, if it would meet that before the budget's end."""
        context, timeout = self._context, client.timeout
        if client.over_socket or timeout is None or timeout >= context.budget.seconds:
            return False
        context.clock.advance(timeout)
        return True

    def stall(self, client: ClientChannel) -> None:
        """Send nothing until the client gives up, or the trial is stopped."""
        gave_up = client.http.gave_up
        while not client.left and not (gave_up and gave_up()):
            client.wake.wait(POLL_SECONDS)
            client.wake.clear()
        if not self._context.is_over:
            client.answer(TIMED_OUT)

    def _run(
        self, client: ClientChannel, work: Callable[[], Delivery], earlier: list[ClientChannel]
    ) -> None:
        context = self._context
        try:
            while earlier:  # If this is the retry of a call that timed out, that one comes first.
                if (other := earlier.pop()).notice_hang_up():
                    other.wait_until_settled()
            try:
                with context.clock.paused:
                    deliver = work()
            except Stopped:
                raise
            except BaseException as error:
                context.fail(error)
            finally:
                client.settled.set()
            context.check_open()
            deliver()
        except Stopped as stopped:
            client.end(Stopped(*stopped.args))
        except BaseException as error:
            context.fail(error)


def _stop(clients: "weakref.WeakSet[ClientChannel]", lock: threading.Lock) -> list[ClientChannel]:
    with lock:
        stopped = list(clients)
    for client in stopped:
        client.leave()
        client.end(Stopped("This trial is over."))
    return stopped
