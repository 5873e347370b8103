"""Short-lived containers that look into an image or make a new one from it."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from docker.errors import APIError
from docker.types import LogConfig

from chaos.core.errors import SandboxError
from chaos.sandbox.docker_client import LABEL

_LONGEST = 300


@contextmanager
def container(
    client: Any, image: str, argv: Sequence[str], *, user: str, auto_remove: bool = True
) -> Iterator[str]:
    """The id of a container that is not started yet, and is gone afterwards."""
    limits = client.api.create_host_config(
        network_mode="none",
        cap_drop=["ALL"],
        security_opt=["no-new-privileges"],
        auto_remove=auto_remove,
        log_config=LogConfig(type=LogConfig.types.NONE),
    )
    made = client.api.create_container(
        image,
        entrypoint=list(argv),
        command=[],
        user=user,
        working_dir="/",
        healthcheck={"test": ["NONE"]},
        use_config_proxy=False,
        labels={LABEL: "probe"},
        host_config=limits,
    )["Id"]
    try:
        yield made
    finally:
        with suppress(APIError):
            try:
                client.api.remove_container(made, force=True, v=True)
            except APIError:  # The engine is already removing it, or has.
                client.api.wait(made, timeout=30, condition="removed")


def run(client: Any, made: str) -> tuple[bytes, str]:
    """Runs a container to its end, and gives its output and its errors."""
    # Attach before the start, or the first output can be lost.
    stream = client.api.attach(made, stream=True, demux=True)
    limit = threading.Timer(_LONGEST, stream.close)
    limit.daemon = True
    limit.start()
    try:
        client.api.start(made)
        chunks = list(stream)
        if limit.finished.is_set():
            raise SandboxError(f"A look into the image took over {_LONGEST} s. Does its sh hang?")
    finally:
        limit.cancel()
        stream._response.close()
    output, errors = (b"".join(chunk[side] or b"" for chunk in chunks) for side in (0, 1))
    return output, errors[-2000:].decode(errors="replace")
