"""What the harness needs of a task queue such as RQ or Celery, and a run's queues."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any, Protocol

from chaos.core.tool import Tool

PUBLISH = "queue.publish"
"""The name of the step that a publish becomes."""
PUBLICATION = "_chaos_publication"
"""On the function of such a step's tool: its `Publication`."""
STUCK_SECONDS = 20.0


@dataclass(eq=False)
class Publication:
    """One call of a library's publish.

    Attributes:
        call: What its step records: the task, the queue and the task's arguments.
        send: Makes the real call. Given False, it leaves the message out of the queue.
        push: Puts the message of an earlier `send` in the queue.
        discard: Removes what `send(False)` left in the broker.
        copies_to_come: How many more times to push it, each after the last has been run.
    """

    id: str
    call: dict[str, Any]
    send: Callable[[bool], object]
    push: Callable[[], object]
    discard: Callable[[], object] = lambda: None
    is_sent: bool = False
    is_delivered: bool = False
    copies_to_come: int = 0

    def deliver(self) -> None:
        if self.is_delivered:
            self.copies_to_come += 1
            return
        was_sent, self.is_sent = self.is_sent, True
        self.push() if was_sent else self.send(True)
        self.is_delivered = True

    def withhold(self) -> None:
        """Make the real call without its message, unless it has been made."""
        if not self.is_sent:
            self.is_sent = True
            self.send(False)


@dataclass(frozen=True)
class QueuedMessage:
    """A message that waits in the broker.

    Attributes:
        eta: The real time before which it is not to be run, if it was scheduled.
        run: Takes it from the queue, and has the library's worker run it. Says why it failed.
    """

    id: str
    eta: float | None
    run: Callable[[], str | None]


class PublishListener(Protocol):
    @property
    def is_withholding(self) -> bool: ...
    def publish(self, publication: Publication) -> None: ...
    def looked_at(self, job_id: str) -> None: ...


class Broker(Protocol):
    """A library's queues. Messages that were there before `attached` are never seen or touched."""

    def attached(self, listener: PublishListener) -> AbstractContextManager[None]: ...
    def waiting(self) -> list[QueuedMessage]: ...
    def clear(self) -> None: ...


@dataclass(eq=False)
class Queues:
    """The task queues of a world.

    Attributes:
        tool: What faults are aimed at. The agent is not offered it.
        publications: This trial's.
        withheld: While a copy of the state is in use, what is published on it.
        busy: Held while a job runs, and while a copy of the state is in use.
        on_look: Told of a job whose status or result the application asks for.
    """

    brokers: Sequence[Broker]
    tool: Tool
    publications: list[Publication] = field(default_factory=list)
    withheld: list[Publication] | None = None
    busy: threading.RLock = field(default_factory=threading.RLock)
    on_look: Callable[[str], None] | None = None

    def clear(self) -> None:
        with self.idle():
            self.publications.clear()
            for broker in self.brokers:
                broker.clear()

    @contextmanager
    def idle(self) -> Iterator[None]:
        """Wait for the running job, and start no other."""
        if not self.busy.acquire(timeout=STUCK_SECONDS):
            raise stuck()
        try:
            yield
        finally:
            self.busy.release()

    @contextmanager
    def withholding(self) -> Iterator[list[Publication]]:
        """Surround work on a copy of the state: no job runs there, and none is sent from there."""
        with self.idle():
            if self.withheld is not None:
                yield self.withheld
                return
            withheld = self.withheld = []
            try:
                yield withheld
            finally:
                self.withheld = None
                for publication in withheld:
                    publication.discard()


def publication_of(tool: Tool | None) -> Publication | None:
    """Return what a step's tool publishes, if the step is a publish."""
    return getattr(tool.function, PUBLICATION, None) if tool else None


def stuck() -> RuntimeError:
    return RuntimeError(
        f"A job has not ended after {STUCK_SECONDS:g} s. It may be waiting for a transaction that "
        "the application has left open, or for a service. Close that, or give the job a timeout."
    )
