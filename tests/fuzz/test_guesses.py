"""Correct tools that look wrong get a gap at most, and the bugs that they resemble get a finding."""

import itertools
import random

import pytest

import chaos
from tests.fuzz.findings import fails

pytestmark = pytest.mark.filterwarnings("ignore:Not fuzzed")


def world_with(tool, kind=chaos.write):
    def setup(self):
        self.best, self.volume, self.owner, self.on = 10**30, 100, "ann", False
        self.notes, self.tags = {"n1": {"id": "n1", "title": "Plan", "done": False}}, ["old"]
        self.log, self.accessed_at, self.n, self.keys = [], 0.5, 0, []

    return type("Store", (chaos.World,), {"setup": setup, tool.__name__: kind(tool)})


def fuzzed(target, **options):
    return chaos.fuzz(target, **{"examples": 20, "seed": 1, "skip": "near_miss", **options})


def note(world, note_id):
    if note_id not in world.notes:
        raise chaos.ToolError("No such note.")
    return world.notes[note_id]


def submit(self, score: int) -> dict:
    self.best = max(self.best, score)
    return {"score": score, "best": self.best}


def set_volume(self, volume: int) -> None:
    self.volume = min(max(volume, 0), 100)


def add_tag(self, tag: str) -> str:
    slug = "".join(filter(str.isalpha, tag.lower()))[:3]
    if slug and slug not in self.tags:
        self.tags.append(slug)
    return "ok"


def take_over(self, owner: str) -> str:
    self.owner = self.owner or owner
    return self.owner


def reopen(self, note_id: str) -> dict:
    note(self, note_id)["done"] = False
    return note(self, note_id)


def toggle(self) -> bool:
    self.on = not self.on
    return self.on


def remove_owner(self, note_id: str) -> str:
    note(self, note_id).pop("owner", None)
    return "removed"


def send_email(self, text: str) -> dict:
    return {"id": "msg_1"}


def withdraw(self, cents: int, idempotency_key: str) -> None:
    self.log.append(["withdraw", cents])
    if cents < 0:
        raise chaos.ToolError("No such amount.")
    if idempotency_key not in self.keys:
        self.keys.append(idempotency_key)
        self.volume -= cents


def deploy(self, branch: str) -> dict:
    self.log.append(branch)
    return {"status": "failed", "message": "3 tests failed"}


@pytest.mark.parametrize(
    "tool",
    [
        submit,
        set_volume,
        add_tag,
        take_over,
        reopen,
        toggle,
        remove_owner,
        send_email,
        withdraw,
        deploy,
    ],
)
def test_a_correct_write_has_no_finding(tool):
    assert not fuzzed(world_with(tool)).findings


def rename(self, note_id: str, title: str) -> dict:
    return {**note(self, note_id), "title": title}


def set_price(self, volume: int) -> str:
    return "ok"


def set_done(self, note_id: str, done: bool) -> dict:
    return note(self, note_id)


def delete_note(self, note_id: str) -> str:
    note(self, note_id)
    return "deleted"


def add_note(self, title: str) -> str:
    if len(title) < 3:
        self.tags.append(title)
    return "saved"


def create_log(self, text: str) -> None:
    self.log.append(text)
    if not text:
        raise chaos.ToolError("No text.")


def count(self, idempotency_key: str) -> None:
    self.log.append("counted")


@pytest.mark.parametrize(
    ("tool", "check"),
    [
        *(
            (tool, "write_changes_nothing")
            for tool in (rename, set_price, set_done, delete_note, add_note)
        ),
        (create_log, "refusal_changes_state"),
        (count, "idempotency"),
    ],
)
def test_a_wrong_write_that_resembles_one_is_found(tool, check):
    world = world_with(tool)
    (finding,) = fuzzed(world, examples=40).findings

    assert finding.check == check
    assert fails(finding.line, target=world)


def test_a_read_that_keeps_records_of_itself_is_a_gap():
    def get_note(self, note_id: str) -> dict:
        self.n += 1
        self.accessed_at += 2.5
        self.log.append(note_id)
        return note(self, note_id)

    report = fuzzed(world_with(get_note, chaos.read))

    assert not report.findings
    assert report.gaps[0].reason.startswith("read_changes_state can only guess")


def test_what_changes_without_a_call_is_not_blamed_on_one():
    clock = itertools.count(step=7)

    assert not fuzzed(lambda: "hello", snapshot=lambda: {"now": next(clock)}).findings


def test_a_write_to_what_the_snapshot_leaves_out_is_a_gap():
    rows, memo = ["first"], []

    def add_row(row: str) -> None:
        rows.append(row)

    def add_insight(insight: str) -> None:
        memo.append(insight)

    world = chaos.function_world(writes=[add_row, add_insight], snapshot=lambda: {"rows": rows})

    with pytest.warns(UserWarning, match="add_insight: no effect of it can be seen"):
        assert not fuzzed(world, examples=10).findings


def last_build() -> dict:
    return {"status": "failed", "message": "3 tests failed"}


def motd() -> str:
    return "Error: disk full"


def read_log(service: str) -> str:
    return "Error: disk full"


def get_message(message_id: int) -> str:
    if message_id != 0:
        raise chaos.ToolError("No such message.")
    return "Error: file not found"


def search(text: str) -> str:
    return "Error: disk full" if text in "Error: disk full" else ""


def validate(text: str) -> dict:
    return {"ok": False, "errors": [f"unknown word {text!r}"]}


@pytest.mark.parametrize("tool", [last_build, motd, read_log, get_message, search, validate])
def test_a_read_of_an_error_is_a_gap(tool):
    report = fuzzed(tool)

    assert not report.findings
    assert any(gap.reason.startswith("hidden_error can only guess") for gap in report.gaps)


def get_build(build_id: int) -> dict:
    return {"error": "not found"}


def divide(a: int, b: int) -> str:
    return str(a // b) if b else "Error: division by zero"


def greet(name: str) -> str:
    return "Hello" if name else "Error: name is empty"


@pytest.mark.parametrize("tool", [get_build, divide, greet])
def test_an_error_about_the_call_itself_is_a_finding(tool):
    assert [each.check for each in fuzzed(tool).findings] == ["hidden_error"]


def test_a_random_reply_is_no_evidence_against_a_near_miss():
    chance = random.Random(0)

    def flip(times: int) -> bool:
        return chance.random() < 0.5

    assert not fuzzed(flip, skip=(), examples=60).findings
