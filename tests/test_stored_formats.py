"""A file in each format that has been written. Later releases must go on opening them."""

import json
from pathlib import Path

import chaos
import faults
from chaos.report.document import read_report
from tests.doors.test_model import greets
from tests.helpdesk import play

SAMPLES = Path(__file__).parent / "samples"


def test_a_recording_in_format_1_replays():
    assert (
        play(greets, replay=SAMPLES / "recording-1.json").turns[0].told.text == "Hi from format 1"
    )


def test_a_fault_in_format_1_opens():
    fault = chaos.Fault.from_json((SAMPLES / "fault-1.json").read_text())

    assert fault == faults.ErrorReply("charge", times=faults.ALWAYS, raises=ConnectionError)


def test_a_report_in_format_1_opens_with_the_figures_it_was_written_with():
    report = read_report(SAMPLES / "report-1.json")
    written = json.loads((SAMPLES / "report-1.json").read_text())

    assert [len(each) for each in (report.explored, report.fuzzed, report.rescued)] == [1, 1, 1]
    assert (
        report.runs[0].metrics["pass_rate"] == written["runs"][0]["metrics"]["pass_rate"]["value"]
    )
    assert len(report.runs[0].trials) == 4
