"""A user's write never runs so that the harness can learn something."""

from collections import Counter
from contextlib import suppress

import pytest

import chaos
import faults
from chaos.report.timeline import timeline
from tests.adapters import shop
from tests.adapters.shop import trial

WRITE_FAULTS = [
    faults.SilentNoop,
    faults.DroppedWrite,
    faults.DelayedWrite,
    faults.TimeoutBeforeCommit,
    faults.TimeoutAfterCommit,
    faults.CrashAfterCommit,
    faults.PartialWrite,
]


def mailed(world, answer):
    return world.state["mail"]


def careful(env):
    if not shop.list_mail():
        with suppress(chaos.ToolError):
            shop.send_mail("a", cc="b")
    shop.add_note("Tried.")
    env.sleep(10)
    if not shop.list_mail():
        shop.send_mail("a", cc="b")
    return bool(shop.list_mail())


@pytest.mark.parametrize("fault", WRITE_FAULTS)
def test_an_effect_outside_the_snapshot_happens_once(fault):
    found = trial(careful, fault("send_mail"), goal=mailed)
    assert (found.ok, found.fired_at) == (True, 2)
    assert Counter(shop.outside) == {"send_mail": 1, "add_note": 1}


@pytest.mark.parametrize("fault", WRITE_FAULTS)
def test_with_no_twin_a_write_runs_at_most_once_for_each_call(fault):
    found = trial(careful, fault("send_mail"), goal=mailed, twins=False)
    assert found.ok
    assert Counter(shop.outside) <= Counter(step.tool for step in found.steps)


def test_the_retry_of_an_undone_write_restores_it_and_does_not_run():
    def agent(env):
        while not shop.list_mail():
            shop.send_mail("a")
        return True

    found = trial(agent, faults.SilentNoop("send_mail", times=2), goal=mailed, twins=False)
    assert (found.outcome, found.state["mail"], shop.outside) == ("recovered", ["a"], ["send_mail"])


def test_an_undone_write_whose_effect_may_stand_is_reported():
    found = trial(careful, faults.SilentNoop("send_mail"), goal=mailed, twins=False)
    assert found.steps[1].undone
    assert "Step 2 was run and then undone" in "\n".join(timeline(found))


def test_exposure_stays_exact_past_later_writes_and_random_ids():
    def agent(env):
        shop.add_note("Before.")
        shop.send_mail("a")
        shop.add_note("After.")
        shop.list_refunds()
        return shop.list_mail()

    found = trial(agent, faults.SilentNoop("send_mail"), goal=mailed)
    assert [(step.shows, step.inferred) for step in found.steps[3:]] == [((), False), ((2,), False)]
    assert shop.outside == ["add_note", "add_note"]


def test_a_write_that_refuses_its_altered_arguments_is_not_run_again():
    def agent(env):
        with suppress(ValueError):
            shop.add_note("Hello there", tag="required")

    fault = faults.PartialWrite("add_note", fields=["text"])
    found = trial(agent, fault, goal=lambda world, answer: world.state["notes"])
    assert (shop.outside, found.exposed_at) == (["add_note"], 1)


def test_a_listed_write_inside_a_repeated_read_is_not_run_again():
    def agent(env):
        shop.touch("real")
        return shop.audited_refunds()

    found = trial(agent, faults.SilentNoop("touch"), goal=lambda world, answer: answer)
    assert (shop.outside, found.exposed_at, found.steps[1].inferred) == (["add_note"], 2, False)


def test_a_repeated_read_that_would_write_anew_is_given_up():
    def agent(env):
        shop.touch("real")
        return shop.remind_if_refunded()

    found = trial(agent, faults.SilentNoop("touch"), goal=lambda world, answer: answer)
    assert (shop.outside, found.exposed_at, found.steps[1].inferred) == ([], 2, True)


def test_explores_probes_run_no_write(monkeypatch):
    runs, calls = [], []
    monkeypatch.setattr(shop, "outside", type("Log", (), {"append": runs.append, "clear": int})())

    def agent(env):
        calls.append("send_mail")
        return shop.send_mail("a")

    found = chaos.explore(agent, shop.scenario(mailed), faults=[faults.SilentNoop], depth=1)
    assert found.findings
    assert len(runs) < len(calls)


class Counting(chaos.World):
    def setup(self):
        self.refunds = []

    @chaos.write
    def touch(self, order: str) -> str:
        self.refunds += [order] * (order == "real")
        return "touched"


def touching(*orders):
    def agent(env):
        for order in orders:
            with suppress(chaos.ToolError):
                env.tools.touch(order)
        return True

    return agent


WORLDS = {
    "mock": chaos.Scenario(Counting, "Touch.", goal=lambda world, answer: answer),
    "restored": shop.scenario(lambda world, answer: answer),
    "inferred": shop.scenario(lambda world, answer: answer, restore=False),
}
IDLE_FAULTS = [
    *(kind("touch") for kind in (*WRITE_FAULTS[:-1], faults.DuplicateDelivery)),
    faults.SilentNoop("touch", reply="another"),
]


@pytest.mark.parametrize("world", WORLDS)
@pytest.mark.parametrize("fault", IDLE_FAULTS, ids=repr)
def test_a_fault_waits_for_a_write_that_changes_something(fault, world):
    with pytest.raises(chaos.Inconclusive, match="nothing for it to change"):
        chaos.run(touching("idle"), WORLDS[world], fault)
    assert chaos.run(touching("idle", "real"), WORLDS[world], fault).trials[0].fired_at == 2


@pytest.mark.parametrize("restore", [True, False])
def test_losing_an_inner_write_that_changes_nothing_is_no_recovery(restore):
    with pytest.raises(chaos.Inconclusive, match="nothing for it to change"):
        trial(
            lambda env: shop.refund("o1", "after a touch"),
            faults.SilentNoop("touch"),
            restore=restore,
        )
