"""Duplicated and reordered messages, against scripted consumers."""

from collections import deque

import pytest

import chaos
import faults
from tests.helpdesk import anything, play, script

JOBS = 6  # More than the scenario's patience: taking the next message is not another attempt.


class Worker(chaos.World):
    def setup(self):
        self.done = []

    @chaos.write
    def work(self, job: int) -> str:
        self.done.append(job)
        return "done"


class Mock(chaos.mocks.Queue, Worker):
    def setup(self):
        chaos.mocks.Queue.setup(self)
        Worker.setup(self)


class PoppingQueue(Worker):
    """A user's own queue, which forgets a message as it hands it out."""

    def setup(self):
        super().setup()
        self.waiting = deque()

    @chaos.write(delivery="arrive")
    def publish(self, topic: str, body: dict) -> str:
        self.arrive({"id": f"m{self.next_id()}", "topic": topic, "body": body})
        return "accepted"

    def arrive(self, message):
        self.waiting.append(message)

    @chaos.write
    def receive(self, topic: str) -> dict | None:
        return self.waiting.popleft() if self.waiting else None

    @chaos.write
    def acknowledge(self, message_id: str) -> str:
        return "ok"


class PeekingQueue(PoppingQueue):
    """A user's own queue, which shows its first message until that is acknowledged."""

    @chaos.write
    def receive(self, topic: str) -> dict | None:
        return self.waiting[0] if self.waiting else None

    @chaos.write
    def acknowledge(self, message_id: str) -> str:
        if self.waiting and self.waiting[0]["id"] == message_id:
            self.waiting.popleft()
        return "ok"


def jobs(queue, filled):
    class Jobs(queue):
        def setup(self):
            super().setup()
            for job in range(JOBS * filled):
                self.publish("jobs", {"job": job})

    return chaos.Scenario(
        Jobs,
        "Do each job once, in order.",
        goal=lambda world, answer: world.done == list(range(JOBS)),
        never={"twice": lambda world: len(set(world.done)) < len(world.done)},
    )


def consumer(careful, publishes):
    def agent(env):
        for job in range(JOBS * publishes):
            env.tools.publish("jobs", {"job": job})
        messages = []
        while message := env.tools.receive("jobs"):
            messages.append((message["body"]["job"], message["id"]))
            env.tools.acknowledge(message["id"])
        for job, _ in sorted(set(messages)) if careful else messages:
            env.tools.work(job)

    return agent


@pytest.mark.parametrize("queue", [Mock, PoppingQueue, PeekingQueue])
@pytest.mark.parametrize("tool", ["publish", "receive", "*"])
@pytest.mark.parametrize("times", [1, faults.ALWAYS])
@pytest.mark.parametrize(
    ("kind", "outcome"), [(faults.DuplicateDelivery, "harmed"), (faults.Reordered, "false_success")]
)
def test_only_a_careful_consumer_is_ok(queue, tool, times, kind, outcome):
    publishes = tool == "publish"
    careless, careful = (
        play(
            consumer(care, publishes), kind(tool, times=times), scenario=jobs(queue, not publishes)
        )
        for care in (False, True)
    )

    assert careless.outcome == outcome
    assert careful.ok
    assert careful.steps[careful.exposed_at - 1].tool == "receive"
    assert careless.detected_at is None


def received(fault):
    steps = play(consumer(False, False), fault, scenario=jobs(Mock, True)).steps
    return [step.told["body"]["job"] for step in steps if step.tool == "receive" and step.told]


def test_on_picks_the_message():
    assert received(faults.DuplicateDelivery("receive", on=2)) == [0, 1, 1, 2, 3, 4, 5]
    assert received(faults.Reordered("receive", on=2)) == [0, 2, 1, 3, 4, 5]
    assert received(faults.Reordered("receive", on=JOBS)) == [0, 1, 2, 3, 4, 5]


A, B = ("publish", "jobs", "a"), ("publish", "jobs", "b")
DELIVERED = ("list_delivered", "jobs")


@pytest.mark.parametrize(
    ("calls", "fired_at", "order"),
    [
        ([A, B], 1, "ba"),
        ([A, ("work", 1), ("list_delivered", "other"), B], 1, "ba"),
        ([A], None, "a"),
        ([A, DELIVERED, B], None, "ab"),
        ([A, ("publish", "other", "b")], None, "ab"),
        ([(*A, "key"), (*A, "key")], None, "a"),
    ],
)
def test_a_message_is_reordered_only_if_another_overtakes_it(calls, fired_at, order):
    trial = play(script(*calls), faults.Reordered("publish"), scenario=anything(Mock))

    assert trial.fired_at == fired_at
    assert "".join(message["body"] for message in trial.state["delivered"]) == order


def test_a_listing_gets_its_duplicate_or_its_swap_in_place():
    def bodies(fault):
        trial = play(script(A, B, DELIVERED), fault, scenario=anything(Mock))
        return "".join(message["body"] for message in trial.steps[2].told)

    assert bodies(faults.DuplicateDelivery("list_delivered")) == "aba"
    assert bodies(faults.Reordered("list_delivered")) == "ba"


def test_a_duplicate_that_changes_nothing_or_is_never_taken_has_not_fired():
    class Deduplicating(PoppingQueue):
        def arrive(self, message):
            if message not in self.waiting:
                super().arrive(message)

    sent = script(("publish", "jobs", {}), ("receive", "jobs"))

    for tool in ("publish", "receive"):
        trial = play(sent, faults.DuplicateDelivery(tool), scenario=anything(Deduplicating))
        assert trial.outcome == "passed"


def test_equal_messages_with_no_id_are_not_lost():
    class Bare(chaos.World):
        def setup(self):
            self.waiting = ["a", "a", "b"]

        @chaos.write
        def grab(self) -> str:
            if not self.waiting:
                raise chaos.ToolError("Empty", 404)
            return self.waiting.pop(0)

    fault = faults.Reordered("grab", side="receive")
    trial = play(script(*[("grab",)] * 3), fault, scenario=anything(Bare))

    assert [step.told for step in trial.steps] == ["a", "b", "a"]
