"""Each way to install, outside the checkout, on the oldest Python and the newest at hand."""

import re

import pytest
from packaging.utils import canonicalize_name

from tests.release.conftest import ROOT
from tests.release.venvs import Venv

RUN = ("pytest-chaos", "run", "--trials=1", "--seed=0")

LIST_PLUGINS = "import importlib.metadata as m; print(*{e.dist.name for e in m.entry_points(group='pytest11')})"
# pytest loads each of these in every suite of the environment. docs/releasing.md says why they stay.
PLUGINS = {"pytest-chaos", "faker", "anyio"}


def plugins(venv):
    return set(map(canonicalize_name, venv.output("python", "-c", LIST_PLUGINS).split()))


def check_the_suite(venv, *options):
    printed = venv.output(*RUN, "careful", *options)

    assert "Score for careful (scripted): 1 " in printed
    assert re.search(r" (\d+) scenarios: \1 passed", printed)


@pytest.mark.xdist_group("bare")
def test_pip_installs_the_wheel_and_the_whole_suite_runs(bare, quick):
    check_the_suite(bare, f"--sandbox={quick}", "--report=report")

    assert "careful" in (bare.folder / "report" / "index.html").read_text()


@pytest.mark.xdist_group("bare")
def test_a_naive_agent_fails_there(bare):
    ran = bare.run(*RUN, "naive", "--only=writes")

    assert (ran.returncode, "false_success" in ran.stdout) == (1, True)


@pytest.mark.xdist_group("bare")
def test_the_starter_test_passes_there(bare, tmp_path):
    bare.output("pytest-chaos", "init", cwd=tmp_path)

    assert "= chaos =" in bare.output("pytest", cwd=tmp_path)


@pytest.mark.xdist_group("bare")
def test_no_other_dependency_brings_a_pytest_plugin(bare):
    assert plugins(bare) == PLUGINS


@pytest.mark.parametrize(("source", "python"), [("git", "oldest"), ("sdist", "newest")])
def test_it_installs_from_source(request, tmp_path, source, python):
    """The git URL gives the last commit, without what is not yet committed."""
    where = f"git+{ROOT.as_uri()}" if source == "git" else request.getfixturevalue(source)

    venv = Venv.by_uv(tmp_path, request.getfixturevalue(python), where)

    check_the_suite(venv, "--only=writes")


def test_the_wheel_runs_on_the_newest_python_with_the_same_api(newest, wheel, own_tests, tmp_path):
    venv = Venv.by_uv(tmp_path, newest, f"{wheel}[all]")

    assert plugins(venv) == PLUGINS | {"hypothesis", "pytest-xdist"}
    check_the_suite(venv, "--skip=repos")
    core = ("tests/core", "--ignore=tests/core/test_signals.py")  # That one is slow.
    tests = (*core, "tests/test_public_api.py", "tests/test_stored_formats.py")
    # The pip here is the newest, and that of the other tests may be the oldest.
    venv.output("pytest", "-q", *tests, "tests/repo/test_requirements.py", cwd=own_tests)
