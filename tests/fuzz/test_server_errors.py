"""Errors in the forms that each SDK sends, from a scripted server. `test_planted_bugs` has real ones."""

import json
import sys
from pathlib import Path

import pytest

import chaos

SERVER = [sys.executable, str(Path(__file__).with_name("scripted_server.py"))]
SDK = "Error executing tool fail"
FASTMCP = "Error calling tool 'fail'"
RAISED = f"{FASTMCP}\n│ ❱ 7 │   raise ValueError('No such note.') │\nValueError: No such note."


@pytest.fixture(scope="module")
def world():
    return chaos.mcp_world(SERVER)


@pytest.mark.parametrize(
    ("text", "log", "code", "verdict"),
    [
        (SDK, "", None, "crash"),
        (f"{SDK}: Error executing tool inner", "", None, "crash"),
        (f"{SDK}: division by zero", "Tool 'fail' failed: ...", None, "refusal"),
        (f"{SDK}: division by zero", "", None, "crash"),
        (f"{SDK}: 'title'", "", None, "crash"),
        (f"{SDK}: 'No such note.'", "", None, "gap"),
        (f"{SDK}: Cannot divide: division by zero", "", None, "gap"),
        (f"{SDK}: 1 validation error for failArguments\ntext", "", None, "refusal"),
        (f"{SDK}: 1 validation error for failOutput\nresult", "", None, "wrong_reply"),
        ("'NoneType' object is not subscriptable", "", None, "crash"),
        ("Input validation error: 'text' is a required property", "", None, "refusal"),
        ("No such note.", "", None, "gap"),
        ("No such note.", FASTMCP, None, "refusal"),
        (FASTMCP, "", None, "crash"),
        (f"{FASTMCP}: the pool is closed", "", None, "crash"),
        (f"{FASTMCP}: No such note.", RAISED, None, "gap"),
        ("list index out of range", "", 0, "crash"),
        ("Internal server error", "", -32603, "crash"),
        ("No such note.", "", -32602, "refusal"),
    ],
)
def test_a_crash_is_told_from_a_refusal(world, text, log, code, verdict):
    sent = {"error": json.dumps([text, f"{' ' * 2000}\n{log}", code])}
    report = chaos.fuzz(world, calls=[("fail", sent)])

    seen = [each.check for each in report.findings] + ["gap"] * len(report.gaps)
    assert (seen or ["refusal"]) == [verdict]
