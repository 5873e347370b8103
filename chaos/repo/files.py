"""A repo's files, held in memory."""

import hashlib
import io
import os
import stat
import subprocess
import tarfile
import tempfile
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from chaos.repo.inside import tree

_LARGEST_TREE = 512 * 2**20


@dataclass(frozen=True, slots=True)
class File:
    data: bytes
    """For a link, where it points."""
    mode: int = stat.S_IFREG | 0o644

    @property
    def text(self) -> str:
        return self.data.decode("utf-8", "replace")


Files = Mapping[str, File]


def read_tree(root: Path) -> dict[str, File]:
    found = sorted(tree.walk(str(root)))
    if sum(status.st_size for _, status in found) > _LARGEST_TREE:
        raise ValueError(
            f"{root} holds over {_LARGEST_TREE // 2**20} MB, which is too much to copy into "
            "every sandbox. Give a folder without its data and build output."
        )
    # A read-only checkout must still give the agent files that it can edit.
    return {
        name: File(tree.contents(str(root / name), status), status.st_mode | stat.S_IWUSR)
        for name, status in found
    }


def read_clone(url: str) -> dict[str, File]:
    with tempfile.TemporaryDirectory() as folder:
        cloned = subprocess.run(
            ["git", "clone", "--quiet", "--depth=1", "--", url, folder],
            capture_output=True,
            text=True,
            env={**os.environ, "GIT_TERMINAL_PROMPT": "0"},
            check=False,
        )
        if cloned.returncode:
            raise ValueError(f"The repo could not be cloned: {cloned.stderr.strip()}")
        return read_tree(Path(folder))


def digest(files: Files) -> str:
    total = hashlib.sha256()
    for name, file in sorted(files.items()):
        total.update(ascii((name, file.mode, len(file.data))).encode())
        total.update(file.data)
    return total.hexdigest()


def pack(files: Files) -> bytes:
    packed = io.BytesIO()
    now = int(time.time())
    with tarfile.open(fileobj=packed, mode="w") as archive:
        # Links go last, so that nothing is unpacked through one.
        for name, file in sorted(files.items(), key=lambda item: stat.S_ISLNK(item[1].mode)):
            member = tarfile.TarInfo(name)
            member.mode, member.mtime = file.mode & 0o777, now
            if stat.S_ISLNK(file.mode):
                member.type, member.linkname = tarfile.SYMTYPE, os.fsdecode(file.data)
            elif stat.S_ISDIR(file.mode):
                member.type = tarfile.DIRTYPE
            else:
                member.size = len(file.data)
            archive.addfile(member, io.BytesIO(file.data))
    return packed.getvalue()
