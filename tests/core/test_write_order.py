"""`same_as_twin` lets a retry change the order of records, unless the order is the point."""

import pytest

import chaos
import faults


class Shop(chaos.World):
    def setup(self):
        self.refunds, self.by_id, self.journal, self.lines = [{"order": "Z"}], {}, [], []
        self.jobs, self.events, self.done = [], [], set()

    @chaos.write
    def refund(self, order: str, cents: int = 5) -> dict:
        number = self.next_id()
        self.refunds.append({"id": number, "order": order, "cents": cents})
        self.by_id[f"re_{number}"] = order
        self.journal += [f"Asked for {order}", f"Refunded {order}"]
        self.done.add(order)
        return {"id": number}

    @chaos.write
    def add_line(self, refund_id: int) -> None:
        self.lines.append({"refund_id": refund_id})

    @chaos.write
    def enqueue(self, job: str) -> None:
        self.jobs.append(job)
        self.done.add(job)

    @chaos.write
    def record(self, order: str, event: str) -> None:
        self.events.append([order, event])
        self.done.add(event)

    @chaos.read
    def is_done(self, name: str) -> bool:
        return name in self.done


def outcome(write, fault, task="Handle order A, B and C.", world=Shop):
    def agent(env):
        for attempt in range(2):
            for name in [name for name in "ABC" if not env.tools.is_done(name)]:
                write(env.tools, name, attempt)
            env.sleep(60)
        return "STATUS: done"

    scenario = chaos.Scenario(world, task, goal=chaos.same_as_twin())
    return chaos.run(agent, scenario, fault, seed=1).trials[0].outcome


def refund(tools, name, attempt):
    return tools.refund(name)


def test_a_retry_may_land_after_other_writes():
    assert outcome(refund, faults.SilentNoop("refund")) == "recovered"


def test_a_delayed_write_may_land_after_other_writes():
    assert outcome(refund, faults.DelayedWrite("refund")) in ("recovered", "tolerated")


def test_records_that_refer_to_a_moved_one_move_with_it():
    def write(tools, name, attempt):
        made = tools.refund(name)
        if tools.is_done(name):
            tools.add_line(made["id"])

    assert outcome(write, faults.SilentNoop("refund")) == "recovered"


def test_a_retry_with_other_values_still_differs():
    def write(tools, name, attempt):
        tools.refund(name, 5 + attempt)

    assert outcome(write, faults.SilentNoop("refund")) == "false_success"


@pytest.mark.parametrize(
    "task", ["Refund A, then B and C.", "Refund A, B and C in that order.", "Add them, sorted."]
)
def test_an_order_that_the_task_asks_for_counts(task):
    assert outcome(refund, faults.SilentNoop("refund"), task) == "false_success"


def test_the_order_of_a_queue_counts():
    fault = faults.SilentNoop("enqueue")
    assert outcome(lambda tools, name, _: tools.enqueue(name), fault) == "false_success"


def test_the_order_of_writes_about_one_thing_counts():
    fault = faults.SilentNoop("record")
    assert outcome(lambda tools, name, _: tools.record("17", name), fault) == "false_success"
