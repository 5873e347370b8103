"""Fresh virtual environments, which see nothing of the checkout."""

import functools
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import findpython
import uv

OLDEST = (3, 11)


@functools.cache
def pythons():
    """One CPython of each minor version, from PATH, pyenv, asdf, uv and the like."""
    found = (each for each in findpython.find_all() if each.implementation == "cpython")
    released = sorted((p for p in found if not p.version.is_prerelease), key=lambda p: p.version)
    return {(each.major, each.minor): each.executable for each in released}


@functools.cache
def _uv():
    """uv does not read pip's configuration, so it is told which index pip uses."""
    listed = subprocess.check_output([sys.executable, "-m", "pip", "config", "list"], text=True)
    settings = dict(line.split("=", 1) for line in listed.splitlines())
    keys = (f"{section}.index-url" for section in (":env:", "install", "global"))
    index = next((settings[key].strip("'") for key in keys if key in settings), None)
    return {"UV_PYTHON_DOWNLOADS": "never"} | ({"UV_DEFAULT_INDEX": index} if index else {})


def resolved(python, *requirements):
    """The version of each package that installing these would give."""
    listed = subprocess.check_output(
        [uv.find_uv_bin(), "pip", "compile", "--quiet", "--no-config", "--python", python, "-"],
        input="\n".join(requirements),
        env=os.environ | _uv(),
        text=True,
    )
    return dict(re.findall(r"(?m)^([\w.-]+)==(\S+)", listed))


@dataclass(frozen=True)
class Venv:
    folder: Path

    @classmethod
    def by_pip(cls, folder, python, requirement):
        subprocess.run([python, "-m", "venv", folder / "venv"], check=True)
        cls(folder).output("pip", "install", requirement)
        return cls(folder)

    @classmethod
    def by_uv(cls, folder, python, *arguments):
        program, venv = uv.find_uv_bin(), cls(folder)
        venv.output(program, "venv", "--python", python, "venv", **_uv())
        venv.output(program, "pip", "install", "--python", "venv", *arguments, **_uv())
        return venv

    def run(self, program, *arguments, cwd=None, **variables):
        """`program` is one of the environment's own, or an absolute path."""
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHON", "PYTEST"))}
        return subprocess.run(
            [self.folder / "venv" / "bin" / program, *arguments],
            cwd=cwd or self.folder,
            env=inherited | variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def output(self, *command, **options):
        ran = self.run(*command, **options)
        if ran.returncode:
            raise AssertionError(f"{command} exited with {ran.returncode}:\n{ran.stdout[-8000:]}")
        return ran.stdout
