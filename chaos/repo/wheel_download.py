"""Fetching wheels for a sandbox's Python with the host's pip, once."""

import hashlib
import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement

from chaos.repo.requirements import RepoRequirements
from chaos.sandbox.cache import Progress, cached_folder

# pip takes --python-version for a wheel's tags, but judges markers by the Python that it runs on.
_PIP_FOR_ANOTHER = """
import json, runpy, sys
from pip._vendor.packaging import markers
theirs = {**markers.default_environment(), **json.loads(sys.argv.pop(1))}
markers.default_environment = theirs.copy
runpy.run_module("pip", run_name="__main__")
"""
# A newer pip adds "(from ...)", with the package that needs it.
_NO_WHEEL = re.compile(r"No matching distribution found for (.+?)(?:;| \(from |$)", re.MULTILINE)


def fetch(needs: RepoRequirements, target: Mapping[str, Any] | None, progress: Progress) -> Path:
    """A folder of wheels. `target` is what a sandbox says of its Python; None is the host's."""
    wanted = sorted(map(str, needs.packages))
    python = target and (target["markers"], target["glibc"])
    key = (wanted, needs.constraints, needs.pip_options, python or sys.version)

    def fill(folder: Path) -> None:
        progress(
            f"Fetching wheels for {', '.join(r.name for r in needs.packages)}. This happens once."
        )
        with tempfile.TemporaryDirectory() as work:
            Path(work, "constraints.txt").write_text("\n".join(needs.constraints))
            options = ["--quiet", "--retries=2", f"--constraint={work}/constraints.txt"]
            options += needs.pip_options
            if target is None:
                _pip("-m", "pip", "wheel", f"--wheel-dir={folder}", *options, *wanted)
            else:
                _download(needs.packages, target, options, folder, work)

    return cached_folder(f"wheels-{hashlib.sha256(ascii(key).encode()).hexdigest()[:16]}", fill)


def _download(
    packages: Sequence[Requirement],
    target: Mapping[str, Any],
    options: list[str],
    folder: Path,
    work: str,
) -> None:
    """What is published only as source is built here, which serves if it is pure Python."""
    build = ["-m", "pip", "wheel", "--no-deps", f"--wheel-dir={work}", *options]
    if urls := [str(package) for package in packages if package.url]:
        _pip(*build, *urls)
    command = ["-c", _PIP_FOR_ANOTHER, json.dumps(target["markers"]), "download", *options]
    command += ["--only-binary=:all:", f"--find-links={work}", f"--dest={folder}"]
    command += [f"--python-version={target['markers']['python_full_version'].rstrip('+')}"]
    command += [f"--platform={tag}" for tag in _platforms(target)]
    command += [*map(str, Path(work).glob("*.whl")), *map(by_name, packages)]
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


def by_name(package: Requirement) -> str:
    """Without its URL, as it is asked for once its wheel is at hand."""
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
        text=True,
        errors="replace",
        check=False,
    )
    if result.returncode:
        raise ValueError(
            f"pip could not fetch the requirements:\n{result.stderr.strip()[-2000:]}\n"
            "Name the right ones in requirements=, or give wheels= a folder that holds them."
        )
