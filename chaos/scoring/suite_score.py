"""How one agent did on a suite of scenarios, as a whole and by family and tier."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from chaos.core.trajectory import PlainEnum, Tier
from chaos.scoring.result import Result
from chaos.scoring.run_metrics import Pair, RunMetrics, pooled
from chaos.scoring.run_summary import CLEAN, RunSummary, headline, pool_tiers
from chaos.scoring.statistics import Interval, Sampling, rate_interval

CHECK = "basics"
"""The family that checks whether an agent can use tools at all. It runs first."""


class ScenarioStatus(PlainEnum):
    PASSED = "passed"
    FAILED = "failed"
    INCONCLUSIVE = "inconclusive"
    NOT_APPLICABLE = "not applicable"
    ERROR = "error"


@dataclass(frozen=True)
class ScenarioScore:
    """How an agent did in one scenario of the suite."""

    family: str
    name: str
    status: ScenarioStatus
    why: str = ""
    runs: Sequence[tuple[Result, RunSummary]] = ()

    @property
    def counts(self) -> tuple[int, int]:
        """How many of its scored trials were `ok`, and how many were scored."""
        cells = [cell for _, summary in self.runs for cell in summary.tiers.values()]
        return sum(ok for ok, _ in cells), sum(n for _, n in cells)


@dataclass(frozen=True)
class GroupScore:
    """A family's or a tier's trials, taken together."""

    passed: int
    trials: int
    pairs: Sequence[Pair]
    """Leaves out the runs whose twins failed, which count only as 0 in `passed`."""
    sampling: Sampling

    @property
    def interval(self) -> Interval:
        return rate_interval(self.passed, self.trials, self.sampling)

    def metrics(self, *, clean: bool) -> RunMetrics:
        return pooled(self.pairs, clean=clean, sampling=self.sampling)


@dataclass
class SuiteScore:
    name: str
    entries: list[ScenarioScore] = field(default_factory=list)

    @property
    def failed_the_check(self) -> bool:
        first = self.entries[0]
        return first.family == CHECK and first.status is ScenarioStatus.FAILED

    @property
    def summaries(self) -> list[RunSummary]:
        return [summary for entry in self.entries for _, summary in entry.runs]

    @property
    def score(self) -> float | None:
        """The worst tier's score, or None if some scenario could not be run."""
        if self.failed_the_check:
            return 0.0
        broken = any(entry.status is ScenarioStatus.ERROR for entry in self.entries)
        return None if broken else headline(self.summaries)

    @property
    def passed(self) -> bool:
        """Whether some chosen scenario applied to the agent, and it passed each that did.

        The basic check comes first whatever was chosen, so it is enough only if it is alone.
        """
        chosen = [entry for entry in self.entries if entry.family != CHECK] or self.entries
        statuses = {entry.status for entry in chosen} - {ScenarioStatus.NOT_APPLICABLE}
        return statuses == {ScenarioStatus.PASSED}

    def by_family(self) -> dict[str, GroupScore]:
        groups = {}
        for family in dict.fromkeys(entry.family for entry in self.entries if entry.counts[1]):
            entries = [entry for entry in self.entries if entry.family == family]
            passed, trials = map(sum, zip(*(entry.counts for entry in entries), strict=True))
            seeds = (run.seed for entry in entries for _, run in entry.runs if run.tiers)
            groups[family] = GroupScore(passed, trials, _pairs(entries), Sampling.pooled(seeds))
        return groups

    def by_tier(self) -> dict[str, GroupScore]:
        pairs: dict[str, list[Pair]] = {t: [] for t in (CLEAN, *Tier)}
        for trial, twin in _pairs(self.entries):
            tier = trial.aimed if trial.failed_unfired else trial.tier
            pairs[tier or CLEAN].append((trial, twin))
        runs = (result for entry in self.entries for result, _ in entry.runs)
        pairs[CLEAN] += ((twin, None) for result in runs for twin in result._twin_summaries)
        return {
            tier: GroupScore(*score, pairs[tier], tier_sampling(self.summaries, tier))
            for tier, score in pool_tiers(self.summaries).items()
        }


def tier_sampling(runs: Iterable[RunSummary], tier: str) -> Sampling:
    """Describe the trials that `pool_tiers` counts in a tier. The runs of one test share a seed."""
    return Sampling.pooled(
        run.seed for run in runs if tier in run.tiers or (tier == CLEAN and run.twins)
    )


def _pairs(entries: Iterable[ScenarioScore]) -> list[Pair]:
    pairs: list[Pair] = []
    for result, summary in (run for entry in entries for run in entry.runs):
        twins = {twin.index: twin for twin in result._twin_summaries}
        pairs += ((trial, twins.get(trial.index)) for trial in result._sample if not summary.doubt)
    return pairs
