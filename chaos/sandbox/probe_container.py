"""Short-lived containers for inspecting an image or deriving a new one from it."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from docker.types import LogConfig

from chaos.core.errors import SandboxError
from chaos.sandbox.docker_client import LABEL, remove_container

_TIMEOUT = 300


@contextmanager
def container(
    client: Any,
    image: str,
    argv: Sequence[str],
    *,
    user: str,
    auto_remove: bool = True,
    binds: Sequence[str] = (),
) -> Iterator[str]:
    """Create a container without starting it, yield its id, and remove it afterwards."""
    limits = client.api.create_host_config(
        network_mode="none",
        cap_drop=["ALL"],
        security_opt=["no-new-privileges"],
        auto_remove=auto_remove,
        binds=list(binds),
        log_config=LogConfig(type=LogConfig.types.NONE),
    )
    container_id = client.api.create_container(
        image,
        entrypoint=list(argv),
        command=[],
        user=user,
        working_dir="/",
        healthcheck={"test": ["NONE"]},
        use_config_proxy=False,
        stop_timeout=0,
        labels={LABEL: "probe"},
        host_config=limits,
    )["Id"]
    try:
        yield container_id
    finally:
        remove_container(client, container_id)


def run(client: Any, container_id: str) -> tuple[bytes, str]:
    """Run a container until it exits, and return its stdout and stderr."""
    # Attach before the start, or the first output can be lost.
    stream = client.api.attach(container_id, stream=True, demux=True)
    timer = threading.Timer(_TIMEOUT, stream.close)
    timer.daemon = True
    timer.start()
    try:
        client.api.start(container_id)
        chunks = list(stream)
        if timer.finished.is_set():
            raise SandboxError(f"Inspecting the image took over {_TIMEOUT} s. Does its sh hang?")
    finally:
        timer.cancel()
        stream._response.close()
    output, errors = (b"".join(chunk[side] or b"" for chunk in chunks) for side in (0, 1))
    return output, errors[-2000:].decode(errors="replace")
