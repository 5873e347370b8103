"""The trials of a run share the views of small states. Each must still get its own state's."""

import array
import itertools
import json

import pytest

import chaos


def run_storing(values):
    """Run one trial for each value, in which a tool stores it."""
    supply = iter(values)

    class Box(chaos.World):
        def setup(self):
            self.held = [0]

        @chaos.write
        def store(self):
            self.held = next(supply)

    def agent(env):
        env.tools.store()
        return "STATUS: done"

    scenario = chaos.Scenario(Box, "Store it.", goal=lambda world, answer: True)
    return chaos.run(agent, scenario, trials=len(values), twins=False).trials


def record(trial):
    return json.dumps(trial.state), trial.steps[0].changes


@pytest.mark.parametrize(
    "values",
    [
        [[1], [True], [1.0], ["1"], [0], [0, 1], [1]],
        [0.0, -0.0, float("nan"), 0.0],
        [{"a": 1, "b": 2}, {"b": 2, "a": 1}, {1: 1}, {True: 1}],
        [b"ab", array.array("b", b"ab"), array.array("h", b"ab")],
        [[1], range(3), [1], "long" * 10_000, [2]],
    ],
)
def test_a_trial_records_the_state_and_changes_that_it_would_alone(values):
    alone = [record(*run_storing([value])) for value in values]
    assert [*map(record, run_storing(values))] == alone


def test_states_stay_right_when_there_are_too_many_to_keep():
    values = [[n] for n in itertools.chain(range(300), range(5))]
    assert [trial.state["held"] for trial in run_storing(values)] == values


def test_editing_one_trials_state_leaves_the_others_alone():
    first, second = run_storing([[1], [1]])
    first.state["held"].append(2)
    assert second.state == {"held": [1]}
