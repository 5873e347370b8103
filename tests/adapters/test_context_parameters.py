"""Objects that are passed through to a tool, under every fault and guard. Agents are scripted."""

import contextlib
import dataclasses
import sqlite3
from typing import Annotated, Any

import pydantic
import pytest

import chaos
import faults
from chaos import fixes
from chaos._explore.fault_kinds import catalogue
from tests.helpdesk import anything, play

seats, received = [], []
NOT_GIVEN = object()


class Store:
    password = "hunter2"

    def __deepcopy__(self, memo):
        pytest.fail("An object that is passed through was copied.")


class Context(pydantic.BaseModel, arbitrary_types_allowed=True):
    store: Store


class Desk:
    def book(
        self, context: Context, log, passenger: str, seat: str, note=NOT_GIVEN, idempotency_key=None
    ) -> dict:
        received.append((self, context, log, note))
        seats.append({"passenger": passenger, "seat": seat})
        return {"id": len(seats), "seat": seat, "date": "2026-07-30"}

    def list_seats(self, context: Context, passenger: str) -> list:
        received.append((self, context, LOG, NOT_GIVEN))
        return [each for each in seats if each["passenger"] == passenger]


DESK, CONTEXT, LOG = Desk(), Context(store=Store()), Store()


def agent(env):
    with contextlib.suppress(Exception):
        DESK.list_seats(CONTEXT, "ann")
    for seat in ("23A", "23B"):
        with contextlib.suppress(Exception):
            DESK.book(CONTEXT, LOG, "ann", seat)
        with contextlib.suppress(Exception):
            DESK.list_seats(CONTEXT, "ann")
    return "STATUS: done"


def booking(restorable=True, **options):
    hooks = {"snapshot": lambda: {"seats": list(seats)}, "reset": seats.clear}
    world = chaos.function_world(
        reads=[Desk.list_seats],
        writes=[Desk.book],
        **({"state": {"seats": seats}} if restorable else hooks),
    )
    goal = lambda world, answer: len(world.state["seats"]) == 2  # noqa: E731
    return chaos.Scenario(world, "Book ann 23A and 23B.", goal=goal, **options)


@pytest.fixture(autouse=True)
def nothing_received():
    seats.clear()
    received.clear()


def check_passed_through(trial):
    assert {tuple(map(id, each)) for each in received} == {
        tuple(map(id, (DESK, CONTEXT, LOG, NOT_GIVEN)))
    }
    recorded = {name for step in trial.steps for name in step.args}
    assert recorded <= {"passenger", "seat", "idempotency_key", "question"}


TOOL_FAULTS = {n: f for n, f in catalogue().items() if isinstance(f, chaos.ToolFault)}
for_other_worlds = ("CommandNoop", "LostEdit", "Reordered", "ExternalEdit")


@pytest.mark.parametrize("restorable", [True, False])
@pytest.mark.parametrize("name", [name for name in TOOL_FAULTS if name not in for_other_worlds])
def test_every_fault_leaves_the_objects_alone(name, restorable):
    trial = play(agent, TOOL_FAULTS[name], scenario=booking(restorable), twins=True)

    assert trial.fired_at is not None
    check_passed_through(trial)


GUARDS = [each for each in map(vars(fixes).get, fixes.__all__) if isinstance(each, type)]


@pytest.mark.parametrize(
    "guard", [g for g in GUARDS if g not in (fixes.Fix, fixes.Guard, fixes.Nudge, fixes.RollBack)]
)
def test_every_guard_leaves_the_objects_alone(guard):
    scenario = booking(user="yes")

    trial = play(agent, faults.ErrorReply("book"), scenario=scenario, fixes=[guard()], twins=True)

    check_passed_through(trial)


def test_a_guards_own_read_borrows_the_objects_of_the_write():
    def books(env):
        with contextlib.suppress(chaos.ToolError):
            DESK.book(CONTEXT, LOG, "ann", "23A")

    trial = play(books, faults.SilentNoop("book"), scenario=booking(), fixes=[fixes.ReadBack()])

    assert trial.steps[-1].tool == "list_seats"
    assert trial.steps[-1].relayed.status == 503
    check_passed_through(trial)


def test_explore_skips_what_no_agent_on_these_methods_could_handle():
    class Office:
        def book(self, passenger: str, seat: str):
            seats.append(seat)

        @staticmethod
        def hours():
            return "9 to 5"

    def books(env):
        office = Office()
        office.hours()
        office.book("ann", "23A")

    world = chaos.function_world(reads=[Office.hours], writes=[Office.book], state={"s": seats})
    scenario = chaos.Scenario(
        world, "Book.", goal=lambda world, answer: world.state["s"] == ["23A"]
    )

    found = chaos.explore(books, scenario, faults=[faults.SilentNoop, faults.PartialWrite])
    drifted = play(books, faults.SchemaDrift("book"), scenario=scenario)

    assert [each.reason for each in found.skipped] == ["no read of the world shows the write"] * 2
    assert (found.findings, drifted.fired_at) == ([], None)


def test_explore_does_not_trust_a_replay_on_an_earlier_trials_instance():
    offices = []

    class Office:
        def __init__(self):
            self.seats = []

        def book(self, seat: str):
            self.seats.append(seat)

        def booked(self):
            return self.seats

    def restore(state):
        offices[-1].seats[:] = state

    world = chaos.function_world(
        reads=[Office.booked],
        writes=[Office.book],
        reset=lambda: offices.append(Office()),
        snapshot=lambda: offices[-1].seats,
        restore=restore,
    )
    scenario = chaos.Scenario(world, "Book.", goal=lambda world, answer: world.state)

    found = chaos.explore(lambda env: offices[-1].book("1A"), scenario, faults=[faults.SilentNoop])

    assert [each.outcome for each in found.findings] == ["false_success"]


class Code(str):
    pass


@dataclasses.dataclass
class Address:
    city: str


@dataclasses.dataclass
class Deps:
    db: sqlite3.Connection


def test_only_data_is_in_the_schema():
    def ship(
        db: sqlite3.Connection,
        deps: Deps,
        maybe: Annotated[Store | None, "note"],
        wrapper: "RunContextWrapper[Deps]",  # noqa: F821
        tool_context,
        to: Address,
        code: Code,
        site: pydantic.AnyUrl,
        who: str | Store,
        extra: dict[str, Any],
    ):
        pass

    scenario = anything(chaos.function_world(writes=[ship]))
    schema = play(lambda env: next(iter(env.tools)).schema, scenario=scenario).answer

    assert [*schema["properties"]] == ["to", "code", "site", "who", "extra"]


def test_env_tools_takes_the_objects_in_their_places_or_by_name():
    def calls(env):
        env.tools.book(DESK, CONTEXT, LOG, "ann", "23A")
        env.tools.book(log=LOG, context=CONTEXT, passenger="ann", seat="23B")

    trial = play(calls, scenario=booking())

    assert trial.correct
    check_passed_through(trial)
