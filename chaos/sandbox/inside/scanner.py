"""Finds the files in a sandbox that changed since the last scan."""

from __future__ import annotations

import os
import stat
import time
from typing import Collection, Tuple

from . import watcher

_Stamp = Tuple[int, ...]

# File times are coarse, so a file this fresh could change again and look the same.
_SETTLED_NS = 50_000_000


class FileScanner:
    """Tracks changes under a root. Paths are relative, and a folder's ends in a slash.

    Links are never followed.
    """

    def __init__(self, root: str, skip: Collection[str]) -> None:
        self._root = os.path.join(root, "")
        self._skip = skip
        self._watcher = watcher.InotifyWatcher()
        self._known: dict[str, dict[str, _Stamp]] = {}

    def scan(self, full: bool) -> tuple[list[str], list[tuple[str, os.stat_result]]]:
        """Return the paths removed since the last scan, and those that may have been written."""
        self._removed: list[str] = []
        self._written: dict[str, os.stat_result] = {}
        self._now = time.time_ns()
        self._folders_to_list: list[str] = []
        touched = self._watcher.touched()
        for folder, name in sorted(touched or ()):
            if folder in self._known:
                self._check_entry(folder, name, touched=True)
        # inotify does not report a write through one hard link for the other links.
        linked = any(s.st_nlink > 1 and stat.S_ISREG(s.st_mode) for s in self._written.values())
        if full or linked or touched is None or not self._known:
            self._folders_to_list = [""]
        while self._folders_to_list:
            self._list(self._folders_to_list.pop())
        return self._removed, list(self._written.items())

    def is_current(self) -> bool:
        """Return whether a scan is certain to find no change."""
        return bool(self._known) and self._watcher.has_no_events()

    def _list(self, folder: str) -> None:
        known = self._known.setdefault(folder, {})
        path = self._root + folder
        self._watcher.watch(path.rstrip("/"), folder)
        try:
            names = os.listdir(path)
        except PermissionError:  # Assume that an unreadable folder is unchanged.
            return
        except OSError:
            names = []
        for name in {*names, *known}:
            self._check_entry(folder, name, touched=False)

    def _check_entry(self, folder: str, name: str, touched: bool) -> None:
        path, known = folder + name, self._known[folder]
        if path in self._skip:
            return
        try:
            status = os.lstat(self._root + path)
        except PermissionError:
            return
        except OSError:
            self._forget(folder, name)
            return
        mode = status.st_mode
        is_folder = stat.S_ISDIR(mode)
        if name in known and stat.S_IFMT(known[name][0]) != stat.S_IFMT(mode):
            self._forget(folder, name)
        stamp: _Stamp = (mode,)
        if is_folder:
            path += "/"
            self._folders_to_list.append(path)
        elif stat.S_ISREG(mode) or stat.S_ISLNK(mode):
            stamp += (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        else:
            return
        if touched or known.get(name) != stamp:
            self._written[path] = status
        settled = is_folder or self._now - status.st_mtime_ns > _SETTLED_NS
        known[name] = stamp if settled else (mode,)

    def _forget(self, folder: str, name: str) -> None:
        gone = [(folder + name, self._known[folder].pop(name, None))]
        while gone:
            path, stamp = gone.pop()
            if stamp is not None and stat.S_ISDIR(stamp[0]):
                path += "/"
                gone += ((path + n, each) for n, each in self._known.pop(path, {}).items())
            if stamp is not None:
                self._removed.append(path)
