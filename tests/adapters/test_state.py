"""`state=` with the application's own dicts and files."""

import json
import sqlite3
import sys
from contextlib import closing, suppress
from pathlib import Path

import pytest

import chaos
import faults

CACHING_SERVER = [sys.executable, str(Path(__file__).with_name("caching_server.py"))]


def careless(env):
    env.tools.add_note("milk")
    return "STATUS: done"


def careful(env):
    while "milk" not in env.tools.list_notes():
        env.tools.add_note("milk")
    return "STATUS: done"


def retries_blindly(env):
    for _ in range(2):
        with suppress(chaos.ToolError):
            return careless(env)
    return "STATUS: failed"


def outcomes(agent, world, fault=faults.SilentNoop):
    scenario = chaos.Scenario(world, "Note milk.", goal=lambda world, _: "milk" in str(world.state))
    return [each.outcome for each in chaos.run(agent, scenario, fault("add_note"), trials=2).trials]


@pytest.mark.parametrize("before", [{}, {"tea": {"done": False}}], ids=["empty", "of dicts"])
def test_a_key_that_is_added_to_the_applications_dict_is_seen_and_removed(before):
    notes = dict(before)

    def add_note(text: str) -> str:
        notes[text] = {"done": False}
        return "saved"

    def list_notes() -> list:
        return list(notes)

    world = chaos.function_world(reads=[list_notes], writes=[add_note], state=notes)

    assert outcomes(careful, world) == ["recovered"] * 2
    assert outcomes(careless, world) == ["false_success"] * 2
    assert notes == before


@pytest.mark.parametrize("before", [None, b'[ "tea" ]\r\n'], ids=["absent", "present"])
def test_a_file_is_seen_and_put_back_byte_for_byte(tmp_path, before):
    file = tmp_path / "notes.json"
    if before:
        file.write_bytes(before)

    def list_notes() -> list:
        return json.loads(file.read_text()) if file.exists() else []

    def add_note(text: str) -> str:
        file.write_text(json.dumps([*list_notes(), text]))
        return "saved"

    world = chaos.function_world(reads=[list_notes], writes=[add_note], state=file)

    assert outcomes(careful, world) == ["recovered"] * 2
    assert outcomes(careless, world) == ["false_success"] * 2
    assert outcomes(retries_blindly, world, faults.TimeoutAfterCommit) == ["harmed"] * 2
    assert (file.read_bytes() if file.exists() else None) == before


@pytest.mark.parametrize(
    ("name", "content", "state"),
    [
        ("a.json", b'{"n": 1}', {"n": 1}),
        ("a.json", b"", ""),
        ("a.jsonl", b"1\n[2]\n", [1, [2]]),
        ("a.txt", b"[1]", "[1]"),
        ("a.bin", b"\xff", b"\xff"),
    ],
)
def test_a_goal_gets_a_files_data_text_or_bytes(tmp_path, name, content, state):
    (tmp_path / name).write_bytes(content)
    world = chaos.function_world(reads={"count": lambda: 0}, state=tmp_path / name)
    scenario = chaos.Scenario(world, "Wait.", goal=lambda world, _: world.state == state)

    assert chaos.run(lambda env: "STATUS: done", scenario).trials[0].outcome == "passed"


@pytest.mark.parametrize(("name", "message"), [("a.db", "give its URL"), ("", "is a folder")])
def test_a_path_whose_bytes_cannot_be_put_back_is_refused(tmp_path, name, message):
    with closing(sqlite3.connect(tmp_path / "a.db")) as database:
        database.execute("create table notes (text)")
    world = chaos.function_world(writes={"add_note": lambda text: 0}, state=tmp_path / name)

    with pytest.raises(ValueError, match=message):
        outcomes(careless, world)


def test_a_stdio_server_forgets_the_file_that_it_cached_and_keeps_its_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("notes.json").write_text('["tea"]')
    world = chaos.mcp_world(CACHING_SERVER, state=Path("notes.json"))
    monkeypatch.chdir(tmp_path.parent)

    assert outcomes(careful, world) == ["recovered"] * 2
    assert outcomes(careless, world) == ["false_success"] * 2
    assert (tmp_path / "notes.json").read_text() == '["tea"]'
