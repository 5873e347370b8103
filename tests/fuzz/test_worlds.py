import functools
import sqlite3

import pytest

import chaos
from tests.fuzz import buggy_worlds
from tests.fuzz.buggy_worlds import Shop, never_overpaid
from tests.fuzz.findings import fails, found

pytestmark = pytest.mark.filterwarnings("ignore:Not fuzzed")


@functools.cache
def findings_in(world, tool):
    return found(world, tools=[tool], skip="near_miss", examples=12)


@pytest.mark.parametrize(
    ("world", "tool", "check", "before"),
    [
        (buggy_worlds.Crashes, "get_order", "crash", ["place"]),
        (buggy_worlds.WrongType, "get_order", "wrong_reply", []),
        (buggy_worlds.ReadWrites, "get_order", "read_changes_state", ["place"]),
        (buggy_worlds.RefusesTooLate, "place", "refusal_changes_state", []),
        (buggy_worlds.LosesLargeOrders, "place", "write_changes_nothing", []),
        (buggy_worlds.IgnoresKeys, "place", "idempotency", []),
        (buggy_worlds.HidesErrors, "get_order", "hidden_error", []),
        (buggy_worlds.SaysTooMuch, "get_order", "huge_reply", ["place"]),
    ],
)
def test_each_check_catches_its_bug_with_a_line_that_fails_until_it_is_fixed(
    world, tool, check, before
):
    (finding,) = findings_in(world, tool)

    assert (finding.tool, finding.check) == (tool, check)
    assert [name for name, _ in finding.before] == before
    assert fails(finding.line)
    assert not fails(finding.line.replace(world.__name__, "Shop"))
    assert not fails(finding.line.replace("'near_miss'", repr(check)))


def test_the_input_is_the_smallest_and_has_a_real_id():
    (finding,) = findings_in(buggy_worlds.RefusesTooLate, "place")

    assert finding.arguments == {"customer": finding.arguments["customer"], "cents": 101}
    assert len(finding.arguments["customer"]) == 36


def test_a_write_that_never_does_anything_is_found_from_all_its_calls():
    (finding,) = found(buggy_worlds.NeverRefunds, tools=["refund"], skip="near_miss")

    assert (finding.tool, finding.check) == ("refund", "write_changes_nothing")
    assert fails(finding.line)


def test_a_sequence_that_breaks_an_invariant_is_shrunk():
    rules = {"never overpaid": never_overpaid}
    (finding,) = chaos.fuzz(
        buggy_worlds.RefundsTwice, invariants=rules, examples=15, seed=1, skip="near_miss"
    ).findings

    assert (finding.check, finding.arguments) == ("invariant", {"order_id": "ord_1"})
    assert [name for name, _ in finding.before] == ["place", "refund"]
    assert fails(finding.line, rules=rules)


def test_the_state_machine_reaches_what_three_calls_cannot():
    class Counter(chaos.World):
        def setup(self):
            self.count = 0

        @chaos.write
        def bump(self) -> None:
            self.count += 1

    (finding,) = found(Counter, invariants=[lambda world: world.count < 7])

    assert len(finding.before) == 6


def test_the_line_follows_ids_that_differ_from_run_to_run():
    (finding,) = findings_in(buggy_worlds.CrashesWithRandomIds, "get_order")

    assert "calls=" in finding.line
    assert fails(finding.line)


def test_a_write_that_is_already_satisfied_is_no_finding():
    class Store(chaos.World):
        def setup(self):
            self.on, self.total, self.tags = True, 2.0**60, {"old"}

        @chaos.write
        def enable(self) -> None:
            self.on = True

        @chaos.write
        def add(self, amount: float) -> None:
            self.total += amount

        @chaos.write
        def strip(self, tag: str) -> None:
            self.tags.discard(tag)

    assert not found(Store, examples=12, skip="near_miss")


class Bank(chaos.World):
    def setup(self):
        self.cents, self.keys = {"ann": 100, "bob": 50}, []

    @chaos.write
    def move(self, source: str, target: str, cents: int, idempotency_key: str = "") -> None:
        if not ({source, target} <= self.cents.keys() and 0 < cents <= self.cents[source]):
            raise chaos.ToolError("No such account, or no such amount.")
        if not (idempotency_key and self.knows(idempotency_key)):
            self.keys += filter(None, [idempotency_key])
            self.cents[source] -= cents
            self.cents[target] += cents

    def knows(self, key):
        return key in self.keys


def move(cents, key, target="bob"):
    return "move", {"source": "ann", "target": target, "cents": cents, "idempotency_key": key}


def test_a_used_key_or_a_move_to_the_same_place_may_change_nothing():
    assert not found(Bank, calls=[move(1, "a"), move(7, "a"), move(7, "", target="ann")])


def test_a_key_must_still_be_known_after_another_call():
    class Forgetful(Bank):
        def knows(self, key):
            return key in self.keys[-1:]

    calls = [move(1, "a"), move(1, "b")]

    assert [each.check for each in found(Forgetful, calls=calls)] == ["idempotency"]
    assert not found(Bank, calls=calls)


def test_a_sound_world_is_clean():
    report = chaos.fuzz(Shop, invariants=never_overpaid, examples=8, seed=1)

    assert (report.findings, report.gaps) == ([], [])


@pytest.mark.parametrize("name", chaos.mocks.__all__)
def test_no_check_fires_on_a_mock(name):
    report = chaos.fuzz(getattr(chaos.mocks, name), examples=2, seed=1)

    assert not report.findings
    assert set(report.tools) == set(getattr(chaos.mocks, name)._chaos_tools)


def test_your_own_state_is_seen_through_its_hooks_and_put_back():
    db = sqlite3.connect(":memory:")
    db.execute("create table seen (flag)")

    def peek(flag: bool) -> None:
        db.execute("insert into seen values (?)", [flag])

    def rows():
        return db.execute("select * from seen").fetchall()

    world = chaos.function_world(
        reads=[peek], snapshot=rows, restore=lambda _: db.execute("delete from seen")
    )
    (finding,) = chaos.fuzz(world, examples=5).findings

    assert (finding.check, rows()) == ("read_changes_state", [])
    assert fails(finding.line, world=world)
    with pytest.warns(UserWarning, match="no way to see state"):
        assert not found(chaos.function_world(reads=[peek]))
    db.close()


def test_a_write_whose_effect_cannot_be_seen_is_a_gap_and_no_finding():
    sent = []

    class Mailer(chaos.World):
        @chaos.write
        def send(self, text: str) -> None:
            sent.append(text)

    with pytest.warns(UserWarning, match="send: no effect of it can be seen"):
        assert not found(Mailer, examples=12)


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        (Shop, {"skip": ["crashes"]}, "Did you mean 'crash'"),
        (Shop, {"tools": ["plaec"]}, "Did you mean 'place'"),
        (Shop, {"examples": 0}, "at least 1"),
        (Shop, {"invariants": [lambda: True]}, r"function of \(world\)"),
        (Shop, {"invariants": [lambda world: world.orders]}, "does not hold before any call"),
        (Shop, {"calls": ["place"]}, r"\(tool, arguments\)"),
        (Shop(), {}, "Give the class Shop"),
        (Shop.place, {}, r"tools=\['place'\]"),
        (chaos.World, {}, "declares no tools"),
        (7, {}, "must be a function, a World class"),
    ],
)
def test_bad_input_names_its_fix(target, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        chaos.fuzz(target, **options)


def test_the_item_for_sequences_tries_a_small_number_before_a_huge_one():
    asked = []

    class Tape(chaos.World):
        def setup(self):
            self.position = 0

        @chaos.write
        def advance(self, size: int) -> str:
            asked.append(size)
            self.position += 1
            return "x" * min(size, 1000)

    item = chaos.fuzz_tests(Tape, examples=20, seed=1, max_reply=100, skip=["huge_reply"])
    item("(sequences)")

    assert 90 < max(asked) <= 200
