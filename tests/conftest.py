import functools
import os
import signal
from importlib.metadata import entry_points

import httpx
import pytest

from chaos.core.credentials import is_secret_variable
from chaos.core.errors import SandboxError
from chaos.sandbox.selection import choose

# Read now, as pytester moves HOME, which would lose the cache and the Docker context.
os.environ.setdefault("XDG_CACHE_HOME", os.path.expanduser("~/.cache"))
os.environ.setdefault("DOCKER_CONFIG", os.path.expanduser("~/.docker"))
os.environ["LANGSMITH_TRACING"] = os.environ["LANGCHAIN_TRACING_V2"] = "false"
os.environ["CHAOS_PROGRESS"] = "off"  # Or what a run prints would depend on how long it takes.
# Removed on import, as a secret that chaos has once seen is redacted for the rest of the process.
for _name in filter(is_secret_variable, list(os.environ)):
    if not _name.startswith(("PIP_", "UV_", "DOCKER_")):
        del os.environ[_name]

# Variables that change what the SDKs, pytest or Python do, or what they print.
HOST_PREFIXES = ("OPENAI_", "ANTHROPIC_", "AZURE_OPENAI_", "AWS_", "GOOGLE_", "GEMINI_")
HOST_VARIABLES = {
    *("CI", "BUILD_NUMBER", "COLUMNS", "FORCE_COLOR", "NO_COLOR", "PY_COLORS"),
    *("PYTEST_ADDOPTS", "PYTEST_PLUGINS", "PYTEST_DISABLE_PLUGIN_AUTOLOAD"),
    *("PYTHONWARNINGS", "PYTHONSAFEPATH"),
}


@pytest.fixture(scope="package", autouse=True)
def no_host_variables():
    """Hide the host's settings. Its proxy stays for pip, but not for our own servers."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name in HOST_VARIABLES or name.startswith(HOST_PREFIXES):
                patch.delenv(name)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
            patch.setenv(name, os.devnull)
        direct = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
        if direct != "*":
            patch.setenv("no_proxy", ",".join(filter(None, [direct, "127.0.0.1,localhost,.test"])))
        yield


@pytest.fixture(autouse=True)
def no_host_git_settings(monkeypatch):
    """Hide the host's git configuration, and the repository that a git hook would point at."""
    for name in ("GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")


@pytest.fixture(scope="package", autouse=True)
def ctrl_c_works():
    """A script's background job inherits an ignored SIGINT, and tests of Ctrl-C would hang."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, inherited)


@pytest.fixture(scope="package", autouse=True)
def usual_umask():
    inherited = os.umask(0o022)
    yield
    os.umask(inherited)


@pytest.fixture(scope="package", autouse=True)
def certificates_are_loaded_once():
    """httpx takes 30 ms to load them for each client, and `httpx.post` makes one for each call."""
    module = httpx._transports.default
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(module, "create_ssl_context", functools.cache(module.create_ssl_context))
        yield


@functools.cache
def _other_plugins():
    plugins = entry_points(group="pytest11")
    return [each.name for each in plugins if each.dist.name not in ("pytest-chaos", "pytest-xdist")]


@pytest.fixture
def pytester(pytester, monkeypatch):
    """pytester without the other installed plugins, which would double the time of each run."""
    monkeypatch.setenv("PYTEST_ADDOPTS", " ".join(f"-p no:{name}" for name in _other_plugins()))
    return pytester


def unavailable(reason):
    if os.environ.get("CHAOS_NO_SKIPS"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def _server(name):
    from examples import servers

    try:
        with getattr(servers, name)() as url:
            yield url
    except servers.NotInstalled as error:
        unavailable(str(error))


@pytest.fixture(scope="session")
def redis_url():
    """A real Redis. Each xdist worker has its own."""
    yield from _server("redis_server")


@pytest.fixture(scope="session")
def postgresql_url():
    """A real PostgreSQL. Each xdist worker has its own."""
    yield from _server("postgresql_server")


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


@pytest.fixture(scope="session")
def quick_isolated():
    """The quickest sandbox in which commands are not root and cannot see the host's own files."""
    return require("docker") if _problem("bubblewrap") else "bubblewrap"
