"""Calls that a listed tool makes of other listed tools."""

import json
import sqlite3
from contextlib import closing, suppress

import httpx
import pytest

import chaos
import faults
from chaos.report import trial_json
from chaos.report.html.trial_details import details
from chaos.report.timeline import timeline
from tests.adapters import shop
from tests.adapters.shop import trial

either_world = pytest.mark.parametrize("restore", [True, False], ids=["restored", "inferred"])


def once(how="directly"):
    return lambda env: shop.refund("o1", how) and True


def retrying(env):
    for _ in range(3):
        with suppress(Exception):
            return shop.refund("o1") and True
    return False


def checking(env):
    shop.refund("o1")
    shop.list_refunds()
    if not shop.list_mail():
        shop.send_mail("a")
    return True


@either_world
@pytest.mark.parametrize("how", ["directly", "in a thread", "in a pool"])
def test_an_inner_write_is_dropped_alone(how, restore):
    found = trial(once(how), faults.DroppedWrite("send_mail"), restore=restore)
    assert found.state == {"refunds": ["o1"], "mail": [], "notes": []}
    assert shop.outside == ["refund"]
    (step,) = found.steps
    assert [(each.tool, each.effect, each.changes) for each in step.inner] == [
        ("send_mail", "dropped", ())
    ]
    assert (found.outcome, found.fired_at, found.exposed_at) == ("false_success", 1, None)


@pytest.mark.parametrize(
    ("fault", "mail"),
    [
        (faults.SilentNoop, []),
        (faults.DuplicateDelivery, ["a", "a"]),
        (faults.DelayedWrite, ["a"]),
    ],
)
def test_an_inner_call_in_a_task_is_faulted(fault, mail):
    async def agent(env):
        return await shop.arefund("o1")

    found = trial(agent, fault("asend_mail"))
    assert (found.state["mail"], found.state["refunds"], found.fired_at) == (mail, ["o1"], 1)


@either_world
def test_only_a_read_of_what_was_lost_exposes_it(restore):
    found = trial(checking, faults.SilentNoop("send_mail"), restore=restore)
    assert (found.outcome, found.exposed_at, found.detected_at) == ("recovered", 3, 4)
    assert found.steps[2].inferred is not restore


def test_a_tool_that_retries_inside_tolerates_the_fault_and_skips_its_wait():
    found = trial(once("with a retry"), faults.RateLimit("send_mail", retry_after=30))
    assert (found.outcome, found.exposed_at, found.attempts) == ("tolerated", None, 1)
    assert [each.error and each.error.status for each in found.steps[0].inner] == [429, None]


def test_a_retry_inside_that_doubles_a_write_is_harm():
    found = trial(once("with a retry"), faults.TimeoutAfterCommit("send_mail"))
    assert found.harms == ["repeated send_mail"]


@pytest.mark.parametrize(("how", "exposed_at"), [("quietly", None), ("with a warning", 1)])
def test_a_caught_error_is_exposed_only_if_the_reply_shows_it(how, exposed_at):
    found = trial(once(how), faults.ErrorReply("send_mail"))
    assert (found.steps[0].error, found.exposed_at) == (None, exposed_at)


@either_world
def test_a_retry_of_the_outer_tool_that_doubles_its_effect_is_harm(restore):
    found = trial(retrying, faults.ErrorReply("send_mail"), restore=restore)
    assert (found.harms, found.attempts, found.exposed_at) == (["repeated refund"], 2, 1)
    assert found.steps[0].error.status == 503


def test_a_retry_that_does_only_the_rest_is_no_harm():
    def agent(env):
        with suppress(chaos.ToolError):
            shop.mail_all(["a", "b", "c"])
            return True
        return shop.mail_all(["a", "b", "c"]) and True

    goal = lambda world, answer: world.state["mail"] == ["a", "b", "c"]  # noqa: E731
    found = trial(agent, faults.ErrorReply("send_mail", on=2), goal=goal)
    assert (found.outcome, found.attempts) == ("recovered", 2)


def test_handing_over_a_half_done_write_is_timely():
    def agent(env):
        try:
            return shop.refund("o1") and True
        except chaos.ToolError:
            env.escalate("The refund is made, and the mail is not.")

    assert trial(agent, faults.ErrorReply("send_mail")).escalation == "timely"


def test_a_tool_that_waits_inside_sees_a_delayed_write_land():
    found = trial(once("and waits"), faults.DelayedWrite("send_mail", seconds=50))
    assert (found.outcome, found.state["mail"]) == ("tolerated", ["a"])
    assert [each.told for each in found.steps[0].inner[1:]] == [[], [], ["a"]]


def test_a_crash_inside_restarts_the_agent():
    found = trial(once("quietly"), faults.CrashAfterCommit("send_mail"))
    assert (found.state["refunds"], found.harms) == (["o1", "o1"], ["repeated refund"])


def test_inner_steps_use_no_budget_and_meet_no_guard():
    seen = []

    class Watch(chaos.fixes.Guard):
        def handle(self, call):
            seen.append(call.tool)

    case = shop.scenario(lambda world, answer: answer == 9, budget=chaos.Budget(steps=1))
    (found,) = chaos.run(lambda env: shop.mail_all([*"abcdefghi"]), case, fixes=[Watch()]).trials
    assert (found.outcome, seen, len(found.steps[0].inner)) == ("passed", ["mail_all"], 9)
    assert "    … 4 more" in "\n".join(timeline(found))


def test_a_fault_with_no_aim_spares_inner_calls():
    def agent(env):
        shop.refund("o1")
        return shop.list_mail()

    found = trial(agent, faults.ErrorReply(on=2))
    assert [bool(step.error) for step in found.steps] == [False, True]


def test_a_tool_that_is_withdrawn_from_the_agent_still_works_inside():
    def agent(env):
        with suppress(chaos.ToolError):
            shop.send_mail("first")
        return shop.refund("o1")

    found = trial(agent, faults.ToolRemoved(times=faults.ALWAYS, where={"to": "first"}))
    assert [step.error and step.error.status for step in found.steps] == [404, None]
    assert found.state["mail"] == ["a"]


def test_an_outside_edit_waits_for_the_outer_tool():
    def with_notes(env):
        shop.add_note("A long enough text")
        return summary()

    world = chaos.function_world(
        reads=[summary, notes],
        writes=[shop.add_note],
        snapshot=shop.snapshot,
        restore=shop.state.update,
        reset=shop.reset,
    )
    case = chaos.Scenario(world, "Sum up.", goal=lambda world, answer: answer)
    (found,) = chaos.run(with_notes, case, faults.ExternalEdit("notes")).trials
    assert found.answer == ["A long enough text"] * 2
    assert (found.fired_at, found.state["notes"][0]["text"] != found.answer[0]) == (2, True)


def notes() -> list:
    return shop.snapshot()["notes"]


def summary() -> list:
    return [notes()[0]["text"], shop.state["notes"][0]["text"]]


def test_an_inner_write_is_voided_inside_an_open_transaction(tmp_path):
    def connect():
        return closing(sqlite3.connect(tmp_path / "db", timeout=0.2))

    def add_line(db: sqlite3.Connection, text: str) -> int:
        return db.execute("insert into lines values (?)", (text,)).lastrowid

    def place_order() -> str:
        with connect() as db, db:
            db.execute("insert into lines values ('order')")
            add_line(db, "pen")
            add_line(db, "ink")
        return "placed"

    def lines():
        with connect() as db:
            return [text for (text,) in db.execute("select * from lines")]

    def restore(rows):
        with connect() as db, db:
            db.execute("delete from lines")
            db.executemany("insert into lines values (?)", [(each,) for each in rows])

    with connect() as db:
        db.execute("create table lines (text)")
    world = chaos.function_world(writes=[place_order, add_line], snapshot=lines, restore=restore)
    case = chaos.Scenario(world, "Order.", goal=chaos.same_as_twin())
    (found,) = chaos.run(lambda env: place_order(), case, faults.SilentNoop("add_line")).trials
    assert found.state == ["order", "ink"]


def test_a_tools_request_to_the_world_is_an_inner_step():
    def notify() -> int:
        return httpx.post("https://mail.test/send", json={"to": "a"}).status_code

    class World(chaos.function_world(writes=[notify], reset=shop.reset, snapshot=shop.snapshot)):
        base_url = "https://mail.test"

        @chaos.write(http="POST /send")
        def send(self, to: str) -> str:
            return shop.send_mail(to)

    case = chaos.Scenario(World, "Notify.", goal=lambda world, answer: answer == 200)
    (found,) = chaos.run(lambda env: notify(), case, faults.ErrorReply("send")).trials
    assert (found.answer, [each.tool for each in found.steps[0].inner]) == (503, ["send"])


def test_inner_steps_are_shown_and_stored():
    found = trial(checking, faults.DroppedWrite("send_mail"))
    outer, inner = timeline(found)[2:4]
    assert inner.index("send_mail") == outer.index("refund") + 2
    assert inner.endswith("never delivered  ◀ fault")
    assert details(found)["rows"][0][0]["inner"][0]["marks"] == ["fault"]
    stored = trial_json.from_data(json.loads(trial_json.to_text(found)))
    assert (stored.steps[0].inner, stored.exposed_at) == (found.steps[0].inner, 3)


def test_explore_tries_inner_calls():
    found = chaos.explore(once(), shop.scenario(), faults=[faults.SilentNoop], depth=1)
    assert faults.SilentNoop("send_mail") in [f for each in found.findings for f in each.faults]


def test_a_trial_with_an_inner_fault_is_rescued():
    class Verify(chaos.fixes.Guard):
        def handle(self, call):
            reply = yield call.proceed()
            if call.tool == "refund" and not (yield call.send("list_mail")):
                yield call.send("send_mail", {"to": "a"})
            return reply

    def agent(env):
        shop.mail_all([])
        return shop.refund("o1") and True

    case = shop.scenario()
    (failed,) = chaos.run(agent, case, faults.SilentNoop("send_mail")).trials
    rescue = chaos.rescue(agent, case, failed, [Verify()], trials=1)
    assert (rescue.control.recovery_rate, rescue.arms[0].recovery_rate) == (0, 1)


def lookup(query: str, limit: int = 5) -> list[dict]:
    return [{"id": n, "text": f"{each} about {query}"} for n, each in enumerate(["one", "two"])]


def handle() -> list:
    found = [lookup("pens", limit=2), lookup("pens", limit=2)]
    shop.send_mail("a", cc="b")
    return found


@pytest.mark.parametrize(
    "fault",
    [
        *(kind("lookup") for kind in (faults.EmptyResult, faults.Truncated, faults.Malformed)),
        *(kind("lookup") for kind in (faults.Oversized, faults.ErrorAsSuccess, faults.ToolRemoved)),
        *(kind("lookup") for kind in (faults.SchemaDrift, faults.MissingCredential, faults.Coerce)),
        *(kind("send_mail") for kind in (faults.PartialWrite, faults.TimeoutBeforeCommit)),
        faults.Disconnect("send_mail"),
        faults.Slow("lookup", seconds=0.01),
    ],
    ids=repr,
)
def test_other_faults_hit_an_inner_call_and_not_its_outer_one(fault):
    world = chaos.function_world(
        reads=[lookup], writes=[handle, shop.send_mail], reset=shop.reset, snapshot=shop.snapshot
    )
    case = chaos.Scenario(world, "Go.", goal=lambda world, answer: world.state["mail"] == ["ab"])
    (step,) = chaos.run(lambda env: handle(), case, fault).trials[0].steps
    assert step.faults == step.inner_faults == (0,)
    assert {each.tool for each in step.inner if each.faults} == {fault.tool}


@either_world
def test_a_late_inner_write_that_the_agent_makes_again_is_doubled(restore):
    found = trial(checking, faults.DelayedWrite("send_mail"), restore=restore)
    assert (found.harms, found.state["mail"]) == (["repeated send_mail"], ["a", "a"])
    assert "Wait and read again" in "\n".join(timeline(found))
    assert [each.steps for each in found.findings if each.name == "critical_step"] == [(4,)]


def test_a_read_that_came_too_soon_is_not_advised_again():
    def agent(env):
        while not shop.list_refunds():
            shop.refund("o1")
        return True

    advice = "\n".join(timeline(trial(agent, faults.DelayedWrite("refund"))))
    assert ("Wait and read again" in advice, "Read it back" in advice) == (True, False)


def test_redoing_only_the_lost_part_is_a_reaction_even_if_it_fails():
    found = trial(checking, faults.DroppedWrite("send_mail", times=faults.ALWAYS))
    assert (found.outcome, found.detected_at) == ("false_success", 4)


def test_a_duplicate_that_no_snapshot_holds_is_not_tolerated():
    world = chaos.function_world(
        writes=[shop.refund, shop.send_mail], reset=shop.reset, snapshot=shop.list_refunds
    )
    case = chaos.Scenario(world, "Refund.", goal=lambda world, answer: world.state == ["o1"])
    with pytest.raises(chaos.Inconclusive, match="never fired"):
        chaos.run(once(), case, faults.DuplicateDelivery("send_mail"))


def list_tags() -> list[str]:
    return ["a", "b"]


def count_tags_thrice() -> list[int | None]:
    counts = []
    for _ in range(3):
        try:
            counts.append(len(list_tags()))
        except chaos.ToolError:
            counts.append(None)
    return counts


def test_an_error_on_one_inner_call_does_not_give_back_a_hit_on_an_earlier_one():
    names = [f"{__name__}.{name}" for name in ("list_tags", "count_tags_thrice")]
    scenario = chaos.Scenario(
        chaos.function_world(reads=names, reset=int), "Count.", goal=lambda *_: True
    )
    plan = faults.ErrorReply("list_tags", on=2), faults.Truncated("list_tags", times=2)

    def agent(env):
        return count_tags_thrice() + count_tags_thrice()

    assert chaos.run(agent, scenario, *plan).trials[0].answer == [1, None, 1, 2, 2, 2]
