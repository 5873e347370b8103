"""Keeps track of responses that a provider works on in the background, until their usage is in."""

import re
import threading
from dataclasses import dataclass

from chaos.core.model_messages import Conversation
from chaos.llm.call_cost import CallCost
from chaos.llm.spend_cap import SpendCap

_RETRIEVAL = re.compile(r"/responses/([^/?]+)(/cancel)?/?(\?|$)")

UNDER_WAY = (None, "queued", "in_progress")
"""The statuses of a response that has not ended."""


@dataclass(frozen=True)
class BackgroundResponse:
    """One that is counted by its estimate so far.

    Attributes:
        paid: False if its twin began it, and so has paid for it.
    """

    id: str
    conversation: Conversation
    estimate: CallCost
    paid: bool
    reservation: int | None


class BackgroundResponses:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._waiting: dict[str, BackgroundResponse] = {}

    def add(self, response: BackgroundResponse) -> None:
        with self._lock:
            self._waiting[response.id] = response

    def retrieved_by(self, target: str) -> BackgroundResponse | None:
        found = _RETRIEVAL.search(target)
        return self._waiting.get(found[1]) if found else None

    def remove(self, response: BackgroundResponse) -> bool:
        """Return False if another call has removed it first, so that it is counted once."""
        with self._lock:
            return self._waiting.pop(response.id, None) is not None

    def release(self, cap: SpendCap | None) -> None:
        """End the reservations of those that will now never be retrieved."""
        for each in self.waiting():
            if cap and each.reservation is not None:
                cap.release(each.reservation)

    def waiting(self) -> list[BackgroundResponse]:
        with self._lock:
            return list(self._waiting.values())
