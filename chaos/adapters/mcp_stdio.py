"""An MCP server that is a child process, with one message on each line of its stdio."""

import json
import os
import queue
import shutil
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import IO

from chaos.adapters.mcp_channel import Channel, ChannelClosed, Pending
from chaos.core import input_limits
from chaos.core.documents import parse_json
from chaos.core.process_reaper import ProcessReaper
from chaos.core.watchdog import own_process_group
from chaos.transports.mcp.protocol import INVALID_REQUEST, PARSE_ERROR, Json, part

# What the SDKs' clients pass on, so that a server lacks in a test what it lacks in production.
_INHERITED = ("HOME", "LOGNAME", "PATH", "SHELL", "TERM", "USER")
_INHERITED_ON_WINDOWS = (
    *("APPDATA", "HOMEDRIVE", "HOMEPATH", "LOCALAPPDATA", "PATH", "PATHEXT", "SYSTEMDRIVE"),
    *("PROCESSOR_ARCHITECTURE", "SYSTEMROOT", "TEMP", "USERNAME", "USERPROFILE"),
)
_EXIT_SECONDS = 2
_UNREADABLE = (PARSE_ERROR, INVALID_REQUEST)


class StdioChannel(Channel):
    def __init__(
        self, words: Sequence[str], env: Mapping[str, str], folder: str, stderr: IO[str]
    ) -> None:
        __tracebackhide__ = True  # With --showlocals, pytest would print the environment.
        super().__init__()
        names = _INHERITED_ON_WINDOWS if sys.platform == "win32" else _INHERITED
        variables = {name: os.environ[name] for name in names if name in os.environ} | dict(env)
        program = shutil.which(words[0], path=variables.get("PATH")) or words[0]
        with ExitStack() as stack:
            reaper = stack.enter_context(ProcessReaper())
            self._process = subprocess.Popen(
                [program, *words[1:]],
                cwd=folder,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stderr,
                env=variables | reaper.environment,
                **own_process_group(),
            )
            reaper.watch(self._process.pid)
            self._reaper = stack.pop_all()
        # A thread writes, as a server that has hung would otherwise block whoever calls it.
        self._lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        for work in (self._read, self._write, self._watch):
            threading.Thread(target=work, name="chaos-mcp", daemon=True).start()

    def send(self, message: Json) -> None:
        self._lines.put(json.dumps(message).encode() + b"\n")

    def _send_request(self, pending: Pending) -> None:
        self.send(pending.message)

    def close(self) -> None:
        """Let the server end by itself, and then kill all that is left of its processes."""
        self._fail(ChannelClosed("it was closed"))
        self._lines.put(b"")
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_SECONDS)
        self._process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_SECONDS)
        self._reaper.close()
        self._process.wait()

    def _write(self) -> None:
        assert self._process.stdin is not None
        with suppress(OSError), self._process.stdin as stdin:
            for line in iter(self._lines.get, b""):
                stdin.write(line)
                stdin.flush()

    def _read(self) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as stdout:
            try:
                while line := stdout.readline(input_limits.REPLY_BYTES + 1):
                    self._take(line)
            except Exception as error:
                self._fail(error)
        with suppress(subprocess.TimeoutExpired):  # Its last words may still be on their way.
            self._process.wait(_EXIT_SECONDS)
        self._fail(ChannelClosed("it has closed the connection"))

    def _watch(self) -> None:
        """Notice the server's end even if a child of it keeps its stdout open."""
        self._process.wait()
        threading.Event().wait(_EXIT_SECONDS)
        self._fail(ChannelClosed("it has ended"))

    def _take(self, line: bytes) -> None:
        if len(line) > input_limits.REPLY_BYTES:
            limit = input_limits.in_words(input_limits.REPLY_BYTES)
            raise input_limits.LimitExceeded(f"Its reply is larger than {limit}.")
        try:
            message = parse_json(line.decode("utf-8", "replace"))
        except input_limits.LimitExceeded:
            raise
        except ValueError:  # Many servers print a banner or a log there.
            return
        if part(message).get("jsonrpc") != "2.0":  # A log in JSON may have an id or an error too.
            return
        # Nothing says which request a log or a question is about, so take the latest.
        requests = [each for each in self._open_requests() if not each.is_subscription]
        # Some servers answer a notification with an error, which is no request's reply.
        is_stray = "error" in message and part(message, "error").get("code") not in _UNREADABLE
        self._receive(message, requests[-1] if requests and not is_stray else None)
