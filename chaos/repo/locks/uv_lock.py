"""Reads uv.lock. Its format is uv's own, so `uv export` says what to install."""

import os
import posixpath
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from chaos.repo.files import host_name
from chaos.repo.locks.lock import Lock, Selection

# With these uv only reads the lock: it resolves, builds and downloads nothing.
_EXPORT = (
    *("export", "--frozen", "--offline", "--no-config", "--no-cache", "--no-build"),
    *("--no-python-downloads", "--color=never", "--no-hashes", "--no-header", "--no-annotate"),
    *("--all-packages", "--no-default-groups"),
)


class UvLock(Lock):
    update = "Run `uv lock`"

    def _read(self, toml: dict[str, Any]) -> None:
        manifest = toml.get("manifest", {})
        requested = [*manifest.get("dependency-groups", {}).values()]
        for package in toml.get("package", ()):
            metadata = package.get("metadata", {})
            requested += [
                metadata.get("requires-dist", ()),
                *metadata.get("requires-dev", {}).values(),
            ]
            source = package["source"]
            for kind in {"editable", "directory", "virtual"} & source.keys():
                self.folders[package["name"]] = source[kind]
            if "registry" in source:
                self.registries.add(source["registry"])
                for wheel in package.get("wheels", ()):
                    self._add_hash(wheel.get("url", ""), wheel.get("hash", ""))
                    self._add_path(f"{source['registry']}/{wheel.get('path', '')}")
        self._has_metadata = any(requested)
        self._extras = {
            (each["name"], extra)
            for listed in requested
            for each in listed
            for extra in each.get("extras", ())
        }
        self.workspace = [self.folders[name] for name in manifest.get("members", ())]
        for each in (*manifest.get("overrides", ()), *manifest.get("excludes", ())):
            self.overridden.add(each if isinstance(each, str) else each.get("name", ""))

    def has_extra(self, package: str, extra: str) -> bool:
        # uv can be told to leave the projects' own requirements out of the lock.
        return not self._has_metadata or (package, canonicalize_name(extra)) in self._extras

    def select(self, wanted: Selection) -> Iterator[str]:
        from uv import find_uv_bin

        command = [find_uv_bin(), *_EXPORT]
        command += [f"--extra={name}" for name in sorted(wanted.extras)]
        command += [f"--group={name}" for name in sorted(wanted.groups)]
        projects = (posixpath.normpath(f"{f}/pyproject.toml") for f in (".", *self.workspace))
        with tempfile.TemporaryDirectory() as copy:
            # uv sees none of the repo's code.
            for path in self._files.keys() & {self.path, *projects}:
                target = Path(copy, host_name(path))
                target.parent.mkdir(parents=True, exist_ok=True)
                target.write_bytes(self._files[path].data)
            result = subprocess.run(
                command,
                cwd=copy,
                env={name: each for name, each in os.environ.items() if not name.startswith("UV_")},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                check=False,
            )
        if result.returncode:
            raise ValueError(result.stderr.strip().removeprefix("error: ")[:1000])
        yield from result.stdout.splitlines()
