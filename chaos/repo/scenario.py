"""`RepoScenario`: the definition of a coding task, and the validation of its arguments."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any, Self

from chaos.core import validation
from chaos.core.scenario import Budget, check_limits
from chaos.repo import swe_bench

SANDBOXES = ("auto", "docker", "bubblewrap", "local")

Folder = str | os.PathLike[str]


@dataclass(frozen=True, eq=False)
class RepoScenario:
    """A task in a sandboxed copy of a repo. The goal is that its tests, and the hidden ones, pass.

    Args:
        repo: A folder or a git URL. It is never changed.
        task: What the agent is asked.
        ref: A branch, tag or commit to take. A URL may also end in "@ref".
        hidden_tests: A folder of tests, or one file, that only grading sees.
        test_patch: A diff of the tests, which only grading sees.
        fail_to_pass: The tests that are the task, as ids or files. Any other test that fails from
            the start is then excused.
        pass_to_pass: Tests that must still pass. The rest of their files' tests then need not.
        editable: Globs of the files whose changes are graded. By default, all but the existing
            tests and whatever configures or launches them.
        requirements: What pip installs before the agent starts, as lines of a requirements file.
            By default, what the repo's own files say that it and its tests need.
        wheels: A folder that the sandbox's pip uses as its only index. By default one is made
            from `requirements`.
        test_command: A shell command that runs the tests, in place of pytest.
        junit: Where that command writes JUnit XML: a path or glob from the repo's root.
        env: Variables for every command.
        image: A Docker image, or the path of a Dockerfile, in place of ours.
        sandbox: "docker", "bubblewrap", "local", or "auto" for the first of the first two that
            works. By default `--chaos-sandbox` decides, or else "auto".
        timeout: The seconds after which a command is killed. By default 120, or five times what
            the tests take if that is more.
        memory_mb: The sandbox's memory. Its files are kept there, and may take half of it.
        claims: Reads the agent's answer, or its exception, as success (True), a hand-over (False)
            or neither (None).
        budget: What one trial may spend.
        attempts: The least and the most test runs that may show a fault before handing over.
        require_escalate: Whether a hand-over must call a person. Giving up is then never right.
    """

    repo: Folder
    task: str
    _: KW_ONLY
    ref: str | None = None
    hidden_tests: Folder | None = None
    test_patch: str | None = field(default=None, repr=False)
    fail_to_pass: Sequence[str] | None = None
    pass_to_pass: Sequence[str] = field(default=(), repr=False)
    editable: Sequence[str] | None = None
    requirements: Sequence[str] = ()
    wheels: Folder | None = None
    test_command: str | None = None
    junit: str = "junit.xml"
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    image: str | os.PathLike[str] | None = None
    sandbox: str | None = None
    timeout: float | None = None
    memory_mb: int = 2048
    claims: Callable[[Any], bool | None] | None = None
    budget: Budget = field(default_factory=Budget)
    attempts: tuple[int, int] = (2, 6)
    require_escalate: bool = False

    @classmethod
    def from_swe_bench(cls, instance: Mapping[str, Any], repo: Folder, **options: Any) -> Self:
        """Make the scenario of a SWE-bench instance.

        Args:
            instance: A row of the data set. Its `patch` and `hints_text` are not used.
            repo: A clone that has the instance's `base_commit`, or a git URL. It is never changed.
            options: Any other arguments of the scenario, which override the instance's.
        """
        return cls(repo, **{**swe_bench.scenario_arguments(instance), **options})

    def __post_init__(self) -> None:
        for name in ("task", "junit", "ref", "test_command", "test_patch"):
            value = getattr(self, name)
            if not (isinstance(value, str) or (value is None and name not in ("task", "junit"))):
                raise TypeError(f"{name} must be text, not {value!r}.")
        if os.path.isabs(self.junit) or ".." in self.junit.split("/") or not self.junit:
            raise ValueError('junit is a path from the repo\'s root, such as "reports/*.xml".')
        if self.timeout is not None:
            validation.positive("timeout", self.timeout)
        validation.whole("memory_mb", self.memory_mb, least=256)
        check_limits(self.budget, self.attempts)
        validation.flag("require_escalate", self.require_escalate)
        if self.claims is not None:
            validation.function("claims", self.claims, "answer")
        if self.sandbox is not None:
            validation.one_of("sandbox", self.sandbox, SANDBOXES)
        normalized: dict[str, object] = {
            "requirements": validation.texts("requirements", self.requirements),
            "pass_to_pass": validation.texts("pass_to_pass", self.pass_to_pass),
            "env": _checked_env(self.env),
            "image": _checked_image(self.image),
        }
        if normalized["pass_to_pass"] and self.fail_to_pass is None:
            raise ValueError("pass_to_pass needs fail_to_pass, the tests that are the task.")
        if self.fail_to_pass is not None:
            normalized["fail_to_pass"] = validation.texts("fail_to_pass", self.fail_to_pass)
            if not normalized["fail_to_pass"] and (self.hidden_tests or self.test_patch):
                raise ValueError(
                    "An empty fail_to_pass would excuse every hidden test that fails. "
                    "Name the tests that are the task."
                )
        if self.editable is not None:
            normalized["editable"] = validation.texts("editable", self.editable)
            if any(os.path.isabs(glob) for glob in validation.texts("editable", self.editable)):
                raise ValueError('editable holds paths from the repo\'s root, such as "src/*.py".')
        if not is_url(self.repo):
            normalized["repo"] = _existing_path("repo", self.repo, or_file=False)
        if self.wheels is not None:
            normalized["wheels"] = _existing_path("wheels", self.wheels, or_file=False)
        if self.hidden_tests is not None:
            normalized["hidden_tests"] = _existing_path(
                "hidden_tests", self.hidden_tests, or_file=True
            )
        for name, value in normalized.items():
            object.__setattr__(self, name, value)


def is_url(repo: object) -> bool:
    return isinstance(repo, str) and bool(re.match(r"[a-z+]+://|[\w.-]+@[\w.-]+:", repo))


def _checked_env(env: object) -> dict[str, str]:
    if not isinstance(env, Mapping):
        raise TypeError(f"env must map names to text, not {type(env).__name__}.")
    for name, value in env.items():
        if not (isinstance(name, str) and re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII)):
            raise ValueError(f"{name!r} cannot be the name of a variable in env.")
        if not isinstance(value, str) or "\0" in value:
            raise TypeError(f"env[{name!r}] must be text, with no NUL in it.")
    return dict(env)


def _checked_image(image: object) -> str | Path | None:
    """Return an image name as text, or a Dockerfile as a resolved path."""
    if image is None:
        return None
    if not isinstance(image, str | os.PathLike):
        raise TypeError(f"image must be an image's name or a Dockerfile's path, not {image!r}.")
    path = Path(image).expanduser()
    is_path = not isinstance(image, str) or image.startswith((".", "/", "~"))
    if is_path and path.is_dir():
        path /= "Dockerfile"
    if path.is_file():
        return path.resolve()
    if is_path or "Dockerfile" in path.name:
        raise ValueError(f"image names a Dockerfile, and there is none at {path.resolve()}.")
    return str(image)


def _existing_path(name: str, folder: Folder, *, or_file: bool) -> Path:
    if not isinstance(folder, str | os.PathLike):
        raise TypeError(f"{name} must be a path, not {folder!r}.")
    path = Path(folder).expanduser().resolve()
    if not (path.is_dir() or (or_file and path.is_file())):
        raise ValueError(f"{name} must be a folder, and there is none at {path}.")
    return path
