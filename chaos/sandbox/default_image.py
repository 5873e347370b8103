"""The default sandbox image, which is built from `sandbox_images/` when it is missing."""

import hashlib
import io
import os
import re
import shutil
import subprocess
import tarfile
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from docker.errors import ImageNotFound
from docker.utils.json_stream import json_stream

from chaos.core.errors import SandboxError
from chaos.sandbox import host_pip_and_pytest
from chaos.sandbox.cache import Progress, lock, require_cache
from chaos.sandbox.docker_client import connect, engine_errors, linux_version
from chaos.sandbox.docker_credentials import require_credential_helpers

NAME = "pytest-chaos-sandbox"
PULLED_BASE = "python:3.11-slim"
DEBIAN_BASE = "pytest-chaos-base"

BUILD_TIMEOUT = 1800

_BASE_SCRIPT = "debian-base.sh"
_COMPILERS = ("gcc", "g++", "libc6-dev", "make")
_PYTHON_HEADERS = "python3-dev"  # The pulled base has its own.


def ensure_image(progress: Progress, *, compiler: bool = False) -> str:
    """Build the default image if the engine lacks it, and return its tag.

    With `compiler`, it is the larger variant that can build C and C++ extensions.
    """
    tag = current_tag(compiler=compiler)
    packages = _COMPILERS if compiler else ()
    with closing(connect(BUILD_TIMEOUT)) as client, engine_errors(f"provide the image {tag}"):
        if inspect(client, tag):
            return tag
        linux_version(client)
        with build_lock("image"):
            if not inspect(client, tag):
                describe_build(client)
                progress(f"Building the sandbox image {tag}. This happens once.")
                _build(client, tag, _base(client, packages, progress), packages, progress)
                if not compiler:
                    client.api.tag(tag, NAME, "latest")
    return tag


def describe_build(client: Any) -> str:
    """Describe what building the default image needs, or raise if the build cannot succeed."""
    require_cache()
    require_credential_helpers()
    base = _base_tag(())
    if inspect(client, base):
        return f"Its base, {base}, is here."
    if may_pull():
        return f"That pulls {base}. If no registry can be reached, set CHAOS_PULL=0."
    if not shutil.which("apt-get"):
        raise SandboxError(
            "The sandbox image is not built. CHAOS_PULL=0 forbids pulling its base, and there is "
            "no apt-get to make one with. Unset CHAOS_PULL, or `docker load` the image."
        )
    return (
        "As CHAOS_PULL=0, that makes a base from Debian's packages, which needs apt's sources, "
        "and root or user namespaces."
    )


@contextmanager
def build_lock(name: str) -> Iterator[None]:
    """Hold a lock that keeps other processes from building or pulling the same thing."""
    require_cache()
    with lock(name):
        yield


def may_pull() -> bool:
    return os.environ.get("CHAOS_PULL", "1").strip().lower() not in ("0", "false", "no", "off")


def recipe_folder() -> Path:
    package = Path(__file__).parents[1]
    in_checkout = package.parent / "sandbox_images"
    in_wheel = package / "data" / "sandbox_images"
    return in_wheel if in_wheel.is_dir() else in_checkout


def current_tag(*, compiler: bool = False) -> str:
    settings = (host_pip_and_pytest.fingerprint(), *(_COMPILERS if compiler else ()))
    return f"{NAME}:{'cc-' * compiler}{_recipe_hash(('Dockerfile', _BASE_SCRIPT), settings)}"


def _base_tag(packages: Sequence[str]) -> str:
    return PULLED_BASE if may_pull() else f"{DEBIAN_BASE}:{_recipe_hash([_BASE_SCRIPT], packages)}"


def _recipe_hash(names: Iterable[str], settings: Sequence[str]) -> str:
    recipe = [(recipe_folder() / name).read_bytes() for name in names]
    return hashlib.sha256(ascii([*recipe, *settings]).encode()).hexdigest()[:12]


def inspect(client: Any, image: str) -> dict[str, Any]:
    """Return the engine's details of an image, or an empty dict if it has no such image."""
    try:
        return dict(client.api.inspect_image(image))
    except ImageNotFound:
        return {}


def _base(client: Any, packages: Sequence[str], progress: Progress) -> str:
    if packages and not may_pull():
        packages = (*packages, _PYTHON_HEADERS)
    base = _base_tag(packages)
    if inspect(client, base):
        return base
    if base != PULLED_BASE:
        _make_debian_base(client, base, packages, progress)
        return base
    try:
        with engine_errors(f"pull {base}"):
            pull(client, base, progress)
    except SandboxError as error:
        hint = "With no registry, set CHAOS_PULL=0 to make the base from Debian's packages."
        raise SandboxError(f"{error}\n{hint}") from error
    return base


def pull(client: Any, image: str, progress: Progress, platform: str | None = None) -> None:
    if not may_pull():
        wanted = f"{image} for {platform}" if platform else image
        raise SandboxError(
            f"The engine has no image {wanted}, and CHAOS_PULL=0 forbids pulling it. "
            "Build or load it first."
        )
    require_credential_helpers(pulling=image)
    progress(f"Pulling {image}")
    report_progress(client.api.pull(image, platform=platform, stream=True, decode=True), progress)


def _make_debian_base(client: Any, base: str, packages: Sequence[str], progress: Progress) -> None:
    progress("Making its base from Debian's packages, which takes a minute or two.")
    with tempfile.TemporaryDirectory() as folder:
        archive = Path(folder, "base.tar")
        command = ["sh", str(recipe_folder() / _BASE_SCRIPT), str(archive), *packages]
        streams: Any = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with subprocess.Popen(command, encoding="utf-8", errors="replace", **streams) as process:
            log = []
            for line in process.stdout or ():
                log.append(line)
                if line.startswith("I: "):
                    progress("  " + line[3:].rstrip())
        if process.returncode:
            raise SandboxError("The Debian base could not be made:\n" + "".join(log[-15:]))
        repository, _, tag = base.partition(":")
        check_import(client.api.import_image_from_file(str(archive), repository, tag))
    # A build would pull a base that is missing.
    if not inspect(client, base):
        raise SandboxError(f"Docker did not import {base}. Is its disk full?")


def _build(client: Any, tag: str, base: str, packages: Sequence[str], progress: Progress) -> None:
    context = io.BytesIO()
    with tarfile.open(fileobj=context, mode="w", dereference=True) as archive:
        archive.add(recipe_folder() / "Dockerfile", "Dockerfile")
        for name, path in host_pip_and_pytest.toolkit_files():
            archive.add(path, f"tools/{name}")
    context.seek(0)
    events = client.api.build(
        fileobj=context,
        custom_context=True,
        tag=tag,
        buildargs={"BASE": base, "PACKAGES": " ".join(packages)},
        network_mode=None if base == PULLED_BASE else "none",
        pull=False,
        forcerm=True,
        rm=True,
        decode=True,
    )
    report_progress(events, progress)


def check_import(answer: str) -> None:
    """Raise if an import failed. The engine says so in the body of a 200 response."""
    events: Any = json_stream(iter([answer]))
    report_progress(events, lambda _: None)


def report_progress(events: Iterable[dict[str, Any]], progress: Progress) -> None:
    """Report the steps of a build or pull. On failure, raise with the end of the log."""
    log = ""
    for event in events:
        # API 1.48 deprecates `error`, and a later engine may send only `errorDetail`.
        if "error" in event or event.get("errorDetail"):
            detail = event.get("errorDetail") or {}
            message = detail.get("message") or event.get("error") or f"The engine failed: {event}"
            end = re.sub(r"\x1b\[[0-9;]*m", "", log).splitlines()[-20:]
            raise SandboxError("\n".join([message, *end]).strip())
        text = event.get("stream", "")
        log = (log + text)[-4000:]
        if text.startswith(("Step ", "STEP ")):
            progress(f"  {text.strip():.90}")
        elif event.get("status") == "Pull complete":
            progress(f"  Pulled layer {event.get('id')}")
