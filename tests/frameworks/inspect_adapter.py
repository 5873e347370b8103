"""Our sandbox behind inspect-ai's interface. What the repo tools do not offer, the shell does."""

import errno
import os
import posixpath
import re
import shlex

from inspect_ai.util import (
    ExecResult,
    OutputLimitExceededError,
    SandboxEnvironment,
    SandboxEnvironmentLimits,
)

from chaos import ToolError

# Beside the repo's own files, as the file tools reach no further.
IN, OUT, ERR = (f".git/adapter-{name}" for name in ("in", "out", "err"))
CUT = re.compile(r"\n\[\.\.\. \d+ bytes left out \.\.\.\]\n")
PART = 2**21


class NoOtherUser(Exception):
    """Raised in place of inspect-ai's own error, which would make one check pass untested."""


class Adapter(SandboxEnvironment):
    def __init__(self, repo):
        super().__init__()
        self.repo, self.workspace = repo, repo._workspace
        self.patience = self.workspace.timeout

    async def exec(self, cmd, input=None, cwd=None, env=None, user=None, timeout=None, **_):
        refuse(user)
        steps = [f"cd {shlex.quote(cwd)}"] if cwd else []
        steps += [f"export {shlex.quote(f'{k}={v}')}" for k, v in (env or {}).items()]
        command = f"({' && '.join([*steps, f'exec {shlex.join(cmd)}'])})"
        if input is not None:
            self.workspace.write(IN, as_bytes(input))
            command += f" <{IN}"
        self.workspace.timeout = timeout or self.patience
        try:
            reply = self.repo.shell(f"exec 2>{ERR}; {command} | tee {OUT}; exit $PIPESTATUS")
        finally:
            self.workspace.timeout = self.patience
        code, stdout, stderr = reply["exit_code"], reply["output"], self.repo.read_file(ERR)
        if code == 124 and stdout.endswith(f"The command was killed after {timeout} seconds.\n"):
            raise TimeoutError(stdout)
        if code == 126:
            raise os_error(stderr, cmd[0])
        if CUT.search(stdout):
            stdout = self.repo.read_file(OUT)
        return ExecResult(code == 0, code, stdout, stderr)

    async def write_file(self, file, contents, *, user=None):
        refuse(user)
        try:
            self.workspace.write(IN if posixpath.isabs(file) else file, as_bytes(contents))
        except ToolError as error:
            raise os_error(str(error), file) from error
        if posixpath.isabs(file):
            folder = shlex.quote(posixpath.dirname(file))
            self.must(f"mkdir -p {folder} && cat {IN} >{shlex.quote(file)}", file)

    async def read_file(self, file, text=True, *, user=None):
        refuse(user)
        try:
            data = self.in_parts(file) if posixpath.isabs(file) else self.workspace.read(file)
        except ToolError as error:
            if "Use the shell on a part of it" not in str(error):
                raise os_error(str(error), file) from error
            data = self.in_parts(file)
        if len(data) > SandboxEnvironmentLimits.MAX_READ_FILE_SIZE:
            raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None)
        return data.decode() if text else data

    @classmethod
    async def sample_cleanup(cls, task_name, config, environments, interrupted):
        """chaos_repo closes the sandbox."""

    def in_parts(self, file):
        parts = []
        while not parts or len(parts[-1]) == PART:
            copy = f"dd if={shlex.quote(file)} of={OUT} bs={PART} skip={len(parts)} count=1"
            self.must(copy, file)
            parts.append(self.workspace.read(OUT))
        return b"".join(parts)

    def must(self, command, file):
        ran = self.workspace.shell(command)
        if ran.exit_code:
            raise os_error(ran.output, file)


def refuse(user):
    if user is not None:
        raise NoOtherUser(user)


def as_bytes(contents):
    return contents.encode() if isinstance(contents, str) else contents


def os_error(said, file):
    """Convert the sandbox's error message to the matching `OSError`."""
    for number in (errno.EACCES, errno.EISDIR, errno.ENOENT):
        if os.strerror(number) in said:
            return OSError(number, said, file)
    return RuntimeError(said)
