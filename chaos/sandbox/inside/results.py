"""Collects the results of a command's test runs, from pytest, unittest and JUnit files."""

from __future__ import annotations

import contextlib
import glob
import json
import os
import socket
import threading
from typing import Any

from . import agent_process

SOCKET = ".ci.sock"
_MAX_REPORT_BYTES = 32 * 2**20


class TestRunListener:
    """The socket server for the reporters, which every run of pytest or unittest loads."""

    def __init__(self, home: str, agent: agent_process.AgentProgram) -> None:
        self._address = os.path.join(home, SOCKET)
        self._program = agent
        self._in_host_command = False
        self._runs: list[dict[str, Any] | None] = []
        self._failing: dict[str, int | None] = {}
        self._options: dict[str, bool] = {}
        self._listen()

    def begin(self, failing: dict[str, int | None], options: dict[str, bool]) -> None:
        if not os.path.exists(self._address):  # An earlier command deleted it.
            with contextlib.suppress(OSError, RuntimeError):
                self._listen()
        self._runs, self._failing, self._options, self._in_host_command = [], failing, options, True

    def end(self) -> list[dict[str, Any] | None]:
        """Return the command's test runs, with None for each that did not finish."""
        self._in_host_command = False
        return self._runs

    def _listen(self) -> None:
        service = socket.socket(socket.AF_UNIX)
        service.bind(self._address)
        service.listen()
        threading.Thread(target=self._serve, args=(service,), daemon=True).start()

    def _serve(self, service: socket.socket) -> None:
        while True:
            with service.accept()[0] as client, contextlib.suppress(Exception):
                client.settimeout(10)
                message = json.loads(client.makefile("rb").readline())
                client.sendall(json.dumps(self._handle(message)).encode() + b"\n")

    def _handle(self, message: dict[str, Any]) -> dict[str, Any]:
        from_agent_program = self._program.running and not self._in_host_command
        if message["event"] == "options":
            return dict(self._options)
        if message["event"] == "start":
            if from_agent_program:
                self._failing = self._program.notify_host("tests begin")[0]["failing"]
            self._runs.append(None)
            return {
                **self._options,
                "failing": [n for n, left in self._failing.items() if left != 0],
            }
        run: dict[str, Any] = {
            "results": {str(name): str(result) for name, result in message["results"].items()},
            "exit_code": int(message["exit_code"]),
            "modules": list(map(str, message.get("modules", ()))),
            "patches": list(map(str, message.get("patches", ()))),
            "replaced": list(map(str, message.get("replaced", ()))),
            "opened": [[str(p), str(by), bool(via)] for p, by, via in message.get("opened", ())],
            "runner": "unittest" if message.get("runner") == "unittest" else "pytest",
            "lines": dict(message.get("lines", ())),
            "matched": [name for name in message.get("matched", ()) if self._failing[name] != 0],
        }
        self._runs.remove(None)
        self._runs.append(run)
        for name in run["matched"]:
            left = self._failing[name]
            self._failing[name] = left and left - 1
        if from_agent_program:
            self._program.notify_host("tests end", run=run)
        return {}


class JUnitReports:
    """Finds the JUnit files that are written after this object is created."""

    def __init__(self, project: str, pattern: str | None) -> None:
        self._pattern = pattern and os.path.join(glob.escape(project), pattern)
        self._before = self._change_times()

    def delete(self) -> None:
        for path in self._before:
            with contextlib.suppress(OSError):
                os.remove(path)
        self._before = self._change_times()

    def written(self) -> list[str]:
        texts = []
        for path, changed_at in sorted(self._change_times().items()):
            if self._before.get(path) != changed_at:
                with contextlib.suppress(OSError), open(path, "rb") as file:
                    texts.append(file.read(_MAX_REPORT_BYTES).decode("latin-1"))
        return texts

    def _change_times(self) -> dict[str, int]:
        times = {}
        for path in glob.glob(self._pattern, recursive=True) if self._pattern else ():
            with contextlib.suppress(OSError):
                if os.path.isfile(path):
                    times[path] = os.stat(path).st_ctime_ns
        return times
