"""Says which of a run's trials this process runs."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext

from chaos.scoring.trial import Trial


class TrialShard:
    """All of the trials. The plugin subclasses this, to split a run among xdist's workers."""

    is_helper = False
    """Whether the run is another process's, which this one only runs some trials for."""

    def __init__(self, indexes: Sequence[int]) -> None:
        self.indexes = indexes

    def running(self, receive: Callable[[Trial], None]) -> AbstractContextManager[None]:
        """By the end of this context, `receive` has had each trial that ran in another process."""
        return nullcontext()

    def batches(self, size: int) -> Iterator[Sequence[int]]:
        return (self.indexes[at : at + size] for at in range(0, len(self.indexes), size))

    def publish(self, trial: Trial) -> None:
        """Hand a trial that ran here to the other processes."""
