"""Choosing a sandbox by name."""

import os
from contextlib import closing

from chaos.core.errors import SandboxError
from chaos.repo.sandbox.cache import Progress
from chaos.repo.sandbox.host import Bubblewrap, Local
from chaos.repo.sandbox.session import Backend, Session

# Under `auto`, an engine whose image cannot be made is not tried again for every test.
_given_up: dict[tuple[str | None, ...], SandboxError] = {}
_started: set[Backend] = set()


def choose(name: str, image: str | None, progress: Progress) -> Backend:
    """A backend that works. `auto` never gives `local`, which isolates nothing."""
    if image is not None and name not in ("auto", "docker"):
        raise ValueError(f"image={image!r} needs Docker, but the sandbox is {name!r}.")
    if name == "local":
        return Local()
    if name == "bubblewrap":
        return _bubblewrap()
    if name == "docker" or image is not None:
        return _docker(image, progress)
    engine = tuple(map(os.environ.get, ("DOCKER_HOST", "DOCKER_CONTEXT", "CHAOS_PULL")))
    if engine not in _given_up:
        try:
            return _docker(None, progress)
        except SandboxError as error:
            _given_up[engine] = error
            progress(f"Trying bubblewrap, as Docker cannot be used. {error}")
    try:
        return _bubblewrap()
    except SandboxError as error:
        raise SandboxError(
            f"No sandbox works on this machine.\ndocker: {_given_up[engine]}\nbubblewrap: {error}\n"
            'sandbox="local" needs neither, but runs the agent\'s commands on the host unisolated.'
        ) from None


def _docker(image: str | None, progress: Progress) -> Backend:
    from chaos.repo.sandbox.container import Docker
    from chaos.repo.sandbox.image import ensure_image

    return _proven(Docker(ensure_image(progress, image)))


def _bubblewrap() -> Backend:
    return _proven(Bubblewrap.find())


def _proven(backend: Backend) -> Backend:
    if backend not in _started:
        with closing(Session(backend, lifetime=60)):
            _started.add(backend)
    return backend
