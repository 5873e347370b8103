"""Holds a server's idle keep-alive connections, so that each need not hold a thread.

They are not closed, as a client could be reusing one at that very moment.
"""

import selectors
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any


class IdleConnections:
    """One thread watches them all, for as long as there are any."""

    def __init__(self, resume: Callable[[socket.socket, Any], None]) -> None:
        """`resume` takes a connection that has something to read, and its client's address."""
        self._resume = resume
        self._lock = threading.Lock()
        self._arrived: list[tuple[socket.socket, Any]] = []
        self._wake: socket.socket | None = None
        self._is_closed = False

    def add(self, connection: socket.socket, address: Any) -> None:
        with self._lock:
            if self._is_closed:
                connection.close()
                return
            if self._wake is None:
                wake, woken = socket.socketpair()
                threading.Thread(
                    target=self._watch, args=(wake, woken), name="chaos-idle", daemon=True
                ).start()
                self._wake = wake
            if not self._arrived:
                self._wake.send(b".")
            self._arrived.append((connection, address))

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            if self._wake:
                self._wake.send(b".")

    def _watch(self, wake: socket.socket, woken: socket.socket) -> None:
        with selectors.DefaultSelector() as selector, wake, woken:
            selector.register(woken, selectors.EVENT_READ)
            while self._take_arrivals(selector):
                for key, _ in selector.select():
                    if key.fileobj is woken:
                        woken.recv(4096)
                        continue
                    selector.unregister(key.fileobj)
                    with suppress(Exception):  # The server has failed its trials with it.
                        self._resume(*key.data)
            for key in selector.get_map().values():
                if key.data:
                    key.data[0].close()

    def _take_arrivals(self, selector: selectors.BaseSelector) -> bool:
        """Watch the new connections. Return False if there is no more to do."""
        with self._lock:
            while self._arrived:
                arrival = self._arrived.pop()
                selector.register(arrival[0], selectors.EVENT_READ, arrival)
            if self._is_closed or len(selector.get_map()) == 1:
                self._wake = None
            return self._wake is not None
