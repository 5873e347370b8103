"""Reaching the Docker Engine."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import docker
from docker.errors import APIError, DockerException

from chaos.core.errors import SandboxError

LABEL = "pytest-chaos"
"""On every container of ours. No other is ever removed."""


@contextmanager
def engine_errors(doing: str) -> Iterator[None]:
    try:
        yield
    except (DockerException, OSError) as error:
        reason = error.explanation if isinstance(error, APIError) else error
        raise SandboxError(f"Docker could not {doing}: {reason}") from error


def connect(timeout: int = 120) -> Any:
    """A new client, as the SDK does not promise that one can be shared by threads."""
    try:
        return docker.from_env(timeout=timeout)
    except DockerException as error:
        raise SandboxError(
            f"The Docker Engine cannot be reached ({error}). Start it, or set DOCKER_HOST."
        ) from error
