"""Trying each sandbox, and what they need from the host, without building an image."""

import shutil
import threading
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from enum import Enum

from chaos.core.errors import SandboxError
from chaos.sandbox.diagnostics import require_cache
from chaos.sandbox.docker_address import engine_address
from chaos.sandbox.host_sandboxes import LocalSandbox
from chaos.sandbox.selection import find_bubblewrap, try_out

PATIENCE = 60.0
ENGINE_PATIENCE = 10.0


class Health(Enum):
    WORKS = "works"
    WILL_WORK = "should work once its image is built"
    BROKEN = "does not work"


@dataclass(frozen=True)
class CheckResult:
    health: Health
    notes: tuple[str, ...]


Note = Callable[[str], None]


def examine(name: str) -> CheckResult:
    """One of `CHECKS`. It neither raises nor hangs."""
    notes: list[str] = []
    outcome: list[Health] = []

    def check() -> None:
        try:
            outcome.append(CHECKS[name](notes.append))
        except Exception as error:
            known = isinstance(error, SandboxError)
            notes.append(str(error) if known else f"{type(error).__name__}: {error}")
            outcome.append(Health.BROKEN)

    thread = threading.Thread(target=check, daemon=True)
    thread.start()
    thread.join(PATIENCE)
    if not outcome:
        cure = "Restart Docker." if name == "docker" else "Try again when the machine is less busy."
        return CheckResult(Health.BROKEN, (*notes, f"It gave no answer in {PATIENCE:g} s. {cure}"))
    return CheckResult(outcome[0], tuple(notes))


def _docker(note: Note) -> Health:
    from chaos.sandbox import default_image
    from chaos.sandbox.docker_client import connect, engine_errors, linux_version
    from chaos.sandbox.docker_sandbox import DockerSandbox

    tag = default_image.current_tag()
    with closing(connect(ENGINE_PATIENCE)) as client, engine_errors("list its images"):
        note(f"Engine {linux_version(client)} at {engine_address()}")
        if not default_image.inspect(client, tag):
            needs = default_image.forecast(client)
            note(f"The image {tag} is not built yet. First use or `pytest-chaos image` builds it.")
            note(needs)
            return Health.WILL_WORK
    note(f"Python {try_out(DockerSandbox(tag))} in {tag}")
    return Health.WORKS


def _bubblewrap(note: Note) -> Health:
    note(f"Python {try_out(find_bubblewrap())}, the host's")
    return Health.WORKS


def _local(note: Note) -> Health:
    note(
        f"Python "
        f"{try_out(LocalSandbox())}, the host's. It isolates nothing, so auto never picks it."
    )
    return Health.WORKS


def _git(note: Note) -> Health:
    if not (program := shutil.which("git")):
        raise SandboxError(
            "git is not on PATH. A repo given by URL needs it, and so does the repo's history "
            "under bubblewrap and local. Install your system's git package."
        )
    note(program)
    return Health.WORKS


def _cache(note: Note) -> Health:
    note(str(require_cache()))
    return Health.WORKS


CHECKS: dict[str, Callable[[Note], Health]] = {
    "docker": _docker,
    "bubblewrap": _bubblewrap,
    "local": _local,
    "git": _git,
    "cache": _cache,
}
