"""Connects to the Docker Engine, and turns the SDK's errors into `SandboxError`."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import docker
from docker.credentials.errors import StoreError
from docker.errors import APIError, DockerException
from docker.tls import TLSConfig

from chaos.core.errors import SandboxError
from chaos.sandbox.diagnostics import unreachable
from chaos.sandbox.docker_address import DockerAddress, engine_address
from chaos.sandbox.docker_credentials import helper_failure

LABEL = "pytest-chaos"
"""The label on every container that we create. No other container is ever removed."""

CONNECT_TIMEOUT = 20.0
"""The seconds to wait for the engine's first response."""


@contextmanager
def engine_errors(action: str) -> Iterator[None]:
    try:
        yield
    except (DockerException, StoreError, OSError) as error:
        reason = error.explanation if isinstance(error, APIError) else error
        if isinstance(cause := error.__cause__, StoreError) or isinstance(error, StoreError):
            reason = helper_failure(cause if isinstance(cause, StoreError) else error)
        raise SandboxError(f"Docker could not {action}: {reason}") from error


def connect(timeout: float = 120) -> Any:
    """Return a new client, as the SDK does not promise that threads can share one."""
    address = engine_address()
    try:
        settings: Any = {"timeout": min(timeout, CONNECT_TIMEOUT), "tls": _tls(address)}
        client: Any = docker.DockerClient(address.url, **settings)
    except Exception as error:  # The SDK lets through whatever its transports raise.
        raise unreachable(address, error) from error
    client.api.timeout = timeout
    return client


def linux_version(client: Any) -> str:
    """Return the engine's version, or raise if it does not run Linux containers."""
    with engine_errors("tell its version"):
        details = client.api.version()
    if details.get("Os", "linux") != "linux":
        raise SandboxError(
            f"The Docker Engine at {engine_address()} runs {details['Os'].title()} containers. "
            'Choose "Switch to Linux containers" in Docker Desktop, or use another engine.'
        )
    return str(details.get("Version", "unknown"))


def is_podman(client: Any) -> bool:
    with engine_errors("tell its version"):
        components = client.api.version().get("Components") or ()
    return any("podman" in each.get("Name", "").lower() for each in components)


def remove_container(client: Any, container_id: str) -> None:
    """Remove a container, and wait until it is gone. An engine that fails to is no error."""
    with suppress(DockerException, OSError):
        try:
            client.api.remove_container(container_id, force=True, v=True)
        except APIError:  # The engine is already removing it, or has.
            client.api.wait(container_id, timeout=30, condition="removed")


def _tls(address: DockerAddress) -> TLSConfig | None:
    if address.certificates is None or address.url.startswith(("unix:", "npipe:", "ssh:")):
        return None
    ca, cert, key = (address.certificates / f"{name}.pem" for name in ("ca", "cert", "key"))
    return TLSConfig(
        client_cert=(str(cert), str(key)) if cert.is_file() and key.is_file() else None,
        ca_cert=str(ca) if ca.is_file() else None,
        verify=address.verify,
    )
