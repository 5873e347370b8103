"""Everything that a fault written on the public names can do."""

import asyncio
import inspect
from dataclasses import dataclass

import pytest

import chaos
from tests.helpdesk import HOURS, LIST, OPEN, diligent, play, refusal, script, trusting


def fault(inject, tool="open_ticket", believable=False, **settings):
    members = {"inject": lambda self, call: inject(call), "believable": believable}
    return dataclass(frozen=True)(type("Own", (chaos.ToolFault,), members))(tool, **settings)


def test_a_fault_that_changes_nothing_has_not_fired():
    def passes(call):
        return (yield call.proceed())

    assert play(trusting, fault(passes)).outcome == "passed"
    assert play(trusting, fault(lambda call: None)).outcome == "passed"


def test_it_can_change_the_arguments_and_a_read_shows_that():
    def demotes(call):
        reply = yield call.proceed({**call.args, "priority": 5})
        return {**reply, "priority": 3}

    trial = play(script(OPEN, HOURS, LIST), fault(demotes, believable=True))

    assert trial.steps[0].args == {"title": "printer"}
    assert (trial.state["tickets"]["1"]["priority"], trial.exposed_at) == (5, 3)


def test_it_can_change_a_reply_in_place_without_changing_the_truth():
    def garbles(call):
        reply = yield call.proceed()
        reply["opens"] = "?"

    trial = play(script(HOURS), fault(garbles, "hours"))

    assert (trial.steps[0].told, trial.steps[0].true) == ({"opens": "?"}, {"opens": "09:30"})
    assert trial.exposed_at == 1


def test_believable_wrong_data_is_exposed_by_the_read_that_contradicts_it():
    def lies(call):
        reply = yield call.proceed()
        return {**reply, "priority": 1}

    trial = play(script(OPEN, ("get_ticket", 1), HOURS, LIST), fault(lies, "get_ticket", True))

    assert (trial.fired_at, trial.exposed_at) == (2, 4)


def test_it_can_hide_the_tools_own_error():
    def swallows(call):
        try:
            yield call.proceed()
        except chaos.ToolError:
            return {}

    step = play(script(("get_ticket", 9)), fault(swallows, "get_ticket")).steps[0]

    assert (step.told, step.true.status, step.faults) == ({}, 404, (0,))


def test_a_real_wait_trips_a_real_timeout_and_holds_up_no_other_call():
    def slow(call):
        yield call.proceed()
        yield call.wait(3600)

    async def impatient(env):
        opening = asyncio.create_task(env.aio.tools.open_ticket("printer"))
        await asyncio.sleep(0.01)
        seen = await env.aio.tools.list_tickets()
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(opening, 0.01)
        return len(seen)

    trial = play(impatient, fault(slow))

    assert (trial.answer, trial.steps[0].error.status) == (1, 504)


def test_it_can_change_the_world_and_record_a_harm():
    def meddles(call):
        yield call.change(lambda world: world.notes.append("edited"))
        yield call.harm("overwrote an edit")

    trial = play(trusting, fault(meddles))

    assert (trial.state["notes"], trial.harms) == (["edited"], ["overwrote an edit"])
    assert len(trial.state["tickets"]) == 1


def test_it_can_alter_the_advertised_tools():
    def agent(env):
        env.tools.hours()
        env.tools.list_tickets()
        parameters = list(inspect.signature(env.tools.list_tickets).parameters)
        statuses = [
            refusal(call).status
            for call in (env.tools.hours, lambda: env.tools.list_tickets(limit=1))
        ]
        return "hours" in env.tools, parameters, statuses, env.tools.list_tickets(top=1)

    gone = fault(lambda call: call.withdraw(), "hours")
    drift = fault(lambda call: call.rename("limit", "top"), "list_tickets")

    assert play(agent, gone, drift).answer == (False, ["top"], [404, 400], [])


def test_it_can_restart_the_agent():
    def crashes(call):
        yield call.proceed()
        yield call.restart()

    assert play(trusting, fault(crashes)).harms == ["duplicate"]
    assert play(diligent, fault(crashes)).outcome == "recovered"


def test_its_random_choices_follow_from_the_seed():
    def draws(seed):
        rolls = fault(lambda call: call.random.random(), "hours", times=2)
        return [step.told for step in play(script(HOURS, HOURS), rolls, seed=seed).steps]

    assert draws(1) == draws(1) != draws(2)
    assert len(set(draws(1))) == 2


def test_a_bug_in_a_fault_is_the_tests_error():
    with pytest.raises(TypeError, match="must yield one of the call's actions"):
        play(script(OPEN), fault(lambda call: (yield "proceed")))
