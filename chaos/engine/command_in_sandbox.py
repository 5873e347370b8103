"""Runs an agent's program in the sandbox, from where it can reach only the trial's URLs."""

import os
import posixpath
import shlex
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from chaos.core import input_limits, threads
from chaos.core.agent_tools import EDIT_FROM_TEXT
from chaos.core.calls import ToolRequest
from chaos.core.errors import ProgramMissing, SandboxError, Stopped
from chaos.core.model_messages import Reply
from chaos.core.tool import Tool
from chaos.engine.pipeline import ToolPipeline
from chaos.engine.program_variables import placeholder_keys, with_key
from chaos.llm.call_kinds import counts_tokens
from chaos.llm.recorded_calls import is_compaction
from chaos.llm.request import wire_for
from chaos.repo.files import EXECUTABLE, File
from chaos.repo.program_backend import ProgramRepoBackend
from chaos.repo.workspace import Workspace
from chaos.sandbox.session import RunnerKilled
from chaos.transports import http_wire, server
from chaos.transports.harness_errors import fail_trial
from chaos.transports.http import HttpResponse, header_dict, is_websocket
from chaos.transports.upstream import UpstreamError

_SYSTEM_FOLDERS = ("/bin/", "/usr/", "/dev/", "/etc/")
_ESCALATE = """#!/bin/sh
exec {python} -I -c '
import json, os, sys, urllib.error, urllib.request
url = os.environ["CHAOS_HTTP_URL"] + "/tools/escalate"
body = json.dumps(dict(reason=" ".join(sys.argv[1:]))).encode()
try:
    print(json.load(urllib.request.urlopen(url, body)))
except urllib.error.HTTPError as error:
    sys.exit(error.read().decode())
' "$@"
"""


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
    trial.backend.has_agents_tools = True
    escalate = _ESCALATE.format(python=shlex.join(workspace.session.python))
    workspace.merge({".local/bin/escalate": File(escalate.encode(), EXECUTABLE)})
    words = [filled(word) for word in _copy_in_files(argv, workspace)]
    workspace.omit_bookkeeping()
    workspace.require(
        "spawn", argv=words, env={**placeholder_keys(variables), **variables}, relay=relay
    )
    hang_ups: dict[int, threading.Event] = {}
    try:
        while True:
            trial.context.check_open()
            event, blob = workspace.require("poll")
            if event.get("kind") == "hung up":
                hang_ups.pop(event["number"], threading.Event()).set()
            elif event:
                _record_edits(trial, workspace)
            match event.get("kind"):
                case "exit":
                    return _exit_result(argv[0], event)
                case "request":
                    left = hang_ups[event["number"]] = threading.Event()
                    threads.in_thread(
                        partial(_relay, trial, workspace, event, blob, variables, left.is_set)
                    )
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
    finally:
        for left in hang_ups.values():
            left.set()


def _copy_in_files(argv: Sequence[str], workspace: Workspace) -> list[str]:
    """Copy in the host's files that the arguments name, and return them with their new paths.

    A relative path counts only as the program or its script, and only if the repo lacks it.
    """
    words = ["python" if argv[0] == sys.executable else argv[0], *argv[1:]]
    copies: dict[str, File] = {}
    for place, word in enumerate(words):
        if os.path.isabs(word):
            is_hosts = not word.startswith(_SYSTEM_FOLDERS)
        else:
            is_script = place == 1 or (place == 0 and bool(os.path.dirname(word)))
            is_script &= not Path(word).name.startswith(".")  # Such as a .env that was left out.
            is_hosts = is_script and posixpath.normpath(word) not in workspace.files
        if is_hosts and os.path.isfile(word):
            path, file = f"agent/{Path(word).name}", File(Path(word).read_bytes(), EXECUTABLE)
            if copies.get(path, file) != file:
                path = f"agent/{place}/{Path(word).name}"
            copies[path] = file
            words[place] = f"{workspace.session.info['home']}/{path}"
    if copies:
        workspace.merge(copies)
    return words


def _exit_result(program: str, event: dict[str, Any]) -> tuple[int, str, str]:
    if not event["started"]:
        raise ProgramMissing(
            f"The agent's program {program!r} cannot be started in the sandbox: {event['output']}"
            "Put it in image= or requirements=, give the path of its file, or pass on_host=True."
        )
    return event["exit_code"], event["output"], event["errors"]


def _record_edits(trial: ToolPipeline, workspace: Workspace) -> None:
    def edit_files(repo: object, changed: list[str]) -> None: ...

    with trial.context.lock:
        # What changes while a model waits for a result is the doing of that call.
        if not trial.context.awaits_results and (changes := workspace.peek()):
            replies = [turn.told for turn in trial.context.turns if isinstance(turn.told, Reply)]
            from_text = bool(replies) and not any(reply.calls for reply in replies)
            roles = ("edit", EDIT_FROM_TEXT) if from_text else ()
            tool = Tool("edit_files", edit_files, writes=True, roles=roles)
            trial.send(
                ToolRequest(tool.name, {"changed": [each.name for each in changes]}, ad_hoc=tool)
            )


def _record_tests(trial: ToolPipeline, workspace: Workspace, run: dict[str, Any]) -> None:
    def run_tests(repo: object) -> dict[str, Any]:
        ran = workspace.record_result(
            {"exit_code": run["exit_code"], "output": "", "test_runs": [run]}
        )
        return {"exit_code": ran.exit_code, "output": "", "failed": ran.ids("failed")}

    with trial.context.lock:
        if trial.context.awaits_results and isinstance(trial.backend, ProgramRepoBackend):
            workspace.record_result({"exit_code": 0, "output": "", "test_runs": [run]})
            trial.backend.test_runs.append(run)
            return
    runner = run["runner"]
    trial.send(ToolRequest(runner, {}, ad_hoc=Tool(runner, run_tests, writes=False)))


def _relay(
    trial: ToolPipeline,
    workspace: Workspace,
    event: dict[str, Any],
    body: bytes,
    variables: Mapping[str, str],
    hung_up: Callable[[], bool],
) -> None:
    """Serve on the host a request that the program made inside the sandbox."""
    respond = partial(workspace.session.respond, event["number"])
    try:
        refused = event.get("refused")
        with (
            nullcontext(server.refused_body(refused))
            if refused
            else _dispatch(event, body, variables, hung_up)
        ) as response:
            last = replace(response, headers={**response.headers, "Connection": "close"})
            for part in http_wire.encode(last, event.get("method", "")):
                if hung_up():
                    break
                respond(part)
    except (UpstreamError, SandboxError, Stopped):  # A lost sandbox is reported by the next poll.
        pass
    except Exception as error:
        fail_trial(trial, error)
    respond(b"")


def _dispatch(
    event: dict[str, Any], body: bytes, variables: Mapping[str, str], hung_up: Callable[[], bool]
) -> AbstractContextManager[HttpResponse]:
    """Serve a request if it is for this trial's tools or is a model call, and else answer 404.

    The provider's key is added here, on the host, so that it never enters the sandbox.
    """
    method, target, headers = event["method"], event["target"], event["headers"]
    endpoints = {
        urlsplit(variables[f"CHAOS_{endpoint}_URL"]).path: endpoint
        for endpoint in ("HTTP", "MCP", "MODEL")
    }
    endpoint = endpoints.get("/".join(target.partition("?")[0].split("/")[:2]))
    if endpoint == "MODEL" and _is_model_call(method, target):
        headers = [(name, with_key(name, value)) for name, value in headers]
    elif endpoint is None or (endpoint == "MODEL" and not is_websocket(header_dict(headers))):
        target = "/"
    return server.dispatch(method, target, headers, body, hung_up)


def _is_model_call(method: str, target: str) -> bool:
    """A coding agent also measures and compacts a long history, and cannot go on otherwise."""
    about_history = method == "POST" and (counts_tokens(target) or is_compaction(target))
    return about_history or wire_for(method, target) is not None
