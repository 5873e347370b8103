"""Puts an agent's program in a Docker volume, which every trial's container mounts read-only."""

import os
import tarfile
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from docker.errors import NotFound

from chaos.sandbox import default_image, probe_container
from chaos.sandbox.cache import Progress
from chaos.sandbox.docker_client import LABEL, connect, engine_errors

_COMPLETE = ".complete"


def volume_with(
    image: str,
    folder: Path,
    links: Mapping[str, str],
    target: str,
    finish: Sequence[str],
    progress: Progress,
) -> str:
    """Return a volume with `links` and the files of `folder`, after `finish` ran at `target`.

    Mounting the folder itself would not work with an engine on another machine.
    """
    name = f"pytest-chaos-{folder.name}"
    with (
        closing(connect(default_image.BUILD_TIMEOUT)) as client,
        engine_errors(f"put the agent's program in the volume {name}"),
        default_image.build_lock(name),
    ):
        client.api.create_volume(name, labels={LABEL: "program"})
        with probe_container.container(
            client,
            image,
            finish or ["sh"],
            user="0:0",
            auto_remove=False,
            binds=[f"{name}:{target}"],
        ) as container_id:
            if not _is_complete(client, container_id, target):
                progress(f"Copying the agent's program to the volume {name}. This happens once.")
                _copy(client, container_id, folder, links, target)
                if finish:
                    client.api.start(container_id)
                    client.api.wait(container_id, timeout=default_image.BUILD_TIMEOUT)
                marker = tarfile.TarInfo(_COMPLETE).tobuf() + bytes(2 * tarfile.BLOCKSIZE)
                client.api.put_archive(container_id, target, marker)
    return name


def _is_complete(client: Any, container_id: str, target: str) -> bool:
    try:
        chunks, _ = client.api.get_archive(container_id, f"{target}/{_COMPLETE}")
    except NotFound:
        return False
    return bool(b"".join(chunks))


def _copy(
    client: Any, container_id: str, folder: Path, links: Mapping[str, str], target: str
) -> None:
    with tempfile.TemporaryFile() as packed:
        with tarfile.open(fileobj=packed, mode="w", format=tarfile.GNU_FORMAT) as archive:
            for path in folder.iterdir():
                archive.add(path, path.name, filter=_for_any_user)
            for name, points_to in links.items():
                link = tarfile.TarInfo(name)
                link.type, link.linkname = tarfile.SYMTYPE, points_to
                archive.addfile(link)
        packed.seek(0)
        client.api.put_archive(container_id, target, packed)


def _for_any_user(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid = member.gid = 0
    # Windows does not record which files are programs.
    executable = member.isdir() or member.mode & 0o100 or os.name == "nt"
    member.mode = 0o755 if executable else 0o644
    return member
