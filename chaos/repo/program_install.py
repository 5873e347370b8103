"""Installs an agent's program from its wheels, once, outside the home that holds the repo."""

import functools
import hashlib
import subprocess
import sys
import zipfile
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement

from chaos.repo.requirements import RepoRequirements
from chaos.repo.wheel_download import fetch_wheels
from chaos.sandbox.cache import Progress, cached_folder
from chaos.sandbox.session import Sandbox, SandboxSession

FOLDER = "/opt/agent"
"""Where a sandbox that isolates has the program, read-only."""

# A sandbox cannot write bytecode there, and compiling takes ten times as long as a start.
_COMPILE = ("-I", "-m", "compileall", "-qq", "-j0", "-x", "/tests/")


@dataclass(frozen=True)
class ProgramPackage:
    """The package that holds a program."""

    requirement: str
    native: bool = False
    """Whether the wheel only carries a binary. If not, it gets a virtual environment."""

    def folder(self, session: SandboxSession) -> str:
        """Return the folder in which a sandbox from `with_program` has this program."""
        return FOLDER if session.isolated else str(_install(self, session.info, False, print))


def with_program(sandbox: Sandbox, package: ProgramPackage, progress: Progress) -> Sandbox:
    """Return a sandbox like this one that also has the program."""
    changed: Any = sandbox
    if getattr(sandbox, "bundled_python", ()) and not package.native:
        raise ValueError(f"{package.requirement} needs an image with Python. Add it to image=.")
    in_docker = sandbox.name == "docker"
    python = _describe(changed)
    folder = _install(package, python, in_docker, progress)
    if in_docker:
        from chaos.sandbox.program_volume import volume_with

        finish = () if package.native else (f"{FOLDER}/bin/python", *_COMPILE, f"{FOLDER}/lib")
        links = {} if package.native else _links(python)
        volume = volume_with(changed.image, folder, links, FOLDER, finish, progress)
        changed = replace(changed, mounts=((volume, FOLDER),))
    elif sandbox.name == "bubblewrap":
        changed = replace(changed, mounts=((str(folder), FOLDER),))
    with_it: Sandbox = changed
    return with_it


@functools.cache
def _describe(sandbox: Sandbox) -> Mapping[str, Any]:
    with closing(SandboxSession(sandbox, lifetime=60)) as session:
        return session.info


def _install(
    package: ProgramPackage, python: Mapping[str, Any], in_docker: bool, progress: Progress
) -> Path:
    """Return the host's folder with the program, for the Python that `python` describes."""

    def fill(folder: Path) -> None:
        wanted = RepoRequirements(
            [Requirement(package.requirement)], pip_options=["--no-deps"] * package.native
        )
        try:
            wheels = fetch_wheels(wanted, python if in_docker else None, progress)
        except ValueError as error:
            raise ValueError(
                f"{package.requirement} cannot be installed for the sandbox's Python "
                f"{python['version']}. Choose another version= of the preset, or another image=.\n"
                + str(error).rpartition("\n")[0]
            ) from None
        progress(f"Installing {package.requirement}. This happens once.")
        site = folder if package.native else _make_environment(folder, python)
        for wheel in sorted(wheels.glob("*.whl")):
            _unpack(wheel, site)
        if not (package.native or in_docker):
            for name, target in _links(python).items():
                (folder / name).symlink_to(target)
            subprocess.run([sys.executable, *_COMPILE, site], capture_output=True, check=False)

    platform = python["markers"]["platform_machine"], bool(python["glibc"])
    own = () if package.native else (python["executable"], python["version"], python["glibc"])
    key = ascii((package.requirement, platform, own, in_docker and not package.native))
    return cached_folder(f"program-{hashlib.sha256(key.encode()).hexdigest()[:16]}", fill)


def _make_environment(folder: Path, python: Mapping[str, Any]) -> Path:
    """Write a virtual environment that works at any path, and return its site-packages."""
    (folder / "bin").mkdir()
    home = python["executable"].rpartition("/")[0]
    settings = f"home = {home}\ninclude-system-site-packages = false\n"
    (folder / "pyvenv.cfg").write_bytes(settings.encode())
    return folder / f"lib/python{python['version']}/site-packages"


def _links(python: Mapping[str, Any]) -> dict[str, str]:
    """Return the environment's links. Docker's are made in its volume, as Windows may refuse."""
    return {"bin/python": python["executable"], "lib64": "lib"}


def _unpack(wheel: Path, site: Path) -> None:
    """Unpack a wheel's modules. The host's pip would lay them out for the host's platform."""
    with zipfile.ZipFile(wheel) as archive:
        for member in archive.infolist():
            top, _, rest = member.filename.partition("/")
            if top.endswith(".data"):
                kind, _, member.filename = rest.partition("/")
                if kind not in ("purelib", "platlib") or not member.filename:
                    continue
            path = Path(archive.extract(member, site))
            if member.external_attr >> 16 & 0o100:
                path.chmod(0o755)
