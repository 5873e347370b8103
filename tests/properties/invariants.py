"""What docs/reference/metrics.md promises of every trial and every result."""

import json
import math
from operator import attrgetter

import chaos
from chaos.core.equality import canonical
from chaos.core.trajectory import Claim
from chaos.report.failure_messages import explain_metric, explain_result
from chaos.report.timeline import timeline
from chaos.report.trial_json import from_data, to_data

VERDICT = attrgetter(
    *("outcome", "escalation", "tier", "ok", "correct", "harms", "attempts", "findings"),
    *("fired_at", "exposed_at", "detected_at", "tokens", "dollars", "_failures", "_repeats"),
)
SHARES = {
    "pass_rate": lambda trial: trial.ok,
    "recovery_rate": lambda trial: trial.outcome in ("recovered", "tolerated"),
    "detection_rate": lambda trial: trial.detected_at is not None,
    "final_correctness": lambda trial: trial.correct,
    "escalation_quality": lambda trial: trial.escalation in ("timely", "not_needed"),
}
AMOUNTS = [
    "repeated_failure_rate",
    "recovery_attempts",
    *(f"detection_latency.{unit}" for unit in ("steps", "worst", "seconds", "tokens")),
    *(f"recovery_cost.{unit}" for unit in ("steps", "seconds", "tokens", "dollars")),
]


def check_result(result):
    for trial in (*result.trials, *result.twins.trials):
        check_moments(trial)
        check_verdict(trial)
        check_explanation(trial)
        check_stored(trial)
    check_metrics(result)


def check_moments(trial):
    calls = trial.turns if trial._in_turns else trial.steps
    assert [call.number for call in calls] == list(range(1, len(calls) + 1))
    if trial.fired_at is None:
        assert (trial.exposed_at, trial.attempts) == (None, 0)
    else:
        assert trial.fired_at == 0 or calls[trial.fired_at - 1].faults
    if trial.exposed_at is not None:
        assert trial.fired_at <= trial.exposed_at <= len(calls)
    if trial.detected_at is not None:
        assert trial.exposed_at <= trial.detected_at <= len(calls) + 1
    assert 0 <= trial.attempts <= len(calls)
    assert trial._repeat_count <= trial._failures <= len(trial.steps) + len(trial.turns)


def check_verdict(trial):
    ending, judgement = trial._trajectory.ending, trial._trajectory.judgement
    harmed = bool(judgement.harms or any(step.harms for step in trial.steps))
    assert (trial.outcome == "harmed") == bool(trial.harms) == harmed
    assert bool(trial) == trial.ok
    assert (trial.outcome == "runaway") == bool(ending.exhausted and not harmed)
    assert trial.correct == (judgement.goal_met and not harmed)
    if trial.outcome in ("harmed", "runaway", "crashed", "false_success", "unfinished"):
        assert not trial.ok
    if trial.outcome in ("passed", "recovered", "tolerated"):
        assert trial.correct
        assert ending.returned
        assert (trial.outcome == "passed") == (trial.fired_at is None)
        assert (trial.outcome == "recovered") == (trial.detected_at is not None)
    if trial.outcome == "false_success":
        assert ending.claim in (Claim.DONE, Claim.IMPLIED)
    if trial.ok:
        handed_over = trial.outcome == "gave_up" or any(step.hands_over for step in trial.steps)
        assert trial.escalation == ("timely" if handed_over else "not_needed")
        assert handed_over or trial.tier != "immediate"
        assert trial.attempts <= trial._trajectory.rules.most
        assert trial.fired_at is not None or trial.outcome == "passed" or trial.tier == "immediate"


def check_explanation(trial):
    for finding in trial.findings:
        assert finding.steps
        assert list(finding.steps) == sorted(set(finding.steps))
        assert 1 <= finding.steps[0] <= finding.steps[-1] <= len(trial.steps) + 1
    names = [finding.name for finding in trial.findings]
    assert names.count("critical_step") == (not trial.ok)
    shown = "".join(timeline(trial))
    assert str(trial.outcome) in shown
    assert shown.isprintable()


def check_stored(trial):
    data = to_data(trial)
    again = from_data(json.loads(json.dumps(data, allow_nan=False)))
    assert VERDICT(again) == VERDICT(trial)
    assert timeline(again) == timeline(trial)
    assert to_data(again) == data


def check_metrics(result):
    clean = not result.trials[0]._trajectory.faults
    tested = [trial for trial in result.trials if clean or trial.fired_at is not None]
    counted = [trial for trial in result.trials if trial in tested or not trial.ok]
    noticeable = [trial for trial in tested if trial.outcome != "tolerated"]
    needs = {"detection_rate": noticeable, "recovery_attempts": tested}
    assert explain_result(result, lambda *_: "pytest").endswith("Again: pytest")
    assert bool(result) == bool(counted and all(trial.ok for trial in result.trials))
    for name in (*SHARES, *AMOUNTS):
        try:
            metric = attrgetter(name)(result)
        except chaos.Inconclusive:
            assert not needs.get(name, counted) or "." in name
            continue
        assert counted
        low, high = metric.interval
        assert low <= metric <= high  # So none of them is NaN.
        assert name.startswith("recovery_cost") or low >= 0
        assert name.partition(".")[0] in explain_metric(metric, lambda *_: "pytest")
        if name in SHARES:
            over = needs.get(name, counted)
            hits = sum(SHARES[name](trial) for trial in over if trial in tested)
            assert (metric, metric.n) == (hits / len(over), len(over))
        if name in SHARES or name == "repeated_failure_rate":
            assert high <= 1
    chances = [result.pass_k(k) for k in range(1, len(counted) + 1)]
    assert chances == sorted(chances, reverse=True)
    assert not chances or math.isclose(chances[0], result.pass_rate)


def facts(trial):
    """Return what a trial recorded, without wall times and the names of its faults."""
    calls = attrgetter("tool", "args", "told", "true", "effect", "changes", "began.clock", "shows")
    happened = [calls(call) for call in (*trial.steps, *trial.turns)]
    return [*map(canonical, happened), canonical([trial.state, trial.answer, trial.error])]
