import importlib.util
import socket

import pytest

from tests.conftest import unavailable


def is_installed(name):
    package = name.partition(".")[0]
    return bool(importlib.util.find_spec(package) and importlib.util.find_spec(name))


@pytest.fixture(autouse=True)
def installed():
    needed = (
        "agents",
        "anthropic",
        "google.adk",
        "langchain_openai",
        "minisweagent",
        "pydantic_ai",
        "smolagents",
        "strands",
    )
    if missing := [name for name in needed if not is_installed(name)]:
        unavailable(f"{', '.join(missing)} cannot be imported: run `make frameworks`.")


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch):
    """A framework that tries to reach any other host is refused, and fails the test."""
    resolve, refused = socket.getaddrinfo, []

    def guarded(host, *args, **kwargs):
        if host not in ("127.0.0.1", b"127.0.0.1"):
            refused.append(host)
            raise socket.gaierror(f"{host} is not loopback")
        return resolve(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)
    yield
    assert refused == []
