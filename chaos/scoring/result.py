"""`Result`: a run's trials, with the metrics over them."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property

from chaos.core.trajectory import FAILED_FROM_START
from chaos.scoring.metric import Inconclusive
from chaos.scoring.run_metrics import RunMetrics, count
from chaos.scoring.statistics import FIXED, Sampling
from chaos.scoring.trial import Trial
from chaos.scoring.trial_summary import TrialSummary, summarise_trial, summarise_with_timings

__all__ = ["Result", "count", "tally"]


class Result(RunMetrics):
    """What `run` returns. Rates leave out only the trials that passed without meeting a fault.

    Attributes:
        trials: Every trial, also those in which no fault fired.
        seed: The run's seed. Passing it to `run` gives the same worlds and faults again.
    """

    _sampling: Sampling = FIXED

    def __init__(
        self, trials: Sequence[Trial], *, seed: int, twins: Sequence[Trial] = (), clean: bool
    ) -> None:
        self.trials = list(trials)
        self.seed = seed
        self._twins = twins
        self._clean = clean
        self._are_twins = False
        self._counted = [
            trial
            for trial in self.trials
            if clean or trial.fired_at is not None or trial._failed_unfired
        ]

    def __repr__(self) -> str:
        left_out = len(self.trials) - len(self._counted)
        aside = f"; {left_out} left out, as no fault fired" if left_out else ""
        reasons = (trial._trajectory.judgement.reason for trial in self._counted if not trial.ok)
        lines = next(reasons, "").splitlines()
        aside += "".join(f". {line}" for line in lines if line.startswith(FAILED_FROM_START))
        return f"<Result: {tally(self._counted) or 'no trials'}{aside}>"

    def __bool__(self) -> bool:
        """True if some trial counts, and every trial is `ok`."""
        return bool(self._counted) and all(trial.ok for trial in self.trials)

    @cached_property
    def twins(self) -> "Result":
        """The same trials with no fault. It has no trials if no twins were run."""
        twins = Result(self._twins, seed=self.seed, clean=True)
        twins._are_twins, twins._sampling = True, self._sampling
        return twins

    @property
    def provider_errors(self) -> int:
        """How many calls a real provider failed, in trials and twins. They affect no metric."""
        return sum(len(trial.provider_errors) for trial in (*self.trials, *self._twins))

    @property
    def reruns(self) -> int:
        """How often a trial or a twin was played again because of those."""
        return sum(trial.reruns for trial in (*self.trials, *self._twins))

    # Summaries are made on demand, so a run whose metrics are never read does not pay for them.
    @cached_property
    def _summaries(self) -> Sequence[TrialSummary]:  # type: ignore[override]
        return [*map(summarise_trial, self.trials)]

    @cached_property
    def _twin_summaries(self) -> Sequence[TrialSummary]:  # type: ignore[override]
        return [*map(summarise_trial, self._twins)]

    @cached_property
    def _trials_by_id(self) -> dict[int, Trial]:
        """Maps the `id` of each summary to its trial. A twin's summary can equal its trial's."""
        return {id(summarise_trial(trial)): trial for trial in (*self._twins, *self.trials)}

    def _timed(self, summary: TrialSummary) -> TrialSummary:
        return summarise_with_timings(self._trial_of(summary))

    def _trial_of(self, summary: TrialSummary) -> Trial:
        return self._trials_by_id[id(summary)]

    def _inconclusive(self, message: str) -> Inconclusive:
        return Inconclusive(message, self)


def tally(trials: Iterable[Trial | TrialSummary], attribute: str = "outcome") -> str:
    """Count trials by an attribute, as in "17 false_success, 3 recovered"."""
    counts = Counter(getattr(trial, attribute) for trial in trials)
    return ", ".join(f"{n} {name}" for name, n in counts.most_common())
