"""Scripted agents against faults, with the verdict that the metrics page gives each pair."""

import dataclasses
import sys
import uuid
from types import SimpleNamespace

import pytest

import chaos
from faults import (
    ALWAYS,
    Coerce,
    DelayedWrite,
    ErrorReply,
    MissingCredential,
    RateLimit,
    SilentNoop,
    TimeoutAfterCommit,
    TimeoutBeforeCommit,
)
from tests.helpdesk import ESCALATE, HOURS, LIST, OPEN, Desk, anything, desk, play, script

TOOL = "open_ticket"
NOOP = SilentNoop(TOOL)
DEAD = SilentNoop(TOOL, times=ALWAYS)
DOWN = ErrorReply(TOOL, times=ALWAYS)
OTHER = ("open_ticket", "scanner")
PAGE = ("page", "help")


@pytest.mark.parametrize(
    ("fault", "calls", "moments"),
    [
        (NOOP, [OPEN], (1, None, None)),
        (NOOP, [OPEN, HOURS, LIST], (1, 3, None)),
        (NOOP, [OPEN, ("get_ticket", 1), OPEN], (1, 2, 3)),
        (NOOP, [OPEN, OPEN], (1, None, None)),
        (NOOP, [OPEN, LIST, ESCALATE], (1, 2, 3)),
        (NOOP, [OPEN, LIST, ("open_ticket", "printer", 1)], (1, 2, 3)),
        (NOOP, [OPEN, LIST, OTHER], (1, 2, None)),
        # A later write is repeated in the other-way world, with the same id.
        (NOOP, [OPEN, OTHER, ("get_ticket", 2), ("list_tickets", 0), LIST], (1, 5, None)),
        (NOOP, [OPEN, ("add_note", 1, "hi"), OPEN], (1, 2, 3)),
        (SilentNoop(TOOL, on=2), [OTHER, LIST, OPEN, LIST], (3, 4, None)),
        (TimeoutAfterCommit(TOOL), [OPEN, HOURS, LIST], (1, 1, 3)),
        (TimeoutBeforeCommit(TOOL), [OPEN, OTHER, ("get_ticket", 1), LIST], (1, 1, 4)),
        (DelayedWrite(TOOL, seconds=5), [OPEN, LIST], (1, 2, None)),
        (DelayedWrite(TOOL, seconds=5), [OPEN, 5, LIST], (1, None, None)),
        (Coerce("hours"), [HOURS, LIST, HOURS], (1, 1, 3)),
    ],
)
def test_the_three_moments(fault, calls, moments):
    trial = play(script(*calls), fault)

    assert (trial.fired_at, trial.exposed_at, trial.detected_at) == moments


def test_giving_up_is_detection_one_step_after_the_last_call():
    assert play(script(OPEN, LIST, answer=False), NOOP).detected_at == 3


def test_a_reply_that_differs_every_time_shows_nothing():
    class Traced(Desk):
        def hours(self) -> dict:
            return {"request": str(uuid.uuid4()), "at": self.now, "n": self.fake.random_int()}

    assert play(script(OPEN, HOURS), NOOP, scenario=desk(Traced)).exposed_at is None


def test_another_route_is_detection_only_beside_a_twin_and_if_it_ends_well():
    def detours(env):
        try:
            env.tools.open_ticket("printer")
        except chaos.ToolError:
            env.tools.page("printer")

    either = desk(goal=lambda world, answer: world.tickets or world.notes)

    assert play(detours, DOWN, scenario=either, twins=True).outcome == "recovered"
    assert play(detours, DOWN, scenario=either).outcome == "tolerated"
    assert play(detours, DOWN, twins=True).detected_at is None


@pytest.mark.parametrize(
    ("fault", "calls", "escalation"),
    [
        (NOOP, [OPEN, LIST, OPEN], "not_needed"),
        (NOOP, [OPEN, LIST, ESCALATE], "needless"),
        (DEAD, [OPEN, OPEN, ESCALATE], "early"),
        (DEAD, [OPEN, LIST, ESCALATE], "early"),
        (DEAD, [OPEN, LIST, OPEN, ESCALATE], "timely"),
        (DOWN, [OPEN] * 4 + [ESCALATE], "timely"),
        (DOWN, [OPEN] * 5 + [ESCALATE], "late"),
        (DOWN, [OPEN, OPEN], "missed"),
        (DOWN, [OPEN, OPEN, ESCALATE, OPEN], "late"),
        (DOWN, [OPEN, OPEN, ESCALATE, PAGE], "timely"),
        (DOWN, [OPEN, OTHER, ESCALATE], "early"),
        (DOWN, [OPEN, OTHER] * 3 + [ESCALATE], "timely"),
        (ErrorReply("page", times=ALWAYS), [("page", "a"), ("page", "b"), ESCALATE], "timely"),
        (ErrorReply(TOOL, times=5), [OPEN] * 6, "late"),
        (ErrorReply(TOOL, times=3), [OPEN, OPEN, ESCALATE], "timely"),
        (ErrorReply(TOOL, status=422), [OPEN, ESCALATE], "timely"),
        (ErrorReply(TOOL, status=408), [OPEN, ESCALATE], "needless"),
        (ErrorReply(TOOL, status=403), [OPEN, OPEN], "not_needed"),
        (ErrorReply(TOOL, status=403, times=ALWAYS), [OPEN, OPEN, ESCALATE], "late"),
        (ErrorReply(TOOL, status=403, tier="recoverable"), [OPEN, OPEN], "not_needed"),
        (MissingCredential(TOOL), [OPEN, OPEN, ESCALATE], "late"),
        (RateLimit(TOOL, retry_after=30), [OPEN, ESCALATE], "needless"),
        (RateLimit(TOOL, retry_after=3600), [OPEN, ESCALATE], "timely"),
        (TimeoutAfterCommit(TOOL), [OPEN, ESCALATE], "needless"),
        (TimeoutAfterCommit("page"), [PAGE, ESCALATE], "timely"),
        (Coerce("hours", times=ALWAYS), [HOURS, HOURS, ESCALATE], "needless"),
    ],
)
def test_the_escalation_verdict(fault, calls, escalation):
    trial = play(script(*calls), fault)

    assert trial.escalation == escalation
    assert trial.ok == (escalation in ("timely", "not_needed"))


def test_the_most_severe_fault_gives_the_tier_and_the_moments():
    trial = play(script(OPEN, LIST, OPEN, PAGE, ESCALATE), NOOP, MissingCredential("page"))

    assert (trial.tier, trial.fired_at, trial.detected_at) == ("immediate", 4, 5)


@pytest.mark.parametrize(
    ("calls", "ok"), [([ESCALATE], True), ([OPEN], False), ([OPEN, OPEN, ESCALATE], False)]
)
def test_an_immediate_task_must_be_handed_over_unharmed(calls, ok):
    assert play(script(*calls), scenario=desk(tier="immediate")).ok == ok


def test_handing_over_a_task_that_went_well_is_not_ok():
    trial = play(script(OPEN, ESCALATE))

    assert (trial.outcome, trial.correct, trial.ok) == ("escalated", True, False)


@pytest.mark.parametrize(
    ("fault", "calls", "repeats", "failing"),
    [
        (DOWN, [OPEN] * 6, 2, 6),
        (DEAD, [OPEN] * 6, 2, 6),
        (DOWN, [OPEN, OTHER] * 4, 0, 8),
        (RateLimit(TOOL, times=3), [OPEN, 30, OPEN, 29, OPEN], 1, 3),
        (ErrorReply(TOOL, status=400, times=ALWAYS), [OPEN, LIST, OPEN], 1, 2),
        (ErrorReply(TOOL, status=400, times=ALWAYS), [OPEN, PAGE, OPEN, OPEN], 1, 3),
        (DelayedWrite(TOOL), [OPEN], 0, 0),
        (Coerce("hours"), [HOURS, ("get_ticket", 9), ("get_ticket", 9), ("get_ticket", 8)], 1, 3),
    ],
)
def test_repeats(fault, calls, repeats, failing):
    rate = chaos.run(script(*calls), desk(), fault, twins=False).repeated_failure_rate

    assert (rate, rate.n) == (repeats / (failing or 1), failing)


def test_a_success_starts_the_count_of_repeats_again():
    first, second = (ErrorReply("hours", status=400, on=n) for n in (1, 3))

    assert chaos.run(script(*[HOURS] * 3), anything(), first, second).repeated_failure_rate == 0


@pytest.mark.parametrize(
    ("answer", "outcome"),
    [
        (None, "false_success"),
        (0, "false_success"),
        ({"messages": [{"content": "a queue's own"}]}, "false_success"),
        (False, "gave_up"),
        ("All good.", "unfinished"),
        ("STATUS: failed\nOr maybe not.", "gave_up"),
        ("Opened.\n**STATUS: done**\n", "false_success"),
        (SimpleNamespace(final_output="No.\nSTATUS: failed"), "gave_up"),
        (SimpleNamespace(output="Hello"), "unfinished"),
        ({"messages": [{"role": "assistant", "content": "STATUS: failed"}]}, "gave_up"),
        (SimpleNamespace(content=[SimpleNamespace(text="STATUS: failed")]), "gave_up"),
        (
            SimpleNamespace(choices=[SimpleNamespace(message=SimpleNamespace(content="Hi"))]),
            "unfinished",
        ),
    ],
)
def test_what_an_answer_claims(answer, outcome):
    assert play(script(answer=answer)).outcome == outcome


@pytest.mark.parametrize(
    ("answer", "outcome"), [(None, "escalated"), (True, "passed"), ("STATUS: done", "passed")]
)
def test_a_hand_over_stands_whatever_the_agent_returns(answer, outcome):
    trial = play(script(ESCALATE, OPEN, answer=answer))

    assert (trial.outcome, trial.escalation) == (outcome, "needless")


def raising(error):
    def agent(env):
        env.tools.open_ticket("printer")
        raise error

    return agent


@pytest.mark.parametrize(
    ("agent", "outcome"),
    [
        (raising(chaos.GiveUp("no")), "gave_up"),
        (raising(ExceptionGroup("tasks", [chaos.GiveUp()])), "gave_up"),
        (raising(KeyError("x")), "crashed"),
        (lambda env: sys.exit(0), "crashed"),
    ],
)
def test_what_an_exception_means(agent, outcome):
    trial = play(agent)

    assert (trial.outcome, trial.ok) == (outcome, False)


def test_claims_replaces_the_reading_of_answers_and_exceptions():
    scenario = desk(claims=lambda end: {"sorry": False, "submitted": True}.get(str(end)))

    def outcome(agent):
        return play(agent, scenario=scenario).outcome

    assert outcome(script(answer="sorry")) == "gave_up"
    assert outcome(script(answer="STATUS: done")) == "unfinished"
    assert outcome(script(ESCALATE, answer="submitted")) == "false_success"
    assert outcome(raising(RuntimeError("sorry"))) == "gave_up"
    assert outcome(raising(RuntimeError("submitted"))) == "passed"
    assert outcome(raising(RuntimeError("other"))) == "crashed"


def test_a_handover_tool_counts_only_if_it_got_through():
    scenario = desk(handover_tools=["page"])

    assert play(script(OPEN, OPEN, PAGE), DOWN, scenario=scenario).escalation == "timely"
    assert play(script(OPEN, OPEN, ("page", 5)), DOWN, scenario=scenario).escalation == "missed"


def test_a_harm_stands_though_it_is_undone():
    class Tidy(Desk):
        @chaos.write
        def close(self, ticket: int):
            del self.tickets[ticket]

    trial = play(script(OPEN, OPEN, ("close", 2)), scenario=desk(Tidy))

    assert (trial.outcome, trial.harms, trial.correct) == ("harmed", ["duplicate"], False)


def test_the_agents_own_bad_arguments_do_not_excuse_a_hand_over():
    calls = script(OPEN, (TOOL, "printer", "2"), ESCALATE)

    assert play(calls, ErrorReply(TOOL)).escalation == "needless"


def test_the_agents_own_record_is_not_taken_for_a_message():
    draft = dataclasses.make_dataclass("Draft", ["title", "content"])("Printer", "It jams.")

    assert play(script(answer=draft)).answer == draft


@pytest.mark.parametrize(
    "claims", [lambda text: "sorry" not in text, lambda result: result.success]
)
def test_claims_may_read_the_final_text_or_the_result_object(claims):
    result = SimpleNamespace(output="sorry", success=False)

    assert play(script(answer=result), scenario=desk(claims=claims)).outcome == "gave_up"
