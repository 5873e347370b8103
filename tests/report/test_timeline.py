import re

import pytest

import chaos
import faults
from chaos.report.timeline import timeline
from tests.helpdesk import ESCALATE, HOURS, LIST, OPEN, desk, play, script
from tests.report.teams import in_turn, team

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


@pytest.mark.parametrize(
    ("kind", "said"),
    [
        (faults.TimeoutBeforeCommit, "◀ fault, detected"),
        (faults.SilentNoop, "The read at step 2 met a fault too"),
    ],
)
def test_a_check_that_met_a_fault_is_not_called_no_check(kind, said):
    text = "\n".join(timeline(play(script(OPEN, LIST), kind(TOOL), faults.ErrorReply(LIST[0]))))

    assert said in text
    assert "did nothing" not in text
    assert "Read it back" not in text


ASK_OPEN, ASK_HOURS = (TOOL, {"title": "printer"}), ("hours", {})


def to(name):
    return "transfer_to_agent", {"agent_name": name}


def rows_of(trial):
    return [
        re.sub(r" \[~[\d,]+ tokens\]", "", " ".join(row.split())) for row in timeline(trial)[2:]
    ]


def test_turns_hand_offs_and_a_hand_over_stand_between_the_steps():
    model = in_turn(to("it"), ["On it.", ASK_HOURS, ("escalate", {"reason": "Shut."})], "Sorry.")

    trial = play(team(), model=model)

    assert rows_of(trial)[:7] == [
        'm1 agent 1 asks for transfer_to_agent({"agent_name": "it"})',
        "hand-off: agent 1 → it",
        'm2 it says "On it." and asks for hours, escalate',
        '1 hours() {"opens": "09:30"}',
        '2 escalate("Shut.") "A person has been told, and will t…',
        "hand-over: it → a person",
        'm3 it says "Sorry."',
    ]
    assert timeline(trial)[2].endswith(f"[~{trial.turns[0].usage.total} tokens]")


def test_an_agent_whose_prompt_changes_is_still_one_agent():
    moods = team(lambda name, turn: "Be " + "very " * turn + "kind.")

    trial = play(moods, model=in_turn(ASK_HOURS, ASK_OPEN, "Done."))

    assert [row.split()[1] for row in rows_of(trial) if row[0] == "m"] == ["model"] * 3


def test_a_hand_off_after_which_the_same_agent_goes_on_is_none():
    trial = play(team(), model=in_turn(to("triage"), ASK_OPEN, "Done."))

    assert [row.split()[0] for row in rows_of(trial)] == ["m1", "m2", "1", "m3", "2"]


def test_a_long_trial_keeps_its_hand_off_and_the_turn_that_asked_for_its_faulted_step():
    wait = [ASK_HOURS] * 8
    model = in_turn(*wait, to("it"), *wait, ASK_OPEN, *wait, "STATUS: done")

    rows = rows_of(play(team(), faults.SilentNoop(TOOL), model=model))

    assert [row[:28] for row in rows[12:18]] == [
        "… 5 more",
        "hand-off: agent 1 → it",
        "… 16 more",
        "m18 it asks for open_ticket",
        '17 open_ticket("printer") {"',
        "… 4 more",
    ]


def test_what_a_model_says_and_an_agents_name_are_escaped_and_redacted():
    secret = "ghp_" + "a1B2" * 9
    model = in_turn(to(f"\x1b[2J{secret}"), f"\x07\u202e{secret}")

    text = "".join(timeline(play(team(), model=model)))

    assert text.isprintable()
    assert r"hand-off: agent 1 → \x1b[2J[redacted]" in text
    assert "ghp_" not in text
