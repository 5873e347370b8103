"""The host's side of moving files to and from a sandbox."""

import hashlib
from collections.abc import Iterator
from typing import Any

from chaos.repo.files import Delta, File, Files, folders_of
from chaos.sandbox.session import SandboxSession

_BATCH = 32 * 2**20


def send(session: SandboxSession, delta: Delta, present: Files | None) -> None:
    """`present` is what the sandbox holds, or None if it is new. Files not kept are left out."""
    holders = {folder for path in delta for folder in folders_of(path)} if present else ()
    opened = {folder: present[folder] for folder in holders if folder in present} if present else {}
    written = {path: file for path, file in delta.items() if file and file.kept}
    removed = sorted(path for path, file in delta.items() if file is None)
    for files, gone in ((opened, []), (written, removed)):
        for entries, blob in _batches(files) if files or gone else ():
            session.ask("put", blob, removed=gone, entries=entries)
            gone = []
    folders = {**{path: f for path, f in opened.items() if path not in delta}, **written}
    modes = [
        (path, folders[path].mode) for path in sorted(folders, reverse=True) if path[-1] == "/"
    ]
    session.ask("settle", folders=modes, known=present is None)


def _batches(files: Files) -> Iterator[tuple[list[tuple[Any, ...]], bytes]]:
    entries: list[tuple[Any, ...]] = []
    blobs: list[bytes] = []
    size = 0
    for path in sorted(files):
        file = files[path]
        entries.append((path, file.mode, file.mtime, len(file.data)))
        blobs.append(file.data)
        size += len(file.data)
        if size >= _BATCH:
            yield entries, b"".join(blobs)
            entries, blobs, size = [], [], 0
    yield entries, b"".join(blobs)


def receive(
    session: SandboxSession, present: Files, *, whole: bool, largest: int, room: int
) -> tuple[dict[str, File | None], int]:
    """What has changed in the sandbox, and how much of `room` is left."""
    delta: dict[str, File | None] = {}
    more = True
    while more:
        reply, blob = session.ask("scan", whole=whole, largest=largest, room=room)
        delta |= dict.fromkeys(reply["removed"])
        more, start = reply["more"], 0
        for path, mode, mtime, size, kept in reply["entries"]:
            data, old = blob[start : start + size], present.get(path)
            start += size
            if (
                old
                and old.kept
                and data == (old.data if kept else hashlib.sha256(old.data).digest())
            ):
                data, kept = old.data, True
            else:
                room -= size
            delta[path] = File(data, mode, mtime, kept)
    return delta, room
