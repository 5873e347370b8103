"""A file in each format that has been written. Later releases must go on opening them."""

from pathlib import Path

import chaos
import faults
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
