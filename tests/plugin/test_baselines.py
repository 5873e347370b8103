"""Baselines and shards through real pytest runs. Every agent here is scripted."""

from pathlib import Path
from xml.etree import ElementTree

import pytest

from chaos.cli.main import main
from chaos.report.report_json import read_report
from tests.plugin.conftest import XDIST

VERSIONS = """
import os
CHANGE = os.environ.get("CHANGE")
def noisy(env):
    return (diligent if env.seed % 2 else trusting)(env)
def test_steady():
    chaos.run(noisy, desk(), NOOP, trials=5)
    chaos.run(noisy, desk())
def test_drops():
    chaos.run(trusting if CHANGE == "worse" else diligent, desk(), NOOP, trials=5)
@pytest.mark.parametrize("name", ["<added>" if CHANGE == "renamed" else "first"])
def test_named(name):
    chaos.run(diligent, desk(), NOOP)
@pytest.fixture(scope="session")
def shared():
    return chaos.run(diligent, desk(), NOOP)
@pytest.mark.skipif(CHANGE == "skipped", reason="flaky")
def test_shared(shared):
    assert shared
def test_plain():
    assert CHANGE != "broken"
"""
BASELINE = "--chaos-baseline=chaos-baseline.json"


@pytest.fixture
def tests(project):
    tests = project(VERSIONS)
    assert tests.here("--chaos-accept", "--chaos-seed=1").ret == 0
    return tests


def junit_cases():
    return {case.get("name"): case for case in ElementTree.parse("junit.xml").iter("testcase")}


def properties(case):
    return {each.get("name"): each.get("value") for each in case.iter("property")}


@pytest.mark.parametrize("workers", [(), XDIST])
def test_a_regression_fails_the_run_and_shows_in_junit_and_the_summary(tests, monkeypatch, workers):
    monkeypatch.setenv("CHANGE", "worse")
    options = (BASELINE, "--chaos-report=new", "--junitxml=junit.xml", "-k", "not named")

    result = (tests.apart if workers else tests.here)(*options, *workers)

    assert result.ret == pytest.ExitCode.TESTS_FAILED
    result.stdout.fnmatch_lines(
        ["Failed against the baseline: 1 regressed, 3 unchanged, 1 left out."]
    )
    cases = junit_cases()
    failed = [name for name, case in cases.items() if case.find("failure") is not None]
    assert [name.partition(" under")[0] for name in failed] == [
        "baseline",
        "baseline[test_it.py::test_drops",
    ]
    assert properties(cases[failed[1]])["chaos.detection_latency.now"] == "never"
    assert properties(cases["test_drops"])["chaos.recovery_rate"] == "0.0"
    assert properties(cases["test_steady"])["chaos.2.trials"] == "1"
    assert properties(cases["test_shared"])["chaos.shared.pass_rate"] == "1.0"
    top = Path("new/summary.md").read_text().partition("###")[0]
    assert "| pass_rate | `10 of 12` | `5 of 12` | **worse in 1 scenario** |" in top
    assert "`pytest test_it.py::test_drops --chaos-seed=1 --chaos-trial=0`" in top
    assert "`pytest-chaos accept new chaos-baseline.json`" in top
    assert main(["compare", "chaos-baseline.json", "new"]) == 1


@pytest.mark.parametrize("change", ["renamed", "skipped", "worse"])
def test_a_change_fails_until_it_is_accepted_with_the_command_shown(tests, monkeypatch, change):
    monkeypatch.setenv("CHANGE", change)

    before = tests.here(BASELINE, "test_it.py")
    command = str(before.stdout).rpartition("make it the baseline: pytest ")[2].splitlines()[0]

    assert [before.ret, tests.here(*command.split()).ret, tests.here(BASELINE).ret] == [1, 0, 0]


@pytest.mark.parametrize(
    "choice",
    [["-k", "drops"], ["test_it.py::test_named"], ["--deselect=test_it.py::test_shared"]],
    ids=" ".join,
)
def test_tests_that_are_left_out_on_purpose_fail_nothing(tests, choice):
    result = tests.here(BASELINE, "--chaos-report=new", *choice)

    assert (result.ret, main(["compare", "chaos-baseline.json", "new"])) == (0, 0)
    result.stdout.fnmatch_lines(["Passed against the baseline: * unchanged, * left out."])


def test_a_baseline_and_tolerances_in_the_configuration(tests, monkeypatch):
    off = "\n  ".join(f"{name}=off" for name in ("recovery_rate", "pass_rate", "detection_latency"))
    Path("pytest.ini").write_text(
        f"[pytest]\nchaos_baseline = chaos-baseline.json\nchaos_tolerance = escalation_quality=1\n  {off}"
    )
    monkeypatch.setenv("CHANGE", "worse")

    tests.here().stdout.fnmatch_lines(["Passed against the baseline: *"])
    assert tests.here("--chaos-tolerance=pass_rate=10%").ret == 1
    assert tests.here("-k", "plain").ret == 0
    assert tests.here("-k", "plain", BASELINE).ret == 1
    assert tests.here("-k", "nothing").ret == pytest.ExitCode.NO_TESTS_COLLECTED


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["--chaos-tolerance=cots=1", BASELINE], "Did you mean 'cost'?"),
        (["--chaos-baseline=absent.json"], "To make a baseline, run pytest --chaos-accept."),
        (["--chaos-shard=0/2"], "such as 2/4"),
        (["--chaos-shard=1/2", "--chaos-accept"], "needs a whole run"),
        (["--chaos-baseline=test_it.py", "--chaos-accept"], "This is not JSON"),
    ],
)
def test_a_bad_option_is_refused_before_any_test(project, options, said):
    result = project(VERSIONS).here(*options)

    assert (result.ret, said in str(result.stderr)) == (pytest.ExitCode.USAGE_ERROR, True)


@pytest.mark.slow
@pytest.mark.parametrize("report", ["", "new"])
def test_a_run_that_leaves_early_with_status_0_does_not_pass_the_baseline(project, report):
    tests = project(
        "def test_it(): chaos.run(diligent, desk())\n"
        "def test_leaves(): pytest.exit('enough', returncode=0)"
    )
    tests.here("--chaos-report=old", "-k", "not leaves")

    result = tests.here("--chaos-baseline=old", f"--chaos-report={report}")

    assert result.ret == pytest.ExitCode.INTERRUPTED
    result.stdout.fnmatch_lines(["Not compared with the baseline, as the run was cut short."])


def run_shards(tests, of, *options):
    names = [f"shard-{n}" for n in range(1, of + 1)]
    codes = [
        tests.here(
            f"--chaos-shard={n}/{of}", f"--chaos-report={name}", "--chaos-seed=1", *options
        ).ret
        for n, name in enumerate(names, 1)
    ]
    return names, codes


def test_numbered_shards_make_the_whole_report_even_if_one_has_no_test(tests):
    tests.here("--chaos-report=whole", "--chaos-seed=1")
    names, codes = run_shards(tests, 6, BASELINE)

    assert (codes, main(["merge", *names, "--report=all"])) == ([0] * 6, 0)
    for name in ("report.json", "summary.md"):
        assert Path("all", name).read_text() == Path("whole", name).read_text()


def test_a_missing_shard_fails_the_merge_and_the_comparison(tests, capfd):
    (first, second), _ = run_shards(tests, 2)

    assert main(["merge", first, "--report=half"]) == 1
    assert "shard 2 of 2" in capfd.readouterr().out
    assert main(["compare", "chaos-baseline.json", "half"]) == 1
    assert [main(["accept", each]) for each in ("half", first)] == [2, 2]
    assert (
        main(["merge", first, "--report=half", "--partial", "--baseline=chaos-baseline.json"]) == 0
    )
    assert main(["merge", "half", second, "--report=all", "--baseline=chaos-baseline.json"]) == 0
    assert len(read_report("all").runs) == 5


def test_shards_of_different_tests_are_not_one_whole(tests, monkeypatch, capfd):
    tests.here("--chaos-shard=1/2", "--chaos-report=a", "--chaos-seed=1")
    monkeypatch.setenv("CHANGE", "renamed")
    tests.here("--chaos-shard=2/2", "--chaos-report=b", "--chaos-seed=1")

    assert main(["merge", "a", "b", "--report=all"]) == 1
    assert "did not share out the same tests" in capfd.readouterr().out


def test_shards_that_were_chosen_by_hand_must_cover_the_chaos_tests(tests):
    for name, words in {"a": "steady or drops", "b": "named or shared"}.items():
        tests.here("-k", words, f"--chaos-report={name}", "--chaos-seed=1")
    tests.here("test_it.py::test_drops", "--chaos-report=c", "--chaos-seed=1")

    assert main(["merge", "a", "b", "--report=all", "--baseline=chaos-baseline.json"]) == 0
    assert main(["merge", "a", "--report=all"]) == 1
    assert main(["merge", "c", "--report=all", "--baseline=chaos-baseline.json"]) == 1


@pytest.mark.parametrize(("change", "said"), [("worse", "test_drops"), ("broken", "test_plain")])
def test_a_merge_keeps_the_verdicts_of_its_shards(tests, monkeypatch, change, said):
    monkeypatch.setenv("CHANGE", change)
    names, codes = run_shards(tests, 2, BASELINE)

    assert (sorted(codes), main(["merge", *names, "--report=all"])) == ([0, 1], 1)
    heading, _, rest = (
        Path("all/summary.md").read_text().partition("### Scores")[0].partition("\n\n")
    )
    assert ("failed" in heading, said in rest) == (True, True)
