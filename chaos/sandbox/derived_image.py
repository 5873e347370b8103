"""Making any image fit to be a sandbox, by deriving one with what it lacks."""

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
from chaos.sandbox import default_image as ours
from chaos.sandbox import host_tools, probe_container
from chaos.sandbox.cache import Progress
from chaos.sandbox.docker_address import DockerAddress, engine_address
from chaos.sandbox.docker_sandbox import DockerSandbox
from chaos.sandbox.session import TOOLKIT

FITTED = "pytest-chaos-fitted"
BORROWED_PYTHON = (
    *("/opt/runtime/ld.so", "--library-path", "/opt/runtime/lib"),
    "/opt/runtime/bin/python3",
)

_BORROWS = "pytest-chaos.borrows-python"
# A Python that is too old or too bare for the runner prints nothing, like one that is missing.
_ASK = """
import sys
assert sys.version_info >= (3, 8)
import hashlib, http.server, importlib.util, json, queue, subprocess, tarfile, tempfile
has = [tool for tool in sys.argv[1:] if importlib.util.find_spec(tool)]
print("python", "%d.%d.%d" % sys.version_info[:3], *has)
"""

_fit_already: set[tuple[DockerAddress, str]] = set()


def fit(client: Any, about: dict[str, Any], name: str, progress: Progress) -> DockerSandbox:
    """A backend on the image that `about` describes, or on one derived from it."""
    key = engine_address(), about["Id"]
    tag = f"{FITTED}:{hashlib.sha256(about['Id'].encode() + _additions()).hexdigest()[:16]}"
    if key not in _fit_already and not ours.inspect(client, tag):
        python, tools = _examine(client, about["Id"], name)
        if python and not tools and not _config(about).get("Volumes"):
            _fit_already.add(key)
        else:
            with ours.making("fitting"):
                if not ours.inspect(client, tag):
                    change = " and ".join(tools) if python else "a Python for the sandbox's own use"
                    change = f"with {change}" if change else "without its volumes"
                    progress(f"Making a copy of {name} {change}. This happens once.")
                    _derive(client, about, python, tools, tag, progress)
    if key in _fit_already:
        return DockerSandbox(about["Id"], own=True)
    derived = client.api.inspect_image(tag)
    borrows = _config(derived)["Labels"][_BORROWS] == "True"
    return DockerSandbox(
        derived["Id"], own=True, borrowed_python=BORROWED_PYTHON if borrows else ()
    )


def _config(about: dict[str, Any]) -> dict[str, Any]:
    return about.get("Config") or {}


@functools.cache
def _packer() -> str:
    return (ours.recipes() / "pack_runtime.py").read_text(encoding="utf-8")


def _additions() -> bytes:
    return (host_tools.fingerprint() + _packer() + _ASK).encode()


def _examine(client: Any, image: str, name: str) -> tuple[str | None, tuple[str, ...]]:
    """The version of a Python that the runner can use, and the tools that it lacks and can run."""
    argv = ["sh", "-c", 'echo sh; exec python3 -I -B -c "$@"', "sh", _ASK, *host_tools.TOOLS]
    with probe_container.container(client, image, argv, user="1000:1000") as made:
        try:
            output, errors = probe_container.run(client, made)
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
    lacking = (tool for tool in host_tools.TOOLS if tool not in found[2].split())
    return found[1], tuple(tool for tool in lacking if host_tools.runs_on(tool, found[1]))


def _derive(
    client: Any,
    about: dict[str, Any],
    python: str | None,
    tools: tuple[str, ...],
    tag: str,
    progress: Progress,
) -> None:
    """By a commit and not by a build, which would set off the image's ONBUILD instructions."""
    files = _toolkit(tools, python) if python else _runtime(client, progress)
    # The sandbox cannot write bytecode there, and pytest starts slowly without it.
    argv = ["python3", "-I", "-B", "-m", "compileall", "-qq", TOOLKIT]
    with (
        _without_volumes(client, about) as base,
        probe_container.container(client, base, argv, user="0:0", auto_remove=False) as made,
    ):
        client.api.put_archive(made, "/", files)
        if tools:
            probe_container.run(client, made)
        settings = {"Env": _config(about).get("Env"), "Labels": {_BORROWS: str(not python)}}
        repository, _, version = tag.partition(":")
        client.api.commit(made, repository, version, conf=settings)


@contextmanager
def _without_volumes(client: Any, about: dict[str, Any]) -> Iterator[str]:
    """A volume would hide the repo or our additions, and be a disk with no limit.

    No instruction takes one back, so the image's files are imported as a new image.
    """
    if not _config(about).get("Volumes"):
        yield about["Id"]
        return
    with probe_container.container(client, about["Id"], ["sh"], user="0:0") as made:
        answer = client.api.import_image_from_stream(client.api.export(made))
    if not (found := re.search(r"sha256:\w{64}", answer)):
        raise SandboxError(f"Docker did not import a copy of the image: {answer[-300:]}")
    try:
        yield found[0]
    except BaseException:
        client.api.remove_image(found[0])
        raise


def _toolkit(tools: tuple[str, ...], python: str) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        folders: set[str] = set()
        for name, path in host_tools.toolkit_files(tools, python):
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


def _runtime(client: Any, progress: Progress) -> bytes:
    argv = ["python3", "-I", "-c", _packer()]
    with probe_container.container(
        client, ours.ensure_image(progress), argv, user="1000:1000"
    ) as made:
        packed, errors = probe_container.run(client, made)
    if errors or not packed:
        raise SandboxError(
            f"Python could not be copied out of {ours.current_tag()}: {errors}\n"
            "Add Python 3.8 or later to your image, as python3."
        )
    return packed
