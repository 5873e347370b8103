"""Beside the MCP SDK 1.x, and the frameworks that require it. The other tests use 2.x."""

from pathlib import Path

import pytest

from tests.release.venvs import Venv, resolved

pytestmark = pytest.mark.xdist_group("mcp_sdks")

FRAMEWORKS = ("strands-agents", "langchain-mcp-adapters", "semantic-kernel")
HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def beside_frameworks(tmp_path_factory, oldest, wheel):
    return Venv.by_uv(tmp_path_factory.mktemp("mcp"), oldest, f"{wheel}[all]", *FRAMEWORKS)


def test_no_framework_is_pushed_back_to_an_old_release(oldest, wheel):
    together = resolved(oldest, f"{wheel}[all]", *FRAMEWORKS)

    for name in FRAMEWORKS:
        assert together[name] == resolved(oldest, name)[name], name


def test_a_client_and_a_server_of_sdk_1(beside_frameworks):
    version = "from importlib.metadata import version; print(version('mcp'))"

    assert beside_frameworks.output("python", "-c", version).startswith("1.")
    beside_frameworks.output("python", HERE / "mcp_1_check.py")


def test_each_frameworks_client_calls_a_tool(beside_frameworks):
    beside_frameworks.output("python", HERE / "mcp_frameworks_check.py", OTEL_SDK_DISABLED="true")
