"""`Repo`: a sandboxed repo with checkpoints, which the `chaos_repo` fixture gives to a test."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from chaos.core.fault import RepoFault
from chaos.core.trajectory import Change
from chaos.repo.preflight import command_timeout, run_preflight
from chaos.repo.project import Project
from chaos.repo.scenario import RepoScenario
from chaos.repo.tools import RepoTools
from chaos.repo.workspace import Workspace


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """The files and packages at one moment.

    Attributes:
        number: Its index in `checkpoints`. 0 is the start.
        changes: The changes since the previous checkpoint.
        packages: The installed versions, by normalised name.
    """

    number: int
    changes: tuple[Change, ...]
    packages: Mapping[str, str]
    _position: int = field(repr=False)

    @property
    def diff(self) -> str:
        """The file changes as a git diff."""
        return "".join(change.diff for change in self.changes)


class Repo(RepoTools):
    """The six repo tools. Each call that changes files or packages leaves a checkpoint."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self._checkpoints = [Checkpoint(0, (), dict(workspace.packages), 0)]

    @property
    def checkpoints(self) -> list[Checkpoint]:
        return list(self._checkpoints)

    def checkpoint(self) -> Checkpoint:
        """Return a checkpoint of the current state, which is the last one if nothing changed."""
        if self._workspace.scan_files() != self._checkpoints[-1]._position:
            self._add(self._workspace.sync())
        return self._checkpoints[-1]

    def restore(self, checkpoint: Checkpoint | int) -> None:
        """Restore a checkpoint's files, `.git` and packages. Later checkpoints stay restorable."""
        position, mirror = self._find(checkpoint)._position, self._workspace.mirror
        self.checkpoint()
        for path, file in mirror.delta_to(position).items():
            if file and not file.kept:
                raise ValueError(
                    f"That checkpoint cannot be restored, as ~/{path} was unreadable or too large "
                    "to keep. Nothing was changed."
                )
        self._workspace.restore(position)
        self.checkpoint()

    def diff(self, since: Checkpoint | int = 0) -> str:
        """Return a git diff from a checkpoint to the current files."""
        self._workspace.scan_files()
        changes = self._workspace.mirror.changes_since(self._find(since)._position)
        return "".join(change.diff for change in changes)

    def _after_change(self) -> None:
        if changes := self._workspace.sync():
            self._add(changes)

    def _add(self, changes: list[Change]) -> None:
        mirror, number = self._workspace.mirror, len(self._checkpoints)
        checkpoint = Checkpoint(number, tuple(changes), dict(mirror.packages), mirror.position)
        self._checkpoints.append(checkpoint)

    def _find(self, checkpoint: Checkpoint | int) -> Checkpoint:
        known = self._checkpoints
        if isinstance(checkpoint, int) and -len(known) <= checkpoint < len(known):
            return known[checkpoint]
        if isinstance(checkpoint, Checkpoint) and checkpoint in known:
            return checkpoint
        raise ValueError(
            f"{checkpoint!r:.80} is not a checkpoint of this repo, whose numbers go from 0 to "
            f"{len(known) - 1}."
        )


def open_repo(project: Project, scenario: RepoScenario, faults: Sequence[RepoFault]) -> Repo:
    start, test_seconds = project.clean, 0.0
    if faults:
        found = run_preflight(project, scenario, faults)
        start, test_seconds = found.start, found.baseline.seconds
    workspace = project.open(start)
    workspace.apply_limits(command_timeout(scenario, start, test_seconds))
    return Repo(workspace)
