"""The user's own image, given by name or built from a Dockerfile."""

import hashlib
import io
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path
from typing import Any

from docker.errors import APIError

from chaos.core.documents import decode_text
from chaos.core.errors import SandboxError
from chaos.sandbox import default_image
from chaos.sandbox.build_context import context_files, digest
from chaos.sandbox.cache import Progress
from chaos.sandbox.derived_image import sandbox_for_image
from chaos.sandbox.docker_client import connect, engine_errors, linux_version
from chaos.sandbox.docker_credentials import require_credential_helpers
from chaos.sandbox.docker_sandbox import DockerSandbox
from chaos.sandbox.dockerfile_parser import NO_BUILDKIT, read_inputs

BUILT_NAME = "pytest-chaos-built"

_DOCKERFILE_NAME = ".dockerfile-to-build"


def user_image_sandbox(image: str | Path, progress: Progress) -> DockerSandbox:
    """Return a sandbox on the image. It is pinned by id, so retagging does not affect it."""
    with (
        closing(connect(default_image.BUILD_TIMEOUT)) as client,
        engine_errors(f"provide the image {image}"),
    ):
        linux_version(client)
        if isinstance(image, Path):
            details = _build_if_changed(client, image, progress)
        else:
            details = _ensure_present(client, image, None, progress)
        return sandbox_for_image(client, details, str(image), progress)


def _ensure_present(
    client: Any, name: str, platform: str | None, progress: Progress
) -> dict[str, Any]:
    if name in (default_image.NAME, f"{default_image.NAME}:latest", default_image.current_tag()):
        tag = default_image.ensure_image(progress)
        if (
            default_image.inspect(client, name).get("Id")
            != default_image.inspect(client, tag)["Id"]
        ):
            client.api.tag(tag, default_image.NAME, "latest")
    if not _matches_platform(default_image.inspect(client, name), platform):
        with default_image.build_lock("pull"):
            if not _matches_platform(default_image.inspect(client, name), platform):
                default_image.pull(client, name, progress, platform)
    return dict(client.api.inspect_image(name))


def _matches_platform(details: dict[str, Any], platform: str | None) -> bool:
    """Return whether an image is present for this platform. If not, a build would pull it."""
    if not details or not platform:
        return bool(details)
    actual = details["Os"], details["Architecture"], details.get("Variant")
    wanted = platform.lower().replace("x86_64", "amd64").replace("aarch64", "arm64").split("/")
    return all(part in actual or (part == "v8" and "arm64" in actual) for part in wanted)


def _build_if_changed(client: Any, dockerfile: Path, progress: Progress) -> dict[str, Any]:
    try:
        recipe = dockerfile.read_bytes()
    except OSError as error:
        raise SandboxError(
            f"The Dockerfile {dockerfile} cannot be read ({error.strerror}). "
            "Give image= the path of the file itself, or the name of an image."
        ) from None
    try:
        bases, sources = _resolve_inputs(client, decode_text(recipe, utf8_only=True), progress)
        names = context_files(dockerfile, sources)
        inputs = recipe + ascii((bases, digest(dockerfile.parent, names))).encode()
        tag = f"{BUILT_NAME}:{hashlib.sha256(inputs).hexdigest()[:16]}"
        if not default_image.inspect(client, tag):
            with default_image.build_lock("dockerfile"):
                if not default_image.inspect(client, tag):
                    progress(f"Building {dockerfile}")
                    _build(client, recipe, dockerfile.parent, names, tag, progress)
    except (SandboxError, APIError) as error:
        reason = str(error.explanation if isinstance(error, APIError) else error)
        if "buildkit" in reason.lower() or "unknown flag" in reason.lower():
            reason = f"{reason.removesuffix(NO_BUILDKIT).rstrip()}\n{NO_BUILDKIT}"
        raise SandboxError(f"{dockerfile} could not be built. {reason}") from None
    return dict(client.api.inspect_image(tag))


def _resolve_inputs(client: Any, recipe: str, progress: Progress) -> tuple[list[str], list[str]]:
    """Pull the images that a build uses, and return their ids and the globs that it copies."""
    inputs = read_inputs(recipe)
    bases = [_ensure_present(client, *each, progress) for each in inputs.images]
    triggers = [line for base in bases for line in (base.get("Config") or {}).get("OnBuild") or ()]
    inherited = read_inputs("\n".join([recipe, "FROM scratch", *triggers]))
    bases += [_ensure_present(client, *each, progress) for each in inherited.images[len(bases) :]]
    return [base["Id"] for base in bases], list(inherited.sources)


def _build(
    client: Any, recipe: bytes, folder: Path, names: list[str], tag: str, progress: Progress
) -> None:
    require_credential_helpers()
    with tempfile.TemporaryFile() as context:
        with tarfile.open(fileobj=context, mode="w") as archive:
            for name in names:
                if name != ".dockerignore":
                    archive.add(folder / name, name, recursive=False)
            # The engine reads these two, and then drops them, so that `COPY .` does not get them.
            ignore = f"{_DOCKERFILE_NAME}\n.dockerignore\n".encode()
            for name, data in ((_DOCKERFILE_NAME, recipe), (".dockerignore", ignore)):
                member = tarfile.TarInfo(name)
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
        context.seek(0)
        events = client.api.build(
            fileobj=context,
            custom_context=True,
            dockerfile=_DOCKERFILE_NAME,
            tag=tag,
            pull=False,
            forcerm=True,
            rm=True,
            decode=True,
        )
        default_image.report_progress(events, progress)
