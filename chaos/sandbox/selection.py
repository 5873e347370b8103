"""Choosing a sandbox by name."""

import os
from contextlib import closing
from pathlib import Path

from chaos.core.errors import SandboxError
from chaos.sandbox.cache import Progress
from chaos.sandbox.diagnostics import namespace_cure, require_linux
from chaos.sandbox.docker_address import DockerAddress, engine_address
from chaos.sandbox.host_sandboxes import BubblewrapSandbox, LocalSandbox
from chaos.sandbox.session import Sandbox, SandboxSession

# Under `auto`, an engine whose image cannot be made is not tried again for every test.
_given_up: dict[tuple[DockerAddress | str, str | None], SandboxError] = {}
_started: set[tuple[Sandbox, DockerAddress | None]] = set()


def choose(name: str, image: str | Path | None, progress: Progress) -> Sandbox:
    """A backend that works. `auto` never gives `local`, which isolates nothing.

    `image` is the name of the user's image, or the path of a Dockerfile.
    """
    if image is not None and name not in ("auto", "docker"):
        raise ValueError(f"image={str(image)!r} needs Docker, but the sandbox is {name!r}.")
    if name == "local":
        return LocalSandbox()
    if name == "bubblewrap":
        return _proven(find_bubblewrap())
    if name == "docker" or image is not None:
        return _docker(image, progress)
    engine = _engine_meant(), os.environ.get("CHAOS_PULL")
    if engine not in _given_up:
        try:
            return _docker(None, progress)
        except SandboxError as error:
            _given_up[engine] = error
            progress(f"Trying bubblewrap, as Docker cannot be used. {error}")
    try:
        return _proven(find_bubblewrap())
    except SandboxError as error:
        raise SandboxError(
            f"No sandbox works on this machine.\ndocker: {_given_up[engine]}\nbubblewrap: {error}\n"
            'sandbox="local" needs neither, but runs the agent\'s commands on the host unisolated.'
        ) from None


def find_bubblewrap() -> Sandbox:
    require_linux()
    return BubblewrapSandbox.find()


def try_out(backend: Sandbox) -> str:
    """Starts a sandbox and closes it, and gives the version of the Python inside."""
    try:
        with closing(SandboxSession(backend, lifetime=60)) as session:
            return str(session.about["version"])
    except SandboxError as error:
        if cure := namespace_cure(str(error)):
            raise SandboxError(f"{error}\n{cure}") from None
        raise


def _engine_meant() -> DockerAddress | str:
    try:
        return engine_address()
    except SandboxError as error:
        return str(error)


def _docker(image: str | Path | None, progress: Progress) -> Sandbox:
    from chaos.sandbox.default_image import ensure_image
    from chaos.sandbox.docker_sandbox import DockerSandbox
    from chaos.sandbox.user_image import own_backend

    backend = (
        DockerSandbox(ensure_image(progress)) if image is None else own_backend(image, progress)
    )
    return _proven(backend, engine_address())


def _proven(backend: Sandbox, engine: DockerAddress | None = None) -> Sandbox:
    if (backend, engine) not in _started:
        try_out(backend)
        _started.add((backend, engine))
    return backend
