"""With no extra installed, whatever needs one says how to get it."""

import pytest

pytestmark = pytest.mark.xdist_group("bare")

USER = """\
import json
import subprocess

import chaos

idle = chaos.Scenario(chaos.World, "Wait.", goal=lambda world, answer: True)


def double(number: int) -> int:
    return 2 * number


def over_stdio(env):
    params = {"name": "calculate", "arguments": {"expression": "6 * 7"}}
    call = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
    return subprocess.check_output(env.mcp_command, input=call, text=True)


def through_a_server(env):
    remote = chaos.Scenario(chaos.mcp_world(env.mcp_url), "6 * 7", goal=lambda *_: True)
    return chaos.run(over_stdio, remote).trials[0].answer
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
        ("from chaos import agentdojo; agentdojo.cases()", "agentdojo"),
    ],
)
def test_a_function_raises(run, call, extra):
    printed = run("python", "-c", f"from user import *; {call}").stdout

    assert f"pip install 'pytest-chaos[{extra}]'" in printed.partition("\nImportError: ")[2]


def test_a_command_fails_with_no_traceback(run):
    ran = run("pytest-chaos", "fuzz", "user:double")

    assert "pip install 'pytest-chaos[fuzz]'" in ran.stdout
    assert ran.returncode
    assert "Traceback" not in ran.stdout


def test_mcp_needs_no_sdk(run):
    sums = "chaos.Scenario(chaos.mocks.Calculator, '6 * 7', goal=lambda *_: True)"
    program = f"from user import *; print(chaos.run(through_a_server, {sums}).trials[0].answer)"

    assert '"text": "42"' in run("python", "-c", program).stdout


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
        "chaos.adapters.queues.celery_",
        "chaos.adapters.queues.redis_",
        "chaos.adapters.queues.rq_",
        "chaos._explore.plan_strategy",
        "chaos._fuzz.",
        "chaos.schemas.",
    )

    failed = run("python", "-c", program).stdout.splitlines()

    assert "chaos._explore.plan_strategy" in failed
    assert [name for name in failed if not name.startswith(behind_a_message)] == []
