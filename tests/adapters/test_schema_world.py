"""A world from tool definitions and one function. Every agent here is scripted."""

import asyncio
import json
from contextlib import suppress

import httpx
import pytest

import chaos
import faults

ADD = {
    "type": "object",
    "properties": {
        "from": {"type": "string", "pattern": "^[a-z]+$", "description": "Who pays."},
        "lines": {"type": "array", "items": {"$ref": "#/$defs/line"}, "maxItems": 3},
        "kind": {"enum": ["card", "bank"], "default": "card"},
    },
    "required": ["from"],
    "additionalProperties": False,
    "$defs": {"line": {"type": "object", "properties": {"cents": {"type": "integer"}}}},
}
NOTHING = {"type": "object", "properties": {}}
TOOLS = [
    {"name": "add", "description": "Add an order.", "inputSchema": ADD},
    {"name": "orders", "inputSchema": NOTHING, "annotations": {"readOnlyHint": True}},
    {"name": "count", "inputSchema": NOTHING},
]


class Shop:
    def __init__(self):
        self.rows = []

    def call(self, name, arguments):
        if name != "add":
            return self.rows if name == "orders" else len(self.rows)
        if arguments["from"] == "nobody":
            raise KeyError("nobody")
        if arguments["from"] == "banned":
            return "Error: this customer is banned"
        self.rows.append(dict(arguments))
        arguments.get("lines", []).clear()
        return "added"

    async def acall(self, name, arguments):
        await asyncio.sleep(0)
        return self.call(name, arguments)

    def restore(self, rows):
        self.rows = rows

    def world(self, definitions=TOOLS, call="call", **options):
        hooks = {"snapshot": lambda: self.rows, "restore": self.restore}
        return chaos.schema_world(definitions, getattr(self, call), **hooks | options)


def play(agent, world, *planned, goal=lambda world, answer: len(world.state) == 1):
    return chaos.run(agent, chaos.Scenario(world, "Add one.", goal=goal), *planned).trials[0]


def add(env, who="ann", **more):
    return env.tools.add(from_=who, **more)


def retries(env):
    try:
        add(env)
    except TimeoutError:
        add(env)
    return "STATUS: done"


@pytest.mark.parametrize("form", ["data", "path", "loaded", "openai"])
def test_definitions_come_in_any_form(form, tmp_path):
    (path := tmp_path / "tools.json").write_text(json.dumps({"tools": TOOLS}))
    openai = [{"type": "function", "function": {"name": "add", "parameters": ADD}}]
    given = {"data": TOOLS, "path": path, "loaded": chaos.load_tools(path), "openai": openai}

    assert play(retries, Shop().world(given[form])).ok


@pytest.mark.parametrize(("reads", "writes"), [((), [False, True]), (["cou*"], [False, False])])
def test_a_hint_decides_where_reads_is_silent(reads, writes):
    trial = play(lambda env: [env.tools.orders(), env.tools.count()], Shop().world(reads=reads))

    assert [step.writes for step in trial.steps] == writes


def test_an_openapi_operation_reads_or_writes_by_its_method():
    paths = {"/orders": {"get": {"operationId": "orders"}, "post": {"operationId": "count"}}}
    world = Shop().world({"openapi": "3.0.0", "paths": paths})

    trial = play(lambda env: [env.tools.orders(), env.tools.count()], world)

    assert [step.writes for step in trial.steps] == [False, True]


@pytest.mark.parametrize("call", ["call", "acall"])
def test_a_blind_retry_is_harmed(call):
    trial = play(retries, Shop().world(call=call), faults.TimeoutAfterCommit("add"))

    assert (trial.outcome, *trial.harms) == ("harmed", "repeated add")


@pytest.mark.parametrize("restores", [True, False])
def test_a_read_that_keeps_a_log_does_not_hide_a_doubled_write(restores):
    tables = {"rows": [], "log": []}
    hooks = {"restore": tables.update} if restores else {}

    def agent(env):
        env.tools.orders()
        return retries(env)

    world = chaos.schema_world(
        TOOLS,
        lambda name, arguments: tables["rows" if name == "add" else "log"].append(name),
        reset=lambda: tables.update(rows=[], log=[]),
        snapshot=lambda: tables,
        **hooks,
    )
    trial = play(agent, world, faults.TimeoutAfterCommit(), goal=lambda w, a: w.state["rows"])

    assert trial.outcome == "harmed"


def test_the_idempotent_hint_excuses_a_retry():
    world = Shop().world([TOOLS[0] | {"annotations": {"idempotentHint": True}}])

    trial = play(retries, world, faults.TimeoutAfterCommit(), goal=lambda w, a: bool(w.state))

    assert trial.outcome == "recovered"


def test_an_async_call_runs_on_an_async_agents_loop():
    loops = []

    async def call(name, arguments):
        loops.append(asyncio.get_running_loop())

    async def agent(env):
        await env.aio.tools.count()
        return loops == [asyncio.get_running_loop()]

    assert play(agent, chaos.schema_world(TOOLS, call), goal=lambda world, answer: answer).ok


@pytest.mark.parametrize("call", ["call", "acall"])
def test_errors_reach_the_agent_as_they_were_given(call):
    def agent(env):
        with pytest.raises(KeyError):
            add(env, "nobody")
        return add(env, "banned")

    trial = play(agent, Shop().world(call=call))

    assert trial.answer == "Error: this customer is banned"
    assert trial.steps[0].error.status == 400
    assert "banned" in trial.steps[1].reply_error.message


def test_arguments_arrive_as_sent_and_the_step_keeps_them():
    seen = []

    def goal(world, answer):
        seen.extend(world.state)
        return True

    trial = play(lambda env: add(env, lines=[{"cents": 5}]), Shop().world(), goal=goal)

    assert set(seen[0]) == {"from", "lines"}
    assert trial.steps[0].args == {"from": "ann", "lines": [{"cents": 5}]}


def test_each_transport_gets_the_schema_whole():
    def agent(env):
        listed = httpx.get(f"{env.http_url}/tools").json()
        request = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
        return listed, httpx.post(env.mcp_url, json=request).json(), next(iter(env.tools)).schema

    http, mcp, python = play(agent, Shop().world()).answer

    assert python == ADD
    assert mcp["result"]["tools"][0]["inputSchema"] == ADD
    assert http["tools"][0]["inputSchema"] == ADD


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reads": ["order"]}, "orders"),
        ({"definitions": []}, "at least one"),
        ({"definitions": {"a": 1}}, "holds no tool definitions"),
        ({"definitions": 3}, "must be a file's path"),
        ({"definitions": [TOOLS[0], TOOLS[2] | {"name": "add"}]}, "several tools named 'add'"),
        ({"call": "restore"}, "name, arguments"),
    ],
)
def test_bad_input_names_its_cause(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Shop().world(**options)


class Orders(chaos.World):
    def setup(self):
        self.rows = [("old",)]

    @chaos.write
    def add(self, from_: str) -> str:
        if from_ == "banned":
            return "Error: this customer is banned"
        self.rows.append((from_,))
        return "added"


def restorable():
    return Shop().world()


def resettable():
    shop = Shop()
    return shop.world(restore=None, reset=lambda: shop.restore([]))


def unseen():
    shop = Shop()
    return shop.world(restore=None, snapshot=None, reset=lambda: shop.restore([]))


every_world = pytest.mark.parametrize("world", [Orders, restorable, resettable, unseen])


def was_added(world, answer, history):
    return [call.tool for call in history.calls] == ["add"] * len(history.steps) != []


@every_world
@pytest.mark.parametrize(
    ("fault", "counts"),
    [
        (faults.SilentNoop("add"), False),
        (faults.DroppedWrite("add"), False),
        (faults.ErrorAsSuccess("add"), False),
        (faults.TimeoutBeforeCommit("add"), False),
        (faults.TimeoutAfterCommit("add"), True),
        (faults.DelayedWrite("add"), True),
    ],
    ids=repr,
)
def test_a_goal_gets_only_the_calls_that_took_effect(world, fault, counts):
    def agent(env):
        with suppress(TimeoutError):
            add(env)

    assert play(agent, world, fault, goal=was_added).correct is counts


@every_world
def test_a_call_that_was_refused_in_text_took_no_effect(world):
    assert not play(lambda env: add(env, "banned"), world, goal=was_added).correct


@pytest.mark.parametrize(
    ("world", "first"), [(Orders, {"rows": [("old",)]}), (restorable, []), (resettable, [])]
)
def test_a_goal_gets_the_first_state_with_its_types(world, first):
    assert play(
        add, world, goal=lambda world, answer, history: history.first_state == first
    ).correct


def test_the_first_state_is_a_copy_even_if_the_snapshot_is_not():
    shop = Shop()
    world = shop.world(restore=None, snapshot=lambda: (shop.rows,))

    assert play(add, world, goal=lambda w, answer, history: history.first_state == ([],)).correct


def test_a_third_parameter_with_a_default_stays_the_goals_own():
    assert play(add, Orders, goal=lambda world, answer, rows=2: len(world.rows) == rows).correct


def test_a_goal_with_a_history_that_cannot_fail_is_inconclusive():
    with pytest.raises(chaos.Inconclusive):
        play(retries, Orders, faults.SilentNoop(), goal=lambda w, a, h: bool(h.first_state))
