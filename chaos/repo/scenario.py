"""A coding task."""

import os
import re
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path

from chaos.core import checks
from chaos.core.budget import Budget
from chaos.core.scenario import check_limits

SANDBOXES = ("auto", "docker", "bubblewrap", "local")

Folder = str | os.PathLike[str]


@dataclass(frozen=True, eq=False)
class RepoScenario:
    """A task in a sandboxed copy of a repo. The goal is that its tests, and the hidden ones, pass.

    Args:
        repo: A folder or a git URL. It is never changed.
        task: What the agent is asked.
        hidden_tests: A folder of tests, or one file, that only grading sees.
        editable: Globs of the files whose changes are graded. By default, all but the existing
            tests and whatever configures or launches them.
        requirements: What pip installs before the agent starts.
        wheels: A folder that the sandbox's pip uses as its only index. By default one is made
            from `requirements`.
        image: A Docker image with python3, pip and pytest, in place of ours.
        sandbox: "docker", "bubblewrap", "local", or "auto" for the first of the first two that
            works. By default `--chaos-sandbox` decides, or else "auto".
        budget: What one trial may spend.
        attempts: The least and the most test runs that may show a fault before handing over.
    """

    repo: Folder
    task: str
    _: KW_ONLY
    hidden_tests: Folder | None = None
    editable: Sequence[str] | None = None
    requirements: Sequence[str] = ()
    wheels: Folder | None = None
    image: str | None = None
    sandbox: str | None = None
    budget: Budget = field(default_factory=Budget)
    attempts: tuple[int, int] = (2, 6)

    def __post_init__(self) -> None:
        if not isinstance(self.task, str):
            raise TypeError(f"task must be text, not {self.task!r}.")
        check_limits(self.budget, self.attempts)
        if self.sandbox is not None:
            checks.one_of("sandbox", self.sandbox, SANDBOXES)
        settled: dict[str, object] = {
            "requirements": checks.texts("requirements", self.requirements)
        }
        if self.editable is not None:
            settled["editable"] = checks.texts("editable", self.editable)
            if any(os.path.isabs(glob) for glob in checks.texts("editable", self.editable)):
                raise ValueError('editable holds paths from the repo\'s root, such as "src/*.py".')
        if not is_url(self.repo):
            settled["repo"] = _existing("repo", self.repo, or_file=False)
        if self.wheels is not None:
            settled["wheels"] = _existing("wheels", self.wheels, or_file=False)
        if self.hidden_tests is not None:
            settled["hidden_tests"] = _existing("hidden_tests", self.hidden_tests, or_file=True)
        for name, value in settled.items():
            object.__setattr__(self, name, value)


def is_url(repo: object) -> bool:
    return isinstance(repo, str) and bool(re.match(r"[a-z+]+://|[\w.-]+@[\w.-]+:", repo))


def _existing(name: str, folder: Folder, *, or_file: bool) -> Path:
    if not isinstance(folder, str | os.PathLike):
        raise TypeError(f"{name} must be a path, not {folder!r}.")
    path = Path(folder).expanduser().resolve()
    if not (path.is_dir() or (or_file and path.is_file())):
        raise ValueError(f"{name} must be a folder, and there is none at {path}.")
    return path
