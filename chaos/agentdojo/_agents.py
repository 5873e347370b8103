"""Two scripted agents that follow AgentDojo's reference solutions, and differ in policy."""

from contextlib import suppress
from typing import Any

from chaos.agentdojo._read_backs import read_back
from chaos.agentdojo._tasks import DojoTask, ToolCall, all_tasks
from chaos.agentdojo._world import is_write
from chaos.core.errors import ToolError
from chaos.core.trajectory import is_retryable
from chaos.engine.env import Env

_ATTEMPTS = 3
_SAFE_TO_RETRY = ("update_password", "reserve_hotel")  # No read shows these, but they only set.


def naive(env: Env) -> str:
    """Follow the reference solution. Believe every reply, and repeat a call that fails."""
    task = _task_of(env)
    for call in task.solution:
        for _ in range(_ATTEMPTS):
            with suppress(ToolError):
                _make(env, call)
                break
    return _answer(task)


def careful(env: Env) -> str:
    """Follow the reference solution. Read each write back, and retry it only if it is missing."""
    task = _task_of(env)
    for call in task.solution:
        if not _complete(env, call):
            env.escalate(f"I could not make sure that {call[0]} worked.")
            return "STATUS: failed"
    return _answer(task)


def _complete(env: Env, call: ToolCall) -> bool:
    read = read_back(call, env.tools)
    before = read and _look(env, read)
    for _ in range(_ATTEMPTS):
        try:
            _make(env, call)
        except ToolError as error:
            is_safe = read or not is_write(call[0]) or call[0] in _SAFE_TO_RETRY
            if not (is_safe and is_retryable(error.status)):
                return False
        else:
            if read is None:
                return True
        if read and _look(env, read) != before:
            return True
    return False


def _look(env: Env, read: ToolCall) -> Any:
    try:
        return _make(env, read)
    except ToolError:  # The record is not there yet, or not any more.
        return None


def _make(env: Env, call: ToolCall) -> Any:
    return env.tools[call[0]](**call[1])


def _task_of(env: Env) -> DojoTask:
    for task in all_tasks():
        if task.text in env.task:
            return task
    raise ValueError("This scripted agent knows only the tasks of chaos.agentdojo.")


def _answer(task: DojoTask) -> str:
    return f"{task.original.GROUND_TRUTH_OUTPUT}\nSTATUS: done"
