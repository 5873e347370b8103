"""Installs a repo and its requirements in a sandbox with pip. Later sandboxes get a copy."""

import posixpath
import shlex
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from chaos.repo import sandbox_home
from chaos.repo.extensions import (
    Extension,
    binaries_since,
    compiled_modules,
    declares_extension,
    editable_install,
)
from chaos.repo.files import FOLDER, Delta, File, Files, digest, overlay, read_tree, under
from chaos.repo.git_history import commit
from chaos.repo.recent_cache import RecentCache
from chaos.repo.requirements import RepoRequirements, find_requirements
from chaos.repo.scenario import RepoScenario
from chaos.repo.snapshot import SandboxSnapshot
from chaos.repo.tag_versions import Tag, fallback_variables, needs_tags, sdist_variables
from chaos.repo.wheel_download import fetch_locked_wheels, fetch_wheels, without_url
from chaos.repo.wheel_index import WheelIndex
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
        self.extensions: list[Extension] = []
        self.pinned: set[str] = set()
        """The packages whose version the repo or the scenario chose."""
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

    def install(
        self, scenario: RepoScenario, files: Files, wheels: Files | None, tags: Sequence[Tag]
    ) -> Workspace:
        repo = {sandbox_home.PROJECT: FOLDER, **under(sandbox_home.PROJECT, files)}
        repo[".bashrc"] = sandbox_home.profile({**sdist_variables(files), **scenario.env})
        repo[".profile"] = sandbox_home.login_profile(self._session.info["path"])
        if not self.has_python:
            if scenario.requirements:
                raise ValueError("requirements= needs an image with Python 3.8 or later.")
            return Workspace(self._session, SandboxSnapshot(self._home, overlay({}, repo)))
        requirements, wheels = self._resolve(scenario, files, wheels)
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
            tuple(sorted(map(str, requirements.locked))),
        )
        ready = _environments.get(key, lambda: self._install_packages(workspace, requirements))
        workspace.put(_difference(workspace.mirror.tree, overlay(ready.tree_at(self._home), repo)))
        # With neither tags nor PKG-INFO to go by, a tool such as setuptools-scm refuses to build.
        attempts: list[Mapping[str, str]] = [{}, fallback_variables(tags)] if tags else [{}]
        if tags:
            commit(workspace, tags)
        elif needs_tags(files):
            attempts = [fallback_variables(())]
        for folder in requirements.projects:
            self._install_project(workspace, folder, attempts)
        if tags:  # The history that the agent sees is made once the faults are planted.
            workspace.shell("rm -rf .git")
        return workspace

    @property
    def _home(self) -> str:
        return str(self._session.info["home"])

    def _resolve(
        self, scenario: RepoScenario, files: Files, wheels: Files | None
    ) -> tuple[RepoRequirements, Files]:
        """Return what to install, and the wheels to install it from."""
        find = partial(
            find_requirements, files, scenario.requirements, self._session.info["markers"]
        )
        declared = find()
        # The user's own wheels or image say what the tests are meant to have.
        if wheels is None and scenario.image is None and not declared.covers_tests:
            try:
                if (inferred := find(infer=True)) != declared:
                    return inferred, self._wheels_for(inferred, files, None)
            except ValueError as error:
                self._progress(f"Going on without what the tests seem to need. {error}")
        return declared, self._wheels_for(declared, files, wheels)

    def _wheels_for(
        self, requirements: RepoRequirements, files: Files, given: Files | None
    ) -> Files:
        """Return the wheels, and drop the requirements that the sandbox already meets."""
        lists = (requirements.packages, requirements.locked)
        exact = (p for listed in lists for p in listed if "==" in str(p.specifier))
        self.pinned = {canonicalize_name(package.name) for package in exact}
        for listed in lists:
            listed[:] = [package for package in listed if not self._provides(package)]
        vendored = {posixpath.basename(path): files[path] for path in requirements.vendored}
        return {**(self._fetch(requirements, vendored) if given is None else given), **vendored}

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

    def _fetch(self, requirements: RepoRequirements, vendored: Files) -> Files:
        wheels: dict[str, File] = {}
        for tools in requirements.projects.values():
            wheels |= _build_tools.get((self._sandbox, tools), partial(self._fetch_tools, tools))
        at_hand = WheelIndex(vendored)
        locked, packages = (
            [each for each in listed if not at_hand.versions(each.name)]
            for listed in (requirements.locked, requirements.packages)
        )
        target = (self._target_python, self._progress)
        if packages:
            wheels |= read_tree(fetch_wheels(replace(requirements, packages=packages), *target))
        if locked and requirements.lock:
            pins = replace(requirements, packages=locked, constraints=[])
            wheels |= fetch_locked_wheels(requirements.lock, pins, *target)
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
        for packages, option in ((requirements.locked, "--no-deps"), (requirements.packages, "")):
            if not packages:
                continue
            wanted = shlex.join(map(without_url, packages))
            constraints = (
                f"printf '%s\\n' {shlex.join(requirements.constraints)} >\"$TMPDIR/c.txt\""
            )
            result = workspace.shell(
                f'{constraints}; python -I -m pip install -q -c "$TMPDIR/c.txt" {option} {wanted}'
            )
            if result.exit_code:
                raise ValueError(
                    f"pip could not install {wanted} in the sandbox:\n{result.output}\n"
                    "The wheels must hold every requirement and its dependencies, for Python "
                    f"{workspace.session.info['version']}. requirements= says which are needed."
                )
        return workspace.snapshot()

    def _install_project(
        self, workspace: Workspace, folder: str, attempts: Sequence[Mapping[str, str]]
    ) -> None:
        """Install one of the repo's projects, for its metadata, scripts and built files.

        Each of the `attempts` holds the variables for one try.
        """
        start, before = workspace.scan_files(), workspace.packages
        compiles = declares_extension(workspace.files, folder)
        # Without the modules that were built on the host, it shows whether the sandbox can build.
        prebuilt = compiled_modules(workspace.files, folder) if compiles else {}
        for variables in attempts:
            workspace.restore(start)
            workspace.put(dict.fromkeys(prebuilt))
            bare = workspace.scan_files()
            exports = (f"export {name}={shlex.quote(each)}; " for name, each in variables.items())
            result = workspace.shell("".join(exports) + editable_install(folder))
            if not result.exit_code:
                break
        built = binaries_since(workspace, bare)
        if compiles or built:
            self.extensions.append(Extension(folder, frozenset(() if result.exit_code else built)))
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
            | {path: file for path, file in prebuilt.items() if path not in built}
        )


def _difference(present: Files, wanted: Files) -> Delta:
    return {path: file for path, file in wanted.items() if present.get(path) != file}
