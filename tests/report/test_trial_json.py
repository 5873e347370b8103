"""A trial's file opens whole, and scores as the live trial did. The agents and models are scripted."""

import contextlib
import json
import random
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import chaos
import faults
from chaos import suite_runner
from chaos.engine.run_hooks import RunHooks, using_hooks
from chaos.report.deduplication import deduplicate, expand
from chaos.report.folder import ReportFolder
from chaos.report.report_records import Report
from chaos.report.timeline import timeline
from chaos.report.trial_json import from_data, to_data
from chaos.report.trial_recorder import ReportRecorder
from tests.helpdesk import play, script, trusting
from tests.report.builders import written

MEGABYTE = 10**6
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
    suite_agent = suite_runner.SuiteAgent(agent, getattr(suite_runner.bundled("agents"), agent))
    entries = suite_runner.run(
        suite_agent, suite_runner.cases(skip=["repos"]), suite_runner.SuiteSettings(0, trials=1)
    )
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


def fetching(reply_of):
    class Archive(chaos.World):
        @chaos.read
        def fetch(self, page: int):
            return reply_of(page)

    def agent(env):
        for page in range(10):
            try:
                last = env.tools.fetch(page)
            except chaos.ToolError:
                last = env.tools.fetch(page)
        return last

    return agent, chaos.Scenario(Archive, "Fetch.", goal=lambda world, answer: True)


@pytest.mark.parametrize(
    ("reply_of", "distinct"),
    [
        (lambda page: str(page) * MEGABYTE, 10),
        (lambda page: {"page": page, "text": "x" * MEGABYTE}, 1),
        (lambda page: [{"id": n, "text": "x" * 978} for n in range(1000)], 1),
    ],
    ids=["different texts", "one text in different replies", "many rows"],
)
def test_a_file_holds_each_distinct_reply_once(reply_of, distinct, tmp_path):
    (trial,) = chaos.run(*fetching(reply_of), faults.ErrorReply("fetch")).trials

    again = stored(trial, tmp_path)

    assert (tmp_path / "trial.json").stat().st_size < (distinct + 0.1) * MEGABYTE
    replies = [reply_of(page) for page in range(10)]
    assert [step.told for step in again.steps[1:]] == replies
    assert [step.true for step in again._twin.steps] == replies
    assert again.answer == replies[-1]


def test_the_page_does_not_grow_with_the_replies(tmp_path):
    agent, scenario = fetching(lambda page: random.Random(page).randbytes(100_000).hex())
    with closing(ReportFolder(tmp_path, 1)) as folder:
        hooks = RunHooks()
        hooks.recorder = ReportRecorder(folder.add, seed=1, files=True)
        with using_hooks(hooks):
            chaos.run(agent, scenario, faults.ErrorReply("fetch"))
        folder.finish(Report())

    assert (tmp_path / "index.html").stat().st_size < 100_000


LARGE = "x" * 10_000
KEYS = st.sampled_from(["$shared", "$$shared", "shared", "\ud83d"])
VALUES = st.recursive(
    st.sampled_from([0, 1, 1.0, True, None, "", LARGE]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=2),
)


@given(VALUES, VALUES)
def test_any_data_is_the_same_after_deduplication(one, other):
    text = json.dumps([one, other, [one], one])

    written = json.dumps(deduplicate(json.loads(text)))

    assert written.count(LARGE) <= 1
    assert json.dumps(expand(*json.loads(written))) == text


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ([], "no shared value 0"),
        ("text", "shared cannot be 'text'"),
        ([[{"$shared": 0}]], "nested more than 100 deep"),
        ([*([{"$shared": n + 1}] * 2 for n in range(60)), "x"], "stand for more than 8 GiB"),
    ],
)
def test_damaged_shared_values_are_refused(table, message):
    with pytest.raises(ValueError, match=message):
        expand({"$shared": 0}, table)


def test_a_file_cannot_name_a_model():
    data = json.loads(SAMPLE.read_text())
    data["trajectory"]["setup"]["model"] = {"value": "https://model.test"}

    assert from_data(data)._trajectory.setup.model is None


def test_a_trial_in_format_1_still_opens():
    trial = chaos.load_trial(SAMPLE)

    assert (trial.outcome, trial.harms, trial.critical_step) == ("harmed", ["invited twice"], 2)
    assert (len(trial.turns), trial.steps[0].tool) == (5, "send_email")
    assert chaos.Fault.from_json(trial._trajectory.setup.faults[0]) == faults.ContextLoss(on=2)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data.update(format=5), "format 5.*Upgrade"),
        (lambda data: data.update(format="1"), "format cannot be '1'"),
        (lambda data: data.update(kind="report"), "not a stored trial"),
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
def test_a_damaged_file_is_refused_with_the_place(damage, message):
    damage(data := json.loads(SAMPLE.read_text()))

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
