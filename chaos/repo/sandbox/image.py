"""The sandbox image, built from `sandbox_images/` when it is missing."""

import hashlib
import io
import os
import subprocess
import tarfile
import tempfile
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import Any

from docker.errors import ImageNotFound

from chaos.core.errors import SandboxError
from chaos.repo.sandbox import toolkit
from chaos.repo.sandbox.cache import Progress, lock
from chaos.repo.sandbox.engine import connect, engine_errors

NAME = "pytest-chaos-sandbox"
PULLED_BASE = "python:3.11-slim"
DEBIAN_BASE = "pytest-chaos-base:debian"

_PATIENCE = 1800


def ensure_image(progress: Progress, own: str | None = None) -> str:
    """The name of an image that the engine now has: the user's `own`, or else ours."""
    tag = own or _tag()
    with closing(connect(_PATIENCE)) as client, engine_errors(f"provide the image {tag}"):
        if _has(client, tag):
            return tag
        with lock("image"):
            if own:
                _pull(client, own, progress)
            elif not _has(client, tag):
                progress(f"Building the sandbox image {tag}. This happens once.")
                _build(client, tag, _base(client, progress), progress)
    return tag


def may_pull() -> bool:
    return os.environ.get("CHAOS_PULL", "1").strip().lower() not in ("0", "false", "no", "off")


def _recipes() -> Path:
    package = Path(__file__).parents[2]
    in_checkout = package.parent / "sandbox_images"
    in_wheel = package / "data" / "sandbox_images"
    return in_wheel if in_wheel.is_dir() else in_checkout


def _tag() -> str:
    recipe = (_recipes() / "Dockerfile").read_bytes() + toolkit.fingerprint().encode()
    return f"{NAME}:{hashlib.sha256(recipe).hexdigest()[:12]}"


def _has(client: Any, image: str) -> bool:
    try:
        client.api.inspect_image(image)
    except ImageNotFound:
        return False
    return True


def _base(client: Any, progress: Progress) -> str:
    base = PULLED_BASE if may_pull() else DEBIAN_BASE
    if _has(client, base):
        return base
    if base == DEBIAN_BASE:
        _make_debian_base(client, progress)
        return base
    try:
        with engine_errors(f"pull {base}"):
            _pull(client, base, progress)
    except SandboxError as error:
        hint = "With no registry, set CHAOS_PULL=0 to make the base from Debian's packages."
        raise SandboxError(f"{error}\n{hint}") from error
    return base


def _pull(client: Any, image: str, progress: Progress) -> None:
    if not may_pull():
        raise SandboxError(
            f"The engine has no image {image}, and CHAOS_PULL=0 forbids pulling it. "
            "Build or load it first."
        )
    progress(f"Pulling {image}")
    _follow(client.api.pull(image, stream=True, decode=True), progress)


def _make_debian_base(client: Any, progress: Progress) -> None:
    progress("Making its base from Debian's packages, which takes a minute or two.")
    with tempfile.TemporaryDirectory() as folder:
        archive = Path(folder, "base.tar")
        command = ["sh", str(_recipes() / "debian-base.sh"), str(archive)]
        streams: Any = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with subprocess.Popen(command, text=True, errors="replace", **streams) as process:
            log = []
            for line in process.stdout or ():
                log.append(line)
                if line.startswith("I: "):
                    progress("  " + line[3:].rstrip())
        if process.returncode:
            raise SandboxError("The Debian base could not be made:\n" + "".join(log[-15:]))
        repository, _, tag = DEBIAN_BASE.partition(":")
        client.api.import_image_from_file(str(archive), repository=repository, tag=tag)
    # A build would pull a base that is missing.
    if not _has(client, DEBIAN_BASE):
        raise SandboxError(f"Docker did not import {DEBIAN_BASE}. Is its disk full?")


def _build(client: Any, tag: str, base: str, progress: Progress) -> None:
    context = io.BytesIO()
    with tarfile.open(fileobj=context, mode="w", dereference=True) as archive:
        archive.add(_recipes() / "Dockerfile", "Dockerfile")
        for name, path in toolkit.toolkit_files():
            if path.suffix != ".pyc":
                archive.add(path, f"tools/{name}")
    context.seek(0)
    events = client.api.build(
        fileobj=context,
        custom_context=True,
        tag=tag,
        buildargs={"BASE": base},
        network_mode="none" if base == DEBIAN_BASE else None,
        pull=False,
        forcerm=True,
        rm=True,
        decode=True,
    )
    _follow(events, progress)
    client.api.tag(tag, NAME, "latest")


def _follow(events: Iterable[dict[str, Any]], progress: Progress) -> None:
    log: list[str] = []
    for event in events:
        if "error" in event:
            raise SandboxError("".join([event["error"], "\n", *log[-15:]]).strip())
        log.append(text := event.get("stream", ""))
        if text.startswith("Step "):
            progress(f"  {text.strip():.90}")
        elif event.get("status") == "Pull complete":
            progress(f"  Pulled layer {event.get('id')}")
