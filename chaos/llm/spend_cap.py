"""Where a run's paid calls are accounted for: the spending cap, and the report."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, NoReturn, Protocol

from chaos.report.spend_records import SpendRecord


class Quote(NamedTuple):
    """What a call may cost, as far as its request shows.

    Attributes:
        model: The model that it asks for, or else its path.
        sent: An estimate of the tokens in the request.
        tokens: The same, with room for the reply.
        dollars: The price of those, if the name in the request has one.
    """

    model: str
    sent: int
    tokens: int
    dollars: float | None


class SpendCap(Protocol):
    def reserve(self, quote: Quote, held: Sequence[int]) -> int | None:
        """Return a reservation, or None after a short wait for the calls in flight to end.

        `held` are the caller's reservations that cannot end while it waits.

        Raises:
            Exception: The cap forbids the call.
        """

    def charge(self, model: str, cost: SpendRecord, reservation: int | None) -> Exception | None:
        """Count a call, and end its reservation. Return an error if it could not be counted."""

    def release(self, reservation: int) -> None: ...

    def refuse(self, refusal: str) -> NoReturn:
        """Raise, and fail the test even if the error is caught."""


@dataclass
class Meter:
    """Where one run's calls are counted.

    Attributes:
        asked: The model proxy has had a model call in this process.
        expects_a_call: The agent is a program that is taken to have gone round the cap if it
            makes none.
    """

    cap: SpendCap | None = None
    report: Callable[[SpendRecord], None] = lambda cost: None
    asked: bool = False
    expects_a_call: bool = False
