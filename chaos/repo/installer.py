"""Installs a repo and its requirements in a sandbox with pip. Later sandboxes get a copy."""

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
from chaos.repo.requirements import RepoRequirements, find_requirements
from chaos.repo.scenario import RepoScenario
from chaos.repo.snapshot import SandboxSnapshot
from chaos.repo.wheel_download import fetch_wheels, without_url
from chaos.repo.workspace import Workspace
from chaos.sandbox.cache import Progress
from chaos.sandbox.session import Sandbox, SandboxLimits, SandboxSession

_environments: RecentCache[SandboxSnapshot] = RecentCache(8)
_build_tools: RecentCache[Files] = RecentCache(8)


class Installer:
    def __init__(self, sandbox: Sandbox, session: SandboxSession, progress: Progress) -> None:
        about = session.info
        self.has_python = not getattr(sandbox, "bundled_python", ())
        self.own_packages: set[str] = set()
        """The packages that the repo itself provides, once it is installed."""
        self.problem = ""
        """Why the repo itself could not be installed. Most tests still run."""
        unlimited: Any = sandbox  # What pip installs does not depend on the limits.
        self._sandbox = replace(unlimited, limits=SandboxLimits())
        self._session, self._progress = session, progress
        is_user_image = getattr(sandbox, "is_user_image", False)
        self._shared_folders = [
            each for each in about["packages"] if is_user_image or each == about["toolkit"]
        ]
        self._provided = [
            name for each in reversed(self._shared_folders) for name in about["packages"][each]
        ]
        self._target_python: Mapping[str, Any] | None = about if sandbox.name == "docker" else None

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
        requirements = find_requirements(
            files, scenario.requirements, self._session.info["markers"]
        )
        requirements.packages = [
            package for package in requirements.packages if not self._provides(package)
        ]
        wheels = self._fetch(requirements) if wheels is None else wheels
        # If the repo is one of pytest's own dependencies, its tests must import the repo's copy.
        packages = {path.removeprefix("src/") for path in files}
        project_first = any(
            f"{name}/__init__.py" in packages for name in self.provided_modules - {"tests"}
        )
        venv = sandbox_home.virtual_environment(
            self._session.info, self._shared_folders, project_first=project_first
        )
        workspace = Workspace(
            self._session,
            SandboxSnapshot(self._home, overlay(venv, under(sandbox_home.WHEELS, wheels))),
        )
        key = (
            self._sandbox,
            project_first,
            digest(wheels),
            *sorted(map(str, requirements.packages)),
            *requirements.constraints,
        )
        ready = _environments.get(key, lambda: self._install_packages(workspace, requirements))
        workspace.put(_difference(workspace.mirror.tree, overlay(ready.tree_at(self._home), repo)))
        for folder in requirements.projects:
            self._install_project(workspace, folder)
        return workspace

    @property
    def _home(self) -> str:
        return str(self._session.info["home"])

    def _provides(self, package: Requirement) -> bool:
        folders = (
            name.removesuffix(".dist-info")
            for name in self._provided
            if name.endswith(".dist-info")
        )
        versions = {canonicalize_name(n): v for n, _, v in (f.rpartition("-") for f in folders)}
        version = versions.get(canonicalize_name(package.name))
        plain = not (package.url or package.extras)
        return bool(version and plain and package.specifier.contains(version, prereleases=True))

    def _fetch(self, requirements: RepoRequirements) -> Files:
        wheels: dict[str, File] = {}
        for tools in requirements.projects.values():
            wheels |= _build_tools.get((self._sandbox, tools), partial(self._fetch_tools, tools))
        if requirements.packages:
            wheels |= read_tree(fetch_wheels(requirements, self._target_python, self._progress))
        return wheels

    def _fetch_tools(self, tools: Iterable[str]) -> Files:
        """Download the build tools for `pip install -e .`, or nothing if that fails.

        Without them the repo itself is not installed.
        """
        with suppress(ValueError):
            wanted = find_requirements({}, [*tools], self._session.info["markers"])
            if any(package.name == "hatchling" for package in wanted.packages):
                wanted.packages.append(Requirement("editables"))
            return read_tree(fetch_wheels(wanted, self._target_python, self._progress))
        return {}

    def _install_packages(
        self, workspace: Workspace, requirements: RepoRequirements
    ) -> SandboxSnapshot:
        if requirements.packages:
            wanted = shlex.join(map(without_url, requirements.packages))
            constraints = (
                f"printf '%s\\n' {shlex.join(requirements.constraints)} >\"$TMPDIR/c.txt\""
            )
            result = workspace.shell(
                f'{constraints}; python -I -m pip install -q -c "$TMPDIR/c.txt" {wanted}'
            )
            if result.exit_code:
                raise ValueError(
                    f"pip could not install {wanted} in the sandbox:\n{result.output}\n"
                    "The wheels must hold every requirement and its dependencies, for Python "
                    f"{workspace.session.info['version']}. requirements= says which are needed."
                )
        return workspace.snapshot()

    def _install_project(self, workspace: Workspace, folder: str) -> None:
        """Install one of the repo's projects, for its metadata, scripts and built files."""
        start, before = workspace.scan_files(), workspace.packages
        # With neither tags nor PKG-INFO to go by, setuptools-scm refuses to build.
        version = "SETUPTOOLS_SCM_PRETEND_VERSION=0.0.0 " * (
            f"{folder}PKG-INFO" not in workspace.files
        )
        # Compile only the modules of the build tools that are actually imported.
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
