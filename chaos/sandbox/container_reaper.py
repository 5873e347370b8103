"""Removes a container whose creator died or was interrupted before starting it.

A started container exits when its connection closes, but one that was only created would remain.
"""

import secrets
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from docker.errors import DockerException

from chaos.core.watchdog import Watchdog
from chaos.sandbox.docker_client import LABEL, connect

_ATTEMPTS = 6


@contextmanager
def reap_if_interrupted() -> Iterator[str]:
    """Yield a unique label value. A container with it is removed if the block is interrupted."""
    label_value = secrets.token_hex(8)
    with Watchdog([sys.executable, "-m", __name__, label_value]) as watchdog:
        try:
            yield label_value
        except Exception:
            watchdog.cancel()
            raise
        # Ctrl-C skips this, as the engine may still create a container whose id we never receive.
        watchdog.cancel()


def _reap(label_value: str) -> None:
    with closing(connect(timeout=5)) as client:
        for _ in range(_ATTEMPTS):  # The engine may still be creating it.
            for found in client.api.containers(
                all=True, filters={"label": f"{LABEL}={label_value}"}
            ):
                with suppress(DockerException):
                    client.api.remove_container(found["Id"], force=True, v=True)
                return
            time.sleep(0.5)


if __name__ == "__main__":
    _reap(sys.argv[1])
