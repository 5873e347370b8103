import itertools
import json
import re

import pytest

from chaos.cli.main import main
from chaos.schemas.regex_inclusion import includes

TEXT, WHOLE, NULL = {"type": "string"}, {"type": "integer"}, {"type": "null"}


def fields(*required, **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def tool(schema=None, name="t", **more):
    return {"name": name, "inputSchema": schema or fields(), **more}


@pytest.fixture
def diff(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def diff(old, new, *options):
        for name, tools in (("old", old), ("new", new)):
            (tmp_path / name).write_text(json.dumps({"tools": tools}))
        code = main(["diff", "old", "new", *options])
        printed = capsys.readouterr()
        return code, (printed.err if code == 2 else printed.out).splitlines()

    return diff


NARROWED = [
    ({"type": "number"}, WHOLE, "x was number, and is now integer"),
    ({"anyOf": [TEXT, NULL]}, TEXT, "x was string or null, and is now string"),
    ({}, TEXT, "x was anything, and is now string"),
    ({"enum": ["a", "b"]}, {"enum": ["a"]}, 'x no longer accepts "b"'),
    (TEXT, {**TEXT, "enum": ["a"]}, 'x now accepts only "a"'),
    ({"type": "boolean"}, {"const": True}, "x no longer accepts false"),
    ({**WHOLE, "maximum": 9}, {**WHOLE, "exclusiveMaximum": 9}, "x must now be below 9 (was 9)"),
    ({"type": "number"}, {"type": "number", "minimum": 0}, "x must now be at least 0"),
    ({**WHOLE, "multipleOf": 2}, {**WHOLE, "multipleOf": 4}, "x must now be a multiple of 4"),
    (TEXT, {**TEXT, "maxLength": 5}, "x now has a maximum length of 5"),
    (TEXT, {**TEXT, "format": "uuid"}, "x must now have the format uuid"),
    ({"pattern": r"^\w+$"}, {"pattern": "^[a-z]+$"}, r"x must now match ^[a-z]+$ (was ^\w+$)"),
    ({"items": TEXT}, {"items": TEXT, "uniqueItems": True}, "x has a new uniqueItems rule"),
    ({"items": fields(a=TEXT)}, {"items": fields("a", a=TEXT)}, "x[].a is now required"),
    (
        {"additionalProperties": True},
        {"additionalProperties": TEXT},
        "x.* was anything, and is now string",
    ),
]


@pytest.mark.parametrize(("wide", "narrow", "words"), NARROWED)
def test_narrowing_an_input_breaks_and_widening_it_does_not(diff, wide, narrow, words):
    wide, narrow = [tool(fields(x=wide))], [tool(fields(x=narrow))]

    assert diff(wide, narrow) == (1, [f"t: parameter {words}", "1 breaking change."])
    assert diff(narrow, wide) == (0, ["No breaking changes."])


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (fields(a=TEXT), fields("b", a=TEXT, b=TEXT), "b is new and required"),
        (fields(a=TEXT, b=WHOLE), fields(a=TEXT), "b was removed"),
        (
            fields("q", q=TEXT),
            fields("text", text=TEXT),
            "q was removed; text is new and required, and may replace it",
        ),
        (
            fields(user_id=TEXT),
            fields(userId=TEXT),
            "user_id was removed; userId is new, and may replace it",
        ),
        (fields(locked=TEXT), fields(unlocked=TEXT), "locked was removed"),
        (
            fields(a={"default": 1}),
            fields(a={"default": True}),
            "a defaulted to 1, and now defaults to true",
        ),
        (fields(a={"default": 1}), fields(a={}), "a defaulted to 1, and now has no default"),
    ],
)
def test_a_changed_parameter_is_named(diff, old, new, words):
    assert diff([tool(old)], [tool(new)]) == (1, [f"t: parameter {words}", "1 breaking change."])


def when(kind, then):
    return {"if": {"properties": {"kind": {"const": kind}}}, "then": then}


def payment(*rules, kinds=("card", "bank")):
    schema = fields("kind", kind={"enum": list(kinds)}, number=TEXT, name=TEXT)
    return [tool(schema | ({"allOf": list(rules)} if rules else {}))]


NUMBER = when("card", {"required": ["number"]})


@pytest.mark.parametrize(
    ("wide", "narrow", "words"),
    [
        (payment(), payment(NUMBER), "the input has a new if rule"),
        (payment(NUMBER), payment(when("card", False)), "the input has a new if rule"),
        (
            payment(NUMBER),
            payment(when("card", {"required": ["number", "name"]})),
            "parameter name is now required",
        ),
    ],
)
def test_narrowing_under_a_condition_breaks_and_widening_does_not(diff, wide, narrow, words):
    assert diff(wide, narrow) == (1, [f"t: {words}", "1 breaking change."])
    assert diff(narrow, wide) == (0, ["No breaking changes."])


def test_a_condition_that_only_new_input_meets_breaks_nothing(diff):
    cash = when("cash", {"required": ["name"]})
    gift = {"if": {"required": ["gift"]}, "then": {"required": ["name"]}}
    new = payment(NUMBER, cash, gift, kinds=("card", "bank", "cash"))

    assert diff(payment(NUMBER), new) == (0, ["No breaking changes."])


def test_every_one_of_many_constants_is_compared(diff):
    def zones(count):
        return [tool(fields(zone={"anyOf": [{"const": f"z{n}"} for n in range(count)]}))]

    assert diff(zones(260), zones(259))[1][0] == 't: parameter zone no longer accepts "z259"'


def test_alternatives_that_are_too_many_to_compare_pass_only_unchanged(diff):
    def codes(count, **more):
        lengths = [{**TEXT, "maxLength": n} for n in reversed(range(count))]
        return [tool(fields(code={"anyOf": [*lengths, *more.pop("last", ())]}, **more))]

    assert diff(codes(257), codes(257, note=TEXT))[0] == 0
    assert diff(codes(257, last=[WHOLE]), codes(257))[1][0] == (
        "t: parameter code has other alternatives, too many to compare"
    )


def test_harmless_changes_are_not_mentioned(diff):
    old = fields(
        "a",
        a={"anyOf": [TEXT, NULL]},
        n={**WHOLE, "exclusiveMinimum": 0, "default": 1},
        e={"enum": [1, 2]},
    )
    new = fields(
        a={"$ref": "#/$defs/a"},
        n={**WHOLE, "minimum": 1, "default": 1.0},
        e={**WHOLE, "maximum": 2},
        more=TEXT,
    )
    new["$defs"] = {"a": {"type": ["null", "string"], "description": "New words."}}
    before = tool(old, outputSchema=fields(a={"type": "number"}))
    after = tool(new, outputSchema=fields("a", a=WHOLE, b=TEXT), annotations={"readOnlyHint": True})

    assert diff([before], [tool(name="added"), after]) == (0, ["No breaking changes."])


def test_changed_outputs_and_a_read_that_writes_are_named(diff):
    old = tool(
        outputSchema=fields("c", a=TEXT, b=WHOLE, c=TEXT), annotations={"readOnlyHint": True}
    )
    new = tool(outputSchema=fields(b=TEXT, c=TEXT), annotations={"readOnlyHint": False})

    assert diff([old], [new])[1] == [
        "t: output field a was removed",
        "t: output field b was integer, and is now string",
        "t: output field c may now be absent",
        "t: was a read, and now writes",
        "4 breaking changes.",
    ]


def test_a_change_in_a_recursive_definition_is_named_once(diff):
    def tree(leaf):
        node = {"$ref": "#/$defs/node"}
        return [tool({**fields(root=node), "$defs": {"node": fields(value=leaf, next=node)}})]

    assert diff(tree(TEXT), tree(WHOLE))[1][:-1] == [
        "t: parameter root.value was string, and is now integer"
    ]


def test_tools_that_are_gone_are_found_in_the_prompt(diff, tmp_path):
    (tmp_path / "prompt").write_text("Use find_user_by_id.\nCall `find_user`, then\nmcp__db__wipe.")
    old = [tool(name="find_user", description="Look up."), tool(name="wipe")]

    assert diff(old, [tool(name="search", description="Look up.")], "--prompt=prompt") == (
        1,
        [
            "find_user: removed; search is new, and may replace it",
            "wipe: removed",
            "prompt:2: mentions find_user, which is gone",
            "prompt:3: mentions wipe, which is gone",
            "2 breaking changes.",
        ],
    )


def test_a_guessed_successor_is_a_hint_from_which_nothing_is_concluded(diff):
    old = tool(fields(id=TEXT), "get_user")
    new = tool(fields("page", id=WHOLE, page=WHOLE), "get_users")
    replies = [[tool(outputSchema=fields(**{name: TEXT}))] for name in ("user_id", "userId")]

    assert diff([old], [new])[1] == [
        "get_user: removed; get_users is new, and may replace it",
        "1 breaking change.",
    ]
    assert diff(*replies)[1][0] == (
        "t: output field user_id was removed; userId is new, and may replace it"
    )


@pytest.mark.parametrize(
    ("old", "new"), [("lock_user", "unlock_user"), ("userDeactivate", "user_activate")]
)
def test_the_opposite_tool_is_no_successor(diff, old, new):
    before, after = ([tool(fields(id=TEXT), name)] for name in (old, new))

    assert diff(before, after) == (1, [f"{old}: removed", "1 breaking change."])


def test_a_tool_that_cannot_be_read_is_never_passed_in_silence(diff):
    good, bad = [tool(), tool(name="u")], [tool(), tool({"type": "thing"}, name="u")]

    assert diff(good, bad)[1][0].startswith("u: can no longer be used. 'thing' is not a type")
    assert diff(bad, good) == (0, ["No breaking changes; 1 tool not compared."])


def test_bad_input_exits_with_2(diff):
    assert diff([], [tool()]) == (
        2,
        ["pytest-chaos: old has no tool that can be used, so nothing was compared."],
    )
    assert diff([tool()], [tool()], "--prompt=absent")[0] == 2
    assert diff([tool()], "nonsense")[0] == 2


def test_pattern_inclusion_agrees_with_trying_every_short_text():
    patterns = [
        "",
        "a",
        "^a",
        "a$",
        "^a+$",
        "^[ab]{1,2}$",
        "^(ab|a)*$",
        "^a|b$",
        r"^\w*$",
        "^[^a]",
        r"^\D.?$",
        "^$",
    ]
    texts = ["".join(t) for n in range(5) for t in itertools.product("ab1-", repeat=n)]
    accepted = {
        pattern: {text for text in texts if re.search(pattern, text)} for pattern in patterns
    }

    for wide, narrow in itertools.product(patterns, repeat=2):
        assert includes(wide, narrow) == (accepted[wide] >= accepted[narrow]), (wide, narrow)
    assert not includes("^(?!a)", "^b")
