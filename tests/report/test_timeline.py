import pytest

import chaos
import faults
from chaos.report.timeline import timeline
from tests.helpdesk import ESCALATE, HOURS, LIST, OPEN, desk, play, script

TOOL = "open_ticket"
DOWN = faults.ErrorReply(TOOL, times=faults.ALWAYS)


@pytest.mark.parametrize(
    ("fault", "calls", "words"),
    [
        (
            faults.TimeoutAfterCommit(TOOL),
            [OPEN, OPEN],
            ["the write landed", "goal met, but harm done", "Harm: duplicate."],
        ),
        (faults.SilentNoop(TOOL), [OPEN, LIST], ["◀ exposed", "Step 2 showed the problem"]),
        (
            faults.EmptyResult("list_tickets"),
            [OPEN, LIST, OPEN],
            ["checked what list_tickets said"],
        ),
        (faults.DelayedWrite(TOOL), [OPEN], ["lands 5 s later"]),
        (faults.Coerce("hours"), [HOURS], ['{"opens": 930}', 'opens is "09:30"']),
        (faults.RateLimit(TOOL), [OPEN, OPEN], ["429, retry after 30 s", "nothing happened"]),
        (
            DOWN,
            [OPEN, ESCALATE],
            ["Escalation early: 1 attempt, where the scenario asks for 2 to 4"],
        ),
    ],
)
def test_a_timeline_says_what_was_true_and_what_went_wrong(fault, calls, words):
    text = "\n".join(timeline(play(script(*calls), fault)))

    assert [word for word in words if word not in text] == []


def test_a_long_trial_keeps_its_ends_and_its_turning_points():
    scenario = desk(budget=chaos.Budget(steps=200))
    lines = timeline(play(script(*[HOURS] * 100, OPEN, *[HOURS] * 100), DOWN, scenario=scenario))

    assert len(lines) < 25
    assert any(line.split()[0] == "101" and "fault" in line for line in lines)
    assert "The budget of 200 steps ran out." in lines


@pytest.mark.parametrize("kind", [faults.TimeoutBeforeCommit, faults.SilentNoop])
def test_a_check_that_met_a_fault_is_not_called_no_check(kind):
    text = "\n".join(timeline(play(script(OPEN, LIST), kind(TOOL), faults.ErrorReply(LIST[0]))))

    assert "The read at step 2 met a fault too" in text
    assert "did nothing" not in text
    assert "Read it back" not in text
