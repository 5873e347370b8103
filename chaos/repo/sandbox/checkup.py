"""Trying each sandbox, and what they need from the host, without building an image."""

import shutil
import threading
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from enum import Enum

from chaos.core.errors import SandboxError
from chaos.repo.sandbox.address import engine_address
from chaos.repo.sandbox.choice import find_bubblewrap, try_out
from chaos.repo.sandbox.cures import require_cache
from chaos.repo.sandbox.host import Local

PATIENCE = 60.0
ENGINE_PATIENCE = 10.0


class Health(Enum):
    WORKS = "works"
    WILL_WORK = "should work once its image is built"
    BROKEN = "does not work"


@dataclass(frozen=True)
class Finding:
    health: Health
    notes: tuple[str, ...]


Note = Callable[[str], None]


def examine(name: str) -> Finding:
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
        return Finding(Health.BROKEN, (*notes, f"It gave no answer in {PATIENCE:g} s. {cure}"))
    return Finding(outcome[0], tuple(notes))


def _docker(note: Note) -> Health:
    from chaos.repo.sandbox import image
    from chaos.repo.sandbox.container import Docker
    from chaos.repo.sandbox.engine import connect, engine_errors, linux_version

    tag = image.current_tag()
    with closing(connect(ENGINE_PATIENCE)) as client, engine_errors("list its images"):
        note(f"Engine {linux_version(client)} at {engine_address()}")
        if not image.inspect(client, tag):
            needs = image.forecast(client)
            note(f"The image {tag} is not built yet. First use or `pytest-chaos image` builds it.")
            note(needs)
            return Health.WILL_WORK
    note(f"Python {try_out(Docker(tag))} in {tag}")
    return Health.WORKS


def _bubblewrap(note: Note) -> Health:
    note(f"Python {try_out(find_bubblewrap())}, the host's")
    return Health.WORKS


def _local(note: Note) -> Health:
    note(f"Python {try_out(Local())}, the host's. It isolates nothing, so auto never picks it.")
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
