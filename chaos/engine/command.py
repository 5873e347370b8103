"""`chaos.command`: runs a program in any language as the agent."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from chaos.core import validation
from chaos.core.errors import Stopped
from chaos.core.program_claims import read_output
from chaos.core.redaction import redact
from chaos.core.secrets import remember_variables
from chaos.core.trajectory import Claim
from chaos.engine.env import Env
from chaos.engine.program_variables import base_urls, region_variables
from chaos.llm.aws_signing import note_variables

if TYPE_CHECKING:
    from chaos.repo.workspace import Workspace

_PLACEHOLDER = re.compile(r"\{(\w+)\}")
_EXPORTED = ("task", "seed", "http_url", "mcp_url", "model_url")
_HOW_TO_ESCALATE = '\n\nescalate is a shell command here: escalate "the reason"'


class ProgramFailed(Exception):
    """An agent's program exited with an error."""

    def __init__(self, message: str, stderr: str) -> None:
        super().__init__(message)
        self.stderr = stderr


def command(
    argv: Sequence[str | os.PathLike[str]],
    *,
    env: Mapping[str, str] | None = None,
    on_host: bool = False,
    calls_model: bool = True,
) -> "Command":
    """An agent that is a program. What it prints is its answer, and a non-zero exit is a crash.

    Args:
        argv: The program and its arguments. {task}, {seed}, {http_url}, {mcp_url} and {model_url}
            are filled in, and are also in its environment as CHAOS_TASK and so on.
        env: More variables for it.
        on_host: In a repo scenario, run it on the host, where it reaches the repo through the
            transports alone. By default it runs in the sandbox, on the files.
        calls_model: False says that it calls no model, so a spending cap need not see one.
    """
    if isinstance(argv, str) or not argv:
        raise TypeError('command takes a list, such as ["node", "agent.js", "{task}"].')
    words = validation.texts(
        "The command", [os.fspath(w) if isinstance(w, os.PathLike) else w for w in argv]
    )
    validation.texts("The values in env", (env or {}).values())
    return Command(words, dict(env or {}), on_host, calls_model)


@dataclass(frozen=True)
class Command:
    argv: tuple[str, ...]
    env: Mapping[str, str] = field(repr=False)
    on_host: bool
    calls_model: bool = field(default=True, repr=False)
    has_shell: bool = field(default=True, repr=False)
    """Whether its model can run commands, and so is told of the command `escalate`."""

    @property
    def __name__(self) -> str:
        return os.path.basename(self.argv[0])

    def __call__(self, env: Env) -> str:
        context = env._pipeline.context
        try:
            code, output, errors = self._run(env)
        except Stopped:
            raise
        except Exception as error:
            context.fail(error)
            raise
        context.check_open()
        if code and read_output(output, env.task).claim is not Claim.FAILED:
            stderr = redact(errors.strip() or output.strip())[-500:]
            raise ProgramFailed(f"{self.__name__} exited with {code}: {stderr}", errors)
        return output.rstrip("\n")

    def _workspace(self, env: Env) -> "Workspace | None":
        """Return the sandboxed repo that the program runs in, or None if it runs on the host."""
        backend: Any = env._pipeline.backend
        return None if self.on_host or backend.checkpoint() is None else backend.workspace

    def _values(self, env: Env) -> dict[str, str]:
        """Return what each placeholder stands for."""
        task = env.task
        if self.has_shell and "escalate" in task and self._workspace(env):
            task += _HOW_TO_ESCALATE
        values = {"task": task, "seed": str(env.seed), "http_url": env.http_url}
        return values | {"mcp_url": env.mcp_url, "model_url": env.model_url}

    def _run(self, env: Env) -> tuple[int, str, str]:
        remember_variables(self.env)
        note_variables(self.env)
        endpoints = env._endpoints
        values = self._values(env)
        variables = {f"CHAOS_{name.upper()}": values[name] for name in _EXPORTED}
        if endpoints.has_model:  # Otherwise its SDKs go straight to their provider.
            variables |= base_urls(env.model_url, self.env)

        def filled(word: str) -> str:
            return _PLACEHOLDER.sub(lambda found: values.get(found[1], found[0]), word)

        variables |= {name: filled(value) for name, value in self.env.items()}
        if workspace := self._workspace(env):
            from chaos.engine.command_in_sandbox import run_inside

            variables = (region_variables() if endpoints.has_model else {}) | variables
            return run_inside(self.argv, filled, variables, env._pipeline, workspace)
        from chaos.engine.command_on_host import run_on_host

        return run_on_host([filled(word) for word in self.argv], variables, env._pipeline.context)
