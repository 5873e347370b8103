"""A large state is viewed and copied piecemeal. That must give what a full conversion gives."""

import collections
import copy
import dataclasses
import datetime
import enum
import io
import json
from unittest import mock

import pydantic
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import chaos
import faults
from chaos.backends import state_json_cache
from chaos.backends.snapshots import snapshots_of
from chaos.core import values
from chaos.types import SameAsTwin


@dataclasses.dataclass
class AlwaysEqual:
    value: object

    def __eq__(self, other):
        return True


@dataclasses.dataclass(slots=True)
class Hidden:
    value: object = dataclasses.field(repr=False)


class Model(pydantic.BaseModel, extra="allow"):
    value: object


class Bare:
    def __init__(self, value):
        self.value = value


class Colour(enum.Enum):
    RED = 1


OBJECTS = (AlwaysEqual, Hidden, Model, Bare)
SCALARS = st.sampled_from([0, 0.0, -0.0, False, 1, 1.0, True, "1", "a", None, float("nan")])
KEYS = st.sampled_from(["a", "b", "c", "1", 1, True])
BUILT_IN = st.recursive(
    SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner), max_leaves=4
)
ANY = st.recursive(
    SCALARS
    | st.sampled_from([Colour.RED, datetime.date(2026, 1, 1), b"a"])
    | st.builds(bytearray)
    | st.builds(io.StringIO)
    | st.sets(SCALARS, max_size=2),
    lambda inner: st.one_of(
        st.lists(inner, max_size=3),
        st.tuples(inner),
        st.dictionaries(KEYS, inner),
        st.dictionaries(KEYS, inner).map(collections.OrderedDict),
        *(st.builds(kind, value=inner) for kind in OBJECTS),
    ),
    max_leaves=4,
)


def full_view(state):
    """The general conversion, with no fast path and no cache, as text that shows every type."""
    return json.dumps(values._plain(state, {}, 0))


def mutables(state):
    found = {id(state): state}
    waiting = [state]
    for item in waiting:
        if isinstance(item, dict | list | tuple):
            inner = item.values() if isinstance(item, dict) else item
        else:
            inner = [item.value] if isinstance(item, OBJECTS) else []
        for each in inner:
            if id(each) not in found:
                found[id(each)] = each
                waiting.append(each)
    return [
        i for i in waiting if isinstance(i, (dict, list, set, bytearray, io.StringIO, *OBJECTS))
    ]


def mutate(state, draw, news):
    """Change one object in place. The new value may be an alias, or make a cycle."""
    everything = mutables(state)
    target = everything[draw(st.integers(0, len(everything) - 1))]
    aliased = draw(st.integers(0, 7)) == 7
    others = everything[1:] or [None]
    new = others[draw(st.integers(0, len(others) - 1))] if aliased else draw(news)
    how = draw(st.sampled_from(["set", "add", "remove", "move"]))
    if isinstance(target, OBJECTS):
        setattr(target, "extra" if how == "add" and type(target) is Model else "value", new)
    elif isinstance(target, io.StringIO):
        target.write("x")
    elif isinstance(target, bytearray):
        target.append(1)
    elif isinstance(target, set):
        target.clear() if how == "remove" else target.add(draw(SCALARS))
    elif isinstance(target, list):
        at = draw(st.integers(0, len(target)))
        target[at : at + (how != "add")] = [] if how == "remove" else [new]
    else:
        key = draw(st.sampled_from([*target, "new"]))
        if how == "remove":
            target.pop(key, None)
        elif how == "move":
            target[draw(KEYS) if target is not state else "moved"] = target.pop(key, None)
        else:
            target[key] = new


@pytest.mark.parametrize("rows", [BUILT_IN, ANY], ids=["built-in", "objects"])
@settings(max_examples=150, deadline=None)
@given(data=st.data(), large=st.integers(0, 12))
def test_views_and_copies_equal_a_full_conversion_after_any_change(rows, data, large):
    table = data.draw(st.lists(rows, max_size=10))
    initial = {
        "list": table,
        "by_id": dict(enumerate(copy.deepcopy(table))),
        "one": data.draw(rows),
    }
    cache = state_json_cache.ViewCache(is_large=True)
    seen = []

    def look(snapshots, world):
        view = snapshots.view()
        seen.append((view, full_view(vars(world))))
        assert [json.dumps(view) for view, _ in seen] == [text for _, text in seen]

    with mock.patch.multiple(state_json_cache, LARGE=large, _CHUNKS=16):
        for _ in range(2):
            world = chaos.World()
            vars(world).update(copy.deepcopy(initial))
            snapshots = snapshots_of(world, cache)
            look(snapshots, world)
            for _ in range(data.draw(st.integers(1, 4))):
                mutate(vars(world), data.draw, rows)
                if data.draw(st.booleans()):
                    expected, live = copy.deepcopy(vars(world)), full_view(vars(world))
                    with snapshots.visit(snapshots.take()):
                        assert full_view(vars(world)) == full_view(expected)
                        assert [*map(type, mutables(vars(world)))] == [
                            *map(type, mutables(expected))
                        ]
                        mutate(vars(world), data.draw, rows)
                        look(snapshots, world)
                    assert full_view(vars(world)) == live
                look(snapshots, world)


IDS = st.integers(1, 3)
RECORDS = st.lists(
    st.dictionaries(st.sampled_from(["id", "user_id", "log"]), IDS | IDS.map(str)) | st.lists(IDS),
    max_size=2,
)


@settings(max_examples=150, deadline=None)
@given(RECORDS, RECORDS, RECORDS, RECORDS, st.sampled_from([(), "log"]))
@example([{"id": 1}], [], [{"id": 2}], [{"id": 1}], ())
def test_same_as_twin_finds_the_same_with_unchanged_rows_left_out(old, other, ours, theirs, ignore):
    class Tables(chaos.World):
        def setup(self):
            self.db = copy.deepcopy({"old": old, "new": old[:1]})
            self.other = copy.deepcopy(other)

        @chaos.read
        def ping(self): ...

        @chaos.write
        def add(self, again: bool):
            self.db["new"] += [*copy.deepcopy(ours if again else theirs), "end"]

    def agent(env):
        try:
            env.tools.ping()
        except chaos.ToolError:
            return env.tools.add(True)
        return env.tools.add(False)

    def judged():
        scenario = chaos.Scenario(Tables, "Add.", goal=chaos.same_as_twin(ignore=ignore))
        result = chaos.run(agent, scenario, faults.ErrorReply("ping"), trials=1, seed=0)
        return result.trials[0]._trajectory.judgement.reason

    def everything(self, ours, theirs, *_):
        return self._kept(ours, ()), self._kept(theirs, ())

    with mock.patch.object(SameAsTwin, "_compared", everything):
        expected = judged()
    assert judged() == expected


def warehouse(row):
    class Warehouse(chaos.World):
        def setup(self):
            self.rows = {f"row {n}": row(value=[n, 1]) for n in range(500)}
            self.favourite = self.rows["row 7"]

        def cells(self, row):
            return row["value"] if isinstance(row, dict) else row.value

        @chaos.write
        def put(self, cell: int | bool):
            self.cells(self.rows["row 7"])[1] = cell
            return self.rows["row 7"]

        @chaos.read
        def get_favourite(self):
            return self.cells(self.favourite)

    return chaos.Scenario(Warehouse, "Put it.", goal=lambda world, _: world.get_favourite()[1] != 1)


@pytest.mark.parametrize("row", [dict, AlwaysEqual, Model])
def test_a_change_that_equality_hides_is_in_the_final_state(row):
    result = chaos.run(lambda env: env.tools.put(True), warehouse(row), trials=2)

    assert [trial.state["rows"]["row 7"]["value"][1] is True for trial in result.trials] == [
        True
    ] * 2


@pytest.mark.parametrize("row", [dict, AlwaysEqual, Model])
def test_a_read_through_an_alias_reveals_a_lost_write_and_its_reply_is_a_copy(row):
    def agent(env):
        env.tools.put(2)
        env.tools.get_favourite().clear()

    trial = chaos.run(agent, warehouse(row), faults.SilentNoop("put"), trials=1).trials[0]

    assert (trial.exposed_at, trial.state["favourite"]) == (2, {"value": [7, 1]})


@pytest.mark.parametrize("row", [dict, Model])
def test_a_write_converts_only_the_rows_near_it(row):
    world = warehouse(row).world()
    world.setup()
    snapshots = snapshots_of(world, state_json_cache.ViewCache())
    before = snapshots.view()["rows"]

    world.put(2)
    del world.rows["row 200"]
    after = snapshots.view()["rows"]

    assert 1 <= sum(after[key] is not before[key] for key in after) <= 30


@pytest.mark.parametrize("rows", [1, 500])
def test_a_copy_keeps_a_buffer_that_was_stored_since_the_last_view(rows):
    world = chaos.World()
    world.rows, world.held = [[n] for n in range(rows)], "text"
    snapshots = snapshots_of(world, state_json_cache.ViewCache())
    snapshots.view()
    snapshots.take()

    world.held = bytearray(b"text")
    with snapshots.visit(snapshots.take()):
        assert type(world.held) is bytearray


def test_a_partial_write_tries_the_tool_on_two_copies_and_a_read_reveals_it():
    runs = []

    class Notes(chaos.World):
        def setup(self):
            self.notes = []

        @chaos.write
        def add(self, notes: list[str]):
            runs.append(notes)
            self.notes += notes
            return self.notes

        @chaos.read
        def show(self):
            return self.notes

    def agent(env):
        return env.tools.add(["a", "b"]), env.tools.show()

    scenario = chaos.Scenario(Notes, "Add.", goal=lambda world, _: len(world.notes) == 2)
    (trial,) = chaos.run(agent, scenario, faults.PartialWrite("add"), twins=False).trials

    assert (trial.answer, trial.exposed_at) == ((["a", "b"], ["a"]), 2)
    assert runs == [["a", "b"], ["a"], ["a"]]
