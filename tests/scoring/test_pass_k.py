import itertools
import statistics

import pytest

import chaos
import faults
from tests.helpdesk import desk, diligent, trusting

TASKS = [[1, 1, 1, 1], [1, 0, 1, 1, 0], [0, 0, 1], [0, 0, 0]]


@pytest.mark.parametrize("k", [1, 2, 3])
def test_it_is_the_mean_share_of_draws_that_all_pass(k):
    shares = [statistics.mean(map(all, itertools.combinations(task, k))) for task in TASKS]
    rewards = {f"task {i}": [float(each) for each in task] for i, task in enumerate(TASKS)}
    lazy = (map(bool, task) for task in TASKS)

    for given in (TASKS, rewards, lazy):
        assert chaos.pass_k(given, k) == pytest.approx(statistics.mean(shares))


def test_trials_count_as_they_do_in_their_result():
    def agent(env):
        return (diligent if env.seed % 2 else trusting)(env)

    fault = faults.SilentNoop("open_ticket", probability=0.6)
    result = chaos.run(agent, desk(), fault, trials=12, seed=1, min_share=0)
    assert 0 < result.pass_k(2) < 1
    assert result.pass_rate.n < 12

    assert chaos.pass_k([result, result.trials], 2) == result.pass_k(2)
    assert chaos.pass_k([result.twins], 12) == 1
    with pytest.raises(chaos.Inconclusive, match="of the 12 trials of task 0"):
        chaos.pass_k([result], 12)


@pytest.mark.parametrize(
    ("given", "k", "error", "words"),
    [
        ({}, 1, ValueError, "no tasks"),
        ([[1]], 0, ValueError, "k must be at least 1"),
        ({"a": [1, 1], "b": [1]}, 2, ValueError, "Task 'b' has 1 outcome, and"),
        ([[1, 0.5]], 1, ValueError, "outcome 0.5"),
        ([[float("nan")]], 1, ValueError, "outcome nan"),
        ([["failed"]], 1, TypeError, "outcome 'failed'"),
        ([[None]], 1, TypeError, "outcome None"),
        ([True, False], 1, TypeError, "Task 0 must have a list"),
        ({"a": {0: False, 1: False}}, 1, TypeError, "Task 'a' must have a list"),
        (0.5, 1, TypeError, "mapping of task to outcomes"),
    ],
)
def test_bad_input_is_refused(given, k, error, words):
    with pytest.raises(error, match=words):
        chaos.pass_k(given, k)
