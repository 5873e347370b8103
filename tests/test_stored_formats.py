"""A file in each format that has been written. Later releases must go on opening them.

Never edit or regenerate a sample. A new format number gets a new one beside it.
"""

import hashlib
import json
import re
import shutil
import uuid
from dataclasses import astuple
from datetime import date
from pathlib import Path

import httpx
import pytest

import chaos
import faults
from chaos.core import fault_serialization
from chaos.llm import cassette
from chaos.report import report_json, selection, trial_json
from chaos.report.html.trial_details import details
from chaos.report.timeline import timeline
from tests import helpdesk

SAMPLES = Path(__file__).parent / "samples"
REPORT = SAMPLES / "report-1.json"


@pytest.mark.parametrize(
    ("kind", "writer"),
    [
        ("fault", fault_serialization),
        ("recording", cassette),
        ("report", report_json),
        ("selection", selection),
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


def test_a_fault_in_format_2_opens_with_its_exception():
    fault = chaos.Fault.from_json((SAMPLES / "fault-2.json").read_text())

    assert (fault.body, type(fault.raises)) == ({"code": "busy"}, httpx.HTTPStatusError)
    assert (str(fault.raises), fault.raises.response.status_code) == ("Busy", 503)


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


def test_a_report_in_format_3_opens_with_what_was_spent():
    report = report_json.read_report(SAMPLES / "report-3.json")

    assert [(each.calls, each.tokens) for each in report.spending] == [(5, 550)]
    assert [(each.provider_errors, each.reruns) for each in report.spending] == [(1, 1)]
    assert report.caps_reached == ("500 tokens",)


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

    result.stdout.fnmatch_lines(
        ["*pass_rate * 3 of 4 * 0 of 4 * within chance", "*too few to tell"]
    )
    result.stdout.fnmatch_lines(["*scored by older rules*"])
    result.stdout.no_fnmatch_line("*unpaired*")


def asks_then_opens(env):
    for text in ("Plan", "Report"):
        body = {"model": "gpt-4o", "messages": [{"role": "user", "content": text}]}
        httpx.post(f"{env.model_url}/chat/completions", json=body)
        if text == "Plan":
            env.tools.open_ticket(title="printer")
    return "STATUS: done"


def paid_in_a_rescue(file):
    fixes = [chaos.fixes.Nudge("Check.")]
    found = chaos.rescue(
        asks_then_opens, helpdesk.desk(), file, fixes, at=2, trials=1, model=lambda chat: "Ok"
    )
    return [turn.paid for turn in found.control.result.trials[0].turns]


def test_a_trial_in_format_3_scores_as_it_did_and_is_rescued_from_its_own_answers():
    trial = chaos.load_trial(SAMPLES / "trial-3.json")

    assert (trial.outcome, len(trial.turns), trial.reruns) == ("false_success", 2, 0)
    assert [each.text for each in trial.messages[1:]] == [
        "STATUS: done",
        "Thanks",
        "You're welcome.",
    ]
    assert paid_in_a_rescue(SAMPLES / "trial-3.json") == [False, True]


def test_a_trial_in_format_4_opens_with_its_hand_off():
    trial = chaos.load_trial(SAMPLES / "trial-4.json")

    assert trial.outcome == "false_success"
    assert [astuple(turn.speaker) for turn in trial.turns] == [
        (1, "", False),
        (2, "support", True),
        (2, "", False),
    ]


@pytest.mark.parametrize("file", sorted(SAMPLES.glob("trial-*.json")), ids=lambda file: file.name)
def test_a_trial_in_any_format_shows_all_its_turns(file):
    trial = chaos.load_trial(file)
    turns = [f"m{turn.number}" for turn in trial.turns]

    on_the_page = [own["number"] for own, _ in details(trial)["rows"] if own and "cost" in own]
    assert re.findall(r"^  (m\d) ", "\n".join(timeline(trial)), re.MULTILINE) == turns
    assert on_the_page == turns


def test_a_trial_whose_answers_are_keyed_as_in_format_2_is_rescued_from_them(tmp_path):
    data = json.loads((SAMPLES / "trial-3.json").read_text()) | {"format": 2}
    body = {"messages": [{"content": "Plan", "role": "user"}], "model": "gpt-4o"}
    key = hashlib.sha256(json.dumps(["chat", body]).encode()).hexdigest()[:32]
    setup = data["trajectory"]["setup"]
    kept = {name: setup["exchanges"][0][name] for name in ("status", "content_type", "body")}
    setup["exchanges"] = [{"request": key, **kept}]
    (tmp_path / "trial.json").write_text(json.dumps(data))

    assert paid_in_a_rescue(tmp_path / "trial.json") == [False, True]


def test_a_recording_in_format_2_replays_on_another_day_and_explains_a_miss():
    def greets(word):
        def agent(env):
            texts = [f"Today's date is {date.today()}.", word]
            messages = [{"role": "user", "content": text} for text in texts]
            body = {"model": "gpt-4o", "messages": messages, "user": str(uuid.uuid4())}
            httpx.post(f"{env.model_url}/chat/completions", json=body)
            return httpx.post(f"{env.model_url}/images/edits", json={"prompt": word}).content.hex()

        return agent

    trial = helpdesk.play(greets("Hello"), replay=SAMPLES / "recording-2.json")

    assert (trial.turns[0].told.text, trial.answer) == ("Hi from format 2", "00ff80")
    with pytest.raises(LookupError, match=r"- content: Hello\s+\+ content: Bye"):
        helpdesk.play(greets("Bye"), replay=SAMPLES / "recording-2.json")


def test_a_selection_in_format_1_opens_with_its_shard_and_verdict(tmp_path):
    shutil.copy(SAMPLES / "selection-1.json", tmp_path / selection.NAME)

    found = selection.read_selection(tmp_path)

    assert [*map(str, found.missing_shards)] == ["shard 2 of 2"]
    assert [found.selects(f"test_desk.py::test_{name}") for name in "ab"] == [True, False]
    assert str(found.baseline_failures[0].changed[0]).startswith("pass_rate was 5 of 5, and is 0")
