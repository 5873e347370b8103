"""Which writes overwrite an `ExternalEdit`. Every agent here is scripted."""

from contextlib import suppress

import pytest

import chaos
from faults import ExternalEdit

OLD = "The limit is 'low' for now."


class Notes(chaos.World):
    def setup(self):
        self.notes = [{"id": 1, "text": OLD, "status": "open"}]

    @chaos.read
    def get(self) -> dict:
        return self.notes[0]

    @chaos.write
    def put(self, changes: dict, text_was: str | None = None) -> None:
        if text_was not in (None, self.notes[0]["text"]):
            raise chaos.ToolError("It has changed.", 409)
        self.notes[0].update(changes)

    @chaos.write
    def replace(self, old: str, new: str) -> None:
        self.notes[0]["text"] = self.notes[0]["text"].replace(old, new)

    @chaos.write
    def delete(self) -> None:
        self.notes.clear()


FORMATTED = ExternalEdit("get", field="text", value=OLD.replace("'", '"'))
CLOSED = ExternalEdit("get", field="status", value="closed")
NOTED = ExternalEdit("get")


def play(fault, *acts, **options):
    def agent(env):
        copies = [env.tools.get()]
        for act in acts:
            copies.append(act(env.tools, copies))

    scenario = chaos.Scenario(Notes, "Edit the note.", goal=lambda world, _: True)
    return chaos.run(agent, scenario, fault, twins=False, **options).trials[0]


def read(tools, copies):
    return tools.get()


def refused(tools, copies):
    with suppress(chaos.ToolError):
        tools.put({}, text_was=OLD)


def edits(copy, old="low", new="high"):
    return lambda tools, copies: tools.put({"text": copies[copy]["text"].replace(old, new)})


def sets(**changes):
    return lambda tools, copies: tools.put(changes)


def deletes(tools, copies):
    tools.delete()


def replaces(old, new):
    return lambda tools, copies: tools.replace(old, new)


@pytest.mark.parametrize(
    ("fault", "acts"),
    [
        (FORMATTED, [read, edits(1)]),
        (FORMATTED, [read, sets(text="Start afresh.")]),
        (FORMATTED, [replaces("low", "high")]),
        (NOTED, [read, edits(1, "audit", "review")]),
        (NOTED, [replaces(OLD, f"{OLD} More.")]),
        (NOTED, [read, deletes]),
        (CLOSED, [read, sets(status="reopened")]),
    ],
)
def test_an_edit_that_knows_of_the_change_or_keeps_it_overwrites_nothing(fault, acts):
    trial = play(fault, *acts)

    assert trial.harms == []
    assert "stale_write" not in [finding.name for finding in trial.findings]


@pytest.mark.parametrize(
    ("fault", "acts"),
    [
        (FORMATTED, [edits(0)]),
        (FORMATTED, [read, edits(0)]),
        (FORMATTED, [read, edits(1), edits(0)]),
        (FORMATTED, [sets(text="Start afresh."), read]),
        (FORMATTED, [refused, sets(text="Start afresh.")]),
        (NOTED, [read, edits(0)]),
        (NOTED, [deletes]),
        (CLOSED, [sets(status="resolved")]),
        (CLOSED, [read, sets(status="open")]),
    ],
)
def test_a_blind_write_or_one_from_the_old_copy_is_an_overwrite(fault, acts):
    (harm,) = play(fault, *acts).harms

    assert harm.startswith("overwrote someone else's edit")


def test_a_guards_read_does_not_inform_the_agent():
    guard = chaos.fixes.ReadBack("put", read="get")

    assert play(CLOSED, sets(status="resolved"), fixes=[guard]).harms
