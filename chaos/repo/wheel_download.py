"""Downloads and caches wheels for a sandbox's Python, using the host's pip."""

import hashlib
import json
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement

from chaos.repo.files import Files, read_tree
from chaos.repo.locks.lock import Lock
from chaos.repo.requirements import RepoRequirements
from chaos.sandbox.cache import Progress, cached_folder

# pip takes --python-version for a wheel's tags, but judges markers by the Python that it runs on.
_PIP_WITH_MARKERS = """
import json, runpy, sys
from pip._vendor.packaging import markers
theirs = {**markers.default_environment(), **json.loads(sys.argv.pop(1))}
markers.default_environment = theirs.copy
runpy.run_module("pip", run_name="__main__")
"""
_OTHER_REGISTRY = re.compile(r"https?://(?!pypi\.org/)")
# A newer pip adds "(from ...)", with the package that needs it.
_NO_WHEEL = re.compile(r"No matching distribution found for (.+?)(?:;| \(from |$)", re.MULTILINE)


def fetch_wheels(
    requirements: RepoRequirements, target: Mapping[str, Any] | None, progress: Progress
) -> Path:
    """Return a folder of wheels for the Python that `target` describes, or the host's if None."""
    wanted = sorted(map(str, requirements.packages))
    python = target and (target["markers"], target["glibc"])
    key = (wanted, requirements.constraints, requirements.pip_options, python or sys.version)

    def fill(folder: Path) -> None:
        names = ", ".join(package.name for package in requirements.packages)
        progress(f"Fetching wheels for {names}. This happens once.")
        with tempfile.TemporaryDirectory() as temp_dir:
            Path(temp_dir, "constraints.txt").write_text(
                "\n".join(requirements.constraints), "utf-8"
            )
            options = ["--quiet", "--retries=2", f"--constraint={temp_dir}/constraints.txt"]
            options += requirements.pip_options
            if target is None:
                _pip("-m", "pip", "wheel", f"--wheel-dir={folder}", *options, *wanted)
            else:
                _download(requirements.packages, target, options, folder, temp_dir)

    return cached_folder(f"wheels-{hashlib.sha256(ascii(key).encode()).hexdigest()[:16]}", fill)


def fetch_locked_wheels(
    lock: Lock, wanted: RepoRequirements, target: Mapping[str, Any] | None, progress: Progress
) -> Files:
    """Return the wheels of a lock's exact versions, checked against its hashes.

    The registries that the lock names are asked only if pip's own index falls short: they may be
    another machine's mirror.
    """
    options = ["--no-deps", *wanted.pip_options]
    others = sorted(url for url in lock.registries if _OTHER_REGISTRY.match(url))
    attempts = [options] + [[*options, *(f"--extra-index-url={u}" for u in others)]] * bool(others)
    for pip_options in attempts:
        try:
            folder = fetch_wheels(replace(wanted, pip_options=pip_options), target, progress)
            break
        except ValueError as error:
            if pip_options is attempts[-1]:
                python = f", for Python {lock.python}" if lock.python else ""
                raise ValueError(f"{lock.path} pins these versions{python}. {error}") from None
    wheels = read_tree(folder)
    for name, wheel in wheels.items():
        if name in lock.hashes and hashlib.sha256(wheel.data).hexdigest() != lock.hashes[name]:
            shutil.rmtree(folder, ignore_errors=True)
            raise ValueError(
                f"The {name} that pip fetched does not have the hash in {lock.path}. Aim pip at "
                f"the index that the lock was made from. If that has changed: {lock.update}."
            )
    return wheels


def _download(
    packages: Sequence[Requirement],
    target: Mapping[str, Any],
    options: list[str],
    folder: Path,
    temp_dir: str,
) -> None:
    """Download wheels for `target`. Source-only packages are built on the host.

    Such a build works in the sandbox only if the package is pure Python.
    """
    build = ["-m", "pip", "wheel", "--no-deps", f"--wheel-dir={temp_dir}", *options]
    if urls := [str(package) for package in packages if package.url]:
        _pip(*build, *urls)
    command = ["-c", _PIP_WITH_MARKERS, json.dumps(target["markers"]), "download", *options]
    command += ["--only-binary=:all:", f"--find-links={temp_dir}", f"--dest={folder}"]
    command += [f"--python-version={target['markers']['python_full_version'].rstrip('+')}"]
    command += [f"--platform={tag}" for tag in _platforms(target)]
    command += [*map(str, Path(temp_dir).glob("*.whl")), *map(without_url, packages)]
    built: set[str] = set()
    while True:
        try:
            return _pip(*command)
        except ValueError as error:
            missing = _NO_WHEEL.search(str(error))
            if missing is None or missing[1] in built:
                raise
            built.add(missing[1])
            _pip(*build, missing[1])


def without_url(package: Requirement) -> str:
    """Return a requirement without its URL, for installing it from a downloaded wheel."""
    extras = f"[{','.join(sorted(package.extras))}]" if package.extras else ""
    return f"{package.name}{extras}{package.specifier}"


def _platforms(target: Mapping[str, Any]) -> list[str]:
    if target["glibc"]:
        newest = int(target["glibc"].split(".")[1])
        tags = [f"manylinux_2_{minor}" for minor in range(newest, 4, -1)] + ["manylinux2014"]
    else:
        tags = ["musllinux_1_2", "musllinux_1_1"]
    return [f"{tag}_{target['markers']['platform_machine']}" for tag in tags]


def _pip(*args: str) -> None:
    result = subprocess.run(
        [sys.executable, *args],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="locale",
        errors="replace",
        check=False,
    )
    if result.returncode:
        raise ValueError(
            f"pip could not fetch the requirements:\n{result.stderr.strip()[-2000:]}\n"
            "Name the right ones in requirements=, or give wheels= a folder that holds them."
        )
