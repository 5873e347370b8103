"""The process that cleans up after our death."""

import os
import sys

from chaos.core.watchdog import Watchdog

TOUCH = [sys.executable, "-S", "-c", "import sys; open(sys.argv[1], 'w').write(sys.argv[2])"]


def test_the_command_runs_with_its_added_arguments_unless_cancelled(tmp_path):
    with Watchdog([*TOUCH, str(tmp_path / "ran")]) as watchdog:
        watchdog.add_argument("42")

    assert (tmp_path / "ran").read_text() == "42"


def test_cancelling_does_not_wait_for_a_forked_child_that_holds_the_pipe(tmp_path):
    with Watchdog([*TOUCH, str(tmp_path / "ran"), "42"]) as watchdog:
        held = os.dup(watchdog._process.stdin.fileno())
        watchdog.cancel()
    os.close(held)

    assert not (tmp_path / "ran").exists()
