"""pip and pytest for a sandbox: copies of the host's own, which are pure Python."""

import compileall
import functools
import hashlib
import shutil
import sys
from collections.abc import Iterator
from importlib.metadata import Distribution, distribution
from pathlib import Path

from packaging.requirements import Requirement

from chaos.core.errors import SandboxError
from chaos.repo.sandbox.cache import cached_folder


@functools.cache
def _distributions() -> list[Distribution]:
    found: dict[str, Distribution] = {}
    wanted = ["pip", "pytest"]
    while wanted:
        each = distribution(wanted.pop())
        if found.setdefault(each.name, each) is each:
            needs = map(Requirement, each.requires or ())
            wanted += (n.name for n in needs if not n.marker or n.marker.evaluate({"extra": ""}))
    return [found[name] for name in sorted(found)]


def fingerprint() -> str:
    versions = " ".join(f"{each.name}=={each.version}" for each in _distributions())
    return hashlib.sha256(versions.encode()).hexdigest()[:12]


def toolkit_files() -> Iterator[tuple[str, Path]]:
    """Each file's place in the toolkit, and where it is on the host."""
    for each in _distributions():
        if not each.files:
            raise SandboxError(
                f"{each.name} was not installed with a list of its files, so it cannot be copied "
                "into a sandbox. Install pytest-chaos in a virtual environment."
            )
        for file in each.files:
            path = Path(str(file.locate()))
            if ".." not in file.parts and file.name != "direct_url.json" and path.is_file():
                yield file.as_posix(), path


def host_toolkit() -> Path:
    """The toolkit as a folder, for sandboxes that use the host's Python."""

    def fill(folder: Path) -> None:
        for name, path in toolkit_files():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(path, folder / name)
        compileall.compile_dir(folder, quiet=2)

    return cached_folder(f"tools-{sys.implementation.cache_tag}-{fingerprint()}", fill)
