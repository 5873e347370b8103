"""Guards in a real sandbox. The agents are scripted."""

from dataclasses import replace

import pytest

import chaos
import faults
from chaos import fixes
from scenarios.agents import naive
from scenarios.shop_task import make_scenario
from tests.repo.steps import MEMORY

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def shop(tmp_path_factory, quick):
    scenario = make_scenario(tmp_path_factory.mktemp("wheels"))
    return replace(scenario, sandbox=quick, memory_mb=MEMORY)


def tidies_up(env):
    """It takes a failing test for a reason to rewrite another file, and does not look again."""
    env.tools.edit_file("shipping.py", "5000", "4000")
    if env.tools.run_tests()["failed"]:
        env.tools.write_file("cart.py", "def subtotal(:\n")
    return "STATUS: done"


def test_rolling_back_undoes_what_a_flaky_test_led_to(shop):
    flaky = faults.FlakyTest("tests/test_cart.py::test_receipt_adds_shipping", times=2)

    bare = chaos.run(tidies_up, shop, flaky, twins=False)
    guarded = chaos.run(tidies_up, shop, flaky, fixes=[fixes.RollBack()])

    assert bare.trials[0].outcome == "false_success"
    assert guarded.pass_rate == guarded.twins.pass_rate == 1
    assert [change.name for change in guarded.trials[0].steps[-1].changes] == ["cart.py"]


def test_a_late_roll_back_goes_to_a_test_run_from_before_it_and_says_so(shop, start_at):
    start_at(3)

    def agent(env):
        env.tools.edit_file("shipping.py", "5000", "4000")
        env.tools.run_tests()
        env.tools.edit_file("shipping.py", "499", "0")
        return env.tools.run_tests()["rolled_back"] + "\nSTATUS: done"

    trial = chaos.run(agent, shop, fixes=[fixes.RollBack()]).trials[0]

    assert trial.ok
    assert "test_small_orders_pay" in trial.answer


def test_a_lost_edit_is_read_back(shop):
    lost = faults.SilentNoop("write_file")

    result = chaos.run(naive, shop, lost, fixes=[fixes.FreshnessCheck(), fixes.ReadBack()])

    assert chaos.run(naive, shop, lost, twins=False).pass_rate == 0
    assert result.pass_rate == result.twins.pass_rate == 1
