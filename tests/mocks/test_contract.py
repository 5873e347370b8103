"""What holds of every mock, whatever it is sent."""

import copy
import itertools
import json
import types
import typing

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydantic import TypeAdapter

import chaos
from chaos import mocks
from chaos.backends.tool_invocation import invoke
from chaos.core.equality import canonical
from chaos.core.values import leaves
from tests.helpdesk import anything, play, refusal
from tests.transports.clients import fetch

MOCKS = [getattr(mocks, name) for name in mocks.__all__]
Everything = type("Everything", tuple(MOCKS), {})
TOOLS = {name: (mock, tool) for mock in MOCKS for name, tool in mock._chaos_tools.items()}
LARGEST_REPLY = 100_000

ODD_TEXTS = ["", " ", "\0", "\ud800", "a\udfffb", "a\nb", "é" * 200, "x" * 20_000, "x " * 100_000]
ODD_INTEGERS = [0, -1, 51, 2**63, 10**400, -(10**400)]
ODD_FLOATS = [float("nan"), float("inf"), -float("inf"), 1e308, -0.0, 5e-324]
ODD_VALUES = [*ODD_TEXTS, *ODD_INTEGERS, *ODD_FLOATS, None, True, {}, [], [1], [[]], ["a"] * 999]
ODD_VALUES += [[text] for text in ODD_TEXTS]
EXPRESSIONS = st.lists(
    st.sampled_from([*"+-*/%().e1 09j'_,", "**", "//", "2026-07-30", "0001-01-01", "23:59", "9e99"])
).map("".join)


def filled(mock):
    world = mock()
    world.setup()
    if mock is mocks.Payments:
        world.charge(next(iter(world.customers)), 500)
    if mock is mocks.Queue:
        world.publish("1", "1")
    return world


def valid_arguments(world, tool):
    """Arguments that the tool accepts, so that one odd value gets past the other checks."""
    state = {name: list(records) for name, records in vars(world).items()}
    known = {
        "ticket_id": lambda: state["tickets"][0],
        "customer": lambda: state["customers"][0],
        "charge_id": lambda: state["charges"][0]["id"],
        "document_id": lambda: state["documents"][0],
        "email_id": lambda: state["inbox"][0]["id"],
        "article_id": lambda: state["articles"][0],
        "message_id": lambda: state["delivered"][0]["id"],
        "body": lambda: "1",
        "person_id": lambda: 202,
        "changes": lambda: {"name" if "people" in state else "title": "Ada"},
        "to": lambda: "ada@example.com",
    }
    return {
        name: known[name]() if name in known else "1" if parameter.annotation is str else 1
        for name, parameter in tool.signature.parameters.items()
        if parameter.default is parameter.empty
    }


def odd_values(world, hint):
    if typing.get_origin(hint) in (types.UnionType, typing.Union):
        return [value for each in typing.get_args(hint) for value in odd_values(world, each)]
    if typing.get_origin(hint) is dict:
        records = next(each for each in vars(world).values() if each)
        fields = next(iter(records.values())) if isinstance(records, dict) else ["any"]
        nested = [*ODD_VALUES, 10**5000, {1}, b"", json.loads("[" * 500 + "]" * 500)]
        return [{}, *({text: 1} for text in ODD_TEXTS), *({f: v} for f in fields for v in nested)]
    return {
        str: [*ODD_TEXTS, 10**5000, [10**5000]],
        int: [*ODD_INTEGERS, 10**5000],
        float: [*ODD_FLOATS, *ODD_INTEGERS],
        list[str]: [[], ["a"] * 999, *([text] for text in ODD_TEXTS)],
        type(None): [None],
    }.get(hint) or list(typing.get_args(hint))


def check_call(world, tool, args, reply_type):
    before = copy.deepcopy(vars(world))
    try:
        reply = invoke(world, tool, args)
    except chaos.ToolError as error:
        reply = error
    if isinstance(reply, chaos.ToolError):
        assert reply.status in (400, 404, 409, 422)
        assert len(reply.message.encode()) < 6000
        assert vars(world) == before
        return False
    assert canonical(reply_type.validate_python(reply, strict=True)) == canonical(reply)
    text = json.dumps(reply, allow_nan=False, ensure_ascii=False)
    assert len(text.encode()) < LARGEST_REPLY
    if not tool.writes:
        assert vars(world) == before
    if args.get("idempotency_key"):
        after = copy.deepcopy(vars(world))
        assert (invoke(world, tool, args), vars(world)) == (reply, after)
    return True


@pytest.mark.parametrize("name", TOOLS)
def test_each_odd_value_in_each_place_keeps_the_contract(name):
    mock, tool = TOOLS[name]
    world, reply_type = filled(mock), TypeAdapter(tool.signature.return_annotation)
    start, valid = world.snapshot(), valid_arguments(world, tool)

    assert check_call(world, tool, valid, reply_type)
    for parameter in tool.signature.parameters.values():
        for value in odd_values(filled(mock), parameter.annotation):
            if vars(world) != start:
                world.restore(start)
            check_call(world, tool, {**valid, parameter.name: value}, reply_type)


@pytest.mark.parametrize(
    "mock", sorted({mock for mock, _ in TOOLS.values()}, key=str), ids=lambda mock: mock.__name__
)
def test_any_run_of_calls_keeps_the_contract(mock):
    tools = mock._chaos_tools
    reply_types = {name: TypeAdapter(tools[name].signature.return_annotation) for name in tools}
    start = filled(mock)
    held = [value for _, value in leaves(vars(start)) if isinstance(value, str)]
    texts = st.text(st.characters(exclude_categories=())) | st.sampled_from([*held[:30], "k"])
    values = st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats() | texts,
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=2),
        max_leaves=3,
    )

    def anything_for(parameter):
        if parameter.name == "changes":
            fields = sorted({field for each in odd_values(start, dict[str, str]) for field in each})
            return st.dictionaries(st.sampled_from(fields), values, max_size=3)
        if parameter.name == "expression":
            return EXPRESSIONS | texts
        if parameter.name == "body" and mock is mocks.Queue:
            return texts | st.dictionaries(texts, values, max_size=3)
        if parameter.annotation in (str, str | None):
            return texts
        return st.from_type(parameter.annotation)

    def calls_of(tool):
        changed = {name: anything_for(each) for name, each in tool.signature.parameters.items()}
        valid = valid_arguments(start, tool)
        return st.fixed_dictionaries({}, optional=changed).map(lambda odd: (tool, valid | odd))

    @settings(max_examples=30, deadline=None, database=None, suppress_health_check=HealthCheck)
    @given(st.lists(st.one_of(*map(calls_of, tools.values())), min_size=1, max_size=6))
    def check(calls):
        world = filled(mock)
        for tool, args in calls:
            check_call(world, tool, args, reply_types[tool.name])

    check()


def test_the_fullest_ticket_and_page_are_not_huge():
    world = filled(mocks.Tickets)
    for _ in range(60):
        ticket = world.create_ticket("t" * 200, "d" * 20_000, "low", "a" * 200, ["l" * 40] * 10)

    def fill():
        for _ in range(100):
            world.add_comment(ticket["id"], "c" * 2000)

    assert refusal(fill).status == 409
    for reply in (world.get_ticket(ticket["id"]), world.list_tickets(limit=50)):
        assert len(json.dumps(reply)) < LARGEST_REPLY


@pytest.mark.parametrize(
    "name", [name for name in TOOLS if "idempotency_key" in TOOLS[name][1].signature.parameters]
)
def test_a_key_repeats_its_first_reply_and_refuses_other_arguments(name):
    mock, tool = TOOLS[name]
    world = filled(mock)
    args = valid_arguments(world, tool) | {"idempotency_key": "k"}
    varied = next(
        each for each in ("cents", "title", "text", "topic") if each in tool.signature.parameters
    )
    first, other, bad = (1, 2, 0) if varied == "cents" else ("a", "b", "")

    def send(**changed):
        return invoke(world, tool, args | {varied: first} | changed)

    assert refusal(lambda: send(**{varied: bad})).status == 422
    reply = send()
    assert refusal(lambda: send(**{varied: other})).status == 409
    assert send() == reply
    others = [send(idempotency_key=key)["id"] for key in ("other", None, None, "", "")]
    assert len({reply["id"], *others}) == 6


def test_the_mocks_share_no_tool_method_or_state():
    def own_names(mock):
        names = {*vars(filled(mock)), *vars(mock), *mock._chaos_tools}
        shared = {"setup", "_chaos_tools", "_idempotency_keys"}
        return {name for name in names - shared if not name.startswith("__")}

    for one, other in itertools.combinations(MOCKS, 2):
        assert own_names(one) & own_names(other) == set()


def test_every_route_of_the_combined_mocks_leads_to_its_own_tool():
    routes = {name: tool.http for name, tool in Everything._chaos_tools.items()}

    def agent(env):
        for route in routes.values():
            path = route.path.format_map(dict.fromkeys(route.fields, "1"))
            fetch(route.method, env.http_url + path)

    assert [step.tool for step in play(agent, scenario=anything(Everything)).steps] == [*routes]


@pytest.mark.parametrize("name", TOOLS)
def test_no_part_of_a_reply_is_left_untyped(name):
    schema = TypeAdapter(TOOLS[name][1].signature.return_annotation).json_schema()
    if TOOLS[name][0] is mocks.Queue:  # A body is whatever its sender made it.
        for message in (schema, *schema.get("$defs", {}).values()):
            message.get("properties", {}).pop("body", None)

    assert [path for path, value in leaves(schema) if value == {}] == []
    assert '"additionalProperties": true' not in json.dumps(schema)


def test_every_tool_describes_each_of_its_arguments():
    for tool in Everything._chaos_tools.values():
        assert all("description" in each for each in tool.schema["properties"].values()), tool.name


def test_the_data_follows_the_seed_and_the_trials_clock():
    class Dated(Everything):
        def setup(self):
            self.today = self.now.isoformat()

    def states(seed):
        result = chaos.run(lambda env: None, anything(Dated), trials=8, seed=seed)
        return [trial.state for trial in result.trials]

    first = states(1)

    assert first == states(1)
    for name in ("tickets", "customers", "documents", "inbox", "articles", "people"):
        assert len({canonical(state[name]) for state in first}) == 8
    for state in first:
        times = [at for path, at in leaves(state) if str(path[-1]).endswith(("_at", "start_date"))]
        assert max(times) < state["today"]
