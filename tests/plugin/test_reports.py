"""Reports and baselines through real pytest runs. Every agent here is scripted."""

import json
import signal
from xml.etree import ElementTree

import pytest

import chaos
from chaos.cli.main import main
from chaos.report.document import read_report

ALONE = ("-p", "pytest_chaos", "-p", "no:cacheprovider")
XDIST = ("-p", "xdist.plugin", "-n", "2")


@pytest.fixture(autouse=True)
def no_other_plugins(monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")


def here(pytester, *args):
    return pytester.runpytest_inprocess(*ALONE, *args, no_reraise_ctrlc=True)


def apart(pytester, *args):
    return pytester.runpytest_subprocess(*ALONE, *args)


def contents(folder):
    texts = [(folder / name).read_text() for name in ("report.json", "summary.md")]
    return texts, sorted(file.name for file in (folder / "trials").iterdir())


MIXED = """
def noisy(env):
    return (careful if env.seed % 3 else trusting)(env)

@pytest.fixture(scope="module", params=[careful, trusting])
def agent(request):
    return lambda env: request.param(env)

@pytest.fixture(scope="module")
def shared(agent):
    return chaos.run(agent, desk(), NOOP, trials=2)

def test_a(shared):
    chaos.run(noisy, desk(), NOOP, trials=4, concurrency=3)
    chaos.run(noisy, desk(), trials=2)

def test_b(shared):
    assert shared

def test_gate():
    chaos.gate(careful, desk(), NOOP)

def test_lab():
    found = chaos.explore(trusting, desk(), faults=[faults.SilentNoop])
    chaos.rescue(trusting, desk(), found.findings[0].trial, [Unchanged()], trials=2)

class Unchanged(chaos.fixes.Guard):
    def __repr__(self):
        return "Unchanged()"
"""


def test_a_serial_run_two_workers_and_merged_shards_give_one_report(suite):
    pytester = suite(MIXED)
    seed = "--chaos-seed=5"
    here(pytester, seed, "--chaos-report=serial").assert_outcomes(passed=5, failed=1)
    apart(pytester, seed, "--chaos-report=workers", *XDIST)
    here(pytester, seed, "--chaos-report=one", "-k", "test_a or test_lab")
    here(pytester, seed, "--chaos-report=two", "-k", "test_b or test_gate")
    assert main(["merge", "two", "one/report.json", "--report=merged"]) == 0

    serial = contents(pytester.path / "serial")
    assert contents(pytester.path / "workers") == serial
    assert contents(pytester.path / "merged") == serial
    report = read_report("merged")
    assert (report.complete, report.failed) == (True, ("test_it.py::test_b[trusting]",))
    shared = {run.test: run.summary.passed for run in report.runs if "shared" in run.test}
    assert shared == {"test_it.py::shared[agent0]": 2, "test_it.py::shared[agent1]": 0}
    assert [(len(run.trials), run.gate) for run in report.runs if run.gate] == [(8, "passed")]
    assert (len(report.explored), len(report.rescued)) == (1, 1)
    for row in report.rows():
        trial = chaos.load_trial(pytester.path / "merged" / row.file)
        assert (trial.seed, trial.outcome, trial.ok) == (row.seed, row.outcome, row.ok)


def test_a_runs_command_plays_its_trial_again(suite):
    pytester = suite("def test_it(): chaos.run(trusting, desk(), NOOP, trials=3)")
    here(pytester, "--chaos-report=all")
    (run,) = read_report("all").runs

    here(pytester, *run.command(2).split()[1:], "--chaos-report=one")

    assert read_report("one").runs[0].trials == run.trials[2:]


CUT = """
import itertools, os, signal, threading
calls = itertools.count()
def goal(world, answer):
    if next(calls) == {after}:
        {how}
    return True
def test_it():
    chaos.{call}(lambda env: "STATUS: done", chaos.Scenario(Helpdesk, "Rest.", goal=goal), {more})
def test_later(): ...
"""


@pytest.mark.parametrize(
    ("how", "call", "more", "lost"),
    [
        ("raise KeyboardInterrupt", "run", "trials=5", (2, 3, 4)),
        ("1 / 0", "run", "trials=5", (2, 3, 4)),
        ("1 / 0", "gate", "", (2,)),
    ],
)
def test_a_run_that_is_cut_short_keeps_its_finished_trials(suite, how, call, more, lost):
    pytester = suite(CUT.format(after=2, how=how, call=call, more=more))

    result = here(pytester, "--chaos-report=out")

    result.stdout.fnmatch_lines([f"Incomplete: test_it.py::test_it lost {len(lost)} of *"])
    report = read_report("out")
    assert not report.complete
    assert (len(report.runs[0].trials), report.runs[0].lost) == (2, lost)
    assert report.finished == (how == "1 / 0")
    assert "## Chaos: incomplete" in (pytester.path / "out/summary.md").read_text()


def test_kill_9_leaves_every_finished_trial(suite):
    how = "os.kill(os.getpid(), signal.SIGKILL)"
    pytester = suite(CUT.format(after=40, how=how, call="run", more="trials=50"))

    assert apart(pytester, "--chaos-report=out").ret == -signal.SIGKILL

    assert json.loads((pytester.path / "out/report.json").read_text())["complete"] is False
    (run,) = read_report("out").runs
    assert (len(run.trials), len(run.lost), run.doubt) == (40, 10, "lost")
    assert all(chaos.load_trial(pytester.path / "out" / row.file).ok for row in run.trials)


def test_stopping_at_the_first_failure_leaves_the_report_incomplete(suite):
    pytester = suite("def test_a(): assert 0\ndef test_b(): ...")

    here(pytester, "--chaos-report=out", "-x")

    assert not read_report("out").complete


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["--chaos-report=test_it.py/out"], "*--chaos-report: The report cannot be written in*"),
        (["--chaos-baseline=absent.json"], "*--chaos-baseline: *absent.json cannot be read*"),
        (["--chaos-baseline=test_it.py"], "*--chaos-baseline: *This is not JSON*"),
        (["--chaos-baseline=old", "--chaos-report=old"], "*the new one would replace*"),
    ],
)
def test_a_bad_folder_or_baseline_is_found_before_any_test(suite, options, said):
    pytester = suite("def test_it(): open('ran', 'w').close()")
    here(pytester, "--chaos-report=old", "-k", "nothing")

    result = here(pytester, *options)

    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines([said])
    assert not (pytester.path / "ran").exists()


def test_collecting_leaves_the_last_report_alone(suite):
    pytester = suite("def test_it(): chaos.run(careful, desk())")
    pytester.makeini("[pytest]\nchaos_report = out")
    here(pytester)

    here(pytester, "--collect-only")
    here(pytester, "--chaos-report=", "-k", "nothing")

    assert len(read_report("out").runs) == 1


VERSIONS = """
import os
NEW = "NEW" in os.environ
def noisy(env):
    return (careful if env.seed % 2 else trusting)(env)
def test_steady():
    chaos.run(noisy, desk(), NOOP, trials=8)
def test_drops():
    chaos.run(trusting if NEW else careful, desk(), NOOP, trials=8)
@pytest.mark.parametrize("name", ["<added>" if NEW else "removed"])
def test_renamed(name):
    chaos.run(careful, desk(), NOOP)
"""


@pytest.mark.parametrize("workers", [(), XDIST])
def test_a_regression_fails_the_run_and_shows_in_junit(suite, monkeypatch, workers):
    pytester = suite(VERSIONS)
    here(pytester, "--chaos-report=old")
    monkeypatch.setenv("NEW", "1")
    options = ("--chaos-baseline=old/report.json", "--chaos-report=new", "--junitxml=junit.xml")

    result = (apart if workers else here)(pytester, *options, *workers)

    assert result.ret == pytest.ExitCode.TESTS_FAILED
    result.stdout.fnmatch_lines(["regressed: *test_drops under *: 8 of 8 ok before, 0 of 8 now*"])
    result.stdout.no_fnmatch_line("*unpaired*")
    cases = list(ElementTree.parse(pytester.path / "junit.xml").iter("testcase"))
    failed = [case.get("name") for case in cases if case.find("failure") is not None]
    assert [name.partition(" under")[0] for name in failed] == [
        "baseline",
        "baseline[test_it.py::test_drops",
    ]
    (skip,) = (skip.text for case in cases for skip in case.iter("skipped"))
    assert "missing: test_it.py::test_renamed[removed]" in skip
    assert "new: test_it.py::test_renamed[<added>]" in skip
    assert "failed against the baseline" in (pytester.path / "new/summary.md").read_text()
    assert main(["compare", "old", "new"]) == 1


def test_an_unchanged_agent_passes_the_baseline_in_the_configuration(suite):
    pytester = suite(VERSIONS)
    here(pytester, "--chaos-report=old")
    pytester.makeini("[pytest]\nchaos_baseline = old/report.json\nchaos_report = new")

    result = here(pytester)

    assert result.ret == pytest.ExitCode.OK
    result.stdout.fnmatch_lines(["Passed against the baseline: 3 unchanged."])
    assert read_report("new") == read_report("old")
    assert here(pytester, "-k", "nothing").ret == pytest.ExitCode.TESTS_FAILED
