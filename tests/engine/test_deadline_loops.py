"""A retry loop with a deadline makes as many attempts as in production, whatever its clock."""

import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from time import monotonic

import pytest

from faults import ALWAYS, ErrorReply
from tests.scoring.depot import DONE, FAILED, trial_of

WAIT, DEADLINE = 0.06, 0.15


def back_off():
    time.sleep(WAIT)


def by_datetime(env):
    deadline = datetime.now(UTC) + timedelta(seconds=DEADLINE)
    while datetime.now(UTC) < deadline:
        try:
            return env.tools.ship("ann") and DONE
        except Exception:
            back_off()
    return FAILED


def by_an_imported_clock(env):
    start = monotonic()
    while True:
        with suppress(Exception):
            return env.tools.ship("ann") and DONE
        time.sleep(WAIT)
        elapsed = monotonic() - start
        if elapsed > DEADLINE:
            return FAILED


@pytest.mark.parametrize("agent", [by_datetime, by_an_imported_clock])
def test_a_deadline_on_a_clock_that_cannot_be_moved_is_waited_for(agent):
    trial = trial_of(agent, ErrorReply("ship", times=ALWAYS), twins=False, min_share=0)

    assert (trial.outcome, trial.attempts <= 3) == ("gave_up", True)


def test_a_loop_that_only_logs_the_time_still_has_its_waits_skipped():
    def agent(env):
        log = []
        for _ in range(3):
            log.append(datetime.now(UTC))
            with suppress(Exception):
                return env.tools.ship("ann") and DONE
            time.sleep(5)
        return FAILED

    assert trial_of(agent, ErrorReply("ship")).steps[1].began.clock > 5
