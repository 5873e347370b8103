"""Makes a user's image usable as a sandbox, by deriving an image with the tools that it lacks."""

import functools
import hashlib
import io
import re
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from docker.errors import APIError

from chaos.core.errors import SandboxError
from chaos.sandbox import default_image, host_pip_and_pytest, probe_container
from chaos.sandbox.cache import Progress
from chaos.sandbox.docker_address import DockerAddress, engine_address
from chaos.sandbox.docker_sandbox import DockerSandbox
from chaos.sandbox.session import TOOLKIT

DERIVED_NAME = "pytest-chaos-fitted"
BUNDLED_PYTHON = (
    *("/opt/runtime/ld.so", "--library-path", "/opt/runtime/lib"),
    "/opt/runtime/bin/python3",
)

_BUNDLED_PYTHON_LABEL = "pytest-chaos.borrows-python"
# A Python that is too old or too bare for the runner prints nothing, like one that is missing.
_PYTHON_PROBE = """
import sys
assert sys.version_info >= (3, 8)
import hashlib, http.server, importlib.util, json, queue, subprocess, tarfile, tempfile
has = [tool for tool in sys.argv[1:] if importlib.util.find_spec(tool)]
print("python", "%d.%d.%d" % sys.version_info[:3], *has)
"""

_usable_as_is: set[tuple[DockerAddress, str]] = set()


def sandbox_for_image(
    client: Any, details: dict[str, Any], name: str, progress: Progress
) -> DockerSandbox:
    """Return a sandbox on the image that `details` describes, or on one derived from it."""
    key = engine_address(), details["Id"]
    digest = hashlib.sha256(details["Id"].encode() + _additions_fingerprint()).hexdigest()
    tag = f"{DERIVED_NAME}:{digest[:16]}"
    if key not in _usable_as_is and not default_image.inspect(client, tag):
        python, tools = _probe_image(client, details["Id"], name)
        if python and not tools and not _config(details).get("Volumes"):
            _usable_as_is.add(key)
        else:
            with default_image.build_lock("derived-image"):
                if not default_image.inspect(client, tag):
                    change = " and ".join(tools) if python else "a Python for the sandbox's own use"
                    change = f"with {change}" if change else "without its volumes"
                    progress(f"Making a copy of {name} {change}. This happens once.")
                    _derive(client, details, python, tools, tag, progress)
    if key in _usable_as_is:
        return DockerSandbox(details["Id"], is_user_image=True)
    derived = client.api.inspect_image(tag)
    is_bundled = _config(derived)["Labels"][_BUNDLED_PYTHON_LABEL] == "True"
    return DockerSandbox(
        derived["Id"], is_user_image=True, bundled_python=BUNDLED_PYTHON if is_bundled else ()
    )


def _config(details: dict[str, Any]) -> dict[str, Any]:
    return details.get("Config") or {}


@functools.cache
def _pack_runtime_script() -> str:
    return (default_image.recipe_folder() / "pack_runtime.py").read_text(encoding="utf-8")


def _additions_fingerprint() -> bytes:
    return (host_pip_and_pytest.fingerprint() + _pack_runtime_script() + _PYTHON_PROBE).encode()


def _probe_image(client: Any, image: str, name: str) -> tuple[str | None, tuple[str, ...]]:
    """Return the image's Python version, if usable, and the tools that can be added to it."""
    argv = [
        "sh",
        "-c",
        'echo sh; exec python3 -I -B -c "$@"',
        "sh",
        _PYTHON_PROBE,
        *host_pip_and_pytest.TOOLS,
    ]
    with probe_container.container(client, image, argv, user="1000:1000") as container_id:
        try:
            output, errors = probe_container.run(client, container_id)
        except APIError as error:
            if 'exec: "sh"' not in str(error.explanation).replace("\\", ""):
                raise
            output, errors = b"", "there is none on its PATH"
    if b"sh" not in output.split():
        raise SandboxError(
            f"The image {name} has no working sh ({errors.strip()}), so it cannot run an agent's "
            "commands. Add a shell that any user may run, in an image for this engine's processor."
        )
    if not (found := re.search(r"(?m)^python (\S+)(.*)", output.decode(errors="replace"))):
        return None, ()
    missing = (tool for tool in host_pip_and_pytest.TOOLS if tool not in found[2].split())
    return found[1], tuple(tool for tool in missing if host_pip_and_pytest.runs_on(tool, found[1]))


def _derive(
    client: Any,
    details: dict[str, Any],
    python: str | None,
    tools: tuple[str, ...],
    tag: str,
    progress: Progress,
) -> None:
    """Create the derived image by a commit, as a build would trigger ONBUILD instructions."""
    files = _toolkit_archive(tools, python) if python else _runtime_archive(client, progress)
    # The sandbox cannot write bytecode there, and pytest starts slowly without it.
    argv = ["python3", "-I", "-B", "-m", "compileall", "-qq", TOOLKIT]
    with (
        _without_volumes(client, details) as base,
        probe_container.container(
            client, base, argv, user="0:0", auto_remove=False
        ) as container_id,
    ):
        client.api.put_archive(container_id, "/", files)
        if tools:
            probe_container.run(client, container_id)
        settings = {
            "Env": _config(details).get("Env"),
            "Labels": {_BUNDLED_PYTHON_LABEL: str(not python)},
        }
        repository, _, version = tag.partition(":")
        client.api.commit(container_id, repository, version, conf=settings)


@contextmanager
def _without_volumes(client: Any, details: dict[str, Any]) -> Iterator[str]:
    """Yield the id of the image, or of a copy without its volumes.

    A volume would hide the repo or our additions, and has no size limit. No Dockerfile instruction
    removes one, so the image's files are exported and imported as a new image.
    """
    if not _config(details).get("Volumes"):
        yield details["Id"]
        return
    with probe_container.container(client, details["Id"], ["sh"], user="0:0") as container_id:
        answer = client.api.import_image_from_stream(client.api.export(container_id))
    default_image.check_import(answer)
    if not (found := re.search(r"sha256:\w{64}", answer)):
        raise SandboxError(f"Docker did not import a copy of the image: {answer[-300:]}")
    try:
        yield found[0]
    except BaseException:
        client.api.remove_image(found[0])
        raise


def _toolkit_archive(tools: tuple[str, ...], python: str) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        folders: set[str] = set()
        for name, path in host_pip_and_pytest.toolkit_files(tools, python):
            parts = [TOOLKIT.lstrip("/"), *name.split("/")]
            for folder in ("/".join(parts[:end]) for end in range(1, len(parts))):
                if folder not in folders:
                    folders.add(folder)
                    member = tarfile.TarInfo(folder)
                    member.type, member.mode = tarfile.DIRTYPE, 0o755
                    archive.addfile(member)
            data = path.read_bytes()
            member = tarfile.TarInfo("/".join(parts))
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return packed.getvalue()


def _runtime_archive(client: Any, progress: Progress) -> bytes:
    argv = ["python3", "-I", "-c", _pack_runtime_script()]
    with probe_container.container(
        client, default_image.ensure_image(progress), argv, user="1000:1000"
    ) as container_id:
        packed, errors = probe_container.run(client, container_id)
    if errors or not packed:
        raise SandboxError(
            f"Python could not be copied out of {default_image.current_tag()}: {errors}\n"
            "Add Python 3.8 or later to your image, as python3."
        )
    return packed
