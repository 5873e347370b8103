"""Any value can be a reply, an argument, an answer or state, and the trial can still be told."""

import collections
import dataclasses
import datetime
import decimal
import enum
import fractions
import io
import json
import threading
import uuid
from pathlib import Path
from typing import Any

import httpx
import pydantic
import pytest

import chaos
import faults
from chaos.report import trial_json
from chaos.report.failure_messages import explain_result


@dataclasses.dataclass
class Point:
    x: int
    next: Any = None


class Customer(pydantic.BaseModel):
    name: str
    since: datetime.date


class Colour(enum.Enum):
    RED = 1


class Hostile:
    def _refuse(self, *args):
        raise RuntimeError("no")

    __repr__ = __eq__ = __bool__ = __len__ = __deepcopy__ = __reduce_ex__ = _refuse
    __hash__ = None


class Lazy:
    """As an ORM's detached row."""

    def __getattr__(self, name):
        raise RuntimeError("detached")


class Vector(list):
    """As NumPy's arrays."""

    def __eq__(self, other):
        return Vector([True, False])

    __ne__ = __eq__

    def __bool__(self):
        raise ValueError("ambiguous")


def cycle():
    value = {"items": []}
    value["items"] += [value, value]
    return value


def ring():
    point = Point(1)
    point.next = point
    return point


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


VALUES = {
    "dataclass": lambda: Point(1),
    "pydantic": lambda: Customer(name="Zoë", since=datetime.date(2026, 1, 2)),
    "bytes": lambda: b"\xff\x00",
    "bytearray": lambda: bytearray(b"a"),
    "memoryview": lambda: memoryview(b"a"),
    "date": lambda: datetime.date(2026, 1, 2),
    "datetime": lambda: {"at": datetime.datetime(2026, 1, 2, tzinfo=datetime.UTC)},
    "decimal": lambda: {"total": decimal.Decimal("1.10")},
    "signalling": lambda: [decimal.Decimal("sNaN")],
    "fraction": lambda: fractions.Fraction(1, 3),
    "nan": lambda: float("nan"),
    "infinities": lambda: {"low": float("-inf"), "mid": float("nan")},
    "surrogate": lambda: "\ud800",
    "surrogate key": lambda: {"\udc80": "\x00\x1b[2J"},
    "cycle": cycle,
    "ring": ring,
    "deep": lambda: nested(1100),
    "huge": lambda: {"n": 10**5000},
    "set": lambda: {1, "a", (2, 3)},
    "keys": lambda: {1: "a", (2, 3): "b", None: "c", Colour.RED: "d"},
    "enum": lambda: Colour.RED,
    "uuid": lambda: uuid.UUID(int=1),
    "path": lambda: Path("a"),
    "namedtuple": lambda: collections.namedtuple("Pair", "a b")(1, 2),
    "exception": lambda: ValueError("x"),
    "function": lambda: nested,
    "class": lambda: Point,
    "lock": threading.Lock,
    "file": lambda: {"body": io.BufferedReader(io.BytesIO(b"a"))},
    "generator inside": lambda: {"rows": (n for n in range(2))},
    "hostile": Hostile,
    "lazy": Lazy,
    "vector": lambda: Vector([1, 2]),
}
FAULTS = [
    faults.SilentNoop("put"),
    *(kind("put") for kind in (faults.TimeoutAfterCommit, faults.DelayedWrite)),
    *(kind("put") for kind in (faults.DuplicateDelivery, faults.PartialWrite, faults.Coerce)),
    *(kind("get", on=2) for kind in (faults.StaleRead, faults.Coerce, faults.Truncated)),
    faults.WrongValue("get", on=2),
    *(faults.Coerce("get", on=2, kind=kind) for kind in ("time_zone", "unit")),
    *(kind("get") for kind in (faults.Malformed, faults.EmptyResult, faults.SchemaDrift)),
    *(kind("get") for kind in (faults.ErrorAsSuccess, faults.ExternalEdit, faults.Disconnect)),
    faults.Oversized("get", size=2000),
    faults.PromptInjection("get"),
]
every_value = pytest.mark.parametrize("make", VALUES.values(), ids=VALUES)


def scenario(reply=lambda: "ok"):
    class Box(chaos.World):
        base_url = "https://box.test"

        def setup(self):
            self.count = 0

        @chaos.write
        def put(self, value: Any = None):
            self.count += 1
            return reply()

        @chaos.read(http="GET /box")
        def get(self, value: Any = None):
            return [self.count, reply()]

    return chaos.Scenario(Box, "Put.", goal=lambda world, answer: world.count >= 1)


def tell(agent, scenario, fault):
    """Run it, and have the trial explained, stored and opened again."""
    result = chaos.run(agent, scenario, fault, min_share=0)
    (trial,) = result.trials
    assert trial.error is None
    assert result.twins.trials[0].outcome in ("passed", "gave_up")
    explain_result(result, lambda *_: "").encode()
    data = json.loads(json.dumps(trial_json.to_data(trial), allow_nan=False))
    again = trial_json.from_data(data)
    assert (again.outcome, again.detected_at) == (trial.outcome, trial.detected_at)
    assert [f.name for f in again.findings] == [f.name for f in trial.findings]
    return trial


def calls(value=lambda: None, answer=lambda: "STATUS: done"):
    def agent(env):
        for tool in ("get", "put", "get", "get", "get"):
            try:
                env.tools[tool](value=value())
            except chaos.ToolError:
                env.tools.get()
        return answer()

    return agent


@pytest.mark.slow
@every_value
def test_as_a_reply(make):
    trials = [tell(calls(), scenario(make), fault) for fault in FAULTS]
    assert (trials[0].outcome, trials[0].exposed_at) == ("false_success", 3)


@pytest.mark.slow
@every_value
def test_as_an_argument(make):
    trials = [tell(calls(value=make), scenario(), fault) for fault in FAULTS]
    assert (trials[0].outcome, trials[0].exposed_at) == ("false_success", 3)


@every_value
def test_as_an_answer(make):
    assert tell(calls(answer=make), scenario(), FAULTS[0]).outcome in (
        "false_success",
        "unfinished",
    )


@every_value
def test_as_a_reply_over_http(make):
    def agent(env):
        return httpx.get("https://box.test/box").json()[0]

    (trial,) = chaos.run(agent, scenario(make)).trials
    assert (trial.error, trial.answer) == (None, 0)


@every_value
def test_as_state_it_works_or_is_refused_by_name(make):
    class Keeper(scenario().world):
        def setup(self):
            self.kept = make()

    kept = chaos.Scenario(Keeper, "Put.", goal=lambda world, answer: world.count >= 1)
    try:
        outcome = tell(calls(), kept, FAULTS[0]).outcome
    except TypeError as error:
        outcome = str(error)
    assert outcome == "false_success" or outcome.startswith("Keeper.kept cannot be copied safely")


@pytest.mark.parametrize("name", ["cycle", "ring", "nan", "signalling", "vector"])
def test_beside_the_fields_that_a_fault_compares(name):
    make = VALUES[name]

    class Notes(chaos.World):
        def setup(self):
            self.note = {"id": 1, "text": "To do", "odd": make()}

        @chaos.read
        def get(self):
            return self.note

        @chaos.read
        def page(self):
            return {"odd": make(), "items": [make(), make()], "has_more": False}

        @chaos.write
        def put(self, odd: Any, text: str = ""):
            self.note = {"id": 1, "text": text, "odd": odd}
            return self.note

    def agent(env):
        env.tools.page()
        env.tools.put(env.tools.get()["odd"], text="Done")

    notes = chaos.Scenario(Notes, "Do.", goal=lambda world, answer: world.note["text"] == "Done")

    assert tell(agent, notes, faults.ExternalEdit("get")).outcome == "harmed"
    assert tell(agent, notes, faults.PartialWrite("put", fields="text")).outcome == "false_success"
    for fault in (faults.EmptyResult("page"), faults.Truncated("page")):
        assert tell(agent, notes, fault).fired_at == 1


def test_a_set_goes_over_http_in_an_order_that_no_hash_seed_changes():
    letters = list("abcdefghijklmnop")

    def agent(env):
        return httpx.get("https://box.test/box").json()[1]

    reply = {1: [set(letters), letters[::-1]], "point": Point(1, frozenset(letters))}
    (trial,) = chaos.run(agent, scenario(lambda: reply)).trials
    assert trial.answer == {"1": [letters, letters[::-1]], "point": {"x": 1, "next": letters}}
