import asyncio
import datetime
import re
import subprocess
import sys
import time
import typing
import uuid
from concurrent.futures import ThreadPoolExecutor

import hypothesis
import pytest
from hypothesis.database import InMemoryExampleDatabase

import chaos
from chaos.core.seeding import derive
from tests.fuzz.findings import fails, found


def share(people: int) -> float:
    if type(people) is not int or abs(people) > 10**9:
        raise ValueError("people must be a whole number") from None
    return 100 / people


async def lookup(names: list[str]) -> str:
    await asyncio.sleep(0)
    return names[0]


def bare(text):
    return text.upper()


@pytest.mark.parametrize(
    ("function", "smallest"), [(share, {"people": 0}), (lookup, {"names": []}), (bare, None)]
)
def test_an_exception_on_a_valid_input_is_a_crash(function, smallest):
    finding = found(function, skip="near_miss")[0]

    assert (finding.tool, finding.check) == (function.__name__, "crash")
    assert smallest in (None, finding.arguments)
    assert fails(finding.line)


def test_near_misses_reach_a_function_unvalidated():
    def delete(force: bool) -> str:
        return "deleted" if force else "kept"

    (finding,) = chaos.fuzz(delete, examples=30, seed=1).findings

    assert (finding.check, finding.arguments) == ("near_miss", {"force": "false"})
    assert "gave 'deleted', but delete(force=False) gave 'kept'" in finding.message
    assert fails(finding.line, delete=delete)


def test_a_near_miss_that_trips_a_function_up_is_no_clear_refusal():
    def after(count: int) -> int:
        return count + 1

    assert [(each.check, "TypeError" in each.message) for each in found(after)] == [
        ("near_miss", True)
    ]


def test_a_large_integer_that_goes_through_a_float_is_found():
    def get(order: int) -> int:
        return int(float(order))

    def previous(order: int) -> int:
        return order - 1

    large = {"order": 2**53 + 1}

    assert any(each.message.startswith("took ") for each in found(get))
    assert not found(previous, calls=[("previous", large)])


class Line(typing.TypedDict, total=False):
    cents: int


def test_a_typed_dict_from_typing_is_a_schema_and_a_reply_type():
    def copy(lines: list[Line]) -> list[Line] | None:
        return [{name: str(value) for name, value in line.items()} for line in lines]

    (finding,) = found(copy, skip="near_miss")

    assert (finding.check, finding.arguments["lines"][0]["cents"]) == ("wrong_reply", 0)


def refuses(count: int) -> int:
    if type(count) is not int:
        raise TypeError("count must be an integer")
    return count


def insists(count: int) -> int:
    assert type(count) is int, "count must be an integer"
    return count


def coerces(count: int) -> dict:
    return {"count": int(count), "request": str(uuid.uuid4())}


def weekday(day: datetime.date) -> int:
    return day.weekday()


def echo(text: str) -> str:
    return str(text)


@pytest.mark.parametrize("function", [refuses, insists, coerces, weekday, echo])
def test_a_sound_function_is_clean(function):
    assert not found(function, examples=15)


def test_an_echo_of_an_error_is_not_one():
    assert not found(echo, calls=[("echo", {"text": "Error: disk full"})])


@pytest.mark.parametrize(
    ("reply", "checks"),
    [
        ('{"error": "no city"}', ["hidden_error"]),
        ([{"error": "no city"}], ["hidden_error"]),
        ({"result": {"error": "no city"}}, ["hidden_error"]),
        ({"status": "failed", "message": "no such city"}, ["hidden_error"]),
        ({"status": "failed", "message": "3 tests failed"}, []),
        ([{"id": 7, "error": "disk full"}], []),
        ({"job_id": 7, "status": "failed", "reason": "disk full"}, []),
        ("{not JSON", []),
    ],
)
def test_an_error_is_seen_through_its_wrapping_but_a_failed_record_is_none(reply, checks):
    assert [
        each.check for each in found(lambda city: reply, calls=[("function", {"city": "a"})])
    ] == checks


def long_text(value: str):
    assert len(value) <= 255


def long_list(value: list[bool]):
    assert len(value) <= 10


def any_field(value: dict):
    assert not value


def next_year(value: datetime.date):
    value.replace(year=2001)


@pytest.mark.parametrize(
    ("function", "length"), [(long_text, 256), (long_list, 11), (any_field, 1), (next_year, 10)]
)
def test_long_values_free_fields_and_leap_days_are_tried(function, length):
    (finding,) = found(function, examples=100, skip="near_miss")

    assert len(finding.arguments["value"]) == length


def test_a_number_that_is_a_size_is_not_pushed_further_than_needed():
    def pad(width: int) -> str:
        assert width < 10**7
        return " " * max(width, 0)

    (finding,) = found(pad, max_reply=500, skip="near_miss")

    assert (finding.check, finding.arguments) == ("huge_reply", {"width": 501})


def spins():
    while True:
        try:
            sum(range(100))
        except Exception:
            continue


async def waits():
    await asyncio.Event().wait()


async def blocks():
    time.sleep(600)


@pytest.mark.parametrize(
    "function", [spins, waits, blocks, lambda: re.match("(a+)+$", "a" * 60 + "b")]
)
def test_a_hang_is_cut_off(function):
    with pytest.warns(UserWarning, match="not fuzzed further"):
        assert [each.check for each in found(function, seconds=0.1)] == ["hang"]


def test_a_tool_that_hangs_is_left_alone_even_with_that_check_off():
    def stuck(count: int) -> None:
        spins()

    with pytest.raises(chaos.Inconclusive, match=r"(?s)from 1 call.*not fuzzed further"):
        chaos.fuzz(stuck, skip="hang", seconds=0.05)


@pytest.mark.filterwarnings("ignore:Not fuzzed")
def test_it_works_off_the_main_thread_and_inside_a_running_loop():
    async def inside():
        return found(lookup, skip="near_miss")

    with ThreadPoolExecutor() as pool:
        assert pool.submit(found, spins, seconds=0.1).result()[0].check == "hang"
    assert asyncio.run(inside())[0].arguments == {"names": []}


def test_a_report_has_no_truth_value():
    report = chaos.fuzz(echo, examples=1)

    with pytest.raises(TypeError, match=r"assert not report\.findings"):
        bool(report)


def test_a_seed_repeats_the_calls():
    def calls(seed):
        seen = []

        def note(text: str) -> None:
            seen.append(text)

        found(note, seed=seed, examples=10)
        return seen

    assert calls(1) == calls(1) != calls(2)


def test_a_failure_is_remembered_for_its_own_tool():
    seen = []

    def rare(count: int) -> None:
        seen.append(count)
        assert count < 1000

    def other(count: int) -> None:
        seen.append(count)

    before = hypothesis.settings.get_current_profile_name()
    hypothesis.settings.register_profile("remembers", database=InMemoryExampleDatabase())
    hypothesis.settings.load_profile("remembers")
    try:
        chaos.fuzz(rare, skip="near_miss")
        seen.clear()
        chaos.fuzz(other, examples=1, skip="near_miss")
        assert 1000 not in seen
        again = chaos.fuzz(rare, examples=1, skip="near_miss")
    finally:
        hypothesis.settings.load_profile(before)

    assert again.findings[0].arguments == {"count": 1000}


def test_hypothesis_is_needed_only_to_fuzz():
    script = "import sys, chaos.cli.main; assert 'hypothesis' not in sys.modules; sys.modules['hypothesis'] = None; chaos.fuzz(len)"
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)

    assert "pip install 'pytest-chaos[fuzz]'" in ran.stderr


def test_under_pytest_each_tool_is_an_item_and_a_failure_reads_well(pytester):
    pytester.makepyfile(
        """
        import chaos
        from tests.fuzz.buggy_worlds import HidesErrors

        test_shop = chaos.fuzz_tests(HidesErrors, examples=3)

        def first(names: list[str]):
            return names[0]

        def test_first():
            assert not chaos.fuzz(first, examples=3).findings
        """
    )
    ran = pytester.runpytest_inprocess("-v", "--chaos-seed=4", "-p", "no:cacheprovider")

    (module,) = pytester.path.glob("test_*.py")
    seed = derive(4, f"{module.name}::test_first")

    ran.stdout.fnmatch_lines(
        [
            "*test_shop?list_customers? PASSED*",
            "*test_shop?get_order? FAILED*",
            "*test_shop?(sequences)? *",
            "hidden_error in get_order",
            "E*<crash: first(names=??) raised IndexError*",
            f"  Again: assert not chaos.fuzz(*:first', seed={seed}, calls=*",
        ]
    )


def test_the_line_replays_generated_values_of_arguments_named_like_secrets():
    def sign_in(api_key: str) -> None:
        assert len(api_key) < 12 or "redacted" in api_key

    (finding,) = found(sign_in, examples=100, skip="near_miss")

    assert "redacted" not in finding.line
    assert fails(finding.line, target=sign_in)
