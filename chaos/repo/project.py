"""`Project`: a repo that has been read and installed once, from which sandboxes are opened."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from chaos.core.errors import SandboxError
from chaos.repo.command_result import CommandResult
from chaos.repo.extensions import needs_compiler, rebuild_extensions, refuse_stale_binaries
from chaos.repo.files import Delta, File, Files, digest, under
from chaos.repo.git_history import commit_and_snapshot, with_checkout_time
from chaos.repo.hidden_tests import read_hidden_tests
from chaos.repo.installer import Installer
from chaos.repo.recent_cache import RecentCache
from chaos.repo.repo_source import read_repo, read_tags
from chaos.repo.sandbox_home import WHEELS, site_folder
from chaos.repo.scenario import RepoScenario
from chaos.repo.snapshot import SandboxSnapshot
from chaos.repo.tag_versions import Tag, archived_tags, needs_tags
from chaos.repo.wheel_index import WheelIndex
from chaos.repo.workspace import SETUP_TIMEOUT, TestCommand, Workspace
from chaos.sandbox.cache import Progress
from chaos.sandbox.selection import choose, with_compiler
from chaos.sandbox.session import Sandbox, SandboxLimits, SandboxSession
from chaos.sandbox.warm_pool import SandboxPool

_projects: RecentCache["Project"] = RecentCache(12)


class Project:
    def __init__(
        self,
        sandbox: Sandbox,
        scenario: RepoScenario,
        files: Files,
        hidden: Delta,
        wheels: Files | None,
        tags: Sequence[Tag],
        progress: Progress,
    ) -> None:
        self.sandbox = sandbox
        self.hidden = hidden
        self.tags = tags
        self.variables = scenario.env
        self.index_is_given = wheels is not None
        command = scenario.test_command
        self.test_command = TestCommand(command, scenario.junit) if command else None
        self.cache: RecentCache[Any] = RecentCache(64)
        """Preflight results, which later runs reuse."""
        self._package_variants: RecentCache[SandboxSnapshot] = RecentCache(4)
        with closing(SandboxSession(sandbox, 3 * SETUP_TIMEOUT)) as session:
            self.site = site_folder(session.info)
            self.installer = Installer(sandbox, session, progress)
            workspace = self.installer.install(scenario, with_checkout_time(files), wheels, tags)
            self.uncommitted = workspace.snapshot()
            """The snapshot before the git commit, in which faults are planted."""
            self.clean = commit_and_snapshot(workspace, tags)
        self.files = self.clean.files

    def open(
        self,
        snapshot: SandboxSnapshot,
        pool: SandboxPool | None = None,
        lifetime: float = 24 * 3600,
    ) -> Workspace:
        pool = pool or SandboxPool(self.sandbox)
        return Workspace(pool.take(lifetime), snapshot, self.test_command, pool.release)

    def with_packages(self, packages: Mapping[str, str], index: WheelIndex) -> SandboxSnapshot:
        """Return the clean snapshot with these package versions installed from `index`."""
        installed = self.clean.packages
        removed = sorted(installed.keys() - packages.keys() - self.installer.own_packages)
        found = (index.find(*each) for each in sorted(packages.items() - installed.items()))
        wheels = {filename: index.files[filename] for filename in found if filename}
        if not (removed or wheels):
            return self.clean
        return self._package_variants.get(
            (*removed, *wheels.items()), lambda: self._reinstall(removed, wheels)
        )

    def rebuild(self, workspace: Workspace, edits: Delta) -> CommandResult | None:
        """Compile the `edits` that need it. Return a failed result if they do not compile."""
        if not (self.installer.extensions or self.test_command):
            refuse_stale_binaries(edits, self.files)
        return rebuild_extensions(self.installer.extensions, workspace, edits, self.files)

    def _reinstall(self, removed: list[str], wheels: Files) -> SandboxSnapshot:
        with closing(self.open(self.clean.changed(under(WHEELS, wheels)))) as workspace:
            paths = [f"../{WHEELS}{filename}" for filename in wheels]
            for command, names in (
                (("uninstall", "-y"), removed),
                (("install", "--no-deps"), paths),
            ):
                if names and (result := workspace.python("-m", "pip", *command, *names)).exit_code:
                    raise SandboxError(
                        f"pip could not set up the packages to grade:\n{result.output}"
                    )
            return workspace.snapshot()


def prepare(scenario: RepoScenario, default_sandbox: str | None, progress: Progress) -> Project:
    """Return the scenario's project as it is on disk now. An unchanged project is reused."""
    image = scenario.image if isinstance(scenario.image, str | None) else Path(scenario.image)
    chosen: Any = choose(scenario.sandbox or default_sandbox or "auto", image, progress)
    repo = scenario.repo if isinstance(scenario.repo, Path) else str(scenario.repo)
    files = read_repo(repo, scenario.ref, progress)
    if chosen.name == "docker" and image is None and needs_compiler(files):
        chosen = with_compiler(chosen, progress)
    sandbox = replace(chosen, limits=SandboxLimits(scenario.memory_mb * 2**20))
    hidden = read_hidden_tests(scenario, files)
    tags = (archived_tags(files) or read_tags(repo, scenario.ref)) if needs_tags(files) else ()
    wheels = None
    if scenario.wheels:
        found = sorted(Path(scenario.wheels).iterdir())
        wheels = {path.name: File(path.read_bytes()) for path in found if path.is_file()}
    contents = (digest(files), digest(hidden), wheels is None or digest(wheels), tags)
    settings = (scenario.requirements, scenario.test_command, scenario.junit, *scenario.env.items())
    return _projects.get(
        (sandbox, contents, settings),
        lambda: Project(sandbox, scenario, files, hidden, wheels, tags, progress),
    )
