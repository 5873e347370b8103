"""Comparing and accepting the reports of scripted agents."""

from dataclasses import replace
from pathlib import Path

import pytest

from chaos.cli.main import main
from chaos.report.baseline import Candidate, accept, against, read_baseline
from chaos.report.comparison_text import comparison_lines
from chaos.report.join import join
from chaos.report.markdown import summary
from chaos.report.report_records import GateStatus
from chaos.report.selection import SuiteSelection
from tests.helpdesk import diligent, trusting
from tests.report.builders import report_of, to_text, written


def compared(old, new, **selected):
    return against(old, Candidate(new, SuiteSelection(**selected)))


@pytest.fixture(scope="module")
def both():
    return join([report_of(diligent, 2, "d/m.py::a"), report_of(diligent, 2, "d/n.py::b[x]")])


@pytest.fixture
def first(both, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("d").mkdir()
    Path("d/m.py").touch()
    Path("d/n.py").touch()
    return replace(both, runs=both.runs[:1])


def test_an_incomplete_report_on_either_side_fails(both):
    cut = replace(both, finished=False)

    assert not compared(both, both).failed
    assert [each.name for each in compared(both, cut).failures] == ["the new report"]
    assert [each.name for each in compared(cut, both).failures] == ["the baseline"]


@pytest.mark.parametrize(
    ("selected", "verdict"),
    [
        ({}, "missing"),
        ({"deselected": ("d/n.py::b[x]",)}, "left out"),
        ({"deselected": ("d/n.py::b[y]",)}, "missing"),
        ({"paths": ("d/m.py",)}, "left out"),
        ({"paths": ("d/m.py", "d/n.py::bb")}, "left out"),
        ({"paths": ("d/m.py", "d/n.py::b")}, "missing"),
        ({"paths": ("d",)}, "missing"),
        ({"ignored": ("d/n.py",)}, "left out"),
        ({"ignored": ("*/n*",)}, "left out"),
        ({"ignored": ("d/n",)}, "missing"),
    ],
    ids=str,
)
def test_an_absent_scenario_fails_unless_it_was_left_out_on_purpose(both, first, selected, verdict):
    found = compared(both, first, **selected)

    assert (len(found.names(verdict)), found.failed) == (1, verdict == "missing")


def test_a_file_that_has_moved_was_not_left_out_on_purpose(both, first):
    Path("d/n.py").unlink()

    assert compared(both, first, paths=("d/m.py",)).failed


def test_a_report_that_was_cut_short_does_not_blame_its_tests(both, first):
    notes = [each.note for each in compared(both, replace(first, finished=False)).failures]

    assert notes == ["it is incomplete", "the report does not have it"]


def test_a_gate_is_not_told_to_run_more_trials():
    old, new = report_of(diligent, 8), report_of(trusting, 3)
    gate = replace(new, runs=(replace(new.runs[0], gate=GateStatus.FAILED),))

    assert "run at least 5" in compared(old, new).failures[0].note
    assert compared(old, gate).failures[0].note.startswith("its gate stopped")


@pytest.mark.parametrize(
    ("failed", "blamed"),
    [("d/n.py::b[x]", True), ("d/n.py", True), ("d", True), ("d/m.py::a", False), ("d/n", False)],
)
def test_a_scenario_that_is_missing_as_its_test_failed_says_so(both, first, failed, blamed):
    (change,) = compared(both, replace(first, failed=(failed,))).failures

    assert ("its test failed" in change.note) == blamed


def test_comparing_nothing_fails(both, first):
    nothing, selected = replace(both, runs=()), SuiteSelection(deselected=("d/m.py::a",))

    assert compared(nothing, both).failed
    assert against(first, Candidate(nothing, selected)).failed
    assert not against(first, Candidate(nothing, selected), optional=True).failed


def test_trials_that_fail_before_any_fault_fires_are_a_regression():
    def lazy(env):
        return "STATUS: done" if env.seed in skipped else diligent(env)

    skipped = set()
    old = report_of(lazy, 16)
    skipped.update(row.seed for row in old.runs[0].trials[:7])
    new = report_of(lazy, 16)

    assert not new.runs[0].doubt
    assert str(compared(old, new).failures[0].changed[0]).startswith(
        "pass_rate was 16 of 16, and is 9 of 16"
    )
    assert "9 of 16 trials ok, 7 trials failed with no fault fired" in summary(new)
    assert "every trial ok" not in summary(replace(new, runs=(replace(new.runs[0], twins=()),)))


def test_a_drop_against_a_baseline_scored_by_older_rules_fails_but_is_called_no_regression():
    good, bad = report_of(diligent, 8), report_of(trusting, 8)
    old = replace(good, runs=(replace(good.runs[0], rules=1),))

    comparison = compared(old, bad)

    heading, caveat, *_ = comparison_lines(comparison)
    assert (comparison.failed, heading) == (True, "Failed against the baseline: 1 rescored.")
    assert "older rules: verdict rules 1, and this run by verdict rules" in caveat
    assert "regress" not in summary(bad, comparison)
    assert comparison_lines(compared(old, good))[0] == "Passed against the baseline: 1 unchanged."


def test_two_agents_in_one_report_are_each_compared_with_themselves():
    good, bad = report_of(diligent, 8), report_of(trusting, 8)
    fallen = replace(bad, runs=(replace(bad.runs[0], agent="diligent"),))

    (name,) = compared(join([good, bad]), join([fallen, bad])).names("regressed")

    assert name.startswith("test by diligent under SilentNoop")


def test_accepting_keeps_what_was_left_out_and_drops_what_is_gone(both, first):
    path = Path("new/baseline.json")
    worse = report_of(trusting, 2, "d/m.py::a")

    accept(Candidate(both), path)
    accept(Candidate(worse, SuiteSelection(paths=("d/m.py",))), path)
    kept = [run.summary.passed for run in read_baseline(path).runs]
    said = accept(Candidate(worse), path)

    assert (kept, len(read_baseline(path).runs)) == ([0, 2], 1)
    assert "It drops the 1" in said


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"finished": False}, "cut short"),
        ({"failed": ("d/n.py",)}, r"b\[x\] failed before its run"),
        ({"runs": ()}, "It has no run"),
    ],
)
def test_a_report_that_would_lose_results_is_not_accepted(both, first, change, said):
    (path := Path("baseline.json")).write_text(to_text(both))

    with pytest.raises(ValueError, match=said):
        accept(Candidate(replace(first, **change)), path)

    assert path.read_text() == to_text(both)


def test_the_command_that_compare_prints_accepts_the_change(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    written(Path("old"), diligent, 5)
    written(Path("new"), trusting, 5)
    Path("notes.txt").write_text("mine")

    assert main(["compare", "old", "new"]) == 1
    command = capsys.readouterr().out.rpartition("pytest-chaos ")[2].split()

    assert [main(command), main(["compare", "old", "new"])] == [0, 0]
    assert [main(["accept", "new", to]) for to in ("notes.txt", "new")] == [2, 2]
    assert Path("notes.txt").read_text() == "mine"
