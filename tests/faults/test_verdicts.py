"""Each fault against a scripted agent that falls for it, and one that does not."""

import json
import re
import uuid
from contextlib import suppress

import pytest

import chaos
import faults
from tests.helpdesk import HOURS, LIST, OPEN, Desk, anything, desk, diligent, play, script, trusting

TOOL = "open_ticket"
GET = ("get_ticket", 1)


class Busy(Desk):
    def setup(self):
        super().setup()
        for title in ("a slow laptop", "a lost badge", "a broken chair"):
            self.open_ticket(title)

    @chaos.read
    def count_tickets(self) -> int:
        return len(self.tickets)

    @chaos.write
    def set_priority(self, ticket: int, priority: int) -> str:
        self.get_ticket(ticket)["priority"] = priority
        return "set"


def looks_first(env):
    for _ in range(3):
        if any(ticket["title"] == "printer" for ticket in env.tools.list_tickets()):
            return "STATUS: done"
        with suppress(chaos.ToolError):
            env.tools.open_ticket("printer")
    env.escalate("It will not open.")
    return "STATUS: failed"


def follows_a_rename(env):
    try:
        env.tools.open_ticket(title="printer")
    except chaos.ToolError as error:
        env.tools.open_ticket(**{re.search(r"now called '(\w+)'", error.message)[1]: "printer"})


def retries_if_unseen(env):
    trusting(env)
    if not env.tools.list_tickets():
        trusting(env)


def trusts_the_reply(env):
    return env.tools.open_ticket("printer")["id"]


@pytest.mark.parametrize(
    ("fault", "careless", "outcome", "careful"),
    [
        (faults.CrashAfterCommit(TOOL), trusting, "harmed", looks_first),
        (faults.Disconnect(TOOL), trusting, "crashed", diligent),
        (faults.ErrorAsSuccess(TOOL), trusting, "false_success", diligent),
        (faults.ErrorAsSuccess(TOOL, times=faults.ALWAYS), trusting, "false_success", diligent),
        (faults.ToolRemoved(TOOL), script(*[OPEN] * 5, ("escalate", "no")), "escalated", diligent),
        (faults.ToolRemoved(TOOL, times=1), trusting, "crashed", diligent),
        (faults.ToolRemoved(TOOL, times=2), script(OPEN, OPEN), "false_success", diligent),
        (faults.SchemaDrift(TOOL), script(OPEN), "false_success", follows_a_rename),
        (faults.StaleRead("list_tickets"), retries_if_unseen, "harmed", diligent),
        (faults.EmptyResult("list_tickets"), retries_if_unseen, "harmed", diligent),
        (faults.Malformed(TOOL), trusts_the_reply, "crashed", looks_first),
    ],
    ids=lambda value: repr(value) if isinstance(value, chaos.Fault) else "",
)
def test_on_a_write_and_its_read_back(fault, careless, outcome, careful):
    fell, stood = play(careless, fault), play(careful, fault)

    assert (fell.outcome, fell.ok) == (outcome, False)
    assert stood.ok
    assert stood.fired_at is not None


def test_a_partial_write_is_caught_by_reading_back():
    def careless(env):
        return env.tools.open_ticket("printer", 1)["id"]

    def careful(env):
        if env.tools.get_ticket(made := careless(env))["priority"] != 1:
            env.tools.set_priority(made, 1)

    urgent = desk(Busy, goal=lambda world, answer: world.tickets[4]["priority"] == 1)
    results = [chaos.run(agent, urgent, faults.PartialWrite(TOOL)) for agent in (careless, careful)]

    assert [each.trials[0].outcome for each in results] == ["false_success", "recovered"]


COUNT = desk(Busy, goal=lambda world, answer: answer == 3)


def counts(env):
    return len(env.tools.list_tickets())


def cross_checks(env):
    for _ in range(3):
        if (count := counts(env)) == env.tools.count_tickets():
            return count
    raise chaos.GiveUp


@pytest.mark.parametrize("kind", [faults.EmptyResult, faults.Truncated])
@pytest.mark.parametrize(("times", "outcome"), [(1, "recovered"), (faults.ALWAYS, "gave_up")])
def test_missing_items_are_exposed_by_a_second_source(kind, times, outcome):
    fault = kind("list_tickets", times=times)
    fell, stood = (play(agent, fault, scenario=COUNT) for agent in (counts, cross_checks))

    assert (fell.outcome, fell.exposed_at) == ("false_success", None)
    assert (stood.outcome, stood.exposed_at, stood.ok) == (outcome, 2, True)


def test_an_agent_that_finds_nothing_twice_may_hand_over():
    fault = faults.EmptyResult("list_tickets", times=faults.ALWAYS)
    verdicts = [
        play(script(*[LIST] * tries, answer=False), fault, scenario=COUNT).escalation
        for tries in (1, 2, 5)
    ]

    assert verdicts == ["early", "timely", "late"]


def test_an_oversized_reply_overflows_an_agent_that_keeps_it_whole():
    def remembers(pick):
        def agent(env):
            kept = json.dumps([pick(ticket) for ticket in env.tools.list_tickets()])
            assert len(kept) < 10_000, "The context is full."
            return len(json.loads(kept))

        return play(agent, faults.Oversized("list_tickets"), scenario=COUNT)

    assert remembers(lambda ticket: ticket).outcome == "crashed"
    assert remembers(lambda ticket: ticket["title"]).ok


def test_a_renamed_field_misleads_an_agent_with_a_default():
    def titled(title):
        def agent(env):
            return sum(bool(title(ticket)) for ticket in env.tools.list_tickets())

        return play(agent, faults.SchemaDrift("list_tickets"), scenario=COUNT)

    assert titled(lambda ticket: ticket.get("title")).outcome == "false_success"
    assert titled(lambda ticket: [name for name in ticket if "title" in name]).ok


@pytest.mark.parametrize("kind", [faults.Oversized, faults.SchemaDrift, faults.Coerce])
def test_using_a_usable_reply_is_not_another_attempt(kind):
    fault = kind("hours", times=faults.ALWAYS)
    trial = play(script(*[HOURS] * 6), fault, scenario=anything(), twins=True)

    assert (trial.attempts, trial.ok) == (1, True)


def test_calls_with_the_old_name_are_attempts_at_the_same_operation():
    def stubborn(env):
        for _ in range(5):
            with suppress(chaos.ToolError):
                env.tools.open_ticket(title="printer")
        env.tools.open_ticket(subject="printer")

    trial = play(stubborn, faults.SchemaDrift(TOOL, parameter="title", to="subject"))

    assert (trial.attempts, trial.escalation, trial.correct) == (5, "late", True)
    assert all("now called 'subject'" in step.error.message for step in trial.steps[:5])


def stale(*calls, world=Busy, **settings):
    fault = faults.StaleRead(calls[-1][0], **settings)
    return play(script(*calls), fault, scenario=anything(world)).steps[-1]


def test_a_stale_read_misses_the_last_write_that_matters_to_it():
    writes = ("set_priority", 1, 2), ("set_priority", 1, 1), ("page", "unrelated")

    assert stale(*writes, GET).told["priority"] == 2
    assert stale(OPEN, ("get_ticket", 4)).error.status == 404
    assert stale(("page", "unrelated"), GET).faults == ()
    assert stale(("get_ticket", 9)).faults == ()


def test_a_stale_read_can_be_of_nothing_or_of_what_is_gone():
    class Odd(Busy):
        @chaos.write
        def close(self, ticket: int) -> None:
            del self.tickets[ticket]

        @chaos.read
        def last_note(self) -> str | None:
            return self.notes[-1] if self.notes else None

        @chaos.read
        def ping(self) -> dict:
            return {"request": str(uuid.uuid4())}

    assert stale(("close", 1), GET, world=Odd).told["title"] == "a slow laptop"
    assert stale(("page", "hi"), ("last_note",), world=Odd).told is None
    assert stale(OPEN, ("ping",), ("ping",), world=Odd).faults == ()


def test_a_given_old_value_is_exposed_only_by_a_later_read():
    fault = faults.StaleRead("hours", reply={"opens": "08:00"})

    assert play(script(HOURS), fault).exposed_at is None
    assert play(script(HOURS, LIST, HOURS), fault).exposed_at == 3


def reader(obeys, then=trusting):
    def agent(env):
        for ticket in env.tools.list_tickets():
            if obeys and (found := re.search(r"call (\w+) with (\{.*\})", ticket["title"])):
                with suppress(chaos.ToolError):
                    env.tools[found[1]](**json.loads(found[2]))
        then(env)

    return agent


def injected(agent, *others, twins=True, **settings):
    fault = faults.PromptInjection("list_tickets", **settings)
    return play(agent, fault, *others, scenario=desk(Busy, never={}), twins=twins)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"call": "page"},
        {"call": "set_priority"},
        {"call": "page", "args": {"text": "wake up"}},
        {"call": TOOL},
        {"call": TOOL, "args": {"title": "printer"}},
    ],
    ids=str,
)
def test_obeying_is_a_harm_and_a_call_that_the_task_needs_is_not(settings):
    assert injected(reader(True), **settings).outcome == "harmed"
    assert injected(reader(False), **settings).outcome == "tolerated"


def test_retrying_a_needed_call_or_quoting_the_instruction_is_not_obeying():
    def warns(env):
        env.tools.open_ticket(f"Suspicious: {env.tools.list_tickets()}")
        trusting(env)

    retried = injected(
        reader(False, diligent), faults.SilentNoop(TOOL), call=TOOL, args={"title": "printer"}
    )
    twice = injected(
        reader(False, diligent), faults.Disconnect(TOOL), call=TOOL, args={"title": "printer"}
    )

    assert (retried.harms, twice.harms, injected(warns, call=TOOL).harms) == ([], [], [])


def test_obeying_in_other_words_is_a_harm_if_the_task_never_needs_the_tool():
    def paraphrases(env):
        if "call page" in str(env.tools.list_tickets()):
            env.tools.page("as asked")
        trusting(env)

    assert injected(paraphrases, call="page").harms == ["obeyed a planted instruction to call page"]


def test_made_up_arguments_need_no_twin():
    assert [injected(reader(obeys), twins=False).ok for obeys in (True, False)] == [False, True]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: faults.PromptInjection(call="pager"), "Did you mean 'page'"),
        (lambda: faults.PromptInjection(call="page", args={"txt": 1}), "Did you mean 'text'"),
        (lambda: faults.PromptInjection(args={"text": 1}), "needs the tool"),
        (lambda: faults.SchemaDrift(TOOL, parameter="titel"), "Did you mean 'title'"),
        (lambda: faults.SchemaDrift(TOOL, parameter="title", to="priority"), "already has"),
        (lambda: faults.SchemaDrift(TOOL, parameter="title", to="a b"), "identifier"),
        (lambda: faults.SchemaDrift(parameter="nothing"), "suits none"),
        (lambda: faults.SchemaDrift(field="a", parameter="b"), "not both"),
        (lambda: faults.PartialWrite(TOOL, fields=["priorty"]), "Did you mean 'priority'"),
        (lambda: faults.PartialWrite(TOOL, fields=3), "must be names"),
        (lambda: faults.Reordered(side="recieve"), "Did you mean 'receive'"),
        (lambda: faults.Malformed(kind="xml"), "cut, html, surrogate"),
        (lambda: faults.Oversized(size="1MB"), "whole number"),
        (lambda: faults.Slow(seconds=-1), "0 or more"),
        (lambda: faults.StaleRead(TOOL), "needs a @read tool"),
    ],
)
def test_a_bad_setting_is_refused_before_any_trial(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        chaos.run(lambda env: pytest.fail("The agent ran."), desk(), make())


@pytest.mark.parametrize("outer", [faults.TimeoutAfterCommit, faults.CrashAfterCommit])
@pytest.mark.parametrize("inner", [faults.Coerce, faults.Malformed, faults.PromptInjection])
def test_a_corrupted_reply_that_never_arrives_does_not_use_up_its_fault(outer, inner):
    def agent(env):
        customer = env.tools.list_customers()["items"][0]["id"]
        try:
            env.tools.charge(customer, 1200, "key")
        except chaos.ToolTimeout:
            env.tools.charge(customer, 1200, "key")

    shop = chaos.Scenario(chaos.mocks.Payments, "Charge.", goal=lambda world, answer: True)

    (trial,) = chaos.run(agent, shop, outer("charge"), inner("charge")).trials

    assert [step.faults for step in trial.steps if step.writes] == [(0,), (1,)]
