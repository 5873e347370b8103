import functools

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
        with pytest.raises(chaos.ToolError, match="that cannot be shown"):
            env.tools.echo(make())
        return make()

    scenario = chaos.Scenario(Echo, "Echo.", goal=lambda world, answer: True)

    assert play(agent, scenario=scenario).outcome == "passed"
