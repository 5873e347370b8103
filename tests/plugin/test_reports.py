"""Reports and baselines through real pytest runs. Every agent here is scripted."""

import json
import signal
from pathlib import Path

import pytest

import chaos
from chaos.cli.main import main
from chaos.cli.options import reporting
from chaos.report.report_json import read_report
from tests.plugin.conftest import XDIST


def contents(folder):
    texts = [(folder / name).read_text() for name in ("report.json", "summary.md")]
    return texts, sorted(file.name for file in (folder / "trials").iterdir())


MIXED = """
from chaos import fixes

def noisy(env):
    return (diligent if env.seed % 3 else trusting)(env)

@pytest.fixture(scope="module", params=[diligent, trusting])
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
    chaos.gate(diligent, desk(), NOOP)

def test_lab():
    found = chaos.explore(trusting, desk(), faults=[faults.SilentNoop])
    chaos.rescue(trusting, desk(), found.findings[0].trial, [fixes.ReadBack()], trials=2)
"""


@pytest.mark.slow
def test_a_serial_run_two_workers_and_merged_shards_give_one_report(project):
    tests = project(MIXED)
    seed = "--chaos-seed=5"
    tests.here(seed, "--chaos-report=serial").assert_outcomes(passed=5, failed=1)
    tests.apart(seed, "--chaos-report=workers", *XDIST)
    tests.here(seed, "--chaos-report=one", "-k", "test_a or test_lab")
    tests.here(seed, "--chaos-report=two", "-k", "test_b or test_gate")
    assert main(["merge", "two", "one/report.json", "--report=merged"]) == 1

    serial = contents(tests.path / "serial")
    assert contents(tests.path / "workers") == serial
    assert contents(tests.path / "merged") == serial
    report = read_report("merged")
    assert (report.complete, report.failed) == (True, ("test_it.py::test_b[trusting]",))
    shared = {run.test: run.summary.passed for run in report.runs if "shared" in run.test}
    assert shared == {"test_it.py::shared[agent0]": 2, "test_it.py::shared[agent1]": 0}
    assert [(len(run.trials), run.gate) for run in report.runs if run.gate] == [(8, "passed")]
    assert (len(report.explored), len(report.rescued)) == (1, 1)
    for row in report.rows():
        trial = chaos.load_trial(tests.path / "merged" / row.file)
        assert (trial.seed, trial.outcome, trial.ok) == (row.seed, row.outcome, row.ok)


def test_a_runs_command_reruns_its_trial(project):
    tests = project("def test_it(): chaos.run(trusting, desk(), NOOP, trials=3)")
    tests.here("--chaos-report=all")
    (run,) = read_report("all").runs

    tests.here(*run.command(2).split()[1:], "--chaos-report=one")

    assert read_report("one").runs[0].trials == run.trials[2:]


CUT = """
import itertools, os, signal, threading
calls = itertools.count()
def goal(world, answer):
    if next(calls) == {after}:
        {how}
    return True
def test_it():
    chaos.{call}(lambda env: "STATUS: done", chaos.Scenario(Desk, "Rest.", goal=goal), {more})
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
def test_a_run_that_is_cut_short_keeps_its_finished_trials(project, how, call, more, lost):
    tests = project(CUT.format(after=2, how=how, call=call, more=more))

    result = tests.here("--chaos-report=out")

    result.stdout.fnmatch_lines([f"Incomplete: test_it.py::test_it lost {len(lost)} of *"])
    report = read_report("out")
    assert not report.complete
    assert (len(report.runs[0].trials), report.runs[0].lost) == (2, lost)
    assert report.finished == (how == "1 / 0")
    assert "## Chaos: incomplete" in (tests.path / "out/summary.md").read_text()


def test_kill_9_leaves_every_finished_trial(project):
    how = "os.kill(os.getpid(), signal.SIGKILL)"
    tests = project(CUT.format(after=40, how=how, call="run", more="trials=50"))

    assert tests.apart("--chaos-report=out").ret == -signal.SIGKILL

    assert json.loads((tests.path / "out/report.json").read_text())["complete"] is False
    (run,) = read_report("out").runs
    assert (len(run.trials), len(run.lost), run.doubt) == (40, 10, "lost")
    assert all(chaos.load_trial(tests.path / "out" / row.file).ok for row in run.trials)
    assert tests.here("--chaos-report=out", "-k", "later").ret == 0  # Its lock does not block.


def test_stopping_at_the_first_failure_leaves_the_report_incomplete(project):
    tests = project("def test_a(): assert 0\ndef test_b(): ...")

    tests.here("--chaos-report=out", "-x")

    assert not read_report("out").complete


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["--chaos-report=test_it.py/out"], "*--chaos-report: The report cannot be written in*"),
        (["--chaos-baseline=absent.json"], "*--chaos-baseline: *absent.json cannot be read*"),
        (["--chaos-baseline=test_it.py"], "*--chaos-baseline: *This is not JSON*"),
        (["--chaos-baseline=old", "--chaos-report=old"], "*the new one would replace*"),
    ],
)
def test_a_bad_folder_or_baseline_is_found_before_any_test(project, options, said):
    tests = project("def test_it(): open('ran', 'w').close()")
    tests.here("--chaos-report=old", "-k", "nothing")

    result = tests.here(*options)

    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines([said])
    assert not (tests.path / "ran").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        ["--collect-only"],
        ["--help"],
        ["--fixtures"],
        ["--no-such-option"],
        ["tset_it.py"],
        ["test_it.py::test_absent"],
        ["test_it.py", "broken.py"],
        ["-k", "nothing"],
        ["-k", "and and"],
        ["-k", "plain"],
        ["-k", "bad_world"],
        ["--chaos-report=", "-k", "nothing"],
    ],
    ids=" ".join,
)
def test_a_run_with_no_trial_leaves_the_last_report_alone(project, options):
    tests = project(
        "def test_good(): chaos.run(diligent, desk())\n"
        "def test_plain(): ...\n"
        "def test_bad_world(): chaos.run(diligent, desk(goal=lambda world, answer: 1 / 0))"
    )
    Path("broken.py").write_text("import no_such_module")
    Path("pytest.ini").write_text("[pytest]\nchaos_report = out")

    def files():
        return {file: file.read_bytes() for file in Path("out").rglob("*") if file.is_file()}

    tests.here("-k", "good")
    before = files()
    result = tests.here(*options)

    assert (len(before), files()) == (5, before)
    result.stdout.no_fnmatch_line("Report: *")


def test_a_command_with_no_trial_leaves_the_last_report_alone(project, capfd):
    tests = project("def test_it(): chaos.run(diligent, desk())")
    tests.here("--chaos-report=out")
    tests.here("--chaos-report=empty", "-k", "nothing")
    before = contents(tests.path / "out")

    assert main(["merge", "absent", "--report=out"]) == 2
    assert main(["run", "careful", "--only=absent", "--report=out"]) == 2
    main(["merge", "empty", "--report=out"])

    assert contents(tests.path / "out") == before
    assert "out still holds the earlier report" in capfd.readouterr().out


def test_a_folder_that_is_in_use_is_refused_until_its_run_ends(project):
    tests = project("def test_it(): open('ran', 'w').close()")
    tests.here("--chaos-report=shard", "-k", "nothing")

    with reporting(Path("out"), 1):
        refused = tests.apart("--chaos-report=out")
        assert main(["merge", "shard", "--report=out"]) == 2

    assert (refused.ret, Path("ran").exists()) == (pytest.ExitCode.USAGE_ERROR, False)
    refused.stderr.fnmatch_lines(["*out is in use by another run*"])
    assert tests.here("--chaos-report=out").ret == 0


PAID = """
def agent(env):
    import httpx

    open("paid", "w").close()
    body = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
    httpx.post(env.model_url + "/chat/completions", json=body)
    return diligent(env)

def test_it():
    assert chaos.run(agent, desk(), NOOP, trials=3, model=lambda chat: "Hi")
"""


@pytest.mark.parametrize(
    ("options", "code", "words"),
    [
        (["--chaos-report=junk/out"], 4, "junk is not a folder"),
        (["--chaos-report=junk/out", *XDIST], 4, "junk is not a folder"),
        (["--chaos-record=junk"], 1, "junk is not a folder"),
        (["--chaos-replay=junk"], 1, "cannot be read: Not a directory"),
        (["--chaos-baseline=junk"], 4, "junk, line 1: This is not JSON"),
    ],
)
def test_a_path_that_cannot_be_used_costs_no_trial(project, options, code, words):
    tests = project(PAID)
    Path("junk").write_text("junk")

    result = tests.here(*options)

    assert (result.ret, Path("paid").exists()) == (code, False)
    assert words in f"{result.stdout}{result.stderr}"


def test_a_report_of_one_trial_alone_is_incomplete_and_no_baseline(project):
    tests = project(PAID)

    assert tests.here("--chaos-report=one", "--chaos-seed=1", "--chaos-trial=2").ret == 0
    assert tests.here("--chaos-report=all", "--chaos-seed=1").ret == 0
    refused = tests.here("--chaos-baseline=one")

    assert json.loads(Path("one/report.json").read_text())["complete"] is False
    assert "one trial was run alone" in Path("one/summary.md").read_text()
    assert (refused.ret, "cannot be a baseline" in str(refused.stderr)) == (4, True)
    assert main(["merge", "one", "all", "--report=both"]) == 0


@pytest.mark.parametrize("entry", ["run", "gate"])
def test_a_fault_that_is_refused_loses_no_trial(project, entry):
    call = f"chaos.{entry}(trusting, desk(), faults.SilentNoop('open_tickt'))"

    ran = project(f"def test_it():\n    {call}\n").here()

    ran.stdout.fnmatch_lines(["*there is no such tool*"])
    ran.stdout.no_fnmatch_line("*Incomplete*")
