"""Keeps the user's HTTP proxy out of the way of the loopback server, through `no_proxy`."""

import os
import subprocess
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from chaos.core.patches import SharedPatch, wrapped

PROXY_VARIABLES = tuple(
    spelling(f"{scheme}_proxy")
    for scheme in ("http", "https", "all")
    for spelling in (str.lower, str.upper)
)
_LOOPBACK = "127.0.0.1"


def _exemption(environment: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that exempt loopback from the proxy that `environment` names, if any."""
    if not any(map(environment.get, PROXY_VARIABLES)):
        return {}
    either = environment.get("no_proxy") or environment.get("NO_PROXY") or ""
    changes = {}
    for name in ("no_proxy", "NO_PROXY"):  # Clients differ in which they read.
        hosts = environment.get(name) or either
        exempt = hosts == "*" or _LOOPBACK in map(str.strip, hosts.split(","))
        changes[name] = hosts if exempt else f"{hosts},{_LOOPBACK}".lstrip(",")
    return changes


def _exempting(start: Callable[..., None]) -> Callable[..., None]:
    """In `env={**os.environ, "URL": env.http_url}`, the copy is made before the URL is read."""

    def exempting(process: Any, *args: Any, **options: Any) -> None:
        __tracebackhide__ = True  # With --showlocals, pytest would print the environment.
        environment = os.environ if options.get("env") is None else options["env"]
        if changes := _exemption(environment):
            options["env"] = {**environment, **changes}
        start(process, *args, **options)

    return exempting


@contextmanager
def _patches() -> Iterator[None]:
    changes = _exemption(os.environ)
    before = {name: os.environ.get(name) for name in changes}
    os.environ.update(changes)
    try:
        with wrapped(subprocess.Popen, "__init__", _exempting):
            yield
    finally:
        for name, value in before.items():
            if os.environ.get(name) != changes[name]:
                continue
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


bypassing_proxies = SharedPatch(_patches)
