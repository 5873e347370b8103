"""Small files whose $refs expand beyond the input limits."""

import json

import pytest

from chaos.cli.main import main
from chaos.schemas.load_tools import read_tools


def chain(length, link, last=None):
    """`link` is given a reference to the next definition."""
    definitions = {f"d{n}": link({"$ref": f"#/$defs/d{n + 1}"}) for n in range(length)}
    definitions[f"d{length}"] = last or {"enum": [1]}
    return {"properties": {"a": {"$ref": "#/$defs/d0"}}, "required": ["a"], "$defs": definitions}


def holding(*names, required=True):
    return lambda ref: {
        "type": "object",
        "properties": dict.fromkeys(names, ref),
        "required": list(names) * required,
    }


def saved(file, schema):
    file.write_text(json.dumps([{"name": "tool", "inputSchema": schema}]))
    return str(file)


CHOICES = [{"anyOf": [{"minimum": n}, {"maximum": n}]} for n in range(40)]


@pytest.mark.parametrize(
    ("schema", "words"),
    [
        (chain(40, lambda ref: {"allOf": [ref, ref]}), "more than 10,000 $refs"),
        (chain(40, lambda ref: {"anyOf": [ref, ref]}), "more than 10,000 $refs"),
        (chain(2000, lambda ref: ref), "more than 100 deep"),
        (chain(2000, holding("a")), "more than 100 deep"),
        ({"allOf": [*CHOICES, False]}, "more than 1,000,000 steps"),
        ('{"default": %s}' % ("[" * 500 + "]" * 500), "more than 100 deep"),
    ],
    ids=range(6),
)
def test_a_tool_past_a_limit_is_skipped_with_the_reason(tmp_path, schema, words):
    tools, _ = read_tools(saved(tmp_path / "tools.json", schema))

    assert (tools, words in tools.skipped[0].reason) == ([], True)


def test_a_definition_that_is_shared_at_every_level_is_worked_out_once(tmp_path):
    tools, _ = read_tools(saved(tmp_path / "tools.json", chain(40, holding("a", "b"))))

    assert [tool.name for tool in tools] == ["tool"]


@pytest.mark.parametrize(("length", "code"), [(990, 1), (1010, 2)])
def test_diff_follows_a_long_chain_up_to_its_limit(tmp_path, capsys, length, code):
    link = holding("a", required=False)
    old = saved(tmp_path / "old.json", chain(length, link))
    new = saved(tmp_path / "new.json", chain(length, link, {"enum": [2]}))

    assert main(["diff", old, new]) == code
    assert ("more than 1,000 deep" in capsys.readouterr().err) is (code == 2)
