"""`chaos.command`: runs a program in any language as the agent."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from chaos.core import validation
from chaos.core.answer_claims import read_status
from chaos.core.errors import Stopped
from chaos.core.redaction import redact
from chaos.core.secrets import remember_variables
from chaos.core.trajectory import Claim
from chaos.engine.env import Env

_PLACEHOLDER = re.compile(r"\{(task|seed|http_url|mcp_url|model_url)\}")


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
) -> "Command":
    """An agent that is a program. What it prints is its answer, and a non-zero exit is a crash.

    Args:
        argv: The program and its arguments. {task}, {seed}, {http_url}, {mcp_url} and {model_url}
            are filled in, and are also in its environment as CHAOS_TASK and so on.
        env: More variables for it.
        on_host: In a repo scenario, run it on the host, where it reaches the repo through the
            transports alone. By default it runs in the sandbox, on the files.
    """
    if isinstance(argv, str) or not argv:
        raise TypeError('command takes a list, such as ["node", "agent.js", "{task}"].')
    words = validation.texts(
        "The command", [os.fspath(w) if isinstance(w, os.PathLike) else w for w in argv]
    )
    validation.texts("The values in env", (env or {}).values())
    return Command(words, dict(env or {}), on_host)


@dataclass(frozen=True)
class Command:
    argv: tuple[str, ...]
    env: Mapping[str, str] = field(repr=False)
    on_host: bool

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
        if code and read_status(output) is not Claim.FAILED:
            stderr = redact(errors.strip())[-500:]
            raise ProgramFailed(f"{self.__name__} exited with {code}: {stderr}", errors)
        return output.rstrip("\n")

    def _run(self, env: Env) -> tuple[int, str, str]:
        remember_variables(self.env)
        endpoints = env._endpoints
        values = {"task": env.task, "seed": str(env.seed), "http_url": env.http_url}
        values |= {"mcp_url": env.mcp_url, "model_url": env.model_url}
        variables = {f"CHAOS_{name.upper()}": value for name, value in values.items()}
        if endpoints.has_model:  # Otherwise its SDKs go straight to their provider.
            variables |= dict.fromkeys(
                ("OPENAI_BASE_URL", "OPENAI_API_BASE"), f"{env.model_url}/v1"
            )
            variables["ANTHROPIC_BASE_URL"] = env.model_url

        def filled(word: str) -> str:
            return _PLACEHOLDER.sub(lambda found: values[found[1]], word)

        variables |= {name: filled(value) for name, value in self.env.items()}
        backend: Any = env._pipeline.backend
        if backend.checkpoint() is not None and not self.on_host:
            from chaos.engine.command_in_sandbox import run_inside

            return run_inside(self.argv, filled, variables, env._pipeline, backend.workspace)
        from chaos.engine.command_on_host import run_on_host

        return run_on_host([filled(word) for word in self.argv], variables, env._pipeline.context)
