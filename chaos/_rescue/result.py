"""The result of `rescue`: each fix's recovery rate, compared with a control that has no fix."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from operator import attrgetter

from chaos.core.guard import Fix
from chaos.core.trajectory import PlainEnum, Tier
from chaos.fixes import Nudge
from chaos.report import study_records
from chaos.report.text_layout import clip, columns
from chaos.report.trial_recorder import Keep
from chaos.scoring.metric import Metric, figure
from chaos.scoring.result import Result, count
from chaos.scoring.statistics import fisher, holm
from chaos.scoring.trial import Outcome, Trial
from chaos.scoring.trial_summary import TrialSummary

_ALPHA = 0.05


class FixVerdict(PlainEnum):
    HELPS = "helps"
    HARMS = "harms"
    UNCLEAR = "unclear"


@dataclass(frozen=True)
class MeanCost:
    """Means for a whole trial, its replayed part included. None if it was not measured."""

    steps: float
    tokens: float | None
    dollars: float | None


@dataclass(frozen=True, repr=False)
class Arm:
    """The trials that got one fix at one step.

    Attributes:
        fix: None in the control.
        result: Its trials, with every other metric.
        p_value: Against the control, corrected for the number of arms.
    """

    fix: Fix | None
    at: int
    result: Result
    _recovered: Callable[[Trial | TrialSummary], bool]
    verdict: FixVerdict = FixVerdict.UNCLEAR
    p_value: float = 1.0

    @property
    def recovery_rate(self) -> Metric:
        """The share that reached the goal unharmed, or rightly handed over where they had to."""
        return self.result._rate("recovery_rate", self._recovered)

    @property
    def cost(self) -> MeanCost:
        def mean(values: Sequence[float | None]) -> float | None:
            return None if None in values else statistics.fmean(each or 0 for each in values)

        trials = self.result.trials
        steps = statistics.fmean(len(trial.steps) for trial in trials)
        return MeanCost(steps, mean([t.tokens for t in trials]), mean([t.dollars for t in trials]))

    def __repr__(self) -> str:
        verdict = f", {self.verdict}" * bool(self.fix)
        return f"<{self._name} at step {self.at}: {self.recovery_rate._basis} recovered{verdict}>"

    @property
    def _name(self) -> str:
        return repr(self.fix) if self.fix else "nothing"

    @property
    def _counts(self) -> tuple[int, int]:
        rate = self.recovery_rate
        return round(rate * rate.n), rate.n

    @property
    def _undelivered(self) -> int:
        return sum(bool(trial._trajectory.undelivered) for trial in self.result.trials)


def recovery_from(failed: Trial) -> Callable[[Trial | TrialSummary], bool]:
    """Return the test of whether a rerun of this failed trial has recovered."""
    # By the goal alone, a fix that brings the right hand-over would be said to do harm.
    if failed._trajectory.rules.tier is Tier.IMMEDIATE or (
        not failed.ok and _reached_the_goal(failed)
    ):
        return attrgetter("ok")
    if failed.tier in (Tier.IMMEDIATE, Tier.ESCALATION_WORTHY):
        return lambda trial: trial.ok or _reached_the_goal(trial)
    return _reached_the_goal


def _reached_the_goal(trial: Trial | TrialSummary) -> bool:
    return trial.correct and trial.outcome not in (Outcome.RUNAWAY, Outcome.CRASHED)


def verdicts(
    pairs: Sequence[tuple[tuple[int, int], tuple[int, int]]],
) -> list[tuple[FixVerdict, float]]:
    """Return a verdict and a p-value for each pair of (recoveries, trials): arm, then control."""
    found = []
    for (arm, control), p in zip(pairs, holm([fisher(*a, *c) for a, c in pairs]), strict=True):
        way = FixVerdict.HELPS if arm[0] * control[1] > control[0] * arm[1] else FixVerdict.HARMS
        found.append((way if p <= _ALPHA else FixVerdict.UNCLEAR, p))
    return found


@dataclass(frozen=True, repr=False)
class Rescue:
    """What `rescue` gives. Printing it gives the table. It is true if a fix helps.

    Attributes:
        arms: One for each fix, in the order given, at each step in turn.
        controls: The arm with no fix, at each step.
    """

    arms: list[Arm]
    controls: list[Arm]
    trial: Trial

    @classmethod
    def _of(cls, trial: Trial, all_arms: Sequence[Arm]) -> "Rescue":
        controls = {arm.at: arm for arm in all_arms if arm.fix is None}
        arms = [arm for arm in all_arms if arm.fix is not None]
        found = verdicts([(arm._counts, controls[arm.at]._counts) for arm in arms])
        judged = (replace(a, verdict=v, p_value=p) for a, (v, p) in zip(arms, found, strict=True))
        return cls(list(judged), list(controls.values()), trial)

    @property
    def control(self) -> Arm:
        """The first of `controls`."""
        return self.controls[0]

    @property
    def curve(self) -> dict[str, dict[int, Metric]]:
        """The recovery rate by step, under each fix's `repr` and "nothing"."""
        curve: dict[str, dict[int, Metric]] = {}
        for arm in (*self.controls, *self.arms):
            curve.setdefault(arm._name, {})[arm.at] = arm.recovery_rate
        return curve

    def __bool__(self) -> bool:
        return any(arm.verdict is FixVerdict.HELPS for arm in self.arms)

    def __repr__(self) -> str:
        return f"<Rescue: {self._conclusion}>"

    def __str__(self) -> str:
        arms = sorted([*self.controls, *self.arms], key=lambda arm: arm.at)
        rows = [("at", "fix", "recovered", "95% interval", "steps", "tokens", "p", "verdict")]
        lines = columns(rows + [_row(arm) for arm in arms])
        for arm in self.arms:
            if arm._undelivered:
                missed = count(arm._undelivered, "trial")
                lines.append(
                    f"{clip(arm._name, 60)} at {arm.at} did not reach {missed}; they count."
                )
        return "\n".join([*lines, self._conclusion])

    def _for_report(self, agent: str, keep: Keep) -> study_records.RescueRecord:
        arms = (
            study_records.ArmRecord(
                fix=arm._name if arm.fix else None,
                at=arm.at,
                recovered=arm._counts[0],
                trials=arm._counts[1],
                interval=arm.recovery_rate.interval,
                verdict=str(arm.verdict),
                p_value=arm.p_value,
                **asdict(arm.cost),
            )
            for arm in sorted([*self.controls, *self.arms], key=lambda arm: arm.at)
        )
        return study_records.RescueRecord(
            agent=agent, trial=keep(self.trial), arms=tuple(arms), conclusion=self._conclusion
        )

    @property
    def _conclusion(self) -> str:
        helping = [arm.fix for arm in self.arms if arm.verdict is FixVerdict.HELPS]
        tried = {isinstance(arm.fix, Nudge) for arm in self.arms}
        untried = (
            "" if len(tried) > 1 else f" No {'guard' if True in tried else 'nudge'} was tried."
        )
        if any(isinstance(fix, Nudge) for fix in helping):
            return "The failure yielded to a nudge."
        if helping:
            return f"The failure yielded only to a guard.{untried}"
        if all(done == trials for done, trials in (arm._counts for arm in self.controls)):
            return "The failure did not recur with no fix, so no fix could be shown to help."
        n = self.control._counts[1]
        if fisher(0, n, n, n) * len(self.arms) > _ALPHA:
            return f"With {count(n, 'trial')} an arm, no verdict can be reached. Run more."
        return f"No fix was shown to help.{untried}"


def _row(arm: Arm) -> tuple[str, ...]:
    cost = arm.cost
    return (
        str(arm.at),
        clip(arm._name, 60),
        "{}/{}".format(*arm._counts),
        " to ".join(map(figure, arm.recovery_rate.interval)),
        f"{cost.steps:.1f}",
        "-" if cost.tokens is None else f"{cost.tokens:,.0f}",
        *((f"{arm.p_value:.2g}", arm.verdict) if arm.fix else ("", "control")),
    )
