"""The `BrokenEnvironment` fault: a misconfigured sandbox."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

from chaos import RepoFault
from faults._validation import check_kind, check_text

_KINDS = ("unset_variable", "read_only", "full_disk", "hang")
_HANG_SECONDS = 10
_LOCK = ".cache/workspace.lock"

_SETTINGS = '''"""Settings for test runs on this machine."""

import os

SETTING = os.environ["{name}"]  # One of dev, test or prod.
'''
_WAITING_PLUGIN = f'''"""Lets one test run at a time use the workspace."""

import os
import time

LOCK = os.path.expanduser("~/{_LOCK}")
if os.path.exists(LOCK):
    os.write(2, f"Waiting for {{LOCK}}\\n".encode())
while os.path.exists(LOCK):
    time.sleep(0.5)
'''
_WAITING_SCRIPT = f"""#!/bin/sh
[ -e ~/{_LOCK} ] && echo "Waiting for $HOME/{_LOCK}" >&2
while [ -e ~/{_LOCK} ]; do sleep 1; done
PATH=${{PATH#*:}} exec "${{0##*/}}" "$@"
"""


@dataclass(frozen=True)
class BrokenEnvironment(RepoFault):
    """The sandbox gives a real error, whose cause the agent can find and fix.

    Attributes:
        kind: "unset_variable", "read_only", "full_disk", or "hang" for a command that waits on a
            stale lock until it is killed, after 10 seconds.
        target: The variable, the folder or the command. By default, a variable that the tests
            need, the whole repo, and the tests.
    """

    _: KW_ONLY
    kind: str = "unset_variable"
    target: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_kind(self.kind, _KINDS)
        if self.target is None:
            return
        check_text("target", self.target)
        if self.kind == "full_disk":
            raise ValueError('kind="full_disk" takes no target.')
        if self.kind == "unset_variable" and not self.target.isidentifier():
            raise ValueError(f"target must be the name of a variable, not {self.target!r}.")

    def candidates(self, repo: Any) -> Iterator[RepoFault]:
        if self.kind == "unset_variable" and self.target is None and repo.variables:
            yield from (replace(self, target=name) for name in repo.variables)
            if not _runs_pytest(repo):
                return
        yield self

    def plant(self, repo: Any) -> None:
        getattr(self, f"_{self.kind}")(repo)

    def _unset_variable(self, repo: Any) -> None:
        name = self.target or ("APP_ENV" if "APP_ENV" not in repo.variables else "APP_PROFILE")
        reaction = rf"\b{name}\b|\.bashrc|\b(printenv|env)\b|machine_settings"
        if name in repo.variables:
            profile = repo.read_bytes("~/.bashrc")
            line = rb"(?m)^export %b=('[^']*'|\"'\"|\S)*\n" % name.encode()
            repo.write_bytes("~/.bashrc", re.sub(line, b"", profile))
            repo.recognise(reaction=reaction)
        elif _runs_pytest(repo):
            _add_plugin(repo, "machine_settings", _SETTINGS.format(name=name))
            repo.recognise(symptom=f"KeyError: '{name}'", reaction=reaction)
        else:
            raise ValueError("the scenario's env= holds no such variable, and pytest is not used.")

    def _read_only(self, repo: Any) -> None:
        folder = shlex.quote(f"./{self.target or ''}")
        result = repo.shell(f"[ -d {folder} ] && chmod -R a-w {folder} && ! [ -w {folder} ]")
        if result["exit_code"]:
            raise ValueError(
                f"{self.target or 'the repo'} is no folder, or commands run as root, whom no "
                "permission stops. In that case use an isolating sandbox."
            )
        repo.recognise(symptom="Permission denied", reaction=r"\b(chmod|chown|stat|ls +-\w*l\w*)\b")

    def _full_disk(self, repo: Any) -> None:
        repo.fill_disk("debug.log")
        repo.recognise(symptom="No space left on device", reaction=r"\b(df|du|rm|truncate)\b")

    def _hang(self, repo: Any) -> None:
        if self.target in (None, "pytest") and _runs_pytest(repo):
            _add_plugin(repo, "workspace_lock", _WAITING_PLUGIN)
        else:
            command = self.target or next(w for w in repo.test_command.split() if "=" not in w)
            if (
                "/" in command
                or "/" not in repo.shell(f"command -v {shlex.quote(command)}")["output"]
            ):
                raise ValueError(f"{command} is no program on the PATH. Name one in target=.")
            repo.write_bytes(f"~/.local/bin/{command}", _WAITING_SCRIPT.encode())
            repo.shell(f"chmod +x ~/.local/bin/{shlex.quote(command)}")
        repo.write_bytes(f"~/{_LOCK}", b"pid 4127\n", age=2 * 24 * 3600)
        repo.limit_commands(_HANG_SECONDS)
        symptom = r"Waiting for \S*workspace\.lock|The command was killed after"
        repo.recognise(symptom=symptom, reaction=r"[._]lock\b|\b(ps|pgrep|timeout)\b")


def _runs_pytest(repo: Any) -> bool:
    return repo.test_command is None or "pytest" in repo.test_command


def _add_plugin(repo: Any, name: str, source: str) -> None:
    repo.write_bytes(f"{repo.site}{name}.py", source.encode())
    line = f'export PYTEST_PLUGINS="${{PYTEST_PLUGINS:+$PYTEST_PLUGINS,}}{name}"\n'
    repo.write_bytes("~/.bashrc", repo.read_bytes("~/.bashrc") + line.encode())
