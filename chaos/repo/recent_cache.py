"""A small thread-safe LRU cache for values that are slow to compute."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Generic, TypeVar

T = TypeVar("T")


class RecentCache(Generic[T]):
    """An LRU cache in which threads that miss on one key share one computation.

    A failure is not cached.
    """

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._futures: dict[object, Future[T]] = {}
        self._lock = threading.Lock()

    def __contains__(self, key: object) -> bool:
        return key in self._futures

    def get(self, key: object, compute: Callable[[], T]) -> T:
        new_future: Future[T] = Future()
        with self._lock:
            future = self._futures[key] = self._futures.pop(key, new_future)
            for old in list(self._futures)[: -self._capacity]:
                del self._futures[old]
        if future is new_future:
            try:
                new_future.set_result(compute())
            except BaseException as error:
                with self._lock:
                    self._futures.pop(key, None)
                new_future.set_exception(error)
        return future.result()
