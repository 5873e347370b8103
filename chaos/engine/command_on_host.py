"""Runs an agent's program on the host, and kills every process that it started."""

import os
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import IO

from chaos.core.process_reaper import ProcessReaper
from chaos.core.watchdog import own_process_group
from chaos.engine.context import TrialContext
from chaos.engine.program_variables import placeholder_keys

_LONGEST_ANSWER = 2**20


def run_on_host(
    argv: Sequence[str], variables: Mapping[str, str], trial: TrialContext
) -> tuple[int, str, str]:
    __tracebackhide__ = True  # With --showlocals, pytest would print the environment.
    # The test's id often names the fault.
    inherited = {name: value for name, value in os.environ.items() if name != "PYTEST_CURRENT_TEST"}
    direct = ",".join(
        filter(None, [os.environ.get("no_proxy") or os.environ.get("NO_PROXY"), "127.0.0.1"])
    )
    environment = {
        **placeholder_keys({**inherited, **variables}),
        **inherited,
        "NO_PROXY": direct,
        "no_proxy": direct,
        **variables,
    }
    # Files and not pipes, which a child in the background would hold open.
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        with ExitStack() as after_the_kill, ProcessReaper() as reaper:
            try:
                process = subprocess.Popen(
                    argv,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=errors,
                    env=environment | reaper.environment,
                    **own_process_group(),
                )
            except OSError as error:
                raise OSError(
                    f"The agent's program {argv[0]!r} cannot be started: {error.strerror}."
                ) from None
            reaper.watch(process.pid)
            after_the_kill.callback(process.wait)
            while process.poll() is None:
                trial.check_open()
                with suppress(subprocess.TimeoutExpired):
                    process.wait(0.05)
        return process.returncode, _tail(output), _tail(errors)


def _tail(file: IO[bytes]) -> str:
    file.seek(max(file.seek(0, os.SEEK_END) - _LONGEST_ANSWER, 0))
    return file.read().decode("utf-8", "replace")
