"""What each real framework offers a model for a tool from a JSON Schema, and what it then sends.

Each agent is the framework's recipe, and the model is scripted.
"""

import importlib
import json

import pytest
from jsonschema import Draft202012Validator

import chaos
from tests.adapters.test_schema_tool import ODD, ORDER, echo_world, in_a_trial

pytestmark = pytest.mark.slow

RECIPES = ["langchain", "openai_agents", "pydantic_ai", "smolagents", "strands", "google_adk"]
NESTED = {
    "at": {"lat": 1, "_x-y": 2.0},
    "tree": {"name": "a", "children": [{"name": "b"}]},
    "labels": {"a": 1},
    "pay": {"kind": "card", "last4": "0042"},
    "when": "2026-01-02T03:04:05.000+00:00",
    "note": None,
}
SENT = {"from_": "ann", "date_min_": "2026-01-02", "id": 7, "agent_": "x", "config_": "y", **NESTED}
MEANT = {"from": "ann", "date-min": "2026-01-02", "_id": 7, "agent": "x", "config": "y", **NESTED}


def call_through(recipe, arguments):
    """Return the schemas that the model was offered, and the trial of its one call."""
    offered = {}

    def model(chat):
        if offered:
            done = "STATUS: done"
            return chat.call("final_answer", answer=done) if "final_answer" in chat.tools else done
        offered.update(chat.tools)
        return chat.call("order", **arguments)

    agent = importlib.import_module(f"examples.frameworks.test_{recipe}").agent
    scenario = chaos.Scenario(echo_world(order=ORDER, **ODD), "Order.", goal=lambda *_: True)
    trial = chaos.run(agent, scenario, model=model, trials=1).trials[0]
    assert trial.outcome == "passed", trial
    return offered, trial


@pytest.mark.parametrize("recipe", RECIPES)
def test_the_whole_schema_is_offered_and_the_call_arrives_as_it_was_meant(recipe):
    offered, trial = call_through(recipe, SENT)

    (step,) = trial.steps
    assert json.dumps(step.args, sort_keys=True) == json.dumps(MEANT, sort_keys=True)
    assert step.told == MEANT
    assert offered.keys() >= ODD.keys()
    fields = offered["order"]["properties"]
    for name, words in {
        "from_": ["Who sends it", "^[a-z]+$"],
        "sort": ["newest", "oldest"],
        "limit": ["maximum", "50", "default", "10"],
        "at": ["lat", "_x-y", "Degrees north"],
        "tree": ["children"],
        "labels": ["integer"],
        "pay": ["card", "last4", "iban"],
        "when": ["date-time"],
    }.items():
        assert [word for word in words if word not in json.dumps(fields[name])] == []
    if recipe not in ("smolagents", "openai_agents"):
        validator = Draft202012Validator(offered["order"])
        assert validator.is_valid(SENT)
        assert not validator.is_valid(SENT | {"tree": {"name": "a", "children": [{"name": 1}]}})


def test_in_strict_mode_null_leaves_a_field_out_unless_the_schema_takes_null():
    filled = SENT | {
        **dict.fromkeys(("sort", "limit", "date_min")),
        "tree": {"name": "a", "children": [{"name": "b", "children": None}]},
        "pay": {"kind": "card", "last4": "0042", "memo": None},
    }
    offered, trial = call_through("openai_agents", filled)

    validator = Draft202012Validator(offered["order"])
    assert validator.is_valid(filled)
    assert not validator.is_valid(SENT)
    assert not validator.is_valid(filled | {"labels": {"a": "one"}})
    assert trial.steps[0].args == MEANT


def test_no_framework_cuts_the_description_short_or_adds_to_it():
    from agents import function_tool
    from pydantic_ai import Tool
    from smolagents import tool as smolagents_tool
    from strands import tool as strands_tool

    (function,), _ = in_a_trial(ORDER, lambda function: function)

    assert {
        function_tool(function).description,
        Tool(function).description,
        smolagents_tool(function).description,
        strands_tool(function).tool_spec["description"],
    } == {"Order.\n\nArgs -\n    sort: How.\n\nReturns -\n    It."}
    assert smolagents_tool(function).inputs["limit"]["description"] == (
        'The \'limit\' argument. {"maximum": 50, "default": 10}'
    )
