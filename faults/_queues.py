"""Queues that accept a message and then fail it."""

from dataclasses import dataclass

from chaos import Call, ToolFault
from faults._settings import Steps


@dataclass(frozen=True)
class DroppedWrite(ToolFault):
    """The message is accepted and given an id, but the consumer never gets it."""

    needs = "queue"

    def inject(self, call: Call) -> Steps:
        yield call.proceed(deliveries=0)
