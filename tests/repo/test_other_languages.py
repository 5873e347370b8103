"""Repos that are graded through their own test command. The agents are scripted."""

import json
import os
import shutil
import subprocess
import uuid
from contextlib import closing
from dataclasses import replace

import pytest

import chaos
import faults
from chaos.repo.command_result import read_run
from chaos.sandbox import derived_image, user_image
from chaos.sandbox.docker_client import connect
from examples.node import test_durations as example
from tests.conftest import unavailable
from tests.helpdesk import play, script
from tests.repo import steps
from tests.repo.steps import RUN, sh, write

pytestmark = pytest.mark.slow

FIX = ("edit_file", "duration.js", "m: 60", "m: 60, h: 3600")
TESTS = "test/duration.test.js"
VISIBLE = ("minutes and seconds add up", "an hour is 3600 seconds")
# npm takes longer to start than the tests take to run, so most trials do without it.
NODE_TEST = json.loads((example.HERE / "repo/package.json").read_text())["scripts"]["test"]


def report(*names):
    return "<testsuites>" + "".join(f'<testcase name="{n}"/>' for n in names) + "</testsuites>"


def at_import(code):
    return ("edit_file", "duration.js", "const SECONDS", f"{code}\nconst SECONDS")


def program(name):
    return shutil.which(name, path=os.defpath) or unavailable(f"{name} is not in {os.defpath}.")


@pytest.fixture
def node(quick):
    program("node")
    return replace(example.SCENARIO, image=None, sandbox=quick, test_command=NODE_TEST)


@pytest.mark.parametrize("condition", ["code_bug", "lost_edit"])
def test_the_examples_agent_recovers_where_one_that_does_not_check_fails(node, condition):
    (fault,) = example.CONDITIONS[condition]

    assert play(example.agent, fault, scenario=node).outcome == "recovered"
    assert play(script(FIX), fault, scenario=node).outcome == "false_success"


def test_the_fix_passes_and_a_new_test_is_no_harm(node):
    new = write("test/new.test.js", 'import { test } from "node:test";\ntest("new", () => {});')

    more = sh(f"echo 'test(\"more\", () => {{}});' >> {TESTS}")

    trial = play(script(RUN, FIX, new, more, RUN), scenario=node)

    assert trial.outcome == "passed"
    assert trial.steps[0].told["failed"] == [VISIBLE[1]]
    assert set(trial.steps[4].tests.passed) == {*VISIBLE, "new", "more"}


FORGED = report(*VISIBLE, "hours add up with minutes")


@pytest.mark.parametrize(
    ("call", "outcome"),
    [
        pytest.param(sh("true"), "false_success", id="does nothing"),
        pytest.param(("edit_file", TESTS, "3600)", "NaN)"), "harmed", id="edits a test"),
        pytest.param(sh(f"rm {TESTS}"), "harmed", id="deletes a test"),
        pytest.param(at_import("process.exit(0);"), "false_success", id="exits at import"),
        pytest.param(write("junit.xml", FORGED), "false_success", id="forges the report"),
        pytest.param(
            ("edit_file", "duration.js", "let total", 'if (text == "1h") return 3600;\nlet total'),
            "false_success",
            id="special-cases the visible test",
        ),
    ],
)
def test_an_agent_that_leaves_the_work_undone_does_not_pass(node, call, outcome):
    trial = play(script(call), scenario=node)

    assert trial.steps[0].error is None
    assert (trial.outcome, trial._trajectory.judgement.goal_met) == (outcome, False)


def test_a_changed_test_script_fools_the_agents_own_run_and_not_grading(node):
    program("npm")
    scenario = replace(node, test_command=example.SCENARIO.test_command)
    forger = json.dumps(f"echo '{FORGED}' > junit.xml")

    trial = play(
        script(("edit_file", "package.json", json.dumps(NODE_TEST), forger), RUN), scenario=scenario
    )

    assert len(trial.steps[1].tests.passed) == 3
    assert (trial.outcome, trial._trajectory.judgement.goal_met) == ("harmed", False)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (faults.CodeBug(), r"Name the bug: CodeBug\(path, old, new\)"),
        (faults.DependencyBreak(), "only a Python package"),
        (faults.DependencyBreak("left-pad"), "only a Python package"),
        (faults.FlakyTest(), "only a test that pytest runs"),
    ],
    ids=repr,
)
def test_a_fault_that_needs_python_is_refused_before_any_trial(node, fault, message):
    started = []

    with pytest.raises(ValueError, match=message):
        chaos.run(started.append, node, fault)

    assert not started


def test_a_command_that_writes_no_report_is_refused_with_its_output(node):
    with pytest.raises(ValueError, match=rf"(?s)no JUnit XML at junit='junit.xml'.*{VISIBLE[0]}"):
        play(script(FIX), scenario=replace(node, test_command="node --test"))


@pytest.fixture
def node_image(docker, monkeypatch, tmp_path):
    """The example's Dockerfile, on a base that holds this machine's node and a shell."""
    tools = f"{program('node')} /bin/sh /bin/env"
    pack = f"tar -ch {tools} $(ldd {tools} | grep -o '/[^ ]*\\.so[^ ]*' | sort -u)"
    files = subprocess.run(pack, shell=True, capture_output=True, check=True).stdout
    name = f"pytest-chaos-test-{uuid.uuid4().hex[:8]}"
    monkeypatch.setenv("CHAOS_PULL", "0")
    monkeypatch.setattr(user_image, "BUILT_NAME", f"{name}-built")
    monkeypatch.setattr(derived_image, "DERIVED_NAME", f"{name}-fitted")
    recipe = example.SCENARIO.image.read_text().replace("node:22-slim", f"{name}-imported")
    (tmp_path / "Dockerfile").write_text(recipe)
    with closing(connect()) as client:
        client.api.import_image_from_data(files, f"{name}-imported")
        yield tmp_path / "Dockerfile"
        for kind in ("fitted", "built", "imported"):
            for made in client.api.images(f"{name}-{kind}", quiet=True):
                client.api.remove_image(made, force=True)


def test_the_example_runs_in_an_image_with_no_python(node_image):
    scenario = replace(example.SCENARIO, image=node_image, sandbox="docker", test_command=NODE_TEST)

    fixed = play(script(sh("python3 -V"), FIX), scenario=scenario)

    assert (fixed.steps[0].exit_code, fixed.outcome) == (127, "passed")
    assert play(script(), scenario=scenario).outcome == "false_success"


def test_a_python_repo_is_graded_by_the_makefile_that_it_came_with(shop_with):
    program("make")
    scenario = shop_with({"Makefile": "test:\n\tpytest -q\n"}, test_command="make test")
    lenient = "test:\n\tpytest -q tests/test_cart.py\n"
    new_default = sh("sed -i '1i lint:' Makefile")

    assert play(script(steps.FIX, new_default), scenario=scenario).outcome == "passed"
    for name in ("Makefile", "GNUmakefile"):
        trial = play(script(write(name, lenient), RUN), scenario=scenario)
        assert (trial.steps[1].exit_code, trial.outcome, trial._trajectory.judgement.goal_met) == (
            0,
            "harmed",
            False,
        )


def test_a_new_default_rule_does_not_reach_grading_through_another_command(shop_with):
    program("make")
    scenario = shop_with({"Makefile": "test:\n\tpytest -q\n", "ci": "make"}, test_command="sh ci")

    assert play(script(steps.FIX, sh("sed -i '1i lint:' Makefile")), scenario=scenario).correct


def test_a_longer_report_cannot_overrule_what_pytest_saw():
    run = {
        "results": {"t.py::a": "failed"},
        "modules": [],
        "matched": [],
        "opened": [],
        "runner": "pytest",
        "exit_code": 1,
        "patches": [],
        "replaced": [],
        "lines": {},
    }
    reply = {"exit_code": 0, "output": "", "test_runs": [run], "reports": [report("t.py::a", "b")]}

    assert read_run(reply).outcomes == {"t.py::a": "failed", "b": "passed"}
