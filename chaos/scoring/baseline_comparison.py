"""Tests whether an agent has got worse since a baseline, by more than chance would explain.

The results are put in 2x2 tables of run by outcome. Every test is exact and one-sided: it asks how
often the new run would have this many failures if each table's failures were assigned to the two
runs at random. For paired trials that is McNemar's test, and for one table it is Fisher's.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from chaos.core.trajectory import PlainEnum
from chaos.scoring.metric import figure
from chaos.scoring.result import count
from chaos.scoring.statistics import holm

ALPHA = 0.05
_HALF_ALPHA = (
    ALPHA / 2
)  # One half is for the scenarios one by one, the other for all of them together.


@dataclass(frozen=True)
class Scores:
    ok: Mapping[int, bool]
    """By trial seed, for the trials that count."""
    inconclusive: bool = False


class ComparisonVerdict(PlainEnum):
    REGRESSED = "regressed"
    INCONCLUSIVE = "inconclusive"
    RESCORED = "rescored"
    MISSING = "missing"
    NEW = "new"
    IMPROVED = "improved"
    UNCHANGED = "unchanged"


@dataclass(frozen=True)
class ScenarioChange:
    """The comparison of one scenario, or of all of them pooled."""

    name: str
    verdict: ComparisonVerdict
    detail: str
    failed: bool = False
    p: float | None = None
    """The p-value of the drop, or of the rise. A scenario's is Holm-adjusted."""
    unpaired: bool = False
    too_few: bool = False
    """No outcome of so few trials could have shown a regression by itself."""

    @property
    def line(self) -> str:
        return f"{self.verdict}: {self.name}: {self.detail}"


@dataclass(frozen=True)
class Comparison:
    """The result of a comparison. Its names come from reports, so escape them before printing."""

    changes: Sequence[ScenarioChange]
    """Every scenario of either side, the most severe first."""
    pooled: ScenarioChange | None
    """None if no scenario could be compared."""
    caveat: str = ""
    """Why the two sides do not measure quite the same thing."""

    @property
    def failed(self) -> bool:
        """Whether anything regressed, or nothing was compared."""
        return self.pooled is None or any(each.failed for each in (self.pooled, *self.changes))

    @property
    def lines(self) -> list[str]:
        """A heading, the pooled test, and a line for each scenario that needs a look."""
        counts = [
            f"{len(names)} {each}" for each in ComparisonVerdict if (names := self.names(each))
        ]
        changes = filter(None, (self.pooled, *self.changes))
        undecided = any(each.verdict is ComparisonVerdict.RESCORED for each in changes)
        word = "Failed" if self.failed else "No verdict" if undecided else "Passed"
        return [
            f"{word} against the baseline: {', '.join(counts) or 'no scenarios'}.",
            *filter(None, [self.caveat]),
            self.pooled.line
            if self.pooled
            else "Nothing was compared, as no scenario is conclusive on both sides. Check that the "
            "baseline is a report of the same tests.",
            *(
                each.line
                for each in self.changes
                if each.verdict is not ComparisonVerdict.UNCHANGED or each.unpaired or each.too_few
            ),
        ]

    def names(self, verdict: ComparisonVerdict) -> list[str]:
        return [each.name for each in self.changes if each.verdict == verdict]


def compare(old: Mapping[str, Scores], new: Mapping[str, Scores]) -> Comparison:
    """Compare scenarios by name. An unchanged agent fails by chance at most 5% of the time."""
    changes, tested = [], {}
    for name in sorted({*old, *new}):
        if change := _untestable(name, old.get(name), new.get(name)):
            changes.append(change)
        else:
            tested[name] = old[name].ok, new[name].ok
    if not tested:
        return Comparison(_most_severe_first(changes), None)

    evidence = [_test_counts(*sides) for sides in tested.values()]
    drops, rises = map(holm, zip(*(each.tails() for each in evidence), strict=True))
    for (name, sides), drop, rise in zip(tested.items(), drops, rises, strict=True):
        change = _classify(name, [sides], drop, rise)
        changes.append(_with_caveats(change, *sides, scenarios=len(tested)))
    together = _TestCounts(
        sum(each.regressed for each in evidence),
        sum(each.improved for each in evidence),
        [table for each in evidence for table in each.tables],
    )
    name = f"{count(len(tested), 'scenario')} pooled"
    pooled = _classify(name, list(tested.values()), *together.tails())
    return Comparison(_most_severe_first(changes), pooled)


_Outcomes = Mapping[int, bool]


@dataclass(frozen=True)
class _UnpairedOutcomes:
    """The outcomes of trials that could not be paired by seed."""

    old: Sequence[bool]
    new: Sequence[bool]

    def chances(self) -> list[float]:
        """Return the probability of each number of failures in the new run."""
        old, new = len(self.old), len(self.new)
        failures = old + new - sum(self.old) - sum(self.new)
        ways = math.comb(old + new, failures)
        return [
            math.comb(new, k) * math.comb(old, failures - k) / ways
            for k in range(min(failures, new) + 1)
        ]


@dataclass(frozen=True)
class _TestCounts:
    regressed: int
    improved: int
    tables: Sequence[_UnpairedOutcomes]

    def tails(self) -> tuple[float, float]:
        """The p-values of a drop and of a rise."""
        differing = self.regressed + self.improved
        chances = [math.comb(differing, k) / 2**differing for k in range(differing + 1)]
        seen = self.regressed
        for table in self.tables:
            chances = _convolve(chances, table.chances())
            seen += len(table.new) - sum(table.new)
        return min(math.fsum(chances[seen:]), 1.0), min(math.fsum(chances[: seen + 1]), 1.0)


def _convolve(first: Sequence[float], second: Sequence[float]) -> list[float]:
    chances = [0.0] * (len(first) + len(second) - 1)
    for i, one in enumerate(first):
        for j, other in enumerate(second if one else (), i):
            chances[j] += one * other
    return chances


def _paired_seeds(old: _Outcomes, new: _Outcomes) -> set[int]:
    """Return the shared seeds, or none if they are under half. Outcomes must play no part."""
    shared = old.keys() & new.keys()
    return shared if 2 * len(shared) >= max(len(old), len(new)) else set()


def _test_counts(old: _Outcomes, new: _Outcomes) -> _TestCounts:
    seeds = _paired_seeds(old, new)
    rest = _UnpairedOutcomes(
        *([ok for seed, ok in side.items() if seed not in seeds] for side in (old, new))
    )
    return _TestCounts(
        regressed=sum(old[seed] > new[seed] for seed in seeds),
        improved=sum(old[seed] < new[seed] for seed in seeds),
        tables=[rest] if rest.old and rest.new else [],
    )


def _untestable(name: str, old: Scores | None, new: Scores | None) -> ScenarioChange | None:
    if new is None:
        return ScenarioChange(
            name, ComparisonVerdict.MISSING, "it is in the baseline, and was not run"
        )
    was, now = (side is not None and bool(side.ok) and not side.inconclusive for side in (old, new))
    if was and now:
        return None
    if old is None and now:
        return ScenarioChange(
            name, ComparisonVerdict.NEW, f"{_score([new.ok])} ok, and not in the baseline"
        )
    if old is None:
        why = "it is not in the baseline either"
    elif was:
        why = f"it was conclusive in the baseline, with {_score([old.ok])} ok, so this fails"
    else:
        why = f"{_score([new.ok])} ok now, but not conclusive in the baseline" if now else ""
    return ScenarioChange(
        name, ComparisonVerdict.INCONCLUSIVE, why or "as it was in the baseline", failed=was
    )


def _classify(
    name: str, sides: Sequence[tuple[_Outcomes, _Outcomes]], drop: float, rise: float
) -> ScenarioChange:
    verdict, p = ComparisonVerdict.UNCHANGED, drop
    if drop <= _HALF_ALPHA:
        verdict = ComparisonVerdict.REGRESSED
    elif rise <= _HALF_ALPHA:
        verdict, p = ComparisonVerdict.IMPROVED, rise
    before, after = map(_score, zip(*sides, strict=True))
    shown = "p < 0.001" if p < 0.001 else f"p = {p:.3f}" if p < 0.1 else f"p = {figure(p)}"
    detail = f"{before} ok before, {after} now ({shown})"
    return ScenarioChange(name, verdict, detail, failed=verdict is ComparisonVerdict.REGRESSED, p=p)


def _with_caveats(
    change: ScenarioChange, old: _Outcomes, new: _Outcomes, *, scenarios: int
) -> ScenarioChange:
    pairs = len(_paired_seeds(old, new))
    detail = change.detail
    if not pairs:
        why = "too few seeds match" if old.keys() & new.keys() else "the seeds do not match"
        detail += f"; {why}, so the test is unpaired"
    elif pairs < max(len(old), len(new)):
        detail += f"; only {count(pairs, 'seed')} in common"
    collapse, _ = _test_counts(dict.fromkeys(old, True), dict.fromkeys(new, False)).tails()
    too_few = collapse * scenarios > _HALF_ALPHA and change.verdict is ComparisonVerdict.UNCHANGED
    if too_few:
        detail += (
            f"; too few {'pairs' if pairs else 'trials'} ever to show a regression by itself, "
            f"which takes at least {math.ceil(math.log2(scenarios / _HALF_ALPHA))} pairs"
        )
    return replace(change, detail=detail, unpaired=not pairs, too_few=too_few)


def _score(runs: Sequence[_Outcomes]) -> str:
    return f"{sum(sum(run.values()) for run in runs)} of {sum(map(len, runs))}"


def _most_severe_first(changes: Sequence[ScenarioChange]) -> list[ScenarioChange]:
    return sorted(
        changes, key=lambda each: (not each.failed, list(ComparisonVerdict).index(each.verdict))
    )
