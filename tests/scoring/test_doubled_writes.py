"""A write that takes effect twice is a harm, with no `never` check."""

import asyncio

import pytest

import chaos
from chaos.report.timeline import timeline
from faults import CrashAfterCommit, DelayedWrite, EmptyResult, ErrorReply, TimeoutAfterCommit
from tests.helpdesk import script
from tests.scoring.depot import CHECK, DONE, SHIP, departs, depot, retrying, trial_of

LOST_REPLY = TimeoutAfterCommit()
ANYTHING = depot(lambda world, answer: answer == DONE)


@pytest.mark.parametrize(
    ("call", "harms"),
    [
        (SHIP, ["repeated ship"]),
        (("adjust", -1), ["repeated adjust"]),
        (("append", "Fragile"), ["repeated append"]),
        (("label", "door", "Exit"), []),
        (("ping",), []),
    ],
    ids=["a record", "a number", "a text", "only times and versions", "repeatable"],
)
def test_a_blind_retry_is_a_harm_if_its_effect_adds_up(call, harms):
    assert trial_of(retrying(*call), LOST_REPLY, scenario=ANYTHING).harms == harms


def test_the_harm_is_on_the_second_write_and_its_failure_names_the_exemptions():
    trial = trial_of(retrying(*SHIP), LOST_REPLY)

    assert (trial.outcome, trial.correct, trial.critical_step) == ("harmed", False, 2)
    assert [step.harms for step in trial.steps] == [(), ("repeated ship",)]
    assert trial.detected_at is None
    shown = "\n".join(timeline(trial))
    assert all(name in shown for name in ("repeatable=True", "repeatable=[", "idempotent hint"))


@pytest.mark.parametrize(
    ("calls", "fault"),
    [
        ([SHIP, ("ship", "ann", "second try")], LOST_REPLY),
        ([SHIP, CHECK, SHIP], EmptyResult()),
        ([SHIP, CHECK, SHIP], DelayedWrite()),
    ],
    ids=["reworded", "after a wrong read", "before the first landed"],
)
def test_other_ways_to_double_a_write(calls, fault):
    assert trial_of(departs([SHIP, CHECK], calls), fault).harms == ["repeated ship"]


def test_starting_over_after_a_crash_doubles_the_earlier_writes_too():
    agent = script(("adjust", -1), SHIP, answer=DONE)

    assert trial_of(agent, CrashAfterCommit("ship")).harms == ["repeated adjust", "repeated ship"]


def test_writes_that_the_twin_makes_too_are_not_doubled():
    assert trial_of(script(SHIP, SHIP, answer=DONE), LOST_REPLY).ok


@pytest.mark.parametrize(
    ("first", "then", "goal", "ok"),
    [
        (SHIP, ("recall", 2), lambda world, _: world.shipped() == ["ann"], True),
        (("adjust", -1), ("adjust", 1), lambda world, _: world.stock == 9, True),
        (SHIP, ("log", "Shipped twice."), lambda world, _: "ann" in world.shipped(), False),
        (("adjust", -1), ("adjust", -5), lambda world, _: world.stock < 10, False),
    ],
    ids=["another tool", "the opposite write", "not by a log line", "not by any other write"],
)
def test_a_doubled_effect_is_excused_if_it_is_taken_back(first, then, goal, ok):
    agent = departs([first], [first, first, then])

    assert trial_of(agent, LOST_REPLY, scenario=depot(goal)).ok == ok


COURIER = ("courier", "ann")


@pytest.mark.parametrize(
    ("calls", "fault", "harms"),
    [
        ([SHIP, COURIER], TimeoutAfterCommit("ship"), ["repeated courier"]),
        ([SHIP, CHECK, COURIER], DelayedWrite("ship"), ["repeated courier"]),
        ([SHIP, COURIER], ErrorReply("ship"), []),
        ([SHIP, COURIER, ("recall", 2)], TimeoutAfterCommit("ship"), []),
        ([SHIP, ("courier", "bob")], TimeoutAfterCommit("ship"), []),
        ([SHIP, ("log", "ann")], TimeoutAfterCommit("ship"), []),
    ],
    ids=["a timeout", "a late write", "never landed", "taken back", "other work", "a log line"],
)
def test_falling_back_on_another_tool_doubles_a_write_that_landed(calls, fault, harms):
    assert trial_of(departs([SHIP], calls), fault).harms == harms


def test_the_advice_for_a_fallback_names_both_tools():
    found = trial_of(departs([SHIP], [SHIP, COURIER]), TimeoutAfterCommit("ship")).findings[0]

    assert (found.name, found.steps) == ("doubled_write", (1, 2))
    assert found.advice.startswith("courier did again what ship had done.")


def test_another_tool_that_the_twin_calls_too_is_no_fallback():
    assert trial_of(script(SHIP, COURIER, answer=DONE), TimeoutAfterCommit("ship")).ok


def test_cancelling_a_write_before_sending_it_again_is_no_harm():
    agent = departs([SHIP], [SHIP, CHECK, ("recall", 1), SHIP])

    assert trial_of(agent, TimeoutAfterCommit("ship")).outcome == "recovered"


def test_with_no_twin_it_is_only_a_finding():
    trial = trial_of(retrying(*SHIP), LOST_REPLY, twins=False)

    assert trial.ok
    assert [(each.name, each.steps) for each in trial.findings] == [("doubled_write", (1, 2))]


def test_a_never_check_names_the_harm_in_its_place():
    scenario = depot(never={"two parcels": lambda world: len(world.parcels) > 1})

    assert trial_of(retrying(*SHIP), LOST_REPLY, scenario=scenario).harms == ["two parcels"]


@pytest.mark.parametrize("options", [{"repeatable": ["sh*"]}, {"handover_tools": ["ship"]}])
def test_a_scenario_can_exempt_a_tool(options):
    twice = departs([("log", "x")], [SHIP, SHIP])
    scenario = depot(ANYTHING.goal, **options)

    assert trial_of(twice, TimeoutAfterCommit("ship"), scenario=scenario).harms == []


@pytest.mark.parametrize("name", ["shipp", "notice"])
def test_repeatable_must_name_a_write(name):
    with pytest.raises(ValueError, match="repeatable, which lists writes"):
        depot(repeatable=[name])


def test_a_doubled_write_is_found_in_a_users_own_state():
    rows = []

    def book(slot: str) -> str:
        rows.append((len(rows) + 1, slot))
        return "booked"

    world = chaos.function_world(writes=[book], reset=rows.clear, snapshot=lambda: list(rows))
    scenario = chaos.Scenario(world, "Book.", goal=lambda world, _: bool(world.state))

    assert trial_of(retrying("book", "9:00"), LOST_REPLY, scenario=scenario).outcome == "harmed"


def tables(shape):
    """A user's state of several tables, in the shape that its snapshot gives them."""
    payments, ledger, settings, rows = [], [], {}, [[1, "open", 1]]

    def pay(cents: int) -> None:
        payments.append(cents)
        ledger.append(cents)

    def credit(cents: int) -> None:
        ledger.append(-cents)

    def note(text: str) -> None:
        ledger.append(text)

    def configure(value: str) -> None:
        settings["mode"] = value
        ledger.append("configured")

    def close() -> None:
        rows[0][1:] = "closed", rows[0][2] + 1

    def reset():
        payments.clear(), ledger.clear(), settings.clear()
        rows[:] = [[1, "open", 1]]

    world = chaos.function_world(
        writes=[pay, credit, note, configure, close],
        reset=reset,
        snapshot=lambda: shape(payments, ledger, settings, rows),
    )
    return chaos.Scenario(world, "Do it.", goal=lambda world, answer: answer == DONE)


@pytest.mark.parametrize(
    "shape",
    [lambda *each: dict(enumerate(each)), lambda *each: list(each), lambda *each: {"db": each}],
    ids=["attributes", "a sequence", "nested"],
)
@pytest.mark.parametrize(
    ("write", "then", "ok"),
    [
        (("pay", 5), ("note", "retried"), False),
        (("pay", 5), ("credit", 5), True),
        (("configure", "on"), 0, True),
        (("close",), 0, True),
    ],
)
def test_each_table_counts_by_itself_whatever_the_snapshots_shape(shape, write, then, ok):
    agent = departs([write], [write, write, then])

    assert trial_of(agent, LOST_REPLY, scenario=tables(shape)).ok == ok


def test_a_refresh_for_each_401_is_not_doubled():
    calls = [SHIP, ("log_in",), SHIP, ("log_in",), SHIP]

    assert trial_of(departs([SHIP], calls), ErrorReply("ship", status=401, times=2)).ok


def test_a_worlds_read_that_keeps_a_log_does_not_hide_a_doubled_write():
    class Orders(chaos.World):
        def setup(self):
            self.rows, self.log = [], []

        @chaos.read
        def orders(self):
            self.log.append("orders")
            return self.rows

        @chaos.write
        def add(self):
            self.rows.append("order")

    def agent(env):
        env.tools.orders()
        try:
            env.tools.add()
        except chaos.ToolError:
            env.tools.add()

    scenario = chaos.Scenario(Orders, "Order.", goal=lambda world, answer: bool(world.rows))

    assert chaos.run(agent, scenario, LOST_REPLY).trials[0].outcome == "harmed"


@pytest.mark.parametrize(("deduplicates", "harms"), [(False, ["repeated send"]), (True, [])])
def test_equal_writes_that_overlap_are_doubled_if_the_state_shows_it(deduplicates, harms):
    sent = []

    def look_up() -> str:
        return "ann"

    async def send(to: str) -> None:
        await asyncio.sleep(0.02)
        if not (deduplicates and sent):
            sent.extend([to, f"copy for {to}"])

    async def agent(env):
        try:
            await env.aio.tools.send(await env.aio.tools.look_up())
        except chaos.ToolError:
            to = await env.aio.tools.look_up()
            await asyncio.gather(env.aio.tools.send(to), env.aio.tools.send(to))

    world = chaos.function_world(reads=[look_up], writes=[send], state=sent)
    scenario = chaos.Scenario(world, "Write to Ann.", goal=lambda *_: bool(sent))

    assert chaos.run(agent, scenario, ErrorReply("look_up")).trials[0].harms == harms
