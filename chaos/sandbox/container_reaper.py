"""Removing a container whose maker died, or was interrupted, before starting it.

A started container ends by itself when its connection closes. One that is only created would stay.
"""

import secrets
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from docker.errors import DockerException

from chaos.sandbox.docker_client import LABEL, connect

_LOOKS = 6


@contextmanager
def guarded() -> Iterator[str]:
    """Gives a value for our label. What bears it is removed if the block is cut short."""
    mark = secrets.token_hex(8)
    reap = [sys.executable, "-m", __name__, mark]
    with subprocess.Popen(
        ["/bin/sh", "-c", 'read -r _ || exec "$@"', "sh", *reap],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd="/",
        start_new_session=True,
    ) as guard:
        try:
            yield mark
        except Exception:
            guard.communicate(b"\n")
            raise
        # Not after Ctrl-C, as the engine goes on to create a container whose id never arrives.
        guard.communicate(b"\n")


def _reap(mark: str) -> None:
    with closing(connect(timeout=5)) as client:
        for _ in range(_LOOKS):  # The engine may still be creating it.
            for found in client.api.containers(all=True, filters={"label": f"{LABEL}={mark}"}):
                with suppress(DockerException):
                    client.api.remove_container(found["Id"], force=True, v=True)
                return
            time.sleep(0.5)


if __name__ == "__main__":
    _reap(sys.argv[1])
