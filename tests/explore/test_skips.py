"""The plans that a search skips, and the order of the rest. Every agent here is scripted."""

import dataclasses

import pytest

import chaos
import faults
from benchmarks.planted_bugs import agent_with, take_an_order
from scenarios.agents import careful
from scenarios.billing_task import charge_once
from scenarios.test_errors import raise_the_alarm
from scenarios.test_retries import ten_stages


def test_calls_of_one_tool_that_do_different_things_are_each_tried():
    def agent(env):
        for action in ("reserve", "charge", "send_receipt", "refund"):
            env.tools.count(action)

    reads = dataclasses.replace(take_an_order, goal=lambda world, answer: True)

    assert len(chaos.explore(agent, reads, faults=[faults.ErrorReply]).covered) == 4


def test_a_silent_write_is_skipped_only_if_no_read_shows_it():
    def never_reads(env):
        customer, cents = env.task.split()[2:4]
        env.tools.charge(customer, int(cents))

    shown = chaos.explore(never_reads, charge_once, faults=[faults.SilentNoop])
    hidden = chaos.explore(careful, raise_the_alarm, faults=[faults.SilentNoop])

    assert [each.outcome for each in shown.findings] == ["false_success"]
    assert (hidden.findings, hidden.trials_run, bool(hidden)) == ([], 1, False)
    assert [(skip.faults, skip.reason) for skip in hidden.skipped] == [
        ((faults.SilentNoop("page_on_call"),), "no read of the world shows the write")
    ]


@pytest.mark.parametrize("second_source", [False, True])
def test_wrong_data_is_skipped_only_if_no_other_read_contradicts_it(second_source):
    class Staff(chaos.World):
        @chaos.read
        def list_people(self) -> list[dict]:
            return [{"id": 7, "name": "Ada"}]

        @chaos.read
        def get_person(self, id: int) -> dict:
            return {"id": 7, "name": "Ada"} if second_source and id == 7 else {"desk": "A"}

    scenario = chaos.Scenario(Staff, "Count them; 7 is one.", goal=lambda _, answer: answer == 1)

    found = chaos.explore(
        lambda env: len(env.tools.list_people()), scenario, faults=[faults.EmptyResult]
    )

    assert (len(found.findings), len(found.skipped)) == (second_source, not second_source)


def test_the_writes_that_the_goal_needs_come_first_and_the_rest_is_counted():
    charge_only = dataclasses.replace(take_an_order, goal=lambda world, _: world.done["charge"])

    found = chaos.explore(agent_with(None), charge_only, max_trials=3)

    assert found.covered == [(faults.TimeoutAfterCommit("charge"),), (faults.SilentNoop("charge"),)]
    assert (found.trials_run, bool(found)) == (3, False)
    assert f"max_trials left out {len(found.left_out)}," in str(found)


def test_the_middle_of_a_loop_is_tried_once():
    found = chaos.explore(careful, ten_stages, faults=[faults.ErrorReply])

    assert sorted(plan[0].on for plan in found.covered) == [1, 2, 10]
    assert {skip.reason for skip in found.skipped} == {"it is like call 2 of run_stage"}


def test_a_tool_that_fails_on_a_guessed_argument_does_not_end_the_search():
    class Notes(chaos.World):
        def setup(self):
            self.notes = {"a": "old"}

        @chaos.read
        def get(self, key: str) -> str:
            return self.notes[key]

        @chaos.write
        def put(self, text: str) -> None:
            self.notes["a"] = text

    edit = chaos.Scenario(Notes, "Edit.", goal=lambda world, answer: world.notes["a"] == "new")

    found = chaos.explore(lambda env: env.tools.put("new"), edit, faults=[faults.SilentNoop])

    assert [each.outcome for each in found.findings] == ["false_success"]


def test_a_guards_own_tool_is_not_faulted():
    def agent(env):
        stored = env.tools.list_tickets()
        return env.tools.query_result(stored["stored"]["reference"])

    scenario = chaos.Scenario(chaos.mocks.Tickets, "Look.", goal=lambda world, answer: True)
    storing = [chaos.fixes.StoreLargeResults(limit=512)]

    found = chaos.explore(agent, scenario, faults=[faults.ErrorReply], fixes=storing)

    assert found.covered == [(faults.ErrorReply("list_tickets"),)]
