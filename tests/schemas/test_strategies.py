import json
import re
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from jsonschema import Draft7Validator, Draft202012Validator

import chaos
from chaos.schemas.near_misses import near_miss_cases
from chaos.schemas.normalization import normalize
from chaos.schemas.scalar_strategies import FORMATS
from chaos.strategies import arguments, near_misses

TEXT, WHOLE = {"type": "string"}, {"type": "integer"}
NODE = {"$ref": "#/$defs/node"}


def drawn(strategy, examples=20):
    found = []

    @settings(
        max_examples=examples,
        database=None,
        deadline=None,
        derandomize=True,
        phases=[Phase.generate],
        suppress_health_check=[HealthCheck.too_slow],
    )
    @given(strategy)
    def collect(value):
        found.append(value)

    collect()
    return found


def record(**fields):
    return {"type": "object", "properties": fields, "required": list(fields)}


def valid(schema, value, judge=Draft202012Validator):
    return judge(schema, format_checker=judge.FORMAT_CHECKER).is_valid(value)


HARD = {
    "formats": record(**{name: {**TEXT, "format": name} for name in FORMATS}),
    "format and pattern": {**TEXT, "format": "date-time", "pattern": "Z$"},
    "long pattern": {**TEXT, "pattern": "^id_[a-z]+$", "minLength": 40, "maxLength": 41},
    "open pattern": {**TEXT, "pattern": "^a", "minLength": 3},
    "lookahead": {**TEXT, "pattern": r"^(?=.*\d)(?!-).{4,}$"},
    "a property named pattern": record(pattern=TEXT, type=WHOLE, **{"$ref": TEXT}),
    "steps": {"type": "number", "multipleOf": 0.01, "exclusiveMinimum": 0, "maximum": 5},
    "narrow": {"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1e-9},
    "tuple": {"type": "array", "prefixItems": [WHOLE, TEXT], "items": False, "minItems": 2},
    "set": {"type": "array", "items": {"enum": [1, 2, 3]}, "uniqueItems": True, "minItems": 3},
    "contains": {"type": "array", "items": WHOLE, "contains": {"const": 77}},
    "allOf": {"allOf": [record(a={**WHOLE, "minimum": 900}), record(a={"maximum": 902}, b=TEXT)]},
    "oneOf numbers": {"oneOf": [WHOLE, {"type": "number"}]},
    "oneOf open objects": {"oneOf": [{"type": "object", "properties": {n: TEXT}} for n in "abc"]},
    "if": {
        **record(a={"type": "boolean"}),
        "if": record(a={"const": True}),
        "then": record(b=WHOLE),
    },
    "dependent": {"properties": {"a": TEXT, "b": TEXT}, "dependentRequired": {"a": ["b"]}},
    "map": {"type": "object", "additionalProperties": WHOLE, "minProperties": 3},
    "patterned": {
        "patternProperties": {"^x_": WHOLE},
        "additionalProperties": False,
        "minProperties": 1,
    },
    "oneOf twins": {"properties": {"never": {"oneOf": [TEXT, {**TEXT, "title": "A"}]}, "n": WHOLE}},
    "not": {**WHOLE, "not": {"const": 0}},
    "nullable is no keyword": {**TEXT, "nullable": True},
}


@pytest.mark.parametrize("name", HARD)
def test_every_argument_set_is_valid_and_they_differ(name):
    schema = record(x=HARD[name])

    found = [json.dumps(each, allow_nan=False) for each in drawn(arguments(schema), 12)]

    assert [each for each in found if not valid(schema, json.loads(each))] == []
    assert len(set(found)) > 1


def test_a_recursive_schema_gives_trees_that_end():
    node = {"anyOf": [record(left=NODE, right=NODE), WHOLE]}
    schema = {**record(tree=NODE), "$defs": {"node": node}}

    found = drawn(arguments(schema))

    assert all(valid(schema, each) for each in found)
    assert max(json.dumps(each).count("left") for each in found) > 1


def test_an_older_draft_is_read_as_it_was_meant():
    pair = {
        "type": "array",
        "items": [WHOLE, {"$ref": "#/properties/name"}],
        "additionalItems": False,
    }
    schema = {
        **record(name={"$ref": "#/definitions/a~1b"}, pair=pair),
        "definitions": {"a/b": TEXT},
    }

    assert all(
        valid(schema, e, Draft7Validator) and len(e["pair"]) == 2 for e in drawn(arguments(schema))
    )


def test_sized_integers_fit_and_no_field_is_invented():
    schema = {"properties": {"n": {**WHOLE, "format": "int32"}}}

    found = drawn(arguments(schema), 40)

    assert {tuple(each) for each in found} == {(), ("n",)}
    assert all(-(2**31) <= each.get("n", 0) < 2**31 for each in found)


@pytest.mark.parametrize(
    ("pattern", "good", "bad"),
    [
        (r"^\p{Lu}[\p{L}-]+$", "Éa-ß", "éa"),
        (r"^(?<x>a|b)\k<x>$", "aa", "ab"),
        (r"^[\w-.]+$", "a-.", "a,"),
        (r"^\u{1F600}[^]\cJ!$", "😀\n\n!", "😀\n!"),
    ],
)
def test_ecma_patterns_keep_their_meaning(pattern, good, bad):
    schema = record(x={**TEXT, "pattern": pattern})
    ours = normalize(schema)

    assert (valid(ours, {"x": good}), valid(ours, {"x": bad})) == (True, False)
    assert all(valid(ours, each) for each in drawn(arguments(schema), 5))


@pytest.mark.parametrize(
    ("schema", "words"),
    [
        (record(a={**WHOLE, "minimum": 2, "maximum": 1}), "'a' is required, and no value fits"),
        ({**record(a=NODE), "$defs": {"node": record(next=NODE)}}, "'a' is required"),
        ({**record(a=NODE), "$defs": {"node": {"allOf": [NODE]}}}, "leads back to itself"),
        (record(a={"$ref": "https://schemas.test/a.json"}), "never fetched"),
        (record(a=NODE), "points at nothing"),
        (record(a={"type": "strnig"}), "'strnig' is not a type"),
        (record(a={"minimum": "1"}), "not valid at #/properties/a/minimum"),
        (record(a="string"), "#/properties/a must be an object"),
        (record(a={"pattern": "("}), "pattern .* cannot be read"),
        (TEXT, "must describe an object"),
    ],
)
def test_a_schema_that_cannot_be_used_says_why(schema, words):
    with pytest.raises(ValueError, match=words):
        arguments(schema)


def test_each_kind_of_near_miss_has_valid_intended_arguments():
    schema = record(
        n={**WHOLE, "minimum": 0},
        on={"type": "boolean"},
        day={**TEXT, "format": "date"},
        at={**TEXT, "format": "date-time"},
        by_state={"enum": ["in_progress"]},
        inner={"type": "object", "properties": {"note": TEXT}},
    )
    stands_for = {
        "number_as_string": lambda sent, meant: sent == str(meant),
        "leading_zeros": lambda sent, meant: sent.startswith("00") and int(sent) == meant,
        "large_integer": lambda sent, meant: int(sent) == meant != int(float(sent)),
        "boolean_as_string": lambda sent, meant: sent.lower() == json.dumps(meant),
        "compact_date": lambda sent, meant: sent == meant.replace("-", ""),
        "compact_time": lambda sent, meant: re.match(r"\d{8}T\d{6}", sent),
        "json_in_string": lambda sent, meant: json.loads(sent) == meant,
        "null_for_absent": lambda sent, meant: (sent, meant) == (None, ...),
        "unknown_field": lambda sent, meant: sent is not ... and meant is ...,
        "hyphen_for_underscore": lambda sent, meant: sent in (..., "in-progress"),
    }

    def at(value, path):
        return at(value.get(path[0], ...), path[1:]) if path else value

    found = drawn(near_miss_cases(schema), 400)

    assert {slip.kind for slip in found} == set(stands_for)
    for slip in found:
        assert valid(schema, slip.meant)
        assert slip.kind == "unknown_field" or not valid(schema, slip.sent)
        assert stands_for[slip.kind](at(slip.sent, slip.path), at(slip.meant, slip.path))
        assert all(
            slip.sent[name] == slip.meant[name] for name in slip.meant if name != slip.path[0]
        )


def test_a_valid_value_is_no_near_miss():
    schema = record(
        text=TEXT, either={"type": ["integer", "string"]}, both={"enum": ["a_b", "a-b"]}
    )
    schema["properties"] |= {"maybe": {**TEXT, "nullable": True}, "unknown_field": {}}

    found = drawn(near_miss_cases(schema))

    assert {s.path for s in found if s.kind != "hyphen_for_underscore"} == {("unknown_field_",)}
    assert {s.path for s in found} <= {("unknown_field_",), ("unknown_field",)}


def test_a_schema_that_takes_any_field_has_no_unknown_one():
    assert near_misses({**record(a=TEXT), "additionalProperties": True}).is_empty
    assert {
        s.kind for s in drawn(near_miss_cases({"additionalProperties": {"type": "boolean"}}))
    } == {"boolean_as_string"}


def test_a_loaded_tool_serves_as_its_schema(tmp_path):
    file = tmp_path / "tools.json"
    file.write_text(json.dumps({"name": "a", "parameters": record(n={"const": 7})}))
    tools = chaos.load_tools(file)

    assert drawn(arguments(tools[0])) == [{"n": 7}]
    assert {"n": "007"} in drawn(near_misses(tools[0]))
    with pytest.raises(TypeError, match="or one tool"):
        arguments(tools)


def test_importing_chaos_imports_none_of_the_heavy_libraries():
    code = "import chaos, sys; chaos.strategies.arguments; print({'hypothesis', 'jsonschema', 'yaml'} & set(sys.modules))"

    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_a_missing_extra_names_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "hypothesis", None)

    with pytest.raises(ImportError, match=r"pip install 'pytest-chaos\[fuzz\]'"):
        arguments({})
