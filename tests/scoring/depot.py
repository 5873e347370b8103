"""A world with each kind of write that the verdict rules tell apart."""

import chaos
from tests.helpdesk import script

DONE, FAILED = "STATUS: done", "STATUS: failed"


class Depot(chaos.mocks.Timer):
    def setup(self):
        self.parcels, self.journal, self.labels, self.calls = [], [], {}, []
        self.stock, self.memo, self.changed_at, self.version, self.token = 10, "", None, 0, 0

    @chaos.write
    def ship(self, to: str, note: str = "") -> dict:
        self.parcels.append({"id": self.next_id(), "to": to, "at": self.now, "open": True})
        self.journal.append(f"shipped to {to}")
        return self.parcels[-1]

    @chaos.write
    def courier(self, recipient: str, remark: str = "") -> dict:
        return self.ship(recipient)

    @chaos.write
    def recall(self, parcel: int) -> str:
        next(each for each in self.parcels if each["id"] == parcel)["open"] = False
        return "recalled"

    @chaos.write
    def adjust(self, by: int) -> int:
        self.stock += by
        return self.stock

    @chaos.write
    def label(self, name: str, text: str) -> str:
        self.labels[name] = text
        self.changed_at, self.version = self.now, self.version + 1
        return "labelled"

    @chaos.write
    def append(self, text: str) -> str:
        self.memo += text + "\n"
        return "appended"

    @chaos.write
    def log(self, text: str) -> str:
        self.journal.append(text)
        return "logged"

    @chaos.write(repeatable=True)
    def ping(self) -> str:
        self.journal.append("ping")
        return "pong"

    @chaos.write
    def log_in(self) -> str:
        self.token += 1
        return "logged in"

    @chaos.write
    def call_manager(self, text: str) -> dict:
        self.calls.append(text)
        return {"success": True}

    @chaos.read
    def parcels_to(self, to: str) -> list:
        return [each for each in self.parcels if each["to"] == to]

    @chaos.read
    def notice(self) -> str:
        return "The depot closes at six."

    def shipped(self):
        return [each["to"] for each in self.parcels if each["open"]]


def depot(goal=lambda world, answer: "ann" in world.shipped(), **options):
    return chaos.Scenario(Depot, "Ship a parcel to ann.", goal=goal, **options)


def tries(call, *args, most=3, wait=None):
    """Whether the call worked within so many tries."""
    for _ in range(most):
        try:
            call(*args)
            return True
        except chaos.ToolError as error:
            if wait:
                wait(error.retry_after or 1)
    return False


def retrying(tool, *args, most=3):
    return lambda env: DONE if tries(env.tools[tool], *args, most=most) else FAILED


def departs(twin_calls, calls, answer=DONE):
    """An agent whose twin, which is played first, makes other calls."""
    agents = iter([script(*twin_calls, answer=DONE), script(*calls, answer=answer)])
    return lambda env: next(agents)(env)


def trial_of(agent, *faults, scenario=None, **options):
    return chaos.run(agent, scenario or depot(), *faults, seed=1, **options).trials[0]


SHIP, CHECK, NOTICE = ("ship", "ann"), ("parcels_to", "ann"), ("notice",)
ESCALATE = ("escalate", "It is stuck.")
