"""The user's own image, given by name or built from a Dockerfile."""

import hashlib
import io
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path
from typing import Any

from docker.errors import APIError

from chaos.core.errors import SandboxError
from chaos.sandbox import default_image as ours
from chaos.sandbox.build_context import context_files, digest
from chaos.sandbox.cache import Progress
from chaos.sandbox.derived_image import fit
from chaos.sandbox.docker_client import connect, engine_errors, linux_version
from chaos.sandbox.docker_sandbox import DockerSandbox
from chaos.sandbox.dockerfile import NO_BUILDKIT, read_needs

BUILT = "pytest-chaos-built"

_RECIPE = ".dockerfile-to-build"


def own_backend(image: str | Path, progress: Progress) -> DockerSandbox:
    """A backend on the image as it is now, which a later change of its tag does not touch."""
    with closing(connect(ours.PATIENCE)) as client, engine_errors(f"provide the image {image}"):
        linux_version(client)
        if isinstance(image, Path):
            about = _built(client, image, progress)
        else:
            about = _present(client, image, None, progress)
        return fit(client, about, str(image), progress)


def _present(client: Any, name: str, platform: str | None, progress: Progress) -> dict[str, Any]:
    if name in (ours.NAME, f"{ours.NAME}:latest", ours.current_tag()):
        tag = ours.ensure_image(progress)
        if ours.inspect(client, name).get("Id") != ours.inspect(client, tag)["Id"]:
            client.api.tag(tag, ours.NAME, "latest")
    if not _suits(ours.inspect(client, name), platform):
        with ours.making("pull"):
            if not _suits(ours.inspect(client, name), platform):
                ours.pull(client, name, progress, platform)
    return dict(client.api.inspect_image(name))


def _suits(about: dict[str, Any], platform: str | None) -> bool:
    """The builder pulls an image that it has, if it is for another platform."""
    if not about or not platform:
        return bool(about)
    has = about["Os"], about["Architecture"], about.get("Variant")
    asked = platform.lower().replace("x86_64", "amd64").replace("aarch64", "arm64").split("/")
    return all(part in has or (part == "v8" and "arm64" in has) for part in asked)


def _built(client: Any, dockerfile: Path, progress: Progress) -> dict[str, Any]:
    try:
        recipe = dockerfile.read_bytes()
    except OSError as error:
        raise SandboxError(
            f"The Dockerfile {dockerfile} cannot be read ({error.strerror}). "
            "Give image= the path of the file itself, or the name of an image."
        ) from None
    try:
        bases, sources = _inputs(client, recipe.decode("utf-8-sig", "replace"), progress)
        names = context_files(dockerfile, sources)
        inputs = recipe + ascii((bases, digest(dockerfile.parent, names))).encode()
        tag = f"{BUILT}:{hashlib.sha256(inputs).hexdigest()[:16]}"
        if not ours.inspect(client, tag):
            with ours.making("dockerfile"):
                if not ours.inspect(client, tag):
                    progress(f"Building {dockerfile}")
                    _build(client, recipe, dockerfile.parent, names, tag, progress)
    except (SandboxError, APIError) as error:
        reason = str(error.explanation if isinstance(error, APIError) else error)
        if "buildkit" in reason.lower() or "unknown flag" in reason.lower():
            reason = f"{reason.removesuffix(NO_BUILDKIT).rstrip()}\n{NO_BUILDKIT}"
        raise SandboxError(f"{dockerfile} could not be built. {reason}") from None
    return dict(client.api.inspect_image(tag))


def _inputs(client: Any, recipe: str, progress: Progress) -> tuple[list[str], list[str]]:
    """The ids of the images that a build uses, all now present, and globs of what it copies."""
    needs = read_needs(recipe)
    bases = [_present(client, *each, progress) for each in needs.images]
    triggers = [line for base in bases for line in (base.get("Config") or {}).get("OnBuild") or ()]
    inherited = read_needs("\n".join([recipe, "FROM scratch", *triggers]))
    bases += [_present(client, *each, progress) for each in inherited.images[len(bases) :]]
    return [base["Id"] for base in bases], list(inherited.sources)


def _build(
    client: Any, recipe: bytes, folder: Path, names: list[str], tag: str, progress: Progress
) -> None:
    with tempfile.TemporaryFile() as context:
        with tarfile.open(fileobj=context, mode="w") as archive:
            for name in names:
                if name != ".dockerignore":
                    archive.add(folder / name, name, recursive=False)
            # The engine reads these two, and then drops them, so that `COPY .` does not get them.
            ignore = f"{_RECIPE}\n.dockerignore\n".encode()
            for name, data in ((_RECIPE, recipe), (".dockerignore", ignore)):
                member = tarfile.TarInfo(name)
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
        context.seek(0)
        events = client.api.build(
            fileobj=context,
            custom_context=True,
            dockerfile=_RECIPE,
            tag=tag,
            pull=False,
            forcerm=True,
            rm=True,
            decode=True,
        )
        ours.follow(events, progress)
