"""A repo read from disk, with all that is needed to open sandboxes on it."""

import threading
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from chaos.repo import wheels
from chaos.repo.files import File, Files, digest, read_clone, read_tree
from chaos.repo.sandbox.cache import Progress
from chaos.repo.sandbox.choice import choose
from chaos.repo.sandbox.session import Backend, Session
from chaos.repo.scenario import RepoScenario
from chaos.repo.workspace import COMMAND_SECONDS, Workspace

SLOWEST_SETUP = 1800.0
_REMEMBERED = 4

_projects: dict[tuple[object, ...], "Project"] = {}
_lock = threading.Lock()


class Project:
    def __init__(
        self,
        backend: Backend,
        files: Files,
        hidden: Files,
        index: wheels.Wheels,
        requirements: Sequence[str],
    ) -> None:
        self.backend = backend
        self.files = files
        self.hidden = hidden
        self.wheels = index
        self.learnt: dict[object, Any] = {}
        """What surveys have found out, so that later runs need not ask again."""
        self._requirements = tuple(requirements)
        self._installs: dict[tuple[str, ...], tuple[str, bytes]] = {}

    def open(self, lifetime: float = SLOWEST_SETUP) -> Workspace:
        """A new sandbox with the repo and its requirements."""
        return self._open(self.files, self._requirements, lifetime, with_wheels=True)

    def reopen(self, files: Files, packages: Mapping[str, str]) -> Workspace:
        """A new sandbox with other files, and clean installs of these package versions."""
        pins = self.wheels.pins(packages)
        return self._open(files, pins and ("--no-deps", *pins), SLOWEST_SETUP, with_wheels=False)

    def _open(
        self, files: Files, install: tuple[str, ...], lifetime: float, *, with_wheels: bool
    ) -> Workspace:
        session = Session(self.backend, lifetime)
        try:
            workspace = Workspace(session, files)
            if with_wheels or (install and install not in self._installs):
                workspace.unpack("wheels", self.wheels.files)
            if install:
                self._install(workspace, install)
            workspace.sync(first=True)
        except BaseException:
            session.close()
            raise
        return workspace

    def _install(self, workspace: Workspace, arguments: tuple[str, ...]) -> None:
        """Real pip runs once for each set of packages. Later sandboxes get a copy of its work."""
        if arguments in self._installs:
            python, archive = self._installs[arguments]
            workspace.require("unpack", archive, to=".venv", python=python)
            return
        workspace.timeout = SLOWEST_SETUP
        ran = workspace.python("-m", "pip", "install", "--ignore-installed", "-q", *arguments)
        workspace.timeout = COMMAND_SECONDS
        if ran.exit_code:
            raise ValueError(
                f"pip could not install {' '.join(arguments)} in the sandbox:\n{ran.output}\n"
                "The wheels must hold every requirement and its dependencies, for Python "
                f"{workspace.session.about['version']}."
            )
        archive = workspace.require("pack_packages")[1]
        self._installs[arguments] = (workspace.session.about["python"], archive)


def prepare(scenario: RepoScenario, default_sandbox: str | None, progress: Progress) -> Project:
    """The scenario's project as it is on disk now. An unchanged one is reused."""
    backend = choose(scenario.sandbox or default_sandbox or "auto", scenario.image, progress)
    repo = scenario.repo
    files = read_tree(repo) if isinstance(repo, Path) else read_clone(str(repo))
    hidden = _hidden_tests(scenario, files)
    folder = Path(scenario.wheels) if scenario.wheels else _fetch(scenario, backend, progress)
    index = wheels.Wheels(folder)
    key = (backend, *map(digest, (files, hidden, index.files)), scenario.requirements)
    with _lock:
        project = _projects.pop(key, None)
        _projects[key] = project or Project(backend, files, hidden, index, scenario.requirements)
        for old in list(_projects)[:-_REMEMBERED]:
            del _projects[old]
        return _projects[key]


def _hidden_tests(scenario: RepoScenario, files: dict[str, File]) -> Files:
    """Reads them, and takes them out of `files` if they are kept inside the repo."""
    if scenario.hidden_tests is None:
        return {}
    path = Path(scenario.hidden_tests)
    if isinstance(scenario.repo, Path) and path.is_relative_to(scenario.repo):
        inside = path.relative_to(scenario.repo)
        for name in [name for name in files if Path(name).is_relative_to(inside)]:
            del files[name]
    if path.is_file():
        name = path.name if path.name.startswith("test_") else f"test_{path.name}"
        return {name: File(path.read_bytes())}
    return read_tree(path) or {"__init__.py": File(b"")}


def _fetch(scenario: RepoScenario, backend: Backend, progress: Progress) -> Path | None:
    if not scenario.requirements:
        return None
    with closing(Session(backend, lifetime=60)) as session:
        about = session.about
    machine = about["machine"] if backend.name == "docker" else None
    return wheels.download(scenario.requirements, about["version"], machine, progress)
