"""Which of a run's trials are played in this process."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext

from chaos.scoring.trial import Trial


class TrialShard:
    """All of them. The plugin subclasses this, to split a run among xdist's workers."""

    def __init__(self, indexes: Sequence[int]) -> None:
        self.indexes = indexes

    def playing(self, receive: Callable[[Trial], None]) -> AbstractContextManager[None]:
        """By the end of this context, `receive` has had each trial that was played elsewhere."""
        return nullcontext()

    def batches(self, size: int) -> Iterator[Sequence[int]]:
        return (self.indexes[at : at + size] for at in range(0, len(self.indexes), size))

    def played(self, trial: Trial) -> None:
        pass
