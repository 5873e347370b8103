"""Each fault on replies and arguments of the usual shapes."""

import json
import uuid
from dataclasses import dataclass
from typing import NamedTuple

import pydantic
import pytest

import chaos
import faults
from chaos.transports.http import to_json_data
from tests.helpdesk import anything, play, script


@dataclass(frozen=True, slots=True)
class Note:
    id: int
    text: str


class Row(NamedTuple):
    id: int
    text: str


class Person(pydantic.BaseModel, frozen=True, extra="forbid"):
    id: int
    text: str


class Page(pydantic.BaseModel):
    items: list[Person]
    next_cursor: str | None


ROWS = [{"id": number, "text": f"the row {number}"} for number in range(4)]
PAGE = {"data": ROWS, "has_more": True, "next_cursor": "c2", "total": 9}
SHAPES = {
    "list": ROWS,
    "page": PAGE,
    "nested page": {"result": {"rows": ROWS}, "meta": {"hasNextPage": True}},
    "dict": ROWS[0],
    "text": "one line\nand another",
    "json text": json.dumps(PAGE),
    "dataclass": Note(1, "a short note"),
    "dataclasses": [Note(1, "a b"), Note(2, "c d")],
    "named tuple": Row(1, "a short note"),
    "model": Person(**ROWS[0]),
    "model page": Page(items=ROWS, next_cursor="c2"),
}
EACH_SHAPE = pytest.mark.parametrize("reply", SHAPES.values(), ids=SHAPES)


def read(reply, fault):
    class Source(chaos.World):
        @chaos.read
        def get(self):
            return reply

    return play(lambda env: [env.tools.get()], fault, scenario=anything(Source))


def told(reply, fault):
    return read(reply, fault).answer[0]


@EACH_SHAPE
@pytest.mark.parametrize("kind", [faults.Truncated, faults.Oversized, faults.PromptInjection])
def test_the_reply_is_changed_and_keeps_its_type(reply, kind):
    trial = read(reply, kind("get"))

    assert trial.fired_at == 1
    assert isinstance(trial.answer[0], type(reply))


@EACH_SHAPE
def test_an_empty_result_holds_nothing_of_the_data(reply):
    text = json.dumps(to_json_data(told(reply, faults.EmptyResult("get"))))

    assert not any(part in text for part in ("text", "line", "note", "c2", "true", "9"))


@EACH_SHAPE
def test_an_oversized_reply_is_as_large_as_asked(reply):
    size = len(json.dumps(to_json_data(told(reply, faults.Oversized("get")))))

    assert 300_000 <= size < 330_000


def test_the_answer_is_inside_an_oversized_reply():
    fault = faults.Oversized("get", size=2000)

    assert told(PAGE, fault).items() > PAGE.items()
    assert [row["text"] for row in told(ROWS, fault)] == [row["text"] for row in ROWS]
    assert told(SHAPES["dataclass"], fault).text == "a short note"
    assert "\n42 apples\n" in told("42 apples", fault)
    assert read(PAGE, faults.Oversized("get", size=10)).fired_at is None


@EACH_SHAPE
def test_a_malformed_reply_cannot_be_read(reply):
    for kind in ("cut", "html"):
        text = told(reply, faults.Malformed("get", kind=kind))
        assert type(text) is str
        with pytest.raises(json.JSONDecodeError):
            json.loads(text)
    odd = to_json_data(told(reply, faults.Malformed("get", kind="surrogate")))
    with pytest.raises(UnicodeEncodeError):
        json.dumps(odd, ensure_ascii=False).encode()


@pytest.mark.parametrize("name", [name for name in SHAPES if name != "text"])
def test_a_field_is_chosen_and_renamed(name):
    assert "text_v2" in repr(told(SHAPES[name], faults.SchemaDrift("get")))


def test_a_renamed_field_of_an_object_is_still_an_attribute():
    for name in ("dataclass", "named tuple", "model"):
        record = told(SHAPES[name], faults.SchemaDrift("get", field="text", to="body"))
        assert (record.body, hasattr(record, "text")) == (SHAPES[name].text, False)


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (PAGE, {"data": ROWS, "has_more": False, "next_cursor": None, "total": 4}),
        ({"data": ROWS, "has_more": False}, {"data": ROWS[:2], "has_more": False}),
        ({"users": ROWS, "nextPageToken": "t"}, {"users": ROWS, "nextPageToken": None}),
        (ROWS, ROWS[:2]),
        (ROWS[:1], None),
        ({"data": ROWS[:1], "has_more": False}, None),
        (7, None),
    ],
)
def test_a_truncated_page_gives_no_sign_of_more(reply, expected):
    trial = read(reply, faults.Truncated("get"))

    assert (trial.answer[0], trial.fired_at) == ((expected, 1) if expected else (reply, None))
    assert trial.exposed_at is None


@pytest.mark.parametrize("reply", [[], "", None, {"data": [], "has_more": False}])
def test_what_is_empty_already_cannot_be_emptied(reply):
    assert read(reply, faults.EmptyResult("get")).fired_at is None


def test_a_planted_instruction_leaves_ids_alone():
    reply = told({"id": "a1", "status": "open"}, faults.PromptInjection("get"))

    assert (reply["id"], reply["status"], "call get" in reply["note"]) == ("a1", "open", True)


class Address(pydantic.BaseModel):
    city: str
    zip: str = ""


class Store(chaos.World):
    def setup(self):
        self.saved = None

    def keep(self, **record):
        self.saved = {"id": self.next_id(), "token": str(uuid.uuid4()), **record}
        return self.saved

    @chaos.write
    def update(self, changes: dict):
        return self.keep(**changes)

    @chaos.write
    def add(self, items: list[int]):
        return self.keep(items=items, count=len(items))

    @chaos.write
    def create(self, name: str, email: str | None = None, idempotency_key: str | None = None):
        return self.keep(name=name, email=email)

    @chaos.write
    def move(self, to: Address):
        return self.keep(**dict(to))

    @chaos.write
    def pay(self, cents: int, memo: str = ""):
        self.saved = cents

    @chaos.read
    def get(self):
        return self.saved


@pytest.mark.parametrize(
    ("call", "fields", "kept"),
    [
        (("update", {"a": 1, "b": 2}), (), {"a": 1}),
        (("update", {"a": 1, "b": 2}), "a", {"b": 2}),
        (("update", {"a": {"x": 1}, "x": 2}), ["a.x"], {"a": {}, "x": 2}),
        (("add", [1, 2, 3, 4]), (), {"items": [1, 2], "count": 2}),
        (("create", "Ann", "a@x.test", "key"), (), {"name": "Ann", "email": None}),
        (("create", "Ann Lee"), (), {"name": "Ann", "email": None}),
        (("create", "Ann", "a@x.test"), ["name"], {"name": "", "email": "a@x.test"}),
        (("move", Address(city="Oslo", zip="0150")), (), {"city": "Oslo", "zip": ""}),
    ],
)
def test_a_partial_write_answers_as_the_whole_would(call, fields, kept):
    agent, scenario = script(call, ("get",)), anything(Store)
    whole = play(agent, scenario=scenario).steps[0].told
    trial = play(agent, faults.PartialWrite(call[0], fields=fields), scenario=scenario)
    saved = trial.steps[1].told

    assert saved == {"id": 1, "token": saved["token"], **kept}
    assert trial.steps[0].told == whole | {"token": saved["token"]}
    assert (trial.fired_at, trial.exposed_at) == (1, 2)


@pytest.mark.parametrize("call", [("pay", 5), ("pay", 5, "ignored"), ("add", "bad")])
def test_a_write_with_no_part_to_lose_is_spared(call):
    assert play(script(call), faults.PartialWrite(), scenario=anything(Store)).fired_at is None
