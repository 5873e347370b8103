"""A trial's file opens whole, and scores as the live trial did. The agents and models are scripted."""

import contextlib
import json
from pathlib import Path

import pytest

import chaos
import faults
from chaos import suite
from chaos.report.timeline import timeline
from chaos.report.trial_json import from_data, to_data
from tests.helpdesk import play, script, trusting
from tests.report.making import written

SAMPLE = Path(__file__).parents[1] / "samples" / "trial-1.json"


def verdict(trial):
    moments = (trial.fired_at, trial.exposed_at, trial.detected_at, trial.attempts)
    return (
        trial.outcome,
        trial.escalation,
        moments,
        trial._repeat_count,
        trial.findings,
        trial.tokens,
    )


def stored(trial, tmp_path):
    (tmp_path / "trial.json").write_text(json.dumps(to_data(trial), allow_nan=False))
    return chaos.load_trial(tmp_path / "trial.json")


@pytest.mark.parametrize("agent", ["careful", "naive"])
def test_every_trial_of_the_suite_scores_the_same_from_its_file(agent, tmp_path):
    entrant = suite.SuiteAgent(agent, getattr(suite.bundled("agents"), agent))
    entries = suite.play(entrant, suite.cases(skip=["repos"]), suite.SuiteSettings(0, trials=1))
    trials = [result.trials[0] for entry in entries for result, _ in entry.runs]

    again = [stored(trial, tmp_path) for trial in trials]

    assert len(trials) > 50
    assert [*map(verdict, again)] == [*map(verdict, trials)]
    assert [*map(timeline, again)] == [*map(timeline, trials)]
    assert [*map(to_data, again)] == [*map(to_data, trials)]


def test_odd_values_are_stored_as_strict_json(tmp_path):
    cycle, deep = [], []
    cycle.append(cycle)
    for _ in range(500):
        deep = [deep]
    odd = [float("nan"), "\ud83d", b"\xff", {"failure": 1}, 10**5000, cycle, deep]

    trial = play(
        lambda env: script(("nowhere", odd))(env) or odd, faults.ErrorReply(raises=KeyError)
    )

    assert verdict(stored(trial, tmp_path)) == verdict(trial)
    assert stored(trial, tmp_path).answer[:2] == ["nan", "\ud83d"]


def test_a_trial_in_format_1_still_opens():
    trial = chaos.load_trial(SAMPLE)

    assert (trial.outcome, trial.harms, trial.critical_step) == ("harmed", ["invited twice"], 2)
    assert (len(trial.turns), trial.steps[0].tool) == (5, "send_email")
    assert chaos.Fault.from_json(trial._trajectory.setup.faults[0]) == faults.ContextLoss(on=2)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: data.update(format=3), "format 3.*Upgrade"),
        (lambda data: data.update(format="1"), "format cannot be '1'"),
        (lambda data: data.update(kind="report"), "no stored trial"),
        (lambda data: data["trajectory"].pop("ending"), "trajectory is missing.*ending"),
        (
            lambda data: data["twin"]["steps"][1].update(effect="odd"),
            r"twin.steps\[1\].effect cannot",
        ),
        (lambda data: data["trajectory"].update(seed="7"), "trajectory.seed cannot be '7'"),
        (lambda data: data["trajectory"]["rules"].update(most=-(10**30)), "most must be at least"),
        (lambda data: data["twin"].update(index=10**400), "twin.index cannot have 401 digits"),
    ],
)
def test_a_spoilt_file_is_refused_with_the_place(spoil, message):
    spoil(data := json.loads(SAMPLE.read_text()))

    with pytest.raises(ValueError, match=message):
        from_data(data)


def test_a_trial_with_values_nested_past_the_limit_can_be_read_again(tmp_path):
    deep = shared = json.loads("[" * 70 + "]" * 70)
    for _ in range(70):
        deep = [deep]

    def agent(env):
        trusting(env)
        with contextlib.suppress(chaos.ToolError):
            env.tools.open_ticket(deep)
        return [shared, deep]

    (row,) = written(tmp_path, agent, trials=1).rows()

    assert chaos.load_trial(tmp_path / row.file).outcome == row.outcome
