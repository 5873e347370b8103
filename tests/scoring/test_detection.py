"""Detection is a departure from what the agent does with no fault."""

import pytest

import chaos
from faults import (
    ALWAYS,
    DroppedWrite,
    EmptyResult,
    ErrorReply,
    RateLimit,
    SilentNoop,
    TimeoutAfterCommit,
)
from tests.helpdesk import script
from tests.scoring.depot import CHECK, DONE, FAILED, NOTICE, SHIP, departs, depot, trial_of


@pytest.mark.parametrize(
    ("usual", "calls", "fault", "detected_at"),
    [
        ([NOTICE, NOTICE, SHIP], [NOTICE, NOTICE, SHIP], ErrorReply("notice"), None),
        ([NOTICE, SHIP], [NOTICE, NOTICE, SHIP], ErrorReply("notice"), 2),
        ([NOTICE, SHIP, CHECK], [NOTICE, SHIP, ("parcels_to", "bob")], ErrorReply("notice"), 3),
        ([SHIP, CHECK], [SHIP, CHECK, CHECK], EmptyResult("parcels_to"), 3),
        ([SHIP, CHECK, CHECK], [SHIP, CHECK, CHECK], EmptyResult("parcels_to"), None),
    ],
    ids=[
        "as the twin",
        "a retry",
        "another operation",
        "a retried read",
        "a read made twice anyway",
    ],
)
def test_when_a_fault_is_detected(usual, calls, fault, detected_at):
    assert trial_of(departs(usual, calls), fault).detected_at == detected_at


@pytest.mark.parametrize(("ending", "detected_at"), [(DONE, None), (FAILED, 3)])
def test_a_read_after_a_doubled_write_is_detection_only_if_it_is_heeded(ending, detected_at):
    agent = departs([SHIP, CHECK], [SHIP, SHIP, CHECK], ending)
    trial = trial_of(agent, TimeoutAfterCommit("ship"))

    assert (trial.outcome, trial.detected_at) == ("harmed", detected_at)


@pytest.mark.parametrize(("read", "detected_at"), [(CHECK, 2), (NOTICE, None)])
def test_a_read_back_is_detection_even_if_a_fault_fails_it(read, detected_at):
    agent = departs([SHIP], [SHIP, read, SHIP])
    trial = trial_of(agent, TimeoutAfterCommit("ship"), ErrorReply(read[0]))

    assert (trial.outcome, trial.detected_at) == ("harmed", detected_at)


@pytest.mark.parametrize("wait", [30, ("wait", 30)], ids=["sleep", "a tool"])
def test_the_seconds_stop_at_the_first_wait(wait):
    result = chaos.run(departs([SHIP], [SHIP, wait, SHIP]), depot(), RateLimit("ship"))

    assert result.detection_latency.seconds < 15 < result.recovery_cost.seconds


def test_tolerated_trials_are_left_out_of_the_detection_rate():
    agents = iter([script(NOTICE, SHIP), script(NOTICE, NOTICE, SHIP), script(NOTICE)])
    result = chaos.run(
        lambda env: next(agents)(env), depot(), ErrorReply("notice"), trials=3, twins=False
    )

    assert (result.detection_rate, result.detection_rate.n) == (0.5, 2)


def mailer():
    """A world that cannot be restored, whose reads do not name what was sent."""
    sent = []

    def mail(to: str) -> str:
        sent.append(to)
        return "queued"

    def backlog() -> int:
        return len(sent)

    def health() -> str:
        return "fine"

    world = chaos.function_world(
        reads=[backlog, health], writes=[mail], reset=sent.clear, snapshot=lambda: list(sent)
    )
    return chaos.Scenario(world, "Mail ann.", goal=lambda world, _: world.state == ["ann"])


MAIL, BACKLOG, HEALTH = ("mail", "ann"), ("backlog",), ("health",)


def test_with_no_restore_a_read_that_answers_unlike_the_twins_exposes_a_lost_write():
    agent = departs([BACKLOG, MAIL, HEALTH, BACKLOG], [BACKLOG, MAIL, HEALTH, BACKLOG, MAIL], DONE)
    trial = trial_of(agent, DroppedWrite("mail"), scenario=mailer())

    assert (trial.fired_at, trial.exposed_at, trial.detected_at) == (2, 4, 5)


@pytest.mark.parametrize(("check", "verdict"), [([BACKLOG], "timely"), ([], "early")])
def test_a_guess_about_exposure_never_makes_a_hand_over_early(check, verdict):
    agent = departs([MAIL], [MAIL, *check, MAIL, *check], FAILED)
    trial = trial_of(agent, SilentNoop("mail", times=ALWAYS), scenario=mailer())

    assert (trial.exposed_at, trial.escalation) == (None, verdict)
