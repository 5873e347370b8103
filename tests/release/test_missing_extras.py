"""With no extra installed, whatever needs one says how to get it."""

import shlex

import pytest

pytestmark = pytest.mark.xdist_group("bare")

USER = """\
import subprocess
import urllib.request

import chaos

idle = chaos.Scenario(chaos.World, "Wait.", goal=lambda world, answer: True)


def double(number: int) -> int:
    return 2 * number


def over_mcp(env):
    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(env.mcp_url, b"{}")


def over_stdio(env):
    subprocess.run(env.mcp_command, check=True)
"""


@pytest.fixture
def run(bare, tmp_path):
    (tmp_path / "user.py").write_text(USER)
    return lambda *command: bare.run(*command, cwd=tmp_path)


@pytest.mark.parametrize(
    ("call", "extra"),
    [
        ("chaos.fuzz(double)", "fuzz"),
        ("chaos.fuzz_tests(double)", "fuzz"),
        ("chaos.strategies.arguments({})", "fuzz"),
        ("chaos.strategies.near_misses({})", "fuzz"),
        ("chaos.strategies.fault_plans(idle)", "fuzz"),
        ("chaos.function_world(writes=[double], state='sqlite://')", "sqlalchemy"),
        ("chaos.function_world(queues=['redis://queue.test'])", "rq"),
        ("chaos.mcp_world(['true'])", "mcp"),
        ("chaos.run(over_mcp, idle)", "mcp"),
        ("chaos.run(over_stdio, idle)", "mcp"),
    ],
)
def test_a_function_raises(run, call, extra):
    printed = run("python", "-c", f"from user import *; {call}").stdout

    assert f"pip install 'pytest-chaos[{extra}]'" in printed.partition("\nImportError: ")[2]


@pytest.mark.parametrize(
    ("arguments", "extra"),
    [
        ("fuzz user:double", "fuzz"),
        ("run user:over_stdio --only=basics", "mcp"),
        ("run user:over_mcp --only=basics", "mcp"),
        ("explore user:over_mcp user:idle", "mcp"),
    ],
)
def test_a_command_fails_with_no_traceback(run, arguments, extra):
    ran = run("pytest-chaos", *shlex.split(arguments))

    assert f"pip install 'pytest-chaos[{extra}]'" in ran.stdout
    assert ran.returncode
    assert "Traceback" not in ran.stdout


def test_the_bridge_says_so_itself(run):
    printed = run("python", "-c", "from user import *; chaos.run(over_stdio, idle)").stdout

    assert printed.startswith(
        "pytest-chaos: MCP needs its SDK. Run: pip install 'pytest-chaos[mcp]'"
    )


def test_no_other_module_needs_an_extra(run):
    """A new feature that needs an extra fails here until it has an error that names the extra."""
    program = """
import importlib, pkgutil, chaos
for each in pkgutil.walk_packages(chaos.__path__, "chaos."):
    if not each.name.startswith(("chaos.__main__", "chaos.sandbox.inside")):
        try:
            importlib.import_module(each.name)
        except ModuleNotFoundError:
            print(each.name)
"""
    behind_a_message = (
        "chaos.adapters.databases.",
        "chaos.adapters.mcp_",
        "chaos.adapters.queues.celery_",
        "chaos.adapters.queues.redis_",
        "chaos.adapters.queues.rq_",
        "chaos.transports.mcp",
        "chaos._explore.plan_strategy",
        "chaos._fuzz.",
        "chaos.schemas.",
    )

    failed = run("python", "-c", program).stdout.splitlines()

    assert "chaos.transports.mcp" in failed
    assert [name for name in failed if not name.startswith(behind_a_message)] == []
