"""A call that arrives after the agent has returned is refused, and reported."""

import contextlib
import warnings

import httpx
import pytest

import chaos

SUMS = chaos.Scenario(chaos.mocks.Calculator, "6 * 7", goal=lambda *_: True)


def run_and_keep(make_call, scenario=SUMS, **options):
    kept = []
    result = chaos.run(lambda env: kept.append(make_call(env)), scenario, **options)
    return result.trials[0], kept[0]


def test_a_late_python_call_warns_once_and_is_not_a_step():
    trial, calculate = run_and_keep(lambda env: env.tools.calculate)

    def call_three_times():
        for _ in range(3):
            with contextlib.suppress(BaseException):
                calculate("1 + 1")

    with pytest.warns(RuntimeWarning, match="trial 0 called calculate after it had") as caught:
        call_three_times()

    assert (len(caught), trial.steps) == (1, [])


@pytest.mark.parametrize(
    ("url", "path"), [("http_url", "/tools/calculate"), ("model_url", "/v1/chat/completions")]
)
def test_a_late_request_over_loopback_warns(url, path):
    _, base = run_and_keep(lambda env: getattr(env, url), model=lambda _: "hi")

    with pytest.warns(RuntimeWarning, match=f"called POST {path} after it had returned"):
        assert httpx.post(base + path, json={}, trust_env=False).status_code == 404


def test_an_agent_that_ran_out_of_budget_gets_no_such_warning():
    def agent(env):
        for _ in range(5):
            with contextlib.suppress(BaseException):
                env.tools.calculate("1 + 1")

    brief = chaos.Scenario(SUMS.world, "Go.", goal=lambda *_: True, budget=chaos.Budget(steps=1))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", RuntimeWarning)
        assert chaos.run(agent, brief).trials[0].outcome == "runaway"

    assert not [each for each in caught if each.category is RuntimeWarning]
