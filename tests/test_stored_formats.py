"""A file in each format that has been written. Later releases must go on opening them.

Never edit or regenerate a sample. A new format number gets a new one beside it.
"""

import json
import shutil
from pathlib import Path

import httpx
import pytest

import chaos
import faults
from chaos.core import fault_serialization
from chaos.llm import cassette
from chaos.report import report_json, trial_json
from tests import helpdesk

SAMPLES = Path(__file__).parent / "samples"
REPORT = SAMPLES / "report-1.json"


@pytest.mark.parametrize(
    ("kind", "writer"),
    [
        ("fault", fault_serialization),
        ("recording", cassette),
        ("report", report_json),
        ("trial", trial_json),
    ],
)
def test_every_format_up_to_the_current_one_has_a_sample(kind, writer):
    numbers = [json.loads(file.read_text())["format"] for file in SAMPLES.glob(f"{kind}-*.json")]

    assert sorted(numbers) == list(range(1, writer.FORMAT + 1))


def test_a_recording_in_format_1_replays():
    def greets(env):
        body = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Hello"}]}
        httpx.post(f"{env.model_url}/chat/completions", json=body)

    (turn,) = helpdesk.play(greets, replay=SAMPLES / "recording-1.json").turns

    assert (turn.told.text, turn.usage.input, turn.usage.output) == ("Hi from format 1", 18, 7)


def test_a_fault_in_format_1_opens():
    fault = chaos.Fault.from_json((SAMPLES / "fault-1.json").read_text())

    assert fault == faults.ErrorReply("charge", times=faults.ALWAYS, raises=ConnectionError)


def test_a_trial_in_format_1_scores_as_it_did():
    trial = chaos.load_trial(SAMPLES / "trial-1.json")

    assert (trial.outcome, trial.escalation, trial.ok) == ("harmed", "not_needed", False)
    assert (trial.harms, trial.critical_step, len(trial.turns)) == (["invited twice"], 2, 5)
    first = trial.steps[0]
    assert (first.tool, first.args["subject"], first.effect) == ("send_email", "Party", "applied")
    assert first.told["id"] == first.true["id"] == "eml_e5ef05c88d34"


def test_a_trial_in_format_2_scores_as_it_did():
    trial = chaos.load_trial(SAMPLES / "trial-2.json")

    assert (trial.outcome, trial.harms) == ("harmed", ["repeated open_ticket"])
    assert trial.steps[1].told == {"id": 2, "title": "printer", "priority": 3, "key": None}


def test_a_report_in_format_2_opens_with_its_rules_and_figures():
    report = report_json.read_report(SAMPLES / "report-2.json")

    assert (report_json.read_report(REPORT).rules, report.rules) == ([1], [2])
    assert [run.metrics["escalation_quality"] for run in report.runs] == [1, 2 / 3]


def test_a_report_in_format_1_opens_with_the_figures_it_was_written_with():
    report = report_json.read_report(REPORT)
    (run,), (written,) = report.runs, json.loads(REPORT.read_text())["runs"]

    assert {name: (run.metrics[name], run.metrics[name].n) for name in written["metrics"]} == {
        name: (metric["value"], metric["n"]) for name, metric in written["metrics"].items()
    }
    assert [row.outcome for row in run.trials] == ["recovered"] * 3 + ["false_success"]
    assert [each.verdict for each in report.explored[0].findings] == ["false_success"]
    assert [each.check for each in report.fuzzed[0].findings] == ["crash", "near_miss"]
    assert [arm.fix for arm in report.rescued[0].arms] == [None, "ReadBack()"]


def test_a_baseline_in_format_1_pairs_its_trials_with_those_of_today(pytester):
    shutil.copy(helpdesk.__file__, pytester.path)
    pytester.makepyfile(
        test_desk="""
        import chaos, faults, helpdesk

        def test_lost_write():
            chaos.run(helpdesk.trusting, helpdesk.desk(), faults.SilentNoop("open_ticket"), trials=4)
        """
    )

    result = pytester.runpytest_subprocess(f"--chaos-baseline={REPORT}")

    result.stdout.fnmatch_lines(["*test_lost_write*: 3 of 4 ok before, 0 of 4 now (p = 0.12)*"])
    result.stdout.fnmatch_lines(["*scored by older rules*"])
    result.stdout.no_fnmatch_line("*unpaired*")
