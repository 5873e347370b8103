import functools
import typing

import pytest

import chaos
from tests.helpdesk import play


class Mute:
    def __repr__(self):
        raise RuntimeError


class Echo(chaos.World):
    @chaos.read
    def echo(self, text: str) -> str:
        return text


@pytest.mark.parametrize(
    "make",
    [
        lambda: 10**5000,
        lambda: {"a": [10**5000]},
        lambda: functools.reduce(lambda inner, _: [inner], range(5000), []),
        Mute,
    ],
    ids=["huge", "huge within", "deep", "broken repr"],
)
def test_a_value_that_repr_refuses_is_refused_as_an_argument_and_judged_as_an_answer(make):
    def agent(env):
        # A newer Python's repr goes deeper, and then it is pydantic that refuses the deep value.
        with pytest.raises(chaos.ToolError, match=r"that cannot be shown|recursion limit"):
            env.tools.echo(make())
        return make()

    scenario = chaos.Scenario(Echo, "Echo.", goal=lambda world, answer: True)

    assert play(agent, scenario=scenario).outcome == "passed"


class Line(typing.TypedDict):
    cents: int
    note: typing.NotRequired[str]


class Till(chaos.World):
    @chaos.read
    def total(self, first: Line, rest: list[Line] | None = None) -> Line:
        return {"cents": sum(line["cents"] for line in [first, *(rest or ())])}


def test_a_typed_dict_from_typing_is_a_parameter_on_every_python():
    def agent(env):
        with pytest.raises(chaos.ToolError, match=r"first\.cents: Input should be a valid integer"):
            env.tools.total({"cents": "1"})
        return env.tools.total({"cents": 1}, [{"cents": 2, "note": "tea"}])

    (trial,) = chaos.run(agent, chaos.Scenario(Till, "Add.", goal=lambda w, a: True)).trials

    assert trial.answer == {"cents": 3}
    assert Till._chaos_tools["total"].schema["$defs"]["Line"]["required"] == ["cents"]
