"""A tool from a JSON Schema, as a function in `env.tools`."""

import inspect
from contextlib import suppress
from functools import reduce

import pytest
from jsonschema import Draft202012Validator
from pydantic import BaseModel, Field, TypeAdapter

import chaos
import faults
from chaos.adapters.external_world import make_world
from chaos.adapters.schema_tool import schema_tool
from chaos.core.external_state import ExternalState

TEXT, WHOLE, NULL = {"type": "string"}, {"type": "integer"}, {"type": "null"}


def fields(*required, **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


NODE = {"$ref": "#/$defs/node"}
ORDER = {
    **fields(
        "from",
        **{
            "from": {
                **TEXT,
                "description": "Who sends it.\nReturns: nothing",
                "pattern": "^[a-z]+$",
            },
            "date-min": {**TEXT, "format": "date"},
        },
        date_min=TEXT,
        _id=WHOLE,
        agent=TEXT,
        config=TEXT,
        sort={"enum": ["newest", "oldest"]},
        limit={**WHOLE, "maximum": 50, "default": 10},
        note={"type": ["string", "null"], "default": "none"},
        when={**TEXT, "format": "date-time"},
        at={
            "allOf": [
                fields("lat", lat={"type": "number", "description": "Degrees north"}),
                fields(**{"_x-y": {"type": "number"}}),
            ]
        },
        tree=NODE,
        labels={"type": "object", "additionalProperties": WHOLE},
        pay={
            "oneOf": [
                fields("kind", kind={"const": "card"}, last4=TEXT, memo=TEXT),
                fields("kind", kind={"const": "bank"}, iban=TEXT, memo={"anyOf": [TEXT, NULL]}),
            ]
        },
    ),
    "$defs": {"node": fields("name", name=TEXT, children={"type": "array", "items": NODE})},
}
ODD = {
    "php": {"type": "object", "properties": [], "required": None},
    "anything": True,
    "untyped": {"properties": {"a": {}, "b": True, "c": False, "d": [], "e": {"type": "thing"}}},
    "dangling": fields("a", a={"$ref": "#/$defs/gone"}, b={"$ref": 3}),
    "draft3": {"properties": {"a": {**TEXT, "required": True}}, "required": True},
    "circular": {
        **fields(a={"$ref": "#/$defs/a"}, b={"$ref": "#"}),
        "$defs": {"a": {"$ref": "#/$defs/a"}},
    },
    "deep": reduce(lambda inner, _: fields(a=inner), range(45), TEXT),
    "chain": {
        **fields(a={"$ref": "#/$defs/0"}),
        "$defs": {str(n): fields(a={"$ref": f"#/$defs/{n + 1}"}) for n in range(300)},
    },
    "open_map": {"type": "object", "additionalProperties": WHOLE},
    "either": {**fields(a=TEXT, b=TEXT), "oneOf": [{"required": ["a"]}, {"required": ["b"]}]},
    "names": fields(
        **dict.fromkeys(
            ["", "1", "a b", "a.b", "self", "schema", "model_config", "args", "_world", "$ref"],
            TEXT,
        )
    ),
    "values": fields(
        a={"enum": [1, "a", None, [1]]},
        b={"enum": [], "minimum": "1", "pattern": "\\p{L}(", "description": 3},
        c={"type": "array", "items": [TEXT, WHOLE], "additionalItems": False},
        d={"type": "object", "default": {"$ref": "x"}},
        e=NULL,
        f={"type": "array"},
    ),
}


def echo_world(description="Order.\n\nArgs:\n    sort: How.\n\nReturns:\n    It.", **schemas):
    tools = [
        schema_tool(lambda _, /, **arguments: arguments, name, schema, description, writes=False)
        for name, schema in schemas.items()
    ]
    return make_world("Echo", ExternalState(lambda: None, None, None), tools)


def in_a_trial(schema, use):
    """Return what `use` makes of the tool's function, and the trial."""
    results = []
    scenario = chaos.Scenario(echo_world(t=schema), "Call.", goal=lambda *_: True)
    result = chaos.run(lambda env: results.append(use(env.tools.t)), scenario, trials=1)
    return results, result.trials[0]


def offered(schema):
    (function,), _ = in_a_trial(schema, lambda function: function)
    return TypeAdapter(function).json_schema()


class Place(BaseModel):
    lat: float = 0
    other: float = Field(alias="_x-y")


@pytest.mark.parametrize(
    ("schema", "sent", "meant"),
    [
        (
            ORDER,
            {"from_": "a", "date_min_": "b", "date_min": "c"},
            {"from": "a", "date-min": "b", "date_min": "c"},
        ),
        (ORDER, {"from": "a", "_id": 1, "agent": "b"}, None),
        (ORDER, {"limit": None, "note": None}, {"note": None}),
        (ORDER, {"from": None, "limit": "7", "unknown": None}, None),
        (ORDER, {"pay": {"kind": "card", "memo": None}}, {"pay": {"kind": "card"}}),
        (ORDER, {"pay": {"kind": "bank", "memo": None}}, None),
        (ORDER, {"at": Place(**{"_x-y": 2})}, {"at": {"_x-y": 2}}),
        (ODD["open_map"], {"other_arguments": {"a": 1}, "b": 2}, {"a": 1, "b": 2}),
        (ODD["either"], {"a": None, "b": "x"}, {"b": "x"}),
        (fields(a={**TEXT, "nullable": True}), {"a": None}, None),
    ],
)
def test_a_call_arrives_and_is_recorded_as_it_was_meant(schema, sent, meant):
    (got,), trial = in_a_trial(schema, lambda function: function(**sent))

    assert got == trial.steps[0].args == (meant or sent)


def test_defaults_that_a_caller_fills_in_are_left_out():
    def with_defaults(function):
        bound = inspect.signature(function).bind("ann")
        bound.apply_defaults()
        return function(*bound.args), TypeAdapter(function).validate_python({"from_": "ann"})

    assert in_a_trial(ORDER, with_defaults)[0] == [({"from": "ann"}, {"from": "ann"})]


def test_an_argument_under_both_its_names_is_refused():
    _, trial = in_a_trial(ORDER, lambda function: function(**{"from": "a", "from_": "b"}))

    assert "'from' was given twice" in trial.steps[0].error.message


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"allOf": [{**WHOLE, "minimum": 1}, {"minimum": 5}]}, 5, 4),
        ({**WHOLE, "minimum": 1, "exclusiveMinimum": True}, 2, 1),
        ({"const": "a"}, "a", "b"),
        ({"type": "array", "items": fields("a", a=WHOLE)}, [{"a": 1}], [{}]),
        ({"type": "array", "prefixItems": [TEXT], "items": False}, ["a"], ["a", "b"]),
        ({**fields(a=TEXT), "additionalProperties": WHOLE}, {"a": "x", "ab": 1}, {"ab": "x"}),
        ({**fields(a=TEXT), "additionalProperties": False}, {"a": "x"}, {"b": "x"}),
        (NODE, {"name": "a", "children": [{"name": "b"}]}, {"name": "a", "children": [{}]}),
        ({**NODE, "required": ["children"]}, {"name": "a", "children": []}, {"name": "a"}),
    ],
)
def test_pydantic_offers_the_schemas_own_rules(schema, good, bad):
    validator = Draft202012Validator(offered({**fields("x", x=schema), "$defs": ORDER["$defs"]}))

    assert (validator.is_valid({"x": good}), validator.is_valid({"x": bad})) == (True, False)


@pytest.mark.parametrize(
    ("name", "parameters", "required"),
    [
        ("php", "", ""),
        ("anything", "", ""),
        ("untyped", "a b d e", ""),
        ("dangling", "a b", "a"),
        ("draft3", "a", "a"),
        ("circular", "a b", ""),
        ("either", "a b", ""),
        ("deep", "a", ""),
        ("chain", "a", ""),
        ("names", "arg_ arg_1 a_b a_b_ self_ schema_ model_config_ args_ world ref", ""),
        ("values", "a b c d e f", ""),
    ],
)
def test_an_odd_schema_keeps_what_can_be_read(name, parameters, required):
    schema = offered(ODD[name])

    Draft202012Validator.check_schema(schema, format_checker=None)
    assert list(schema["properties"]) == parameters.split()
    assert schema.get("required", []) == required.split()


def test_a_parameter_that_a_fault_renames_is_offered_under_its_new_name():
    seen = []

    def agent(env):
        (name,) = inspect.signature(env.tools.t).parameters
        seen.append((name, env.tools.t(**{name: "ann"})))

    scenario = chaos.Scenario(echo_world(t=fields(**{"from": TEXT})), "Call.", goal=lambda *_: True)
    drift = faults.SchemaDrift("t", parameter="from", to="sent_by")

    def twice(env):
        with suppress(chaos.ToolError):
            agent(env)
        agent(env)

    chaos.run(twice, scenario, drift, trials=1)

    assert ("sent_by", {"from": "ann"}) in seen


def test_a_signature_is_built_once_and_only_for_a_tool_that_is_used():
    world = echo_world(used=ORDER, unused=ORDER)
    seen = []
    scenario = chaos.Scenario(world, "Look.", goal=lambda *_: True)
    chaos.run(lambda env: seen.append(env.tools.used.__signature__), scenario, trials=2)

    assert seen[0] is seen[1]
    assert "view" not in vars(world._chaos_tools["unused"])
