"""What the harness runs in order to learn something doubles no effect outside the snapshot."""

import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from unittest.mock import Mock

import httpx
import pytest

import chaos
import faults
from chaos.report.timeline import timeline
from tests.adapters import shop
from tests.adapters.shop import trial
from tests.llm.metered_provider import CHAT, completion, serving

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
def test_with_no_twin_a_retry_is_stopped_before_it_doubles_an_effect(fault):
    is_undone = fault in (faults.SilentNoop, faults.DroppedWrite)
    doubt = pytest.raises(chaos.Inconclusive, match=r"It also changed .*shop\.outside")
    with doubt if is_undone else nullcontext():
        assert trial(careful, fault("send_mail"), goal=mailed, twins=False).ok
    assert shop.outside.count("send_mail") == 1


def test_a_write_with_a_given_reply_is_not_run():
    fault = faults.SilentNoop("send_mail", reply="queued")
    assert trial(careful, fault, goal=mailed, twins=False).ok
    assert shop.outside.count("send_mail") == 1


def test_a_write_that_the_twin_made_from_another_state_is_not_run():
    plays = iter(["first", "second"])

    def agent(env):
        shop.add_note(next(plays))
        return careful(env)

    assert trial(agent, faults.SilentNoop("send_mail"), goal=mailed).outcome == "recovered"
    assert shop.outside.count("send_mail") == 1


def test_an_undone_write_whose_file_is_in_the_snapshot_can_be_retried(tmp_path):
    file = tmp_path / "lines"

    def add(line: str) -> str:
        file.write_text(file.read_text() + line)
        return "added"

    def agent(env):
        return [add(line) for line in "aba"]

    world = chaos.function_world(
        writes=[add],
        reset=lambda: file.write_text(""),
        snapshot=lambda: file.read_text(),
        restore=lambda text: file.write_text(text),
    )
    lines = chaos.Scenario(world, "Add.", goal=lambda world, answer: world.state == "ba")
    assert chaos.run(agent, lines, faults.SilentNoop("add"), twins=False).trials[0].ok


class Audit:
    looks = 0

    def note(self):
        self.looks += 1


@pytest.fixture(params=["list", "object", "mock", "file", "process", "http", "thread"])
def effect(request, tmp_path):
    """A function with an effect, and one that counts how often that has happened."""
    log, audit, mailer, file = [], Audit(), Mock(), tmp_path / "log"
    file.touch()

    def append():
        with file.open("a") as opened:
            opened.write("x")

    def in_a_thread():
        with ThreadPoolExecutor() as pool:
            pool.submit(append).result()

    with serving({}) as (url, seen), httpx.Client() as client:
        yield {
            "list": (lambda: log.append(1), lambda: len(log)),
            "object": (lambda: audit.note(), lambda: audit.looks),
            "mock": (lambda: mailer.send(), lambda: mailer.send.call_count),
            "file": (append, lambda: file.stat().st_size),
            "thread": (in_a_thread, lambda: file.stat().st_size),
            "process": (lambda: os.system(f"printf x >> {file}"), lambda: file.stat().st_size),
            "http": (lambda: client.post(url, json={}), lambda: len(seen)),
        }[request.param]


@pytest.mark.parametrize("fault", [faults.SilentNoop("send_mail"), faults.StaleRead("outbox")])
def test_a_reads_effect_happens_once_for_each_call_of_it(effect, fault):
    cause, count = effect

    def outbox() -> list:
        cause()
        return list(shop.state["mail"])

    def agent(env):
        while not outbox():
            shop.send_mail("a")
        return True

    world = chaos.function_world(
        reads=[outbox],
        writes=[shop.send_mail],
        reset=shop.reset,
        snapshot=shop.snapshot,
        restore=shop.state.update,
    )
    result = chaos.run(agent, chaos.Scenario(world, "Mail.", goal=mailed), fault)

    (found,), (twin,) = result.trials, result.twins.trials
    assert count() == sum(step.tool == "outbox" for step in (*found.steps, *twin.steps)) == 5
    assert found.exposed_at is not None


def test_the_retry_of_an_undone_write_restores_it_and_does_not_run():
    def agent(env):
        while not shop.list_mail():
            shop.send_mail("a")
        return True

    found = trial(agent, faults.SilentNoop("send_mail", times=2), goal=mailed, twins=False)
    assert (found.outcome, found.state["mail"], shop.outside) == ("recovered", ["a"], ["send_mail"])


def test_an_undone_write_whose_effect_may_stand_is_reported():
    fault = faults.SilentNoop("send_mail")
    found = trial(lambda env: shop.send_mail("a"), fault, goal=mailed, twins=False)
    assert found.steps[0].undone
    assert "Step 1 was run and then undone" in "\n".join(timeline(found))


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


def test_a_read_that_asks_a_model_is_not_repeated():
    def summary() -> list:
        httpx.post(f"{url}/v1/chat/completions", json=CHAT)
        return list(shop.state["mail"])

    world = chaos.function_world(reads=[summary], writes=[shop.send_mail], state={"s": shop.state})
    mail = chaos.Scenario(world, "Mail.", goal=lambda world, answer: answer)
    shop.reset()
    with serving(completion()) as (url, _):
        result = chaos.run(
            lambda env: shop.send_mail("a") and summary(),
            mail,
            faults.SilentNoop("send_mail"),
            model=url,
        )

    assert (len(result.trials[0].turns), result.trials[0].exposed_at) == (1, 2)
