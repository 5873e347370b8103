from fractions import Fraction

import pytest

from benchmarks.__main__ import find
from benchmarks.comparison import Comparison, medians, table


@pytest.mark.slow
def test_the_sandbox_benchmark_runs_at_a_tiny_size(docker):
    rows = table(find()["sandboxes"](small=3, large=3, rounds=1)).splitlines()[2:]

    assert [row.split(" | ")[0] for row in rows] == [
        "| A command, with its checkpoint",
        "| A fresh trial from a warm pool, 3 files",
        "| A checkpoint of one change, 3 files",
    ]


@pytest.mark.slow
def test_the_repo_growth_benchmark_runs_at_a_tiny_size(quick):
    time, memory = find()["repo_growth"](usual=1, rounds=1, sandbox=quick)

    assert time.ours > 0 < time.baseline
    assert (memory.what, memory.against) == ("Memory for ten times the repo files", "1 files")


@pytest.mark.slow
def test_the_long_run_benchmark_runs_at_a_tiny_size():
    assert [10 < each.ours < 500 for each in find()["long_run"](trials=2)] == [True, True]


def test_the_large_world_benchmark_runs_at_a_tiny_size():
    rows = list(find()["large_world"](orders=20, trials=1, rounds=1))

    assert {row.target for row in rows} == {4, 8}
    assert all(row.ours > 0 for row in rows)


def test_the_mock_benchmark_runs_at_a_tiny_size():
    assert [row.ours > 0 for row in find()["mock_trial"](trials=2, rounds=1)] == [True, True]


def test_sides_take_turns_and_the_first_round_does_not_count():
    seconds = iter([900, 900, 1, 10, 2, 20, 9, 90]).__next__

    assert medians(seconds, seconds, rounds=3) == [2, 20]


def test_a_target_is_met_up_to_its_ratio_and_never_against_no_baseline():
    rows = [Comparison("a", 1, "b", baseline, Fraction(1, 4)) for baseline in (4, 3.9, -1)]

    assert [row.split()[-2] for row in table(rows).splitlines()[2:]] == ["met", "missed", "missed"]


@pytest.mark.slow
def test_the_model_proxy_benchmark_runs_at_a_tiny_size():
    rows = list(find()["model_proxy"](chunks=2, calls=1, rounds=1))

    assert [row.ours > 0 for row in rows if row.against == "directly"] == [True] * 8


def test_the_audit_benchmark_runs_at_a_tiny_size():
    assert [row.ours > 0 for row in find()["audit_growth"](usual=2, rounds=1)] == [True, True]
