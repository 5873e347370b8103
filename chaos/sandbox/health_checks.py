"""The checks behind `pytest-chaos doctor`. They start each sandbox, but build no image."""

import shutil
import threading
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from enum import Enum

from chaos.core.errors import SandboxError
from chaos.sandbox.cache import require_cache
from chaos.sandbox.docker_address import engine_address
from chaos.sandbox.host_sandboxes import LocalSandbox
from chaos.sandbox.selection import find_bubblewrap, smoke_test

CHECK_TIMEOUT = 60.0
ENGINE_TIMEOUT = 10.0


class Health(Enum):
    WORKS = "works"
    WILL_WORK = "should work once its image is built"
    BROKEN = "does not work"


@dataclass(frozen=True)
class CheckResult:
    health: Health
    notes: tuple[str, ...]


Note = Callable[[str], None]


def run_check(name: str) -> CheckResult:
    """Run one of `CHECKS`. An exception or a timeout is reported in the result."""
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
    thread.join(CHECK_TIMEOUT)
    if not outcome:
        remedy = (
            "Restart Docker." if name == "docker" else "Try again when the machine is less busy."
        )
        return CheckResult(
            Health.BROKEN, (*notes, f"The check gave no answer in {CHECK_TIMEOUT:g} s. {remedy}")
        )
    return CheckResult(outcome[0], tuple(notes))


def _check_docker(note: Note) -> Health:
    from chaos.sandbox import default_image
    from chaos.sandbox.docker_client import connect, engine_errors, is_podman, linux_version
    from chaos.sandbox.docker_sandbox import DockerSandbox

    tag = default_image.current_tag()
    with closing(connect(ENGINE_TIMEOUT)) as client, engine_errors("list its images"):
        product = "Podman" if is_podman(client) else "Engine"
        note(f"{product} {linux_version(client)} at {engine_address()}")
        if not default_image.inspect(client, tag):
            build_note = default_image.describe_build(client)
            note(f"The image {tag} is not built yet. First use or `pytest-chaos image` builds it.")
            note(build_note)
            return Health.WILL_WORK
    note(f"Python {smoke_test(DockerSandbox(tag))} in {tag}")
    return Health.WORKS


def _check_bubblewrap(note: Note) -> Health:
    note(f"Python {smoke_test(find_bubblewrap())}, the host's")
    return Health.WORKS


def _check_local(note: Note) -> Health:
    version = smoke_test(LocalSandbox())
    note(f"Python {version}, the host's. It isolates nothing, so auto never picks it.")
    return Health.WORKS


def _check_git(note: Note) -> Health:
    if not (program := shutil.which("git")):
        raise SandboxError(
            "git is not on PATH. A repo given by URL needs it, and so does the repo's history "
            "under bubblewrap and local. Install your system's git package."
        )
    note(program)
    return Health.WORKS


def _check_cache(note: Note) -> Health:
    note(str(require_cache()))
    return Health.WORKS


CHECKS: dict[str, Callable[[Note], Health]] = {
    "docker": _check_docker,
    "bubblewrap": _check_bubblewrap,
    "local": _check_local,
    "git": _check_git,
    "cache": _check_cache,
}
