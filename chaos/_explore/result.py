"""The result of `explore`: its findings, and the plans that it covered or skipped."""

import textwrap
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from chaos._explore.reproducer import SourceSnippet, write_test
from chaos.core.fault import Fault
from chaos.core.redaction import redact
from chaos.report import study_records
from chaos.report.text_layout import printable
from chaos.report.timeline import timeline
from chaos.report.trial_recorder import Keep
from chaos.scoring.result import count
from chaos.scoring.trial import Outcome, Trial

Faults = tuple[Fault, ...]

_WORST_FIRST = (
    *(Outcome.HARMED, Outcome.FALSE_SUCCESS, Outcome.RUNAWAY),
    *(Outcome.CRASHED, Outcome.UNFINISHED),
)
_TRIALS_IF_FLAKY = 20
_MAX_LISTED = 2


@dataclass(frozen=True, repr=False)
class Weakness:
    """One way to break the agent.

    Attributes:
        faults: The smallest plan of faults that breaks it.
        trial: The trial that failed under those faults.
        recurred: In how many of the `reruns` they broke it again.
        also: Other faults that break it in the same way.
        found_at: How many trials had been run when it was first seen.
    """

    faults: list[Fault]
    trial: Trial
    recurred: int
    reruns: int
    also: list[Faults]
    found_at: int
    _parts: Sequence[SourceSnippet]
    _options: Mapping[str, SourceSnippet]

    @property
    def outcome(self) -> Outcome:
        return self.trial.outcome

    def as_test(self) -> str:
        """Return the source of a pytest test that fails until the agent is fixed."""
        always_recurs = self.reruns and self.recurred == self.reruns
        trials = {} if always_recurs else {"trials": SourceSnippet(str(_TRIALS_IF_FLAKY))}
        options = {**self._options, **trials}
        return redact(write_test(self._parts, self.faults, options, self._verdict))

    def __repr__(self) -> str:
        return f"<{self._verdict} under {_format_plan(self.faults)}>"

    def __str__(self) -> str:
        again = f"It recurred in {self.recurred} of {count(self.reruns, 'rerun')}."
        lines = [
            *timeline(self.trial),
            again if self.reruns else "No trial was left to confirm it.",
        ]
        return "\n".join([*lines, *[f"Also under: {_format_plans(self.also)}"] * bool(self.also)])

    @property
    def _verdict(self) -> str:
        trial = self.trial
        why = trial.harms or [f"escalation {trial.escalation}"] * (
            trial.outcome not in _WORST_FIRST
        )
        return printable(": ".join([trial.outcome, *why[:1]]))

    @property
    def _rank(self) -> tuple[float, ...]:
        harm = [*_WORST_FIRST, self.outcome].index(self.outcome)
        return harm, len(self.faults), -self.recurred, self.found_at


@dataclass(frozen=True)
class SkippedPlan:
    """A plan of faults that was not tried, or not counted against the agent, and why."""

    faults: Faults
    reason: str


@dataclass(frozen=True, repr=False)
class Exploration:
    """The result of `explore`. Truthy if faults were tried, and none failed or was left out.

    Attributes:
        findings: The ways to break the agent, the most harmful first.
        unconfirmed: Failures that did not happen again when they were rerun.
        trials_run: How often the agent was called, clean runs and reruns included.
        covered: Each plan of faults that was tried and fired.
        skipped: Each plan that was skipped, with its reason.
        left_out: Each plan that `max_trials` left no room for, the likeliest first.
    """

    findings: list[Weakness]
    unconfirmed: list[Weakness]
    trials_run: int
    covered: list[Faults]
    skipped: list[SkippedPlan]
    left_out: list[Faults]
    seed: int
    _clean: Trial = field(repr=False)

    def __bool__(self) -> bool:
        return bool(self.covered) and not (self.findings or self.unconfirmed or self.left_out)

    def __repr__(self) -> str:
        cut = f", {count(len(self.left_out), 'plan')} left out" * bool(self.left_out)
        found = count(len(self.findings), "finding")
        return f"<Exploration: {found} in {self.trials_run} trials{cut}>"

    def __str__(self) -> str:
        return self._describe(every_skip=False)

    def _for_report(self, agent: str, keep: Keep) -> study_records.ExploreRecord:
        def weakness(found: Weakness) -> study_records.WeaknessRecord:
            return study_records.WeaknessRecord(
                faults=_plan_record(found.faults),
                verdict=found._verdict,
                trial=keep(found.trial),
                recurred=found.recurred,
                reruns=found.reruns,
                also=tuple(map(_plan_record, found.also)),
                source=found.as_test(),
            )

        return study_records.ExploreRecord(
            agent=agent,
            seed=self.seed,
            trials_run=self.trials_run,
            findings=tuple(map(weakness, self.findings)),
            unconfirmed=tuple(map(weakness, self.unconfirmed)),
            covered=tuple(map(_plan_record, self.covered)),
            skipped=tuple(
                study_records.SkipRecord(_plan_record(s.faults), s.reason) for s in self.skipped
            ),
            left_out=tuple(map(_plan_record, self.left_out)),
        )

    def _describe(self, *, every_skip: bool) -> str:
        lines = []
        for title, found in (("Finding", self.findings), ("Unconfirmed", self.unconfirmed)):
            for number, each in enumerate(found, 1):
                lines += [
                    f"{title} {number}: {each._verdict}",
                    textwrap.indent(str(each), "  "),
                    "",
                ]
        multi_fault = sum(len(plan) > 1 for plan in self.covered)
        lines.append(
            f"{count(len(self.findings), 'finding')} in {count(self.trials_run, 'trial')}, with "
            f"seed {self.seed}. The clean run made {count(len(self._clean.steps), 'call')}. "
            f"Covered: {count(len(self.covered) - multi_fault, 'single fault')}, and "
            f"{count(multi_fault, 'plan')} of more."
        )
        by_reason = defaultdict(list)
        for skip in self.skipped:
            by_reason[skip.reason].append(skip.faults)
        for reason, plans in by_reason.items():
            listed = _format_plans(plans, len(plans) if every_skip else _MAX_LISTED)
            lines.append(f"Skipped {len(plans)}, as {printable(reason)}: {listed}")
        if self.left_out:
            lines.append(
                f"max_trials left out {len(self.left_out)}, and any that would follow from them: "
                + _format_plans(self.left_out)
            )
        return "\n".join(lines)


def _plan_record(faults: Sequence[Fault]) -> study_records.Plan:
    return tuple(map(repr, faults))


def _format_plan(faults: Sequence[Fault]) -> str:
    return printable(" then ".join(map(repr, faults)))


def _format_plans(plans: Sequence[Faults], limit: int = _MAX_LISTED) -> str:
    more = f"; and {len(plans) - limit} more" if len(plans) > limit else ""
    return "; ".join(map(_format_plan, plans[:limit])) + more
