"""The toolkit: copies of the host's pip and pytest, which are pure Python, for use in a sandbox."""

import compileall
import functools
import hashlib
import shutil
import sys
from collections.abc import Iterator
from importlib.metadata import Distribution, PackageNotFoundError, distribution
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from chaos.core.errors import SandboxError
from chaos.sandbox.cache import cached_folder, require_cache
from chaos.sandbox.session import TOOLKIT

TOOLS = ("pip", "pytest")


@functools.cache
def _distributions(tools: tuple[str, ...] = TOOLS, python: str | None = None) -> list[Distribution]:
    """Return the tools and their dependencies, for the host or for a Python version on Linux."""
    markers = {"extra": ""}
    if python:
        short = ".".join(python.split(".")[:2])
        markers |= {"python_full_version": python, "python_version": short, "sys_platform": "linux"}
    found: dict[str, Distribution] = {}
    wanted = list(tools)
    while wanted:
        each = distribution(wanted.pop())
        if found.setdefault(each.name, each) is each:
            requirements = map(Requirement, each.requires or ())
            wanted += (n.name for n in requirements if not n.marker or n.marker.evaluate(markers))
    return [found[name] for name in sorted(found)]


def runs_on(tool: str, python: str) -> bool:
    """Return whether the host's copy of a tool can run on a Python version such as 3.9.2."""
    try:
        needed = _distributions((tool,), python)
    except PackageNotFoundError:
        return False
    ranges = (each.metadata.get_all("Requires-Python") or () for each in needed)
    return all(python in SpecifierSet(text) for texts in ranges for text in texts)


def fingerprint() -> str:
    versions = " ".join(f"{each.name}=={each.version}" for each in _distributions())
    return hashlib.sha256(versions.encode()).hexdigest()[:12]


def toolkit_files(
    tools: tuple[str, ...] = TOOLS, python: str | None = None
) -> Iterator[tuple[str, Path]]:
    """Yield each file's path in the toolkit, and its path on the host."""
    for each in _distributions(tools, python):
        if not each.files:
            raise SandboxError(
                f"{each.name} was not installed with a list of its files, so it cannot be copied "
                "into a sandbox. Install pytest-chaos in a virtual environment."
            )
        for file in each.files:
            path = Path(str(file.locate()))
            has_host_paths = file.name == "direct_url.json" or file.suffix == ".pyc"
            if ".." not in file.parts and not has_host_paths and path.is_file():
                yield file.as_posix(), path


def host_toolkit() -> Path:
    """Return the toolkit as a cached folder, for sandboxes that use the host's Python."""

    def fill(folder: Path) -> None:
        for name, path in toolkit_files():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(path, folder / name)
        # Bytecode records its source path, and the cache folder's name would reveal the harness.
        compileall.compile_dir(folder, ddir=TOOLKIT, quiet=2)

    try:
        return cached_folder(f"toolkit-{sys.implementation.cache_tag}-{fingerprint()}", fill)
    except OSError:
        require_cache()
        raise
