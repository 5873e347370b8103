"""A program that we install in the sandbox, set up, and know how to read the ending of."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from chaos.core.model_messages import Reply
from chaos.engine.command import Command
from chaos.engine.env import Env

if TYPE_CHECKING:
    from chaos.repo.program_install import ProgramPackage


class ProgramExit(NamedTuple):
    code: int
    output: str
    errors: str


ReadEnding = Callable[[ProgramExit, Sequence[str | None]], ProgramExit]
"""Gets the exit and each model call's text, or None for a failed call. Returns what they mean."""


@dataclass(frozen=True, repr=False)
class Preset(Command):
    """Its words may also hold {program}, {state} and {test_command}."""

    _: KW_ONLY
    name: str
    source: str
    """The call that makes it, without `env=`."""
    package: "ProgramPackage"
    has_own_env: bool = False
    files: Mapping[str, str] = field(default_factory=dict)
    """Texts to write first, by their paths from home."""
    read_ending: ReadEnding | None = None

    def __repr__(self) -> str:
        return self.source

    @property
    def __name__(self) -> str:
        return self.name

    def _values(self, env: Env) -> dict[str, str]:
        workspace = self._workspace(env)
        assert workspace is not None
        session, tests = workspace.session, workspace.test_command
        return super()._values(env) | {
            "program": self.package.folder(session),
            # Outside home, which is mirrored and rolled back. Codex refuses a folder in TMPDIR.
            "state": "/tmp/agent" if session.isolated else f"{session.info['home']}/.agent",
            "test_command": tests.command if tests else "python -m pytest -q",
        }

    def _run(self, env: Env) -> tuple[int, str, str]:
        from chaos.repo.files import File

        if self.files and (workspace := self._workspace(env)):
            workspace.merge({path: File(text.encode()) for path, text in self.files.items()})
        ended = ProgramExit(*super()._run(env))
        if self.read_ending is None or ended.code:
            return ended
        replies = [
            turn.told.text if isinstance(turn.told, Reply) and turn.error is None else None
            for turn in env._pipeline.context.turns
        ]
        return self.read_ending(ended, replies)


def check_preset(agent: object, *, is_repo: bool, has_model: bool) -> None:
    if not isinstance(agent, Preset):
        return
    if not is_repo:
        raise ValueError(
            f"{agent!r} needs a RepoScenario. It runs any command without asking, so it is only "
            "started in a sandbox."
        )
    if not has_model:
        raise ValueError(
            f"{agent!r} reaches its model only through the model proxy. Give the provider's base "
            "URL as model=, --chaos-model or --model, or replay a recording."
        )
