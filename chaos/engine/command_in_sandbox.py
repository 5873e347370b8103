"""Runs an agent's program in the sandbox, from where it can reach only the trial's URLs."""

import os
import stat
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from chaos.core import input_limits, threads
from chaos.core.calls import ToolRequest
from chaos.core.errors import ProgramMissing, Stopped
from chaos.core.secrets import KEY_VARIABLES
from chaos.core.tool import Tool
from chaos.engine.command_on_host import PLACEHOLDER_KEY, placeholder_keys
from chaos.engine.pipeline import ToolPipeline
from chaos.llm.request import wire_for
from chaos.repo.files import File
from chaos.repo.workspace import Workspace
from chaos.sandbox.session import RunnerKilled
from chaos.transports import server
from chaos.transports.harness_errors import fail_trial
from chaos.transports.http import HttpResponse


def run_inside(
    argv: Sequence[str],
    filled: Callable[[str], str],
    variables: Mapping[str, str],
    trial: ToolPipeline,
    workspace: Workspace,
) -> tuple[int, str, str]:
    port = urlsplit(variables["CHAOS_HTTP_URL"]).port
    bounds = {"max_bytes": input_limits.REQUEST_BYTES, "timeout": input_limits.STALL_SECONDS}
    # Without a network of its own, a sandbox reaches the host's loopback directly.
    relay = {"port": port, **bounds} if workspace.session.isolated else None
    words = [filled(word) for word in _copy_in_files(argv, workspace)]
    workspace.require(
        "spawn", argv=words, env={**placeholder_keys(variables), **variables}, relay=relay
    )
    try:
        while True:
            trial.context.check_open()
            event, blob = workspace.require("poll")
            if event:
                _record_edits(trial, workspace)
            match event.get("kind"):
                case "exit":
                    return _exit_result(argv[0], event)
                case "request":
                    threads.in_thread(partial(_relay, trial, workspace, event, blob, variables))
                case "tests begin":
                    workspace.require("answer", number=event["number"], failing=workspace.failing)
                case "tests end":
                    _record_tests(trial, workspace, event["run"])
                    workspace.require("answer", number=event["number"])
                case _:
                    threading.Event().wait(0.002)  # Let other threads have the sandbox.
    except Stopped:
        workspace.stop_processes()
        raise
    except RunnerKilled:
        workspace.restart()
        return 137, "", "It killed the process that ran it."


def _copy_in_files(argv: Sequence[str], workspace: Workspace) -> list[str]:
    """Copy in each host file that an argument names by its absolute path, such as a script."""
    words = ["python" if argv[0] == sys.executable else argv[0], *argv[1:]]
    for place, word in enumerate(words):
        is_system = word.startswith(("/bin/", "/usr/", "/dev/", "/etc/"))
        if os.path.isabs(word) and not is_system and os.path.isfile(word):
            name, file = Path(word).name, File(Path(word).read_bytes(), stat.S_IFREG | 0o755)
            workspace.merge({f"agent/{name}": file})
            words[place] = f"{workspace.session.info['home']}/agent/{name}"
    return words


def _exit_result(program: str, event: dict[str, Any]) -> tuple[int, str, str]:
    if not event["started"]:
        raise ProgramMissing(
            f"The agent's program {program!r} cannot be started in the sandbox: {event['output']}"
            "Put it in image= or requirements=, give its absolute path, or pass on_host=True."
        )
    return event["exit_code"], event["output"], event["errors"]


def _record_edits(trial: ToolPipeline, workspace: Workspace) -> None:
    def edit_files(repo: object, changed: list[str]) -> None: ...

    with trial.context.lock:
        if changes := workspace.peek():
            tool = Tool("edit_files", edit_files, writes=True)
            trial.send(
                ToolRequest(tool.name, {"changed": [each.name for each in changes]}, ad_hoc=tool)
            )


def _record_tests(trial: ToolPipeline, workspace: Workspace, run: dict[str, Any]) -> None:
    def pytest(repo: object) -> dict[str, Any]:
        ran = workspace.record_result(
            {"exit_code": run["exit_code"], "output": "", "test_runs": [run]}
        )
        return {"exit_code": ran.exit_code, "output": "", "failed": ran.ids("failed")}

    trial.send(ToolRequest("pytest", {}, ad_hoc=Tool("pytest", pytest, writes=False)))


def _relay(
    trial: ToolPipeline,
    workspace: Workspace,
    event: dict[str, Any],
    body: bytes,
    variables: Mapping[str, str],
) -> None:
    """Serve on the host a request that the program made inside the sandbox."""
    try:
        refused = event.get("refused")
        response = server.refused_body(refused) if refused else _dispatch(event, body, variables)
        headers = response.header_lines()
    except Exception as error:
        fail_trial(trial, error)
        return
    reply = {"status": response.status, "headers": headers, "broken": response.broken}
    workspace.require("answer", response.body, number=event["number"], **reply)


def _dispatch(event: dict[str, Any], body: bytes, variables: Mapping[str, str]) -> HttpResponse:
    """Serve a request if it is for this trial's tools or is a model call, and else answer 404.

    The provider's key is added here, on the host, so that it never enters the sandbox.
    """
    method, target, headers = event["method"], event["target"], event["headers"]
    endpoints = {
        urlsplit(variables[f"CHAOS_{endpoint}_URL"]).path: endpoint
        for endpoint in ("HTTP", "MCP", "MODEL")
    }
    endpoint = endpoints.get("/".join(target.partition("?")[0].split("/")[:2]))
    if endpoint == "MODEL" and wire_for(method, target):
        headers = [(name, _with_key(name, value)) for name, value in headers]
    elif endpoint in (None, "MODEL"):
        target = "/"
    return server.dispatch(method, target, headers, body)


def _with_key(header: str, value: str) -> str:
    variable = KEY_VARIABLES.get(header.lower())
    return (
        value.replace(PLACEHOLDER_KEY, os.environ.get(variable, PLACEHOLDER_KEY))
        if variable
        else value
    )
