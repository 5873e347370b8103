"""A repo read from disk and installed, from which sandboxes are opened."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from chaos.core.errors import SandboxError
from chaos.repo.files import File, Files, digest, read_tree, sandbox_name, under
from chaos.repo.git_history import checked_out, seal
from chaos.repo.installer import Installer
from chaos.repo.recent_cache import RecentCache
from chaos.repo.repo_source import read_repo
from chaos.repo.sandbox_home import WHEELS, site_folder
from chaos.repo.scenario import RepoScenario
from chaos.repo.snapshot import SandboxSnapshot
from chaos.repo.wheel_index import WheelIndex
from chaos.repo.workspace import SETUP_TIMEOUT, TestCommand, Workspace
from chaos.sandbox.cache import Progress
from chaos.sandbox.pool import SandboxPool
from chaos.sandbox.selection import choose
from chaos.sandbox.session import Sandbox, SandboxLimits, SandboxSession

_projects: RecentCache["Project"] = RecentCache(12)


class Project:
    def __init__(
        self,
        backend: Sandbox,
        scenario: RepoScenario,
        files: Files,
        hidden: Files,
        wheels: Files | None,
        progress: Progress,
    ) -> None:
        self.backend = backend
        self.hidden = hidden
        self.variables = scenario.env
        self.index_is_given = wheels is not None
        command = scenario.test_command
        self.test_command = TestCommand(command, scenario.junit) if command else None
        self.learnt: RecentCache[Any] = RecentCache(64)
        """What surveys have found out, so that later runs need not ask again."""
        self._variants: RecentCache[SandboxSnapshot] = RecentCache(4)
        with closing(SandboxSession(backend, 3 * SETUP_TIMEOUT)) as session:
            self.site = site_folder(session.about)
            self.installer = Installer(backend, session, progress)
            workspace = self.installer.install(scenario, checked_out(files), wheels)
            self.bare = workspace.snapshot()
            """With no git history yet, so that a fault can be planted."""
            self.clean = seal(workspace)
        self.files = self.clean.files

    def open(
        self,
        snapshot: SandboxSnapshot,
        pool: SandboxPool | None = None,
        lifetime: float = 24 * 3600,
    ) -> Workspace:
        pool = pool or SandboxPool(self.backend)
        return Workspace(pool.take(lifetime), snapshot, self.test_command, pool.release)

    def with_packages(self, packages: Mapping[str, str], index: WheelIndex) -> SandboxSnapshot:
        """The clean repo with these versions, installed from the index, in place of its own."""
        had = self.clean.packages
        gone = sorted(had.keys() - packages.keys() - self.installer.own_packages)
        found = (index.find(*each) for each in sorted(packages.items() - had.items()))
        wheels = {filename: index.files[filename] for filename in found if filename}
        if not (gone or wheels):
            return self.clean
        return self._variants.get((*gone, *wheels.items()), lambda: self._reinstall(gone, wheels))

    def _reinstall(self, gone: list[str], wheels: Files) -> SandboxSnapshot:
        with closing(self.open(self.clean.changed(under(WHEELS, wheels)))) as workspace:
            paths = [f"../{WHEELS}{filename}" for filename in wheels]
            for command, names in ((("uninstall", "-y"), gone), (("install", "--no-deps"), paths)):
                if names and (result := workspace.python("-m", "pip", *command, *names)).exit_code:
                    raise SandboxError(
                        f"pip could not set up the packages to grade:\n{result.output}"
                    )
            return workspace.snapshot()


def prepare(scenario: RepoScenario, default_sandbox: str | None, progress: Progress) -> Project:
    """The scenario's project as it is on disk now. An unchanged one is reused."""
    image = scenario.image if isinstance(scenario.image, str | None) else Path(scenario.image)
    chosen: Any = choose(scenario.sandbox or default_sandbox or "auto", image, progress)
    backend = replace(chosen, limits=SandboxLimits(scenario.memory_mb * 2**20))
    repo = scenario.repo if isinstance(scenario.repo, Path) else str(scenario.repo)
    files = read_repo(repo, scenario.ref, progress)
    hidden = _hidden_tests(scenario, files)
    wheels = None
    if scenario.wheels:
        found = sorted(Path(scenario.wheels).iterdir())
        wheels = {path.name: File(path.read_bytes()) for path in found if path.is_file()}
    contents = (digest(files), digest(hidden), wheels is None or digest(wheels))
    settings = (scenario.requirements, scenario.test_command, scenario.junit, *scenario.env.items())
    return _projects.get(
        (backend, contents, settings),
        lambda: Project(backend, scenario, files, hidden, wheels, progress),
    )


def _hidden_tests(scenario: RepoScenario, files: dict[str, File]) -> Files:
    """Reads them, and takes them out of `files` if they are kept inside the repo."""
    if scenario.hidden_tests is None:
        return {}
    path = Path(scenario.hidden_tests)
    if isinstance(scenario.repo, Path) and path.is_relative_to(scenario.repo):
        inside = sandbox_name(str(path.relative_to(scenario.repo)))
        for name in [name for name in files if Path(name).is_relative_to(inside)]:
            del files[name]
    if path.is_file():
        as_is = path.name.startswith("test_") or path.suffix != ".py"
        name = sandbox_name(path.name)
        return {name if as_is else f"test_{name}": File(path.read_bytes())}
    return read_tree(path) or {"__init__.py": File(b"")}
