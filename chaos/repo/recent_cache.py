"""Remembering the last few things that were slow to make."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Generic, TypeVar

T = TypeVar("T")


class RecentCache(Generic[T]):
    """Threads that want the same thing wait for the first. A failure is not remembered."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._made: dict[object, Future[T]] = {}
        self._lock = threading.Lock()

    def __contains__(self, key: object) -> bool:
        return key in self._made

    def get(self, key: object, make: Callable[[], T]) -> T:
        mine: Future[T] = Future()
        with self._lock:
            made = self._made[key] = self._made.pop(key, mine)
            for old in list(self._made)[: -self._most]:
                del self._made[old]
        if made is mine:
            try:
                mine.set_result(make())
            except BaseException as error:
                with self._lock:
                    self._made.pop(key, None)
                mine.set_exception(error)
        return made.result()
