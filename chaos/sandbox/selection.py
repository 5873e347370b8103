"""Selects a working sandbox by name."""

import os
from contextlib import closing
from pathlib import Path

from chaos.core.errors import SandboxError
from chaos.sandbox.cache import Progress
from chaos.sandbox.diagnostics import namespace_remedy, require_linux
from chaos.sandbox.docker_address import DockerAddress, engine_address
from chaos.sandbox.host_sandboxes import BubblewrapSandbox, LocalSandbox
from chaos.sandbox.session import Sandbox, SandboxSession

# Under `auto`, an engine that failed once is not tried again for every test.
_docker_failures: dict[tuple[DockerAddress | str, str | None], SandboxError] = {}
_without_compiler: set[DockerAddress] = set()
_verified: set[tuple[Sandbox, DockerAddress | None]] = set()


def choose(name: str, image: str | Path | None, progress: Progress) -> Sandbox:
    """Return a working sandbox. `auto` never picks `local`, which isolates nothing.

    `image` is the name of the user's image, or the path of a Dockerfile.
    """
    if image is not None and name not in ("auto", "docker"):
        raise ValueError(f"image={str(image)!r} needs Docker, but the sandbox is {name!r}.")
    if name == "local":
        return LocalSandbox()
    if name == "bubblewrap":
        return _verify(find_bubblewrap())
    if name == "docker" or image is not None:
        return _docker(image, progress)
    engine = _engine_key(), os.environ.get("CHAOS_PULL")
    if engine not in _docker_failures:
        try:
            return _docker(None, progress)
        except SandboxError as error:
            _docker_failures[engine] = error
            progress(f"Trying bubblewrap, as Docker cannot be used. {error}")
    try:
        return _verify(find_bubblewrap())
    except SandboxError as error:
        raise SandboxError(
            "No sandbox works on this machine.\n"
            f"docker: {_docker_failures[engine]}\nbubblewrap: {error}\n"
            'sandbox="local" needs neither, but runs the agent\'s commands on the host unisolated.'
        ) from None


def with_compiler(default: Sandbox, progress: Progress) -> Sandbox:
    """Return the variant of the default Docker sandbox that has a compiler, if it can be built."""
    from chaos.sandbox.default_image import ensure_image
    from chaos.sandbox.docker_sandbox import DockerSandbox

    if (engine := engine_address()) not in _without_compiler:
        try:
            return DockerSandbox(ensure_image(progress, compiler=True))
        except SandboxError as error:
            _without_compiler.add(engine)
            progress(f"The sandbox has no compiler, as that image could not be built. {error}")
    return default


def find_bubblewrap() -> Sandbox:
    require_linux()
    return BubblewrapSandbox.find()


def smoke_test(sandbox: Sandbox) -> str:
    """Start a sandbox, close it, and return the version of its Python."""
    try:
        with closing(SandboxSession(sandbox, lifetime=60)) as session:
            return str(session.info["version"])
    except SandboxError as error:
        if remedy := namespace_remedy(str(error)):
            raise SandboxError(f"{error}\n{remedy}") from None
        raise


def _engine_key() -> DockerAddress | str:
    try:
        return engine_address()
    except SandboxError as error:
        return str(error)


def _docker(image: str | Path | None, progress: Progress) -> Sandbox:
    from chaos.sandbox.default_image import ensure_image
    from chaos.sandbox.docker_sandbox import DockerSandbox
    from chaos.sandbox.user_image import user_image_sandbox

    sandbox = (
        DockerSandbox(ensure_image(progress))
        if image is None
        else user_image_sandbox(image, progress)
    )
    return _verify(sandbox, engine_address())


def _verify(sandbox: Sandbox, engine: DockerAddress | None = None) -> Sandbox:
    if (sandbox, engine) not in _verified:
        smoke_test(sandbox)
        _verified.add((sandbox, engine))
    return sandbox
