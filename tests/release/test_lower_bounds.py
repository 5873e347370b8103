"""Our own tests, with each direct dependency at the lowest version that is allowed."""

import tomllib

from packaging.requirements import Requirement

from tests.release.conftest import ROOT
from tests.release.venvs import Venv

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]
RESPX = "respx==0.22.0"  # The HTTP tests use it beside our interception.


def pins(*requirements):
    """Pin each requirement at its lower bound. One with no lower bound is an error."""
    for each in map(Requirement, requirements):
        if each.name != PROJECT["name"]:
            (bound,) = (part.version for part in each.specifier if part.operator == ">=")
            yield f"{each.name}=={bound}"


def test_the_dependencies_and_hypothesis(oldest, wheel, own_tests, tmp_path, quick):
    lowest = pins(*PROJECT["dependencies"], *EXTRAS["fuzz"])
    venv = Venv.by_uv(tmp_path, oldest, wheel, *lowest, RESPX)
    tests = [
        "tests/core",
        "--ignore=tests/core/test_signals.py",  # It needs the other extras, and is slow.
        "tests/transports/test_http.py",
        "tests/fuzz/test_worlds.py::test_a_sound_world_is_clean",
        "tests/fuzz/test_worlds.py::test_the_line_follows_ids_that_differ_from_run_to_run",
        "tests/schemas/test_load_tools.py",
        "tests/mocks/test_mocks.py",
        "tests/test_stored_formats.py",
    ]

    venv.output("pytest", "-q", *tests, cwd=own_tests)
    suite = ("scenarios", f"--chaos-sandbox={quick}", "--chaos-trials=1", "--chaos-seed=0")
    venv.output("pytest", "-q", *suite, cwd=own_tests)


def test_the_other_extras(oldest, wheel, own_tests, tmp_path):
    """The MCP SDK needs newer versions than some of our lower bounds, so those are not pinned."""
    direct = [*PROJECT["dependencies"], *pins(*EXTRAS["fuzz"], *EXTRAS["mcp"], *EXTRAS["all"])]
    venv = Venv.by_uv(
        tmp_path, oldest, "--resolution=lowest-direct", f"{wheel}[all]", *direct, RESPX
    )
    tests = [
        "tests/transports/test_http.py",
        "tests/plugin/test_plugin.py::test_results_exit_status_and_junit_are_the_same_under_xdist",
    ]

    venv.output("pytest", "-q", *tests, cwd=own_tests)
    venv.output("python", own_tests / "tests/release/mcp_1_check.py")


def test_the_queues_and_sqlalchemy(oldest, wheel, own_tests, tmp_path):
    lowest = pins(*EXTRAS["celery"], *EXTRAS["rq"], *EXTRAS["sqlalchemy"])
    drivers = ["aiosqlite", "asyncpg", "greenlet", "psycopg[binary]"]
    venv = Venv.by_uv(tmp_path, oldest, wheel, *lowest, *drivers)
    tests = ["tests/adapters/test_databases.py", "tests/adapters/test_queues.py"]

    venv.output("pytest", "-q", *tests, cwd=own_tests)
