import functools
import os

import pytest

from chaos.core.errors import SandboxError
from chaos.repo.sandbox.choice import choose

# Read now, as pytester moves HOME, and the sandboxes' tools would be copied again for each test.
os.environ.setdefault("XDG_CACHE_HOME", os.path.expanduser("~/.cache"))
os.environ["LANGSMITH_TRACING"] = os.environ["LANGCHAIN_TRACING_V2"] = "false"


def unavailable(reason):
    if os.environ.get("CHAOS_NO_SKIPS"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


@functools.cache
def _problem(sandbox):
    try:
        choose(sandbox, None, print)
    except SandboxError as error:
        return f"{sandbox} does not work here: {error}"
    return None


def require(sandbox):
    if problem := _problem(sandbox):
        unavailable(problem)
    return sandbox


@pytest.fixture(params=[pytest.param("docker", marks=pytest.mark.slow), "bubblewrap", "local"])
def sandbox(request):
    return require(request.param)


@pytest.fixture(params=["docker", "bubblewrap"])
def isolated(request):
    return require(request.param)


@pytest.fixture
def docker():
    return require("docker")


@pytest.fixture(scope="session")
def quick():
    """The quickest sandbox, for tests that are not about sandboxes. Their agents are scripted."""
    return "local" if _problem("bubblewrap") else "bubblewrap"
