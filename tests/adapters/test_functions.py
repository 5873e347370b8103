import functools
import inspect
import sqlite3
from types import SimpleNamespace

import pytest

import chaos
import faults
from chaos.report.timeline import timeline
from tests.adapters import ledger
from tests.adapters.ledger import add_entry, exchange_rate, list_entries
from tests.helpdesk import anything, desk, diligent, play, script

ADD, LIST = ("add_entry", "a1", 5), ("list_entries", "a1")
NOOP = faults.SilentNoop("add_entry")
RESTORABLE = {"snapshot": ledger.rows, "restore": ledger.restore}
RESETTABLE = {"snapshot": ledger.rows, "reset": ledger.reset}


@pytest.fixture(autouse=True)
def one_entry():
    ledger.restore([(1, "old", 9)])


def books(hooks, goal=lambda world, answer: any(row[1] == "a1" for row in world.state), **tools):
    tools = tools or {"reads": [list_entries, exchange_rate], "writes": [add_entry]}
    return chaos.Scenario(chaos.function_world(**tools, **hooks), "Book 5 cents to a1.", goal=goal)


def checks(env):
    while not env.tools.list_entries("a1"):
        env.tools.add_entry("a1", 5)
        env.tools.exchange_rate("EUR")


@pytest.mark.parametrize("hooks", [RESTORABLE, RESETTABLE], ids=["restored", "inferred"])
def test_a_silent_noop_on_a_real_database(hooks):
    caught = chaos.run(checks, books(hooks), NOOP, trials=3, concurrency=3)
    missed = play(script(ADD), NOOP, scenario=books(hooks), twins=True)

    trial = caught.trials[0]
    assert (caught.recovery_rate, trial.fired_at, trial.exposed_at, trial.detected_at) == (
        1,
        2,
        4,
        5,
    )
    assert trial.steps[1].told == caught.twins.trials[0].steps[1].told
    assert ("inferred" in "".join(timeline(trial))) == (hooks is RESETTABLE)
    assert missed.outcome == "false_success"


def test_with_no_reset_the_state_is_put_back_after_the_run():
    chaos.run(checks, books(RESTORABLE), NOOP)

    assert ledger.rows() == [(1, "old", 9)]


@pytest.mark.parametrize(("options", "fault"), [({}, [NOOP]), ({"trials": 2}, [])])
def test_with_no_way_to_undo_writes_twins_and_repeats_are_refused(options, fault):
    with pytest.raises(ValueError, match="no way to undo"):
        chaos.run(checks, books({"snapshot": ledger.rows}), *fault, **options)
    assert len(ledger.rows()) == 1


def test_with_no_restore_a_voided_write_is_never_run():
    scenario = books({"snapshot": ledger.rows})

    with pytest.raises(ValueError, match="needs a believable reply"):
        play(script(ADD), NOOP, scenario=scenario)
    trial = play(script(ADD), faults.SilentNoop("add_entry", reply={"id": 7}), scenario=scenario)

    assert (trial.steps[0].told, len(ledger.rows())) == ({"id": 7}, 1)


def test_a_delayed_write_is_run_when_it_lands():
    trial = play(
        script(ADD, LIST, 5, LIST),
        faults.DelayedWrite("add_entry"),
        scenario=books(RESETTABLE),
        twins=True,
    )

    assert [(step.told, step.shows) for step in trial.steps[1:]] == [([], (1,)), ([5], ())]


def test_a_functions_own_exception_reaches_the_agent():
    def refunds(env):
        with pytest.raises(sqlite3.IntegrityError):
            env.tools.add_entry("a1", -5)

    assert "no refunds" in play(refunds, scenario=books(RESTORABLE)).steps[0].error.message


def by_path(*names):
    return [f"{ledger.__name__}.{name}" for name in names]


def test_functions_are_intercepted_where_they_were_imported_by_name():
    async def unchanged(env):
        while not list_entries("a1"):
            add_entry("a1", cents=5)
        return await exchange_rate("EUR"), str(inspect.signature(add_entry))

    scenario = books(
        RESTORABLE,
        goal=lambda world, answer: list_entries("a1") == [5],
        reads=by_path("list_entries", "exchange_rate"),
        writes=by_path("add_entry"),
    )
    code = add_entry.__code__
    trial = play(unchanged, NOOP, scenario=scenario)

    assert (trial.outcome, len(trial.steps)) == ("recovered", 6)
    assert trial.answer == (1.5, "(account: str, cents: int) -> dict")
    assert add_entry.__code__ is code


@pytest.mark.parametrize(
    ("name", "call"), [("decorated", ledger.decorated), ("captured", ledger.captured.invoke)]
)
def test_functions_are_intercepted_where_a_decorator_captured_them(name, call):
    scenario = books(RESTORABLE, writes=by_path(name, "add_entry"))

    trial = play(lambda env: call("a1"), faults.SilentNoop(name), scenario=scenario)

    assert (trial.outcome, [step.tool for step in trial.steps]) == ("false_success", [name])


def test_a_closure_is_intercepted(monkeypatch):
    def make(factor):
        def scale(cents: int):
            return cents * factor

        return scale

    monkeypatch.setattr(ledger, "scale", scale := make(3), raising=False)
    trial = play(
        lambda env: scale(2), scenario=anything(chaos.function_world(reads=by_path("scale")))
    )

    assert (trial.answer, len(trial.steps)) == (6, 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reads": ["os.getcwd"]}, "cannot be intercepted in place"),
        ({"reads": by_path("absent")}, "cannot be imported"),
        ({"reads": [lambda: 1]}, "function with a name"),
        ({"reads": [list_entries], "restore": ledger.restore}, "needs snapshot="),
        ({}, "at least one"),
    ],
)
def test_what_cannot_be_a_tool_is_refused(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        chaos.function_world(**options)


def test_same_as_twin_compares_final_states():
    scenario = books(RESETTABLE, goal=chaos.same_as_twin())
    landed = faults.TimeoutAfterCommit("add_entry")

    def blind(env):
        try:
            env.tools.add_entry("a1", 5)
        except TimeoutError:
            env.tools.add_entry("a1", 5)

    assert play(checks, NOOP, scenario=scenario, twins=True).correct
    assert "the twin's is absent" in "".join(
        timeline(play(blind, landed, scenario=scenario, twins=True))
    )
    with pytest.raises(ValueError, match="needs twins"):
        chaos.run(checks, scenario)


@pytest.mark.parametrize(("ignore", "correct"), [((), False), (["bod*"], True)])
def test_same_as_twin_can_ignore_a_field(ignore, correct):
    def publishes(env):
        body = "hello"
        while not env.tools.list_delivered("t"):
            env.tools.publish("t", body)
            body = "hello again"

    scenario = chaos.Scenario(
        chaos.mocks.Queue, "Say hello.", goal=chaos.same_as_twin(ignore=ignore)
    )

    assert (
        play(publishes, faults.SilentNoop("publish"), scenario=scenario, twins=True).correct
        == correct
    )


@pytest.mark.parametrize(
    ("user", "replies"),
    [
        ("Yes", ["Yes", "Yes"]),
        (["One", "Two"], ["One", "Two"]),
        (str.upper, ["A?", "B?"]),
        (lambda world, question: len(world.tickets), ["1", "1"]),
        (None, ["Nobody is there to answer."] * 2),
    ],
)
def test_asking_the_user_is_a_step_and_no_hand_over(user, replies):
    async def asks(env):
        diligent(env)
        return [env.ask("a?"), await env.aio.ask("b?")], "ask" in env.tools

    trial = play(asks, scenario=desk(user=user))

    assert trial.answer == (replies, user is not None)
    assert (trial.outcome, trial.steps[-1].tool) == ("passed", "ask")


def test_an_intercepted_call_gets_the_very_objects_and_records_no_context(monkeypatch):
    def note(context, lines: list, n: int = 1):
        lines.append(n)

    monkeypatch.setattr(ledger, "note", note, raising=False)
    client, lines = SimpleNamespace(api_key="sk-secret"), []

    for _ in range(2):
        scenario = anything(chaos.function_world(writes=by_path("note", "captured")))
    trial = play(lambda env: note(client, lines, 5.0), scenario=scenario)

    assert (trial.steps[0].args, lines) == (
        {"lines": [], "n": 5.0},
        [5.0],
    )


def test_env_tools_calls_a_function_with_its_decorators(monkeypatch):
    @functools.wraps(list_entries)
    def counted(account):
        return len(list_entries(account))

    monkeypatch.setattr(ledger, "counted", counted, raising=False)
    scenario = anything(chaos.function_world(reads=by_path("counted")))

    assert play(script(("list_entries", "old")), scenario=scenario).steps[0].told == 1


@pytest.mark.parametrize("fetch", [list, iter])
def test_same_as_twin_sees_into_rows_and_cursors(fetch):
    cursor = ledger.db.cursor()
    cursor.row_factory = sqlite3.Row
    hooks = {
        "reset": ledger.reset,
        "snapshot": lambda: fetch(cursor.execute("select * from entries")),
    }

    def wrong_on_retry(env):
        try:
            env.tools.add_entry("a1", 5)
        except chaos.ToolError:
            env.tools.add_entry("a1", 999)

    scenario = books(hooks, goal=chaos.same_as_twin(ignore="id"))
    trial = play(wrong_on_retry, faults.ErrorReply("add_entry"), scenario=scenario, twins=True)

    assert (trial.outcome, trial.state) == (
        "false_success",
        [{"id": 1, "account": "a1", "cents": 999}],
    )


def test_same_as_twin_refuses_a_state_that_it_cannot_see_into():
    scenario = books(
        {"reset": ledger.reset, "snapshot": lambda: [ledger.db]}, goal=chaos.same_as_twin()
    )

    with pytest.raises(TypeError, match="cannot see into the <Connection>"):
        chaos.run(checks, scenario, NOOP)
