"""Choosing a sandbox by name."""

import os
from contextlib import closing
from pathlib import Path

from chaos.core.errors import SandboxError
from chaos.repo.sandbox.address import Address, engine_address
from chaos.repo.sandbox.cache import Progress
from chaos.repo.sandbox.cures import namespace_cure, require_linux
from chaos.repo.sandbox.host import Bubblewrap, Local
from chaos.repo.sandbox.session import Backend, Session

# Under `auto`, an engine whose image cannot be made is not tried again for every test.
_given_up: dict[tuple[Address | str, str | None], SandboxError] = {}
_started: set[tuple[Backend, Address | None]] = set()


def choose(name: str, image: str | Path | None, progress: Progress) -> Backend:
    """A backend that works. `auto` never gives `local`, which isolates nothing.

    `image` is the name of the user's image, or the path of a Dockerfile.
    """
    if image is not None and name not in ("auto", "docker"):
        raise ValueError(f"image={str(image)!r} needs Docker, but the sandbox is {name!r}.")
    if name == "local":
        return Local()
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


def find_bubblewrap() -> Backend:
    require_linux()
    return Bubblewrap.find()


def try_out(backend: Backend) -> str:
    """Starts a sandbox and closes it, and gives the version of the Python inside."""
    try:
        with closing(Session(backend, lifetime=60)) as session:
            return str(session.about["version"])
    except SandboxError as error:
        if cure := namespace_cure(str(error)):
            raise SandboxError(f"{error}\n{cure}") from None
        raise


def _engine_meant() -> Address | str:
    try:
        return engine_address()
    except SandboxError as error:
        return str(error)


def _docker(image: str | Path | None, progress: Progress) -> Backend:
    from chaos.repo.sandbox.container import Docker
    from chaos.repo.sandbox.image import ensure_image
    from chaos.repo.sandbox.own_image import own_backend

    backend = Docker(ensure_image(progress)) if image is None else own_backend(image, progress)
    return _proven(backend, engine_address())


def _proven(backend: Backend, engine: Address | None = None) -> Backend:
    if (backend, engine) not in _started:
        try_out(backend)
        _started.add((backend, engine))
    return backend
