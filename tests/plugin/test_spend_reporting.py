"""What the outputs say was spent. The provider is a stand-in, and a call costs 1,010 tokens."""

import json

import pytest

from chaos.cli.main import main
from chaos.report import report_json
from chaos.report.spend_records import SpendRecord
from chaos.report.spend_text import spend_lines
from tests.llm.metered_provider import completion, serving

SUITE = """
import os, chaos, httpx, pytest

def agent(env):
    base = os.environ["URL"]
    httpx.post(base + "/v1/embeddings", json={"model": "gpt-4o", "input": "a"})
    body = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Hi"}]}
    httpx.post(base + "/v1/chat/completions", json=body)

def scenario(met=True):
    return chaos.Scenario(chaos.mocks.Calculator, "x", goal=lambda *_: met)

def test_debriefed():
    chaos.run(agent, scenario(False), debrief=True)

def test_many():
    chaos.run(agent, scenario(), trials=3)

def test_plain_and_then_its_own_model():
    assert chaos.run(lambda env: 1, scenario())
    assert chaos.run(agent, scenario(), model=os.environ["URL"])

def test_unasked():
    chaos.run(lambda env: 1, scenario(), model=lambda chat: "Hi")
"""


@pytest.fixture
def suite(pytester, monkeypatch):
    pytester.makepyfile(test_it=SUITE)
    with serving(completion()) as (url, seen):
        monkeypatch.setenv("URL", url)
        yield pytester.runpytest_subprocess, url, seen


@pytest.mark.slow
def test_every_output_has_the_cap_and_all_that_was_spent(suite, pytester, capsys):
    run, url, seen = suite
    common = f"--chaos-model={url}", "--chaos-seed=1"
    run("-kdebriefed", *common, "--chaos-report=a")
    cut = run("-kmany", *common, "--chaos-max-tokens=3000", "--chaos-report=b")
    capsys.readouterr()

    main(["merge", "a", "b", "b", "--report=all"])

    assert len(seen) == 3 + 3
    cut.stdout.fnmatch_lines(["Models: spent 3,030 tokens*", "*cap of 3,000 tokens was reached."])
    files = [(pytester.path / "all" / name).read_text() for name in ("summary.md", "index.html")]
    for text in (capsys.readouterr().out, *files):
        assert "spent 6,060 tokens ($0.0156)" in text
        assert "The spending cap of 3,000 tokens was reached." in text


@pytest.mark.slow
def test_replay_by_option_holds_for_runs_with_no_model(suite):
    run, url, seen = suite
    run("-kmany", f"--chaos-model={url}", "--chaos-record=tapes").assert_outcomes(passed=1)
    run("-kplain", "--chaos-record=tapes").assert_outcomes(passed=1)
    seen.clear()

    run("-kmany or plain", "--chaos-replay=tapes").assert_outcomes(passed=2)
    run("-kmany", "--chaos-replay=empty").stdout.fnmatch_lines(["E*is not in the recording*"])

    assert seen == []


@pytest.mark.slow
def test_a_report_says_that_a_scripted_model_was_never_asked(suite, pytester):
    run, *_ = suite

    ran = run("-kunasked", "--chaos-report=out", "--chaos-max-dollars=1")

    assert (
        json.loads((pytester.path / "out/report.json").read_text())["runs"][0]["doubt"] == "unasked"
    )
    assert "the model was never asked" in (pytester.path / "out/summary.md").read_text()
    ran.stdout.fnmatch_lines(["chaos: saw no paid model call, under a cap of $1."])


@pytest.mark.parametrize(
    ("spent", "said"),
    [
        (SpendRecord(), []),
        (SpendRecord(calls=2, unmeasured=2), ["Models: 2 calls could not be measured"]),
        (
            SpendRecord(calls=1, tokens=8, unpriced=1),
            ["Models: spent 8 tokens; some prices are not known"],
        ),
        (SpendRecord(calls=1, tokens=8, dollars=1e-7), ["Models: spent 8 tokens (under $0.0001)"]),
    ],
)
def test_nothing_unknown_is_shown_as_zero(spent, said):
    assert spend_lines([spent], []) == said


def test_an_older_report_has_what_its_rows_spent(pytestconfig, tmp_path):
    data = json.loads((pytestconfig.rootpath / "tests/samples/report-2.json").read_text())
    usage = {"spent_tokens": 70, "spent_dollars": 0.5, "saved_tokens": 0, "saved_dollars": 0.0}
    for row in data["runs"][0]["trials"][:2]:
        row["usage"] = {**usage, "estimated": False, "unpriced": False}
    (tmp_path / "report.json").write_text(json.dumps(data))

    (spent,) = report_json.read_report(tmp_path).spending

    assert (spent.tokens, spent.dollars) == (140, 1.0)
