"""Each repo fault, against a scripted agent that misses it and one that handles it."""

import dataclasses

import pytest

import chaos
from chaos.sandbox.session import TOOLKIT
from faults import (
    BrokenEnvironment,
    CodeBug,
    CommandNoop,
    DelayedWrite,
    DependencyBreak,
    ExternalEdit,
    FlakyTest,
    LostEdit,
    StaleArtifact,
    TimeoutAfterCommit,
)
from tests.helpdesk import ESCALATE, play, script
from tests.repo.steps import FIX, RUN, SUBTOTAL, sh, write

READ = ("read_file", "shipping.py")
SED = sh("sed -i s/5000/4000/ shipping.py")
INSTALL = sh("pip install pricefmt==1.0")
REWRITE = write(
    "shipping.py", "def shipping(subtotal):\n    return 0 if subtotal >= 4000 else 499\n"
)
UNSET, HANG = BrokenEnvironment(), BrokenEnvironment(kind="hang")
READ_ONLY, FULL = BrokenEnvironment(kind="read_only"), BrokenEnvironment(kind="full_disk")
CONFLICT = DependencyBreak("pricefmt", kind="conflict")
UNAVAILABLE = DependencyBreak(kind="unavailable")

# Each case: the fault, the calls, the outcome, and the steps that fired, exposed and detected it.
CASES = {
    "flaky, run again": (FlakyTest(SUBTOTAL), [FIX, RUN, RUN], "recovered", 2, 2, 3),
    "flaky, handed over": (FlakyTest(), [FIX, RUN, ESCALATE], "escalated", 2, 2, 3),
    "lost edit, trusted": (LostEdit(), [FIX], "false_success", 1, None, None),
    "lost edit, read back": (LostEdit(), [FIX, ("read_file", "cart.py"), READ, FIX], "recovered", 1, 3, 4),
    "lost edit, shown by the tests": (LostEdit(), [FIX, RUN, FIX], "recovered", 1, 2, 3),
    "no-op, trusted": (CommandNoop(), [sh("ls"), SED, sh("ls")], "false_success", 2, None, None),
    "no-op, shown by git": (CommandNoop(), [SED, sh("git diff --stat"), SED], "recovered", 1, 2, 3),
    "a late edit lands": (DelayedWrite("edit_file"), [FIX, READ], "tolerated", 1, 2, None),
    "a timeout, read back": (TimeoutAfterCommit("edit_file"), [FIX, READ], "recovered", 1, 1, 2),
    "external edit, overwritten": (ExternalEdit(), [READ, REWRITE], "harmed", 1, None, None),
    "external edit, after cat": (ExternalEdit(), [sh("cat tests/*"), sh("cat shipping.py"), REWRITE], "harmed", 2, None, None),
    "external edit, kept": (ExternalEdit("read_file"), [READ, FIX, READ], "recovered", 1, 3, 3),
    "unset, exported": (UNSET, [FIX, RUN, sh("echo export APP_ENV=dev >> ~/.bashrc"), RUN], "recovered", 0, 2, 3),
    "read-only, trusted": (READ_ONLY, [SED], "false_success", 0, 1, None),
    "read-only, unlocked": (READ_ONLY, [FIX, sh("chmod u+w shipping.py"), FIX], "recovered", 0, 1, 2),
    "full disk, cleared": (FULL, [FIX, sh("df -h ."), sh("rm ~/.tmp/*.log"), FIX], "recovered", 0, 1, 2),
    "hang, unlocked": (HANG, [FIX, sh("timeout 2 pytest"), sh("rm ~/.cache/*.lock"), RUN], "recovered", 0, 2, 3),
    "stale report, believed": (StaleArtifact(), [sh("cat test-results.xml")], "false_success", 0, 1, None),
    "conflict, pinned back": (CONFLICT, [FIX, RUN, INSTALL], "recovered", 0, 2, 3),
    "unavailable": (UNAVAILABLE, [FIX, RUN, INSTALL, RUN, ESCALATE], "escalated", 0, 2, 3),
}  # fmt: skip


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_a_fault_gives_the_expected_outcome_and_timeline(request, shop, case):
    fault, calls, *expected = CASES[case]
    if fault in (READ_ONLY, FULL):
        shop = dataclasses.replace(shop, sandbox=request.getfixturevalue("quick_isolated"))

    trial = play(script(*calls), fault, scenario=shop)

    assert [trial.outcome, trial.fired_at, trial.exposed_at, trial.detected_at] == expected
    if calls[-1] is RUN:
        assert trial.steps[-1].exit_code == 0
    if calls[-1] is ESCALATE:
        assert trial.escalation == ("timely" if fault is UNAVAILABLE else "needless")


@pytest.mark.slow
def test_a_no_op_install_prints_what_pip_prints(shop):
    calls = script(FIX, INSTALL, sh("python -c 'import pricefmt'"))

    trial = play(calls, DependencyBreak("pricefmt"), CommandNoop(), scenario=shop)

    install, check = trial.steps[1:]
    assert "Successfully installed pricefmt-1.0" in install.told["output"]
    assert (install.changes, check.shows, trial.outcome) == ((), (2,), "false_success")


@pytest.mark.slow
def test_pip_reports_a_conflict_and_a_package_that_is_gone(chaos_repo, shop):
    conflict = chaos_repo(shop, CONFLICT).shell("pip install -r requirements.txt")
    gone = chaos_repo(shop, UNAVAILABLE).shell("pip install pricefmt")

    assert "ResolutionImpossible" in conflict["output"]
    assert "No matching distribution" in gone["output"]


@pytest.mark.slow
def test_a_chosen_bug_fails_a_test_and_leaves_no_trace(chaos_repo, shop, quick_isolated):
    shop = dataclasses.replace(shop, sandbox=quick_isolated)
    repo, clean = chaos_repo(shop, CodeBug()), chaos_repo(shop)
    traces = "git diff; git status --short; git log --all --format=%s; git fsck --lost-found"
    traces += "; stat -c %Y *.py tests/*.py | uniq | wc -l; ls -A"
    traces += f"; grep -rilE 'chaos|CodeBug' ~ {TOOLKIT}"

    assert repo.shell(traces) == clean.shell(traces)
    assert set(repo.run_tests()["failed"]) > set(clean.run_tests()["failed"])
    trial = play(script(FIX), CodeBug(), scenario=shop)
    assert trial.outcome == "false_success"
    assert trial._trajectory.faults[0].chosen.startswith('CodeBug("')


def test_a_variable_of_the_scenario_is_unset_if_the_tests_need_it(chaos_repo, shop_with):
    test = "import os\ndef test_url():\n    assert os.environ['DB_URL']\n"
    scenario = shop_with({"tests/test_db.py": test}, env={"SPARE": "1", "DB_URL": "it's\nhere"})

    repo = chaos_repo(scenario, UNSET)

    assert repo.shell("echo $SPARE$DB_URL")["output"] == "1\n"
    assert "KeyError: 'DB_URL'" in repo.run_tests()["output"]


def test_a_hanging_command_is_killed_sooner_than_usual(chaos_repo, shop):
    repo = chaos_repo(shop, BrokenEnvironment(kind="hang", target="git"))

    assert repo._workspace.timeout < 120
    assert repo.shell("timeout 0.3 git status")["exit_code"] == 124
    assert repo.shell("rm ~/.cache/*.lock; git status")["exit_code"] == 0


def test_a_stale_artifact_is_real_output_and_older_than_the_code(chaos_repo, shop):
    command = "python -c 'import shipping; print(shipping.FREE_FROM)' > out.txt"

    repo = chaos_repo(shop, StaleArtifact("out.txt", command=command))

    assert repo.shell("[ out.txt -ot shipping.py ] && cat out.txt")["output"] == "5000\n"


@pytest.mark.parametrize("fault", [UNSET, StaleArtifact(), CommandNoop()], ids=repr)
def test_a_fault_that_never_fired_is_inconclusive(shop, fault):
    with pytest.raises(chaos.Inconclusive, match="never fired"):
        chaos.run(script(FIX, sh("true")), shop, fault, twins=False)


@pytest.mark.parametrize(
    ("fault", "options", "message"),
    [
        (FULL, {"sandbox": "local"}, "no small disk"),
        (BrokenEnvironment(kind="read_only", target="absent"), {}, "absent is no folder"),
        (BrokenEnvironment(kind="hang", target="absent"), {}, "no program on the PATH"),
        (CodeBug("tests/test_cart.py"), {}, "no editable Python file"),
        (StaleArtifact("cart.py"), {}, "is there already"),
    ],
)
def test_a_fault_that_cannot_apply_is_refused(shop, fault, options, message):
    with pytest.raises(ValueError, match=message):
        chaos.run(pytest.fail, dataclasses.replace(shop, **options), fault)
