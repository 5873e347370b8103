"""Tests whether an agent has got worse since a baseline, beyond chance and beyond a tolerance."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from chaos.core.trajectory import PlainEnum
from chaos.scoring.compared_metrics import (
    METRICS,
    PASS_RATE,
    TOLERANCES,
    Rows,
    Tolerances,
    is_metered,
    metrics_of,
)
from chaos.scoring.metric import figure
from chaos.scoring.metric_change import MetricEvidence, pair_trials
from chaos.scoring.paired_test import adjusted
from chaos.scoring.run_metrics import count
from chaos.scoring.trial_summary import TrialSummary

# The chance of a false alarm that each family of tests may use. What is left of 5% is for
# `is_always_worse`, which matters only where trials are too few for these to use their share.
_BY_SCENARIO = {"pass": 0.02, "others": 0.01}
_POOLED = {"pass": 0.0075, "others": 0.005}
_TO_EXPLAIN = 0.025
"""Once something has regressed, other worsenings are named at this level, as they fail no more."""
_WITHIN_CHANCE = "within chance"
_ENOUGH_TRIALS = 5
"""A noisy agent gets worse in each of so many trials at most once in a thousand times."""
_MOST_NOISY = 8
"""A gate stops after a few misses, and by chance falls from all to none up to once in 600 times.
Among more noisy scenarios than this, such a fall is left to the gate's own test to fail."""
_RUN_MORE = f"that could be chance, so run at least {_ENOUGH_TRIALS} trials on each side"
_GATE_STOPPED = "its gate stopped after too few trials to rule out chance"


@dataclass(frozen=True)
class ScenarioTrials:
    rows: Rows
    """The trials that count."""
    inconclusive: bool = False
    commands: Mapping[int, str] = field(default_factory=dict)
    """By a trial's seed, the command that runs it again."""
    is_gate: bool = False

    @property
    def is_conclusive(self) -> bool:
        return bool(self.rows) and not self.inconclusive


class ComparisonVerdict(PlainEnum):
    REGRESSED = "regressed"
    INCONCLUSIVE = "inconclusive"
    RESCORED = "rescored"
    MISSING = "missing"
    NEW = "new"
    IMPROVED = "improved"
    UNCHANGED = "unchanged"
    LEFT_OUT = "left out"


_FAILING = (ComparisonVerdict.REGRESSED, ComparisonVerdict.INCONCLUSIVE)


@dataclass(frozen=True)
class MetricChange:
    name: str
    old: str
    new: str
    verdict: ComparisonVerdict
    evidence: str = ""
    """Why a change is not put down to chance, or that a worsening is."""
    unit: str = ""

    @property
    def label(self) -> str:
        return self.name + f" in {self.unit}" * bool(self.unit)

    def __str__(self) -> str:
        better = "better, " * (self.verdict is ComparisonVerdict.IMPROVED)
        evidence = f" ({better}{self.evidence})" * bool(self.evidence)
        return f"{self.name} was {self.old}, and is {self.new}{evidence}"


@dataclass(frozen=True)
class ScenarioChange:
    """The comparison of one scenario, or of all of them pooled."""

    name: str
    verdict: ComparisonVerdict
    note: str = ""
    failed: bool = False
    metrics: tuple[MetricChange, ...] = ()
    again: str = ""
    """The command that runs the trial that worsened most."""

    @property
    def changed(self) -> list[MetricChange]:
        return [each for each in self.metrics if each.verdict is not ComparisonVerdict.UNCHANGED]


@dataclass(frozen=True)
class Comparison:
    """The result of a comparison. Its names come from reports, so escape them before printing."""

    changes: Sequence[ScenarioChange]
    """Every scenario of either side."""
    pooled: ScenarioChange | None
    """None if no scenario could be compared."""
    caveat: str = ""
    """Why the two sides do not measure quite the same thing."""
    accept: str = ""
    """The command that makes today's results the baseline."""

    @property
    def failed(self) -> bool:
        return bool(self.failures)

    @property
    def failures(self) -> tuple[ScenarioChange, ...]:
        return tuple(each for each in self.worst_first if each.failed)

    @property
    def worst_first(self) -> list[ScenarioChange]:
        """The scenarios, and the pooled test if it adds to them."""
        order = list(ComparisonVerdict)
        changes = [*self.changes]
        told = {(each.verdict, each.failed) for each in changes}
        if (
            (pooled := self.pooled)
            and pooled.changed
            and (pooled.verdict, pooled.failed) not in told
        ):
            changes.append(pooled)
        return sorted(changes, key=lambda each: (not each.failed, order.index(each.verdict)))

    def names(self, verdict: ComparisonVerdict) -> list[str]:
        return [each.name for each in self.changes if each.verdict == verdict]


def compare(
    old: Mapping[str, ScenarioTrials],
    new: Mapping[str, ScenarioTrials],
    tolerances: Tolerances = TOLERANCES,
    share: float = 1,
) -> Comparison:
    """Compare scenarios by name. A shard may use only its `share` of the false alarms."""
    changes, tested = [], {}
    for name in sorted({*old, *new}):
        if change := _untestable(name, old.get(name), new.get(name)):
            changes.append(change)
            continue
        was, now = old[name].rows, new[name].rows
        pairs = pair_trials(was, now)
        tested[name] = [
            MetricEvidence(m, was, now, pairs, tolerances) for m in metrics_of(was, now)
        ]
    if not tested:
        return Comparison(changes, None)

    # By identity, as scenarios that were given one seed have equal trials.
    commands = {id(row): new[n].commands.get(row.seed, "") for n in tested for row in new[n].rows}

    def command(row: TrialSummary) -> str:
        return commands[id(row)]

    everything = [each for evidence in tested.values() for each in evidence]
    directions = _beyond_chance(everything, _BY_SCENARIO, share)
    noisy = sum(not all(row.ok for row in (*old[n].rows, *new[n].rows)) for n in tested)
    for name, evidence in tested.items():
        fewest = _ENOUGH_TRIALS if new[name].is_gate and noisy > _MOST_NOISY else 1
        too_few = _GATE_STOPPED if old[name].is_gate or new[name].is_gate else _RUN_MORE
        change = _judge(name, evidence, directions, command, fewest, too_few)
        changes.append(_with_notes(change, old[name].rows, new[name].rows))
    together = list(_pool(everything))
    directions = _beyond_chance(together, _POOLED, share)
    pooled = _judge(f"{count(len(tested), 'scenario')} together", together, directions, command)
    pooled = replace(pooled, metrics=tuple(_with_count(each, changes) for each in pooled.metrics))
    return Comparison(sorted(changes, key=lambda each: each.name), pooled)


_Directions = Mapping[MetricEvidence, ComparisonVerdict]


def _beyond_chance(
    evidence: Sequence[MetricEvidence], levels: Mapping[str, float], share: float
) -> _Directions:
    """Return the changes that are beyond both chance and their tolerance."""
    found = {}
    for name, level in levels.items():
        family = [each for each in evidence if (each.metric is PASS_RATE) == (name == "pass")]
        rises, falls = adjusted([e.rise for e in family]), adjusted([e.fall for e in family])
        for each, rise, fall in zip(family, rises, falls, strict=True):
            if rise <= level * share and each.is_worse:
                found[each] = ComparisonVerdict.REGRESSED
            elif fall <= level * share and each.is_better:
                found[each] = ComparisonVerdict.IMPROVED
    return found


def _judge(
    name: str,
    evidence: Sequence[MetricEvidence],
    directions: _Directions,
    command: Callable[[TrialSummary], str],
    fewest: int = 1,
    too_few: str = _RUN_MORE,
) -> ScenarioChange:
    """Give a scenario the worst verdict of its metrics.

    A worsening in every trial fails if there are at least the `fewest` trials. `too_few` is the
    note for one that chance could explain.
    """
    metrics = [_metric_change(each, directions.get(each), fewest) for each in evidence]
    verdict = min((each.verdict for each in metrics), key=list(ComparisonVerdict).index)
    if verdict not in _FAILING:
        return ScenarioChange(name, verdict, metrics=tuple(metrics))
    cause = next(e for e, m in zip(evidence, metrics, strict=True) if m.verdict is verdict)
    metrics = [
        _metric_change(each, verdict) if each.rise.p <= _TO_EXPLAIN and each.is_worse else metric
        for each, metric in zip(evidence, metrics, strict=True)
    ]
    note = too_few * (verdict is ComparisonVerdict.INCONCLUSIVE)
    return ScenarioChange(name, verdict, note, True, tuple(metrics), command(cause.worst))


def _metric_change(
    evidence: MetricEvidence, verdict: ComparisonVerdict | None, fewest: int = 1
) -> MetricChange:
    why = ""
    if verdict:
        p = (evidence.fall if verdict is ComparisonVerdict.IMPROVED else evidence.rise).p
        why = "p < 0.001" if p < 0.001 else f"p = {p:.3f}" if p < 0.1 else f"p = {figure(p)}"
    elif evidence.is_always_worse and evidence.compared >= fewest:
        enough = evidence.compared >= _ENOUGH_TRIALS
        verdict = ComparisonVerdict.REGRESSED if enough else ComparisonVerdict.INCONCLUSIVE
        why = "in every trial"
    elif evidence.is_worse:
        why = _WITHIN_CHANCE
    elif evidence.rise.p <= _TO_EXPLAIN:
        why = "within tolerance"
    metric = evidence.metric
    old, new = (metric.show(metric.measured(rows)) for rows in (evidence.old, evidence.new))
    verdict = verdict or ComparisonVerdict.UNCHANGED
    return MetricChange(metric.name, old, new, verdict, why, metric.unit)


def _with_count(pooled: MetricChange, changes: Sequence[ScenarioChange]) -> MetricChange:
    """Say that a metric is worse in some scenarios, if it is not so over all of them."""
    worse = sum(
        each.label == pooled.label and each.verdict in _FAILING
        for change in changes
        for each in change.metrics
    )
    if worse and pooled.verdict is ComparisonVerdict.UNCHANGED:
        return replace(pooled, evidence=f"worse in {count(worse, 'scenario')}")
    return pooled


def _pool(evidence: Iterable[MetricEvidence]) -> Iterator[MetricEvidence]:
    by_metric = defaultdict(list)
    for each in evidence:
        by_metric[each.metric].append(each)
    for parts in filter(None, map(by_metric.get, METRICS)):
        yield replace(
            parts[0],
            old=[row for part in parts for row in part.old],
            new=[row for part in parts for row in part.new],
            pairs=[pair for part in parts for pair in part.pairs],
        )


def _untestable(
    name: str, old: ScenarioTrials | None, new: ScenarioTrials | None
) -> ScenarioChange | None:
    if new is None:
        why = "its test was skipped, renamed or removed, or has other faults now"
        return ScenarioChange(name, ComparisonVerdict.MISSING, why, failed=True)
    was, now = old is not None and old.is_conclusive, new.is_conclusive
    if was and now:
        return None
    if old is None and now:
        return ScenarioChange(name, ComparisonVerdict.NEW, f"{PASS_RATE.show(new.rows)} ok")
    if old is None:
        why = "it is not in the baseline either"
    elif was:
        why = f"it was conclusive in the baseline, with {PASS_RATE.show(old.rows)} ok"
    elif now:
        why = f"it has {PASS_RATE.show(new.rows)} ok, but had no verdict in the baseline"
    else:
        why = "as it was in the baseline"
    return ScenarioChange(name, ComparisonVerdict.INCONCLUSIVE, why, failed=was)


def _share_ok(rows: Rows) -> float:
    return sum(row.ok for row in rows) / len(rows)


def _with_notes(change: ScenarioChange, old: Rows, new: Rows) -> ScenarioChange:
    notes, trials = [change.note], min(len(old), len(new))
    # The trials that the baseline has no match for are in no test.
    unmatched = len(new) > len(old) and _share_ok(old) - _share_ok(new) > 0.5
    within_chance = any(each.evidence == _WITHIN_CHANCE for each in change.metrics)
    if not change.failed and (unmatched or (trials < _ENOUGH_TRIALS and within_chance)):
        few = f"the baseline has only {count(trials, 'trial')}" * unmatched
        few = few or f"{count(trials, 'trial')} {'is' if trials == 1 else 'are'} too few to tell"
        notes.append(f"it looks worse, but {few}")
    if not {row.seed for row in old} & {row.seed for row in new}:
        notes.append("the seeds do not match, so the trials are unpaired")
    if is_metered(old) != is_metered(new):
        notes.append(
            "no model call was seen, so its cost cannot be compared with the baseline's"
            if is_metered(old)
            else "the baseline saw no model call, so the costs cannot be compared"
        )
        if not change.failed:
            change = replace(change, verdict=ComparisonVerdict.INCONCLUSIVE, failed=True)
    return replace(change, note="; ".join(filter(None, notes)))
