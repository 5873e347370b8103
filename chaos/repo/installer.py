"""Setting a sandbox up for a repo with real pip. Later sandboxes get a copy of the work."""

import shlex
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from chaos.repo import sandbox_home
from chaos.repo.files import FOLDER, Delta, File, Files, digest, overlay, read_tree, under
from chaos.repo.recent_cache import RecentCache
from chaos.repo.requirements import RepoRequirements, find_needs
from chaos.repo.scenario import RepoScenario
from chaos.repo.snapshot import SandboxSnapshot
from chaos.repo.wheel_download import by_name, fetch
from chaos.repo.workspace import Workspace
from chaos.sandbox.cache import Progress
from chaos.sandbox.session import Sandbox, SandboxLimits, SandboxSession

_environments: RecentCache[SandboxSnapshot] = RecentCache(8)
_build_tools: RecentCache[Files] = RecentCache(8)


class Installer:
    def __init__(self, backend: Sandbox, session: SandboxSession, progress: Progress) -> None:
        about = session.about
        self.has_python = not getattr(backend, "borrowed_python", ())
        self.own_packages: set[str] = set()
        """The repo's own, once it is installed."""
        self.problem = ""
        """Why the repo could not be installed. Most tests run all the same."""
        unlimited: Any = backend  # What pip installs does not depend on the limits.
        self._backend = replace(unlimited, limits=SandboxLimits())
        self._session, self._progress = session, progress
        own_image = getattr(backend, "own", False)
        self._shared = [each for each in about["packages"] if own_image or each == about["toolkit"]]
        self._provided = [
            name for each in reversed(self._shared) for name in about["packages"][each]
        ]
        self._target: Mapping[str, Any] | None = about if backend.name == "docker" else None

    @property
    def provided_modules(self) -> set[str]:
        return {name.partition(".")[0] for name in self._provided}

    def install(self, scenario: RepoScenario, files: Files, wheels: Files | None) -> Workspace:
        repo = {sandbox_home.PROJECT: FOLDER, **under(sandbox_home.PROJECT, files)}
        repo[".bashrc"] = sandbox_home.profile(scenario.env)
        if not self.has_python:
            if scenario.requirements:
                raise ValueError("requirements= needs an image with Python 3.8 or later.")
            return Workspace(self._session, SandboxSnapshot(self._home, overlay({}, repo)))
        needs = find_needs(files, scenario.requirements, self._session.about["markers"])
        needs.packages = [package for package in needs.packages if not self._has(package)]
        wheels = self._fetch(needs) if wheels is None else wheels
        # A repo that is one of pytest's own dependencies must be what the tests import.
        packages = {path.removeprefix("src/") for path in files}
        first = any(f"{name}/__init__.py" in packages for name in self.provided_modules - {"tests"})
        venv = sandbox_home.virtual_environment(
            self._session.about, self._shared, project_first=first
        )
        workspace = Workspace(
            self._session,
            SandboxSnapshot(self._home, overlay(venv, under(sandbox_home.WHEELS, wheels))),
        )
        key = (
            self._backend,
            first,
            digest(wheels),
            *sorted(map(str, needs.packages)),
            *needs.constraints,
        )
        ready = _environments.get(key, lambda: self._install_packages(workspace, needs))
        workspace.put(_difference(workspace.mirror.tree, overlay(ready.tree_at(self._home), repo)))
        for folder in needs.projects:
            self._install_project(workspace, folder)
        return workspace

    @property
    def _home(self) -> str:
        return str(self._session.about["home"])

    def _has(self, package: Requirement) -> bool:
        folders = (
            name.removesuffix(".dist-info")
            for name in self._provided
            if name.endswith(".dist-info")
        )
        versions = {canonicalize_name(n): v for n, _, v in (f.rpartition("-") for f in folders)}
        version = versions.get(canonicalize_name(package.name))
        plain = not (package.url or package.extras)
        return bool(version and plain and package.specifier.contains(version, prereleases=True))

    def _fetch(self, needs: RepoRequirements) -> Files:
        wheels: dict[str, File] = {}
        for tools in needs.projects.values():
            wheels |= _build_tools.get((self._backend, tools), partial(self._fetch_tools, tools))
        if needs.packages:
            wheels |= read_tree(fetch(needs, self._target, self._progress))
        return wheels

    def _fetch_tools(self, tools: Iterable[str]) -> Files:
        """What `pip install -e .` needs. With no index in reach, the repo goes uninstalled."""
        with suppress(ValueError):
            wanted = find_needs({}, [*tools], self._session.about["markers"])
            if any(package.name == "hatchling" for package in wanted.packages):
                wanted.packages.append(Requirement("editables"))
            return read_tree(fetch(wanted, self._target, self._progress))
        return {}

    def _install_packages(self, workspace: Workspace, needs: RepoRequirements) -> SandboxSnapshot:
        if needs.packages:
            wanted = shlex.join(map(by_name, needs.packages))
            constraints = f"printf '%s\\n' {shlex.join(needs.constraints)} >\"$TMPDIR/c.txt\""
            result = workspace.shell(
                f'{constraints}; python -I -m pip install -q -c "$TMPDIR/c.txt" {wanted}'
            )
            if result.exit_code:
                raise ValueError(
                    f"pip could not install {wanted} in the sandbox:\n{result.output}\n"
                    "The wheels must hold every requirement and its dependencies, for Python "
                    f"{workspace.session.about['version']}. requirements= says which are needed."
                )
        return workspace.snapshot()

    def _install_project(self, workspace: Workspace, folder: str) -> None:
        """For its metadata, its scripts, and any files that its build makes."""
        start, before = workspace.scan_files(), workspace.packages
        # With neither tags nor PKG-INFO to go by, setuptools-scm refuses to build.
        version = "SETUPTOOLS_SCM_PRETEND_VERSION=0.0.0 " * (
            f"{folder}PKG-INFO" not in workspace.files
        )
        # Of the build tools, only what is imported is then compiled.
        result = workspace.shell(
            f"unset PYTHONDONTWRITEBYTECODE; PIP_COMPILE=0 {version}"
            f"python -I -m pip install -q --no-deps -e {shlex.quote(f'./{folder}')}"
        )
        workspace.scan_files()
        if result.exit_code:
            self.problem = (
                f"pip could not install the repo itself:\n{result.output.strip()[-1000:]}"
            )
            workspace.restore(start)
            return
        self.own_packages |= {name for name, _ in workspace.packages.items() - before.items()}
        written = workspace.mirror.delta_to(start).items()
        workspace.put(
            {p: f for p, f in written if p.startswith(sandbox_home.PROJECT) and ".egg-info/" in p}
        )


def _difference(present: Files, wanted: Files) -> Delta:
    return {path: file for path, file in wanted.items() if present.get(path) != file}
