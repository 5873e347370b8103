"""Progress in real pytest runs. Their conftest.py has it shown at once, and not after seconds."""

import os
import pty
import re
import subprocess
import sys
import termios
from contextlib import suppress

import pytest

from chaos.cli.main import main
from chaos.core.clock import real_sleep
from chaos.report import progress_display
from tests.helpdesk import desk, trusting
from tests.llm.metered_provider import completion, serving

AT_ONCE = """
from chaos.report import progress_display
progress_display._PLAIN_GAPS, progress_display._LIVE_AFTER = (0, 0), 0
"""
SLOW = """
import os, freezegun, httpx
from chaos.core.clock import real_sleep

def agent(env):
    print("from the agent")
    if url := os.environ.get("URL"):
        httpx.post(url + "/chat/completions", json={"model": "gpt-4o", "messages": []})
    real_sleep(0.5)
    return trusting(env)

def test_slow():
    with freezegun.freeze_time("2020-01-01"):
        chaos.run(agent, desk(), trials=3, model=os.environ.get("URL"))
    assert False
"""


@pytest.fixture
def slow(suite, monkeypatch):
    monkeypatch.delenv("CHAOS_PROGRESS")
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("PYTEST_ADDOPTS", "-p pytest_chaos")
    pytester = suite(SLOW)
    pytester.makeconftest(AT_ONCE)
    return pytester


def test_a_log_gets_plain_lines_that_are_in_no_captured_output(slow):
    command = [sys.executable, "-m", "pytest", "-v", "--junitxml=j.xml", "-ojunit_logging=all"]

    log = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False
    ).stdout

    before, _, after = log.partition("\ntest_it.py::test_slow FAILED")
    assert re.search(r"^chaos: 2 of 3 trials, 00:0[1-9] elapsed.* \| 2 passed$", before, re.M)
    assert "from the agent" in after
    assert "from the agent" not in before
    assert "elapsed" not in after + (slow.path / "j.xml").read_text()
    assert "\x1b" not in log


def test_a_terminal_gets_a_live_line_and_its_last_row_back(slow, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 100))
    shown = b""

    with subprocess.Popen([sys.executable, "-m", "pytest"], stdout=theirs, stderr=theirs):
        os.close(theirs)
        with suppress(OSError), open(ours, "rb", buffering=0) as terminal:
            while chunk := terminal.read(4096):
                shown += chunk

    drawn = re.findall(r"\x1b7\x1b\[1;23r\x1b\[24;1H(.*?)\x1b\[K\x1b8", shown.decode())
    assert any(line.startswith("[######    ] chaos: 2 of 3 trials") for line in drawn)
    assert shown.count(b"elapsed") == len(drawn)
    assert shown.rindex(b"elapsed") < shown.index(b"\x1b[r") < shown.index(b"FAILURES")


@pytest.mark.slow
def test_the_controller_counts_a_split_tests_trials_once_and_shows_their_cost(slow, monkeypatch):
    with serving(completion()) as (url, _):
        monkeypatch.setenv("URL", url)
        result = slow.runpytest_subprocess("-pxdist", "-n2", "--chaos-split=2", "--chaos-trials=5")

    totals = re.findall(r"chaos: (\d) of (\d\+?) trials", result.stderr.str())
    assert {total for _, total in totals} == {"5"}
    assert max(done for done, _ in totals) >= "3"
    result.stderr.re_match_lines([r".*\$0.0\d+ spent \| \d passed"])
    assert "elapsed" not in result.stdout.str()


def dawdling(env):
    real_sleep(0.25)
    return trusting(env)


SCENARIO = desk()


@pytest.mark.parametrize("mode", ["auto", "off"])
def test_a_command_shows_progress_on_standard_error_unless_it_is_off(mode, capfd, monkeypatch):
    monkeypatch.setattr(progress_display, "_PLAIN_GAPS", (0, 0))
    names = f"{__name__}:dawdling", f"{__name__}:SCENARIO"

    main(["explore", *names, "--max-trials=3", f"--progress={mode}"])

    out, err = capfd.readouterr()
    assert ("chaos: 1 of 2+ trials" in err, "elapsed" in out) == (mode == "auto", False)
