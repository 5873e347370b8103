"""The wheel folder that is a sandbox's only package index."""

import hashlib
import io
import subprocess
import sys
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from chaos.repo.files import File
from chaos.repo.sandbox.cache import Progress, cached_folder

_GLIBC = range(36, 16, -1)


class Wheels:
    def __init__(self, folder: Path | None) -> None:
        paths = sorted(folder.iterdir()) if folder else []
        self.files = {path.name: File(path.read_bytes()) for path in paths if path.is_file()}
        self._by_package: dict[str, dict[Version, File]] = {}
        for filename, file in self.files.items():
            with suppress(InvalidWheelFilename):
                name, version, _, _ = parse_wheel_filename(filename)
                self._by_package.setdefault(name, {})[version] = file

    def versions(self, package: str) -> list[str]:
        """The newest first."""
        versions = self._by_package.get(canonicalize_name(package), {})
        return [str(version) for version in sorted(versions, reverse=True)]

    def pins(self, packages: Mapping[str, str]) -> tuple[str, ...]:
        """Requirements for those of the packages that these wheels can install."""
        pins = []
        for name, version in sorted(packages.items()):
            with suppress(InvalidVersion):
                if Version(version) in self._by_package.get(name, {}):
                    pins.append(f"{name}=={version}")
        return tuple(pins)

    def modules(self, package: str) -> set[str]:
        """The names by which a package is imported."""
        tops = set()
        for file in self._by_package.get(canonicalize_name(package), {}).values():
            with suppress(zipfile.BadZipFile), zipfile.ZipFile(io.BytesIO(file.data)) as wheel:
                tops |= {name.split("/")[0].split(".")[0] for name in wheel.namelist()}
        return {top for top in tops if top.isidentifier()}


def download(
    requirements: Sequence[str], python: str, machine: str | None, progress: Progress
) -> Path:
    """Wheels from the host's package index. `machine` is None for the host's own Python."""
    if machine is None:
        command = ["wheel", "--wheel-dir"]
    else:
        tags = [f"manylinux_2_{minor}" for minor in _GLIBC] + ["manylinux2014", "manylinux1"]
        command = ["download", "--only-binary=:all:", f"--python-version={python}"]
        command += [*(f"--platform={tag}_{machine}" for tag in tags), "--dest"]

    def fill(folder: Path) -> None:
        progress(f"Fetching wheels for {', '.join(requirements)}. This happens once.")
        pip = [sys.executable, "-m", "pip", *command, str(folder), "--quiet", *requirements]
        fetched = subprocess.run(pip, capture_output=True, text=True, check=False)
        if fetched.returncode:
            raise ValueError(
                f"pip could not fetch the requirements:\n{fetched.stderr.strip()[-2000:]}\n"
                "Correct requirements=, or give wheels= a folder that holds them."
            )

    key = hashlib.sha256(ascii((sorted(requirements), python, machine)).encode()).hexdigest()
    return cached_folder(f"wheels-{key[:16]}", fill)
