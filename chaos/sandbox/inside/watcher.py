"""Uses inotify to learn which files were touched, so that a scan can skip the others."""

from __future__ import annotations

import os
import select
import struct

_MODIFY, _ATTRIBUTES, _CLOSE_WRITE, _MOVED, _CREATE, _DELETE = 0x2, 0x4, 0x8, 0xC0, 0x100, 0x200
_OVERFLOW, _IGNORED, _DONT_FOLLOW = 0x4000, 0x8000, 0x2000000
_MASK = _MODIFY | _ATTRIBUTES | _CLOSE_WRITE | _MOVED | _CREATE | _DELETE | _DONT_FOLLOW
_EVENT = struct.Struct("iIII")


class InotifyWatcher:
    """Watches folders. If inotify is missing or at its limits, any file may have changed."""

    def __init__(self) -> None:
        self._folders: dict[int, str] = {}
        try:
            import ctypes

            self._libc = ctypes.CDLL(None)
            self._events: int = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        except (ImportError, OSError, AttributeError):
            self._events = -1

    def watch(self, path: str, folder: str) -> None:
        if self._events < 0:
            return
        descriptor = self._libc.inotify_add_watch(self._events, os.fsencode(path), _MASK)
        if descriptor >= 0:
            self._folders[descriptor] = folder
        elif os.access(path, os.R_OK):
            os.close(self._events)
            self._events = -1

    def has_no_events(self) -> bool:
        return self._events >= 0 and not select.select([self._events], [], [], 0)[0]

    def touched(self) -> set[tuple[str, str]] | None:
        """Return each (folder, name) touched since the last call, or None if that is unknown."""
        if self._events < 0:
            return None
        found: set[tuple[str, str]] = set()
        lost = False
        for _ in range(64):
            try:
                events = os.read(self._events, 1 << 16)
            except BlockingIOError:
                return None if lost else found
            start = 0
            while start < len(events):
                descriptor, mask, _, size = _EVENT.unpack_from(events, start)
                start += _EVENT.size + size
                name = os.fsdecode(events[start - size : start].rstrip(b"\0"))
                folder = self._folders.get(descriptor)
                if mask & _OVERFLOW or (folder == "" and not name):
                    lost = True
                elif mask & _IGNORED:
                    self._folders.pop(descriptor, None)
                elif folder is not None and name:
                    found.add((folder, name))
        return None  # Events arrive as fast as they are read.
