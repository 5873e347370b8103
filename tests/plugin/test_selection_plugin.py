"""What a baseline takes for left out on purpose, through real pytest runs of scripted agents."""

import shlex
import sys
from pathlib import Path

import pytest

from chaos.cli.main import main
from chaos.report.report_json import read_report

HEADER = """
import os, pytest, chaos, faults
from tests.helpdesk import *
CHANGE = os.environ.get("CHANGE")
NOOP = faults.SilentNoop("open_ticket")
"""
SHARED = """
@pytest.fixture(scope="module")
def result():
    return chaos.run(diligent, desk(), *[NOOP] * (CHANGE == __name__))
def test_one(result): pass
def test_two(result): pass
"""
FILES = {
    "suite/test_alpha.py": SHARED,
    "suite/test_beta.py": SHARED,
    "suite/slow/test_gamma.py": """
if CHANGE == "skipped":
    pytest.skip("no key", allow_module_level=True)
@pytest.fixture(scope="session", params=["left", "right"])
def wide():
    assert CHANGE != "broken"
    return chaos.run(diligent, desk())
def test_wide(wide): pass
""",
    "suite/slow/test_delta.py": """
def check():
    chaos.run(diligent, desk())
class TestOdd:
    @pytest.mark.skipif(CHANGE == "marked", reason="flaky")
    @pytest.mark.parametrize("name", ["a::b c[0]@'"])
    def test_odd(self, name): check()
@pytest.mark.chaos(seed=7)
def test_seeded(): check()
""",
}
BASELINE = "--chaos-baseline=chaos-baseline.json"


@pytest.fixture
def run(project, tmp_path):
    tests = project("")
    (tmp_path / "pytest.ini").write_text("[pytest]\n")
    for name, source in FILES.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(HEADER + source)

    def run(*args):
        try:
            return tests.here("--assert=plain", *args)
        finally:
            for name in FILES:
                sys.modules.pop(Path(name).stem, None)

    assert run("--chaos-accept", "--chaos-seed=1").ret == 0
    return run


def test_what_is_left_out_on_purpose_passes(run):
    choices = [
        ["-k", "alpha"],
        ["-k", "left"],
        ["suite/test_beta.py::test_two"],
        ["suite/slow/test_gamma.py::test_wide[right]"],
        ["--ignore=suite/slow"],
    ]

    assert [run(BASELINE, *choice).ret for choice in choices] == [0] * len(choices)


def test_leaving_out_other_tests_excuses_nothing(run, monkeypatch):
    cases = [
        ("test_alpha", ["-k", "not two"], "1 missing"),
        ("skipped", ["suite"], "2 missing"),
        ("marked", ["--ignore=suite/slow", "suite/slow"], "1 missing"),
    ]
    for change, choice, said in cases:
        monkeypatch.setenv("CHANGE", change)

        result = run(BASELINE, *choice)

        assert (change, result.ret, said in str(result.stdout)) == (change, 1, True)


def test_last_failed_excuses_nothing_when_it_runs_every_test(run, monkeypatch):
    def with_cache(*args):
        monkeypatch.setattr("tests.plugin.conftest.ALONE", ("-p", "pytest_chaos"))
        return run(BASELINE, *args).ret

    monkeypatch.setenv("CHANGE", "skipped")
    assert [with_cache(), with_cache("--lf")] == [1, 1]
    monkeypatch.setenv("CHANGE", "broken")
    assert with_cache() == 1
    monkeypatch.delenv("CHANGE")
    assert with_cache("--lf") == 0


def test_the_commands_know_what_was_left_out_from_any_folder(run, monkeypatch, tmp_path):
    run(BASELINE, "suite/test_alpha.py", "--chaos-report=new")
    old, new = (str(tmp_path / name) for name in ("chaos-baseline.json", "new"))

    for folder in (tmp_path / "suite", tmp_path.parent):
        monkeypatch.chdir(folder)
        assert [main(["compare", old, new]), main(["accept", new, old])] == [0, 0]
        assert len(read_report(old).runs) == 6


def test_accepting_keeps_the_seed_and_the_run_of_a_broken_fixture(run, monkeypatch):
    monkeypatch.setenv("CHANGE", "broken")

    run("--chaos-accept").stdout.fnmatch_lines(["This report cannot be the baseline*"])
    run("--chaos-accept", "-x").stdout.fnmatch_lines(["The baseline is unchanged*"])
    baseline = read_report("chaos-baseline.json")
    assert (baseline.seed, len(baseline.runs)) == (1, 6)


def test_the_command_that_accepts_has_the_options_of_the_run(run, monkeypatch):
    monkeypatch.setenv("CHANGE", "test_alpha")
    said = str(run(BASELINE, "-k", "alpha and one", "--chaos-trials=2").stdout)

    run(*shlex.split(said.rpartition("make it the baseline: pytest ")[2].splitlines()[0]))

    trials = [len(each.trials) for each in read_report("chaos-baseline.json").runs]
    assert sorted(trials) == [1, 1, 1, 1, 1, 2]


def test_an_earlier_report_does_not_pass_for_a_run_with_no_trial(run, monkeypatch):
    gamma = "suite/slow/test_gamma.py"
    ways = [(BASELINE, "--chaos-report=new"), ("--chaos-shard=1/1", "--chaos-report=shard")]
    merge = ["merge", "shard", "--report=all", "--baseline=chaos-baseline.json"]
    for change, code in (("", 0), ("skipped", 1)):
        monkeypatch.setenv("CHANGE", change)
        for options in ways:
            run(gamma, "--chaos-seed=1", *options)

        assert [main(["compare", "chaos-baseline.json", "new"]), main(merge)] == [code, code]
        assert ("Passed" in Path("all/summary.md").read_text()) == (not code)


def test_a_merge_that_lacked_a_shard_can_be_given_it_later(run):
    for n in (1, 2):
        run(f"--chaos-shard={n}/2", f"--chaos-report={n}", "--chaos-seed=1")

    assert main(["merge", "1", "1", "--report=half"]) == 1
    assert main(["merge", "half", "--report=still-half"]) == 1
    assert main(["merge", "half", "2", "--report=all", "--baseline=chaos-baseline.json"]) == 0


def test_a_merge_misses_a_test_that_runs_its_trials_in_a_helper(run):
    run("-k", "not odd", "--chaos-report=most")

    assert main(["merge", "most", "--report=all"]) == 1
