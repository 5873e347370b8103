"""Runs a trial's queued jobs, at moments that keep the trial repeatable."""

import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import partial
from math import inf

from chaos.core import threads
from chaos.core.brokers import STUCK_SECONDS, Publication, QueuedMessage, Queues, stuck
from chaos.core.clock import Clock, real_monotonic

_POLL_SECONDS = 0.1
_PATIENCE_SECONDS = 0.3
_BETWEEN_STEPS_SECONDS = 5.0
_MOST_JOBS = 1000


class QueueWorker:
    """Jobs run on a thread of their own, and the backend waits for them between steps.

    A message that is still there after a moment is run unasked, as a tool may be waiting for it.

    Attributes:
        failures: A line for each job that failed.
        jobs_run: How many jobs have ended.
    """

    def __init__(self, queues: Queues, clock: Clock) -> None:
        self.failures: list[str] = []
        self._queues = queues
        self._clock = clock
        self._requests: queue.SimpleQueue[tuple[float, Future[None]] | None] = queue.SimpleQueue()
        self._delayed: dict[Publication, float] = {}
        self._delayed_lock = threading.Lock()
        self._due: dict[tuple[str, float | None], float] = {}
        self._ready_since: float | None = None
        self.jobs_run = 0
        self._is_closed = False
        self._served = threads.in_thread(partial(self._serve, threads.user_loop.get()))

    def drain(self) -> None:
        """Run the jobs that are due. A slow one is left running, as it may wait for the agent."""
        self._ask(self._clock.waited, _BETWEEN_STEPS_SECONDS)

    def finish(self) -> None:
        """Run every job, however far off it is scheduled."""
        if not self._ask(inf, STUCK_SECONDS):
            raise stuck()

    def delay(self, publication: Publication, seconds: float) -> Callable[[], None]:
        """Deliver a message later. Return a function that does so now, if that is still to do."""
        self._delayed[publication] = self._clock.waited + seconds
        return partial(self._land, publication)

    def close(self) -> None:
        self._is_closed = True
        self._requests.put(None)

    def _ask(self, until: float, patience: float) -> bool:
        done: Future[None] = Future()
        self._requests.put((until, done))
        while True:  # The patience is for one job, not for a long queue.
            ran = self.jobs_run
            if ended := wait([done, self._served], patience, "FIRST_COMPLETED").done:
                ended.pop().result()
                return True
            if ran == self.jobs_run:
                return False

    def _serve(self, user_loop: threads.LoopSource | None) -> None:
        threads.user_loop.set(user_loop)
        while not self._is_closed:
            try:
                request = self._requests.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                request = None
            if request:
                self._run_due(request[0])
                request[1].set_result(None)
            else:
                self._run_overdue()

    def _run_overdue(self) -> None:
        now = self._clock.waited
        with self._queues.busy:
            if self._is_closed:
                return
            for publication, due in list(self._delayed.items()):
                if due <= now and publication.is_sent:
                    self._land(publication)
            is_ready = self._next(now) is not None
        self._ready_since = (self._ready_since or real_monotonic()) if is_ready else None
        if self._ready_since and real_monotonic() - self._ready_since >= _PATIENCE_SECONDS:
            self._run_due(now)

    def _run_due(self, until: float) -> None:
        self._ready_since = None
        for _ in range(_MOST_JOBS):
            with self._queues.busy:
                if self._is_closed or (message := self._next(until)) is None:
                    return
                self._run(message)
        raise RuntimeError(
            f"The queue is not empty after {_MOST_JOBS} jobs in a row. A job that always queues "
            "another, or retries without end, cannot be drained: bound it for the test."
        )

    def _next(self, until: float) -> QueuedMessage | None:
        """Return the first message that is due, on the trial's clock."""
        ahead = self._clock.waited - time.time()
        waiting = [
            (self._due.setdefault((each.id, each.eta), each.eta + ahead) if each.eta else 0, each)
            for broker in self._queues.brokers
            for each in broker.waiting()
        ]
        due, message = min(waiting, key=lambda pair: pair[0], default=(0, None))
        return message if due <= until else None

    def _run(self, message: QueuedMessage) -> None:
        if failure := message.run():
            self.failures.append(failure)
        self.jobs_run += 1
        for publication in self._queues.publications:
            if publication.id == message.id and publication.copies_to_come:
                publication.copies_to_come -= 1
                publication.push()

    def _land(self, publication: Publication) -> None:
        with self._delayed_lock:
            if self._delayed.pop(publication, None) is not None:
                publication.deliver()
