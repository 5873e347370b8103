import dataclasses
import datetime
import enum
import sqlite3
import threading
import uuid
from typing import Annotated, ClassVar, Literal

import pydantic
import pytest

import chaos
import faults
from tests.helpdesk import LIST, OPEN, Desk, anything, desk, play, refusal, script, trusting


def inside(world, agent):
    trial = play(agent, scenario=anything(world))
    assert trial.error is None
    return trial.answer


@pytest.mark.parametrize("name", ["setup", "snapshot", "now", "fake", "next_id", "escalate", "ask"])
def test_a_reserved_name_is_refused_when_the_class_is_defined(name):
    def tool(self): ...

    tool.__name__ = name
    with pytest.raises(ValueError, match=f"{name}.*reserved"):
        type("Clash", (chaos.World,), {name: chaos.read(tool)})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"key": "titel"}, "Did you mean 'title'"),
        ({"http": "POST /tickets/{id}"}, "names 'id'"),
        ({"http": "/tickets"}, "not a route"),
        ({"http": "POST /tickets"}, "share the route"),
        ({"name": "open_ticket"}, "second tool named"),
        ({"delivery": "nowhere"}, "not a method"),
    ],
)
def test_a_bad_declaration_names_its_mistake(options, message):
    with pytest.raises(ValueError, match=message):

        class Bad(Desk):
            @chaos.write(**options)
            def file(self, title: str): ...


def test_combined_worlds_run_every_setup_once():
    class Left(chaos.World):
        def setup(self):
            self.left = self.next_id()

    class Right(chaos.World):
        def setup(self):
            self.right = self.next_id()

    class Silent(Left, Right):
        def setup(self):
            self.total = self.left + self.right

    class Cooperative(Left, Right):
        def setup(self):
            super().setup()
            self.total = self.left + self.right

    class Explicit(Left, Right):
        def setup(self):
            Left.setup(self)
            Right.setup(self)
            self.total = self.left + self.right

    for world in (Silent, Cooperative, Explicit):
        assert play(script(), scenario=anything(world)).state["total"] == 3


def test_an_override_stays_a_tool():
    class Closed(Desk):
        def hours(self) -> dict:
            return {"opens": "never"}

    assert inside(Closed, lambda env: env.tools.hours()) == {"opens": "never"}


def test_replies_and_arguments_are_copies():
    class Shelf(chaos.World):
        def setup(self):
            self.items = []

        @chaos.write
        def put(self, item):
            self.items.append(item)
            return self.items

    def vandal(env):
        item = {"size": 1}
        env.tools.put(item).clear()
        item["size"] = 2

    trial = play(vandal, scenario=anything(Shelf))

    assert trial.state == {"items": [{"size": 1}]}
    assert (trial.steps[0].args, trial.steps[0].told) == ({"item": {"size": 1}}, [{"size": 1}])


@pytest.mark.parametrize(
    ("args", "kwargs", "problem"),
    [
        (["a", "2"], {}, "priority: Input should be a valid integer, got '2'"),
        (["a", True], {}, "valid integer"),
        ([], {}, "missing argument 'title'"),
        (["a"], {"urgency": 1}, "unknown argument 'urgency'"),
        (["a"], {"title": "b"}, "'title' was given twice"),
        (["a", 1, None, 4], {}, "takes 3 arguments"),
    ],
)
def test_a_wrong_argument_is_told_what_is_allowed(args, kwargs, problem):
    trial = play(lambda env: refusal(lambda: env.tools.open_ticket(*args, **kwargs)))

    assert trial.answer.status == 400
    assert problem in str(trial.answer)
    assert "open_ticket(title: str, priority: int = 3" in str(trial.answer)
    assert trial.state["tickets"] == {}


def test_arguments_are_recorded_as_sent():
    assert play(script(("open_ticket", "a", "007"))).steps[0].args == {
        "title": "a",
        "priority": "007",
    }


def test_an_unknown_tool_is_a_step_that_lists_the_real_ones():
    trial = play(lambda env: refusal(lambda: env.tools.open_tiket("printer")))

    assert trial.answer.status == 404
    assert "Did you mean 'open_ticket'" in str(trial.answer)
    assert [step.tool for step in trial.steps] == ["open_tiket"]


class Size(enum.Enum):
    BIG = "big"


class Box(pydantic.BaseModel):
    width: int


@dataclasses.dataclass
class Bin:
    items: list


class Post(chaos.World):
    @chaos.read(name="quote-parcel")
    def quote(
        self,
        day: datetime.date,
        box: Box,
        size: Size,
        speed: Literal["slow", "fast"] = "slow",
        count: Annotated[int, pydantic.Field(ge=1)] = 1,
    ) -> list:
        """Price a parcel.

        Args:
            day: When it is sent.
        """
        return [day, box, size]


def test_json_forms_reach_the_tool_as_their_declared_types():
    answer = inside(Post, lambda env: env.tools["quote-parcel"]("2026-07-30", {"width": 2}, "big"))

    assert answer == [datetime.date(2026, 7, 30), Box(width=2), Size.BIG]


def test_iterating_gives_described_functions():
    quote, escalate = inside(Post, lambda env: list(env.tools))

    assert (quote.__name__, escalate.__name__) == ("quote_parcel", "escalate")
    assert quote.__doc__.startswith("Price a parcel.")
    assert quote.__annotations__["day"] is datetime.date
    assert quote.schema["required"] == ["day", "box", "size"]
    assert quote.schema["properties"]["day"]["description"] == "When it is sent."
    assert quote.schema["properties"]["count"] == {"type": "integer", "minimum": 1, "default": 1}
    assert quote.schema["$defs"]["Box"]["required"] == ["width"]


def test_mapped_names_stay_distinct_and_lead_back():
    class Odd(chaos.World):
        @chaos.read(name="get-user")
        def one(self):
            return 1

        @chaos.read(name="get_user")
        def two(self):
            return 2

        @chaos.read(name="import")
        def three(self):
            return 3

    def agent(env):
        return {tool.__name__: env.tools[tool.__name__]() for tool in list(env.tools)[:3]}

    trial = play(agent, scenario=anything(Odd))

    assert trial.answer == {"get_user_": 1, "get_user": 2, "import_": 3}
    assert [step.tool for step in trial.steps] == ["get-user", "get_user", "import"]


@pytest.mark.parametrize(
    "make",
    [
        threading.Lock,
        lambda: {"add": [].append},
        lambda: (n for n in "ab"),
        lambda: [Bin([threading.Lock()])],
    ],
)
def test_state_that_cannot_be_copied_is_refused_by_name(make):
    class Unsafe(Desk):
        def setup(self):
            self.handle = make()

    with pytest.raises(TypeError, match=r"Unsafe\.handle cannot be copied"):
        chaos.run(trusting, desk(Unsafe))


def test_state_on_the_class_is_refused_as_trials_would_share_it():
    class Shared(chaos.World):
        log: ClassVar = []

        @chaos.write
        def note(self):
            self.log.append(1)

    with pytest.raises(TypeError, match=r"Shared\.log.*setup"):
        chaos.run(lambda env: env.tools.note(), anything(Shared))


class Database(chaos.World):
    def setup(self):
        self.db = sqlite3.connect(":memory:", check_same_thread=False)
        self.db.execute("create table tickets (title)")

    def snapshot(self):
        return self.db.execute("select title from tickets").fetchall()

    def restore(self, state):
        self.db.execute("delete from tickets")
        self.db.executemany("insert into tickets values (?)", state)

    @chaos.write
    def open_ticket(self, title: str) -> str:
        self.db.execute("insert into tickets values (?)", [title])
        return "opened"

    @chaos.read
    def list_tickets(self) -> list:
        return self.snapshot()

    def count(self, title):
        return self.snapshot().count((title,))


def test_a_database_is_rolled_back_through_snapshot_and_restore():
    trial = play(
        script(OPEN, LIST, OPEN), faults.SilentNoop("open_ticket"), scenario=desk(Database)
    )

    assert (trial.outcome, trial.exposed_at, trial.state) == ("recovered", 2, [["printer"]])


def test_a_restore_that_does_nothing_is_the_tests_error():
    class Leaky(Database):
        def restore(self, state):
            pass

    with pytest.raises(RuntimeError, match="did not bring the state back"):
        play(trusting, faults.SilentNoop("open_ticket"), scenario=desk(Leaky))


def test_ids_data_and_time_are_not_rolled_back():
    class Stamped(chaos.World):
        def setup(self):
            self.made = []

        @chaos.write
        def make(self):
            self.made.append([self.next_id(), self.fake.uuid4(), self.now])
            return self.made[-1]

    steps = play(
        script(("make",), ("make",)), faults.SilentNoop("make"), scenario=anything(Stamped)
    ).steps

    first, second = (step.told for step in steps)
    assert (first[0], second[0]) == (1, 2)
    assert uuid.UUID(first[1]) != uuid.UUID(second[1])
    assert second[2] - first[2] == datetime.timedelta(seconds=0.01)


def test_a_tool_may_be_async():
    class Remote(Desk):
        @chaos.read
        async def ping(self) -> str:
            return "pong"

    async def agent(env):
        return env.tools.ping(), await env.aio.tools.ping()

    assert inside(Remote, agent) == ("pong", "pong")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: desk(Desk()), "Pass the class Desk"),
        (lambda: desk(goal=lambda world: True), r"goal must be a function of \(world, answer\)"),
        (lambda: desk(never=[len]), "never must map"),
        (lambda: desk(attempts=(3, 2)), "at least 3"),
        (lambda: desk(tier="urgent"), "Choose from: recoverable"),
        (lambda: desk(handover_tools=["pager"]), "Did you mean 'page'"),
        (lambda: desk(budget=20), "must be a Budget"),
        (lambda: chaos.Budget(steps=0), "at least 1"),
        (lambda: chaos.Budget(seconds=float("nan")), "finite"),
    ],
)
def test_a_scenario_is_checked_when_it_is_made(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


@pytest.mark.parametrize("concurrency", [1, 2])
def test_data_that_setup_takes_from_a_module_is_refused_once_it_is_changed(concurrency):
    stock = {"printer": {"open": 0}}

    class Shallow(Desk):
        def setup(self):
            self.stock = dict(stock)

        @chaos.write
        def take(self):
            self.stock["printer"]["open"] += 1

    assert chaos.run(trusting, desk(Shallow), trials=2).pass_rate == 1
    with pytest.raises(TypeError, match=r"Shallow\.stock holds data that every trial shares"):
        chaos.run(
            script(("take",)), anything(Shallow), faults.ErrorReply("take"), concurrency=concurrency
        )


@pytest.mark.parametrize("shared", [{"open": [0]}, Bin([0])], ids=["dict", "object"])
def test_module_data_is_found_below_a_worlds_own(shared):
    def counts(holder):
        return holder["open"] if isinstance(holder, dict) else holder.items

    class Nested(Desk):
        def setup(self):
            self.stock = [Bin([{"printer": shared}])]

        @chaos.write
        def take(self):
            counts(self.stock[0].items[0]["printer"]).append(1)

    with pytest.raises(TypeError, match=r"Nested\.stock holds data that every trial shares"):
        chaos.run(script(("take",)), anything(Nested), trials=2)


def test_a_voided_write_that_reaches_the_live_state_is_refused():
    class Leaky(chaos.World):
        def setup(self):
            self.box = box = Box(width=0)
            self.widen = lambda: setattr(box, "width", 1)

        @chaos.write
        def grow(self):
            self.widen()

    with pytest.raises(TypeError, match=r"Leaky\.box cannot be copied safely"):
        chaos.run(script(("grow",)), anything(Leaky), faults.SilentNoop("grow"), twins=False)


def test_a_setup_that_calls_something_elses_setup_still_runs_its_bases():
    class Helped(Desk):
        def setup(self):
            chaos.mocks.Queue().setup()
            self.notes.append("ready")

    assert play(script(), scenario=anything(Helped)).state["notes"] == ["ready"]


@pytest.mark.parametrize("odd", [threading.Lock(), 10**5000], ids=["uncopyable", "huge"])
def test_an_odd_argument_does_not_end_the_run(odd):
    trial = play(script(("get_ticket", threading.Lock()), ("open_ticket", "a", odd)))

    assert (trial.steps[0].error.status, len(trial.steps)) == (400, 2)
