"""`Metric`: a float with a sample size and a confidence interval."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from chaos.scoring.statistics import Interval

if TYPE_CHECKING:
    from chaos.scoring.trial_summary import TrialSummary


class Inconclusive(AssertionError):
    """Raised wherever a number would mean nothing. `result` is the `Result` so far, or None."""

    def __init__(self, message: str, result: Any = None) -> None:
        super().__init__(message)
        self.result = result


class ProviderFailed(Inconclusive):
    """A real provider spoiled every play of a trial."""


class Metric(float):
    """Compares and prints as a float.

    Attributes:
        n: The sample size.
    """

    n: int
    _find_interval: Callable[[], Interval]
    _name: str
    _basis: str
    _result: object
    _worst_first: Sequence["TrialSummary"]
    _parts: Mapping[str, Callable[[], "Metric"]]

    if TYPE_CHECKING:  # Or a strict type checker refuses `rate == 1`.

        def __eq__(self, other: object) -> bool: ...
        def __hash__(self) -> int: ...

    @classmethod
    def _make(
        cls,
        result: object,
        name: str,
        value: float,
        *,
        n: int,
        interval: Callable[[], Interval],
        basis: str,
        worst_first: Sequence["TrialSummary"],
    ) -> Self:
        metric = cls(value)
        metric.n, metric._find_interval = n, interval
        metric._result, metric._name, metric._basis = result, name, basis
        metric._worst_first = worst_first
        metric._parts = {}
        return metric

    @cached_property
    def interval(self) -> Interval:
        """The 95% interval, as (low, high)."""
        return self._find_interval()

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy keeps the figures and lets go of the trials.
        return type(self), (float(self),), {"n": self.n, "interval": self.interval}

    def _describe(self) -> str:
        low, high = map(figure, self.interval)
        return f"{self._name} is {figure(self)} ({self._basis}; 95% interval {low} to {high})"


class _MetricWithUnits(Metric):
    @property
    def steps(self) -> Metric:
        return self

    @property
    def seconds(self) -> Metric:
        """The same in seconds: skipped waits and real time together."""
        return self._parts["seconds"]()

    @property
    def tokens(self) -> Metric:
        return self._parts["tokens"]()


class Latency(_MetricWithUnits):
    """Detection latency in steps. An undetected trial counts as infinity."""

    @property
    def worst(self) -> Metric:
        return self._parts["worst"]()


class Cost(_MetricWithUnits):
    """What recovery took beyond the clean twin, in steps."""

    @property
    def dollars(self) -> Metric:
        return self._parts["dollars"]()


def figure(value: float) -> str:
    """Format a number briefly, but never round it to 0 or 1."""
    if math.isinf(value) or value == round(value):
        return f"{value:g}"
    places = 2
    while places < 9 and round(value, places) in (0, 1):
        places += 1
    return f"{value:.{places}f}"
