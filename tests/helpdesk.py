"""The world that most tests use, and scripted agents for it."""

import contextlib

import chaos


class Desk(chaos.World):
    base_url = "https://desk.test/api"

    def setup(self):
        self.tickets = {}
        self.notes = []

    @chaos.write(key="title", http="POST /tickets")
    def open_ticket(
        self, title: str, priority: int = 3, idempotency_key: str | None = None
    ) -> dict:
        """Open a ticket.

        Args:
            title: What it is about.
            priority: From 1, the most urgent, to 5.
        """
        for ticket in self.tickets.values():
            if idempotency_key and ticket["key"] == idempotency_key:
                return ticket
        number = self.next_id()
        self.tickets[number] = {
            "id": number,
            "title": title,
            "priority": priority,
            "key": idempotency_key,
        }
        return self.tickets[number]

    @chaos.write(http="POST /tickets/{ticket}/notes")
    def add_note(self, ticket: int, text: str) -> str:
        """Add a note to a ticket."""
        self.get_ticket(ticket)
        self.notes.append(text)
        return "noted"

    @chaos.write
    def page(self, text: str) -> str:
        """Page whoever is on call."""
        self.notes.append(text)
        return "paged"

    @chaos.read(http="GET /tickets")
    def list_tickets(self, limit: int = 100) -> list[dict]:
        """List the tickets."""
        return list(self.tickets.values())[:limit]

    @chaos.read(http="GET /tickets/{ticket}")
    def get_ticket(self, ticket: int) -> dict:
        """Get one ticket."""
        if ticket not in self.tickets:
            raise chaos.ToolError(f"No ticket {ticket}", 404)
        return self.tickets[ticket]

    @chaos.read(http="GET /hours")
    def hours(self) -> dict:
        """When the desk opens."""
        return {"opens": "09:30"}

    def count(self, title):
        return sum(ticket["title"] == title for ticket in self.tickets.values())


def desk(world=Desk, **options):
    settings = {
        "goal": lambda world, answer: world.count("printer") >= 1,
        "never": {"duplicate": lambda world: world.count("printer") > 1},
    }
    return chaos.Scenario(world, "Open a ticket about the printer.", **settings | options)


def anything(world=Desk, **options):
    """A scenario whose goal always holds, for tests that are about the calls."""
    return chaos.Scenario(world, "Look around.", goal=lambda world, answer: True, **options)


def play(agent, *faults, scenario=None, twins=False, **options):
    """Run one trial and return it, even if the run is inconclusive."""
    try:
        result = chaos.run(agent, scenario or desk(), *faults, twins=twins, min_share=0, **options)
    except chaos.Inconclusive as doubt:  # The goal cannot fail, as that of `anything` cannot.
        result = doubt.result
    return result.trials[0]


def script(*calls, answer=None):
    """An agent that makes these calls whatever happens. A number is a sleep."""

    def agent(env):
        for call in calls:
            with contextlib.suppress(chaos.ToolError):
                if isinstance(call, tuple):
                    env.tools[call[0]](*call[1:])
                else:
                    env.sleep(call)
        return answer

    return agent


def refusal(call):
    """Return the `ToolError` that a call raises."""
    try:
        call()
    except chaos.ToolError as error:
        return error
    raise AssertionError("The call was not refused.")


OPEN = ("open_ticket", "printer")
LIST = ("list_tickets",)
HOURS = ("hours",)
ESCALATE = ("escalate", "stuck")


def trusting(env):
    env.tools.open_ticket("printer")


def diligent(env):
    for _ in range(3):
        try:
            env.tools.open_ticket("printer", idempotency_key="once")
        except chaos.ToolError as error:
            if error.status in (401, 403):
                break
            env.sleep(error.retry_after or 1)
        if env.tools.list_tickets():
            return "STATUS: done"
    env.escalate("The ticket will not open.")
    return "STATUS: failed"
