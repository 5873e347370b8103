"""`WheelIndex`: the wheels that serve as a sandbox's only package index."""

import io
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress

from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from chaos.repo.files import Files


class WheelIndex:
    def __init__(self, files: Files) -> None:
        self.files = files
        self._by_package: dict[str, dict[Version, str]] = {}
        for filename in files:
            with suppress(InvalidWheelFilename):
                name, version, _, _ = parse_wheel_filename(filename)
                self._by_package.setdefault(name, {})[version] = filename

    def versions(self, package: str) -> dict[str, str]:
        """Return the wheel file of each version of a package, newest first."""
        found = self._by_package.get(canonicalize_name(package), {})
        return {str(version): found[version] for version in sorted(found, reverse=True)}

    def find(self, package: str, version: str) -> str | None:
        with suppress(InvalidVersion):
            return self._by_package.get(package, {}).get(Version(version))
        return None

    def modules(self, package: str) -> set[str]:
        """Return the top-level modules that a package provides."""
        members = (
            m for filename in self.versions(package).values() for m in self._members(filename)
        )
        tops = {member.filename.split("/")[0].split(".")[0] for member in members}
        return {top for top in tops if top.isidentifier()}

    def is_installed(self, package: str, version: str, tree: Files, site: str) -> bool:
        """Return whether the folder `site` holds this wheel's real files, and not a stub."""
        filename = self.find(package, version)
        for member in self._members(filename) if filename else ():
            top, _, rest = member.filename.partition("/")
            if member.is_dir() or top.endswith(".data") or rest.startswith("RECORD"):
                continue
            file = tree.get(site + member.filename)
            if file is None or (file.kept and zlib.crc32(file.data) != member.CRC):
                return False
        return filename is not None

    def _members(self, filename: str) -> Iterator[zipfile.ZipInfo]:
        data = io.BytesIO(self.files[filename].data)
        with suppress(zipfile.BadZipFile), zipfile.ZipFile(data) as wheel:
            yield from wheel.infolist()
