"""Killing a program that we started on the host, with its children, even after our own death."""

import secrets
import sys
from typing import Self

from chaos.core import process_killer
from chaos.core.watchdog import Watchdog


class ProcessReaper:
    """Kills a program's processes when the block ends, or when this process dies.

    Start the program with `own_process_group()`, and with `environment` among its variables.
    """

    def __init__(self) -> None:
        self._marker = f"CHAOS_PROCESS_{secrets.token_hex(8).upper()}"
        self._pid: int | None = None
        self.environment = {self._marker: "1"}

    def __enter__(self) -> Self:
        self._watchdog = Watchdog([sys.executable, "-P", process_killer.__file__, self._marker])
        return self

    def watch(self, pid: int) -> None:
        """Also kill this process and its group, in case they clear their environment."""
        self._pid = pid
        self._watchdog.add_argument(str(pid))

    def __exit__(self, *_: object) -> None:
        with self._watchdog:  # If this is interrupted, the watchdog finishes the job.
            process_killer.kill_program(self._marker, self._pid)
            self._watchdog.cancel()
