"""Sends files to a sandbox, and fetches the files that changed in it."""

import hashlib
from collections.abc import Iterator
from typing import Any

from chaos.repo.files import Delta, File, Files, folders_of
from chaos.sandbox.session import SandboxSession

_BATCH_BYTES = 32 * 2**20


def send(session: SandboxSession, delta: Delta, present: Files | None) -> None:
    """Apply `delta` in the sandbox, skipping files whose contents were not kept.

    `present` is what the sandbox holds now, or None if it is new.
    """
    parents = {folder for path in delta for folder in folders_of(path)} if present else ()
    unlocked = (
        {folder: present[folder] for folder in parents if folder in present} if present else {}
    )
    written = {path: file for path, file in delta.items() if file and file.kept}
    removed = sorted(path for path, file in delta.items() if file is None)
    for files, to_remove in ((unlocked, []), (written, removed)):
        for entries, blob in _batches(files) if files or to_remove else ():
            session.ask("put", blob, removed=to_remove, entries=entries)
            to_remove = []
    folders = {**{path: f for path, f in unlocked.items() if path not in delta}, **written}
    modes = [
        (path, folders[path].mode) for path in sorted(folders, reverse=True) if path[-1] == "/"
    ]
    session.ask("finish_put", folders=modes, known=present is None)


def _batches(files: Files) -> Iterator[tuple[list[tuple[Any, ...]], bytes]]:
    entries: list[tuple[Any, ...]] = []
    blobs: list[bytes] = []
    size = 0
    for path in sorted(files):
        file = files[path]
        entries.append((path, file.mode, file.mtime, len(file.data)))
        blobs.append(file.data)
        size += len(file.data)
        if size >= _BATCH_BYTES:
            yield entries, b"".join(blobs)
            entries, blobs, size = [], [], 0
    yield entries, b"".join(blobs)


def receive(
    session: SandboxSession, present: Files, *, full: bool, max_file_bytes: int, bytes_left: int
) -> tuple[dict[str, File | None], int]:
    """Return what changed in the sandbox, and how much of `bytes_left` is left."""
    delta: dict[str, File | None] = {}
    more = True
    while more:
        reply, blob = session.ask(
            "scan", full=full, max_file_bytes=max_file_bytes, bytes_left=bytes_left
        )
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
                bytes_left -= size
            delta[path] = File(data, mode, mtime, kept)
    return delta, bytes_left
