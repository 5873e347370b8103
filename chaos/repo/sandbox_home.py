"""The initial files of a sandbox's home: its shell profile and virtual environment.

The environment's files are written directly, because `python -m venv` takes seconds.
"""

import os
import shlex
import stat
from collections.abc import Mapping, Sequence
from typing import Any

from chaos.repo.files import EXECUTABLE, FOLDER, File, overlay
from chaos.sandbox.session import source

PROJECT, WHEELS = "project/", "wheels/"

# Garbage collection over pytest's own modules takes a quarter of a short run, so freeze them.
RUN_PYTEST = (
    "import gc, runpy; gc.disable(); import pytest; gc.freeze(); gc.enable(); "
    "runpy.run_module('pytest', run_name='__main__', alter_sys=True)"
)
_RUN_PIP = "import runpy; runpy.run_module('pip', run_name='__main__')"
_LOAD_REPORTER = (
    "import os; names = os.environ.get('PYTEST_PLUGINS', ''); '_ci_report' in names "
    "or os.environ.update(PYTEST_PLUGINS=('_ci_report,' + names).rstrip(','))"
)


def site_folder(about: Mapping[str, Any]) -> str:
    return f".venv/lib/python{about['version']}/site-packages/"


def profile(variables: Mapping[str, str]) -> File:
    """Return the `.bashrc` that every command reads, where an agent can set lasting variables."""
    lines = ["unset BASH_ENV", '[ -d "$HOME/.venv" ] && export VIRTUAL_ENV="$HOME/.venv"']
    lines += (f"export {name}={shlex.quote(value)}" for name, value in variables.items())
    return File("\n".join([*lines, "true", ""]).encode("utf-8", "surrogateescape"))


def login_profile(path: str) -> File:
    """Return the `.profile` that undoes what /etc/profile does to a login shell's `PATH`."""
    lines = [f"export PATH={shlex.quote(path)}", '[ -r "$HOME/.bashrc" ] && . "$HOME/.bashrc"']
    return File(os.fsencode("\n".join([*lines, "true", ""])))


def virtual_environment(
    about: Mapping[str, Any], shared: Sequence[str], *, project_first: bool
) -> dict[str, File]:
    """Return a virtual environment whose path has the project and the `shared` folders.

    The shared folders hold pip and pytest, and come first unless `project_first` is set.
    """
    home, site, real = about["home"], site_folder(about), about["executable"]
    project = [f"{home}/{PROJECT}src", f"{home}/{PROJECT}"]
    path = [*project, *shared] if project_first else [*shared, *project]
    texts = {
        ".venv/pyvenv.cfg": (
            f"home = {os.path.dirname(real)}\ninclude-system-site-packages = false\n"
        ),
        ".venv/pip.conf": (
            f"[global]\nno-index = true\nfind-links = {home}/wheels\n"
            "disable-pip-version-check = true\nno-cache-dir = true\nroot-user-action = ignore\n"
        ),
        # This name sorts before the .pth file of an editable install.
        f"{site}__base__.pth": "\n".join([*path, _LOAD_REPORTER, "import _ci_unittest", ""]),
        # Keeps a sitecustomize.py in the project from running whenever Python starts.
        f"{site}sitecustomize.py": "",
        f"{site}_ci_report.py": source("reporter"),
        f"{site}_ci_unittest.py": source("unittest_reporter"),
        f"{site}_ci_client.py": source("report_client"),
    }
    files = {path: File(os.fsencode(text)) for path, text in texts.items()}
    files |= {WHEELS: FOLDER, ".venv/lib64": _link("lib")}
    for name in ("python", "python3", f"python{about['version']}"):
        files[f".venv/bin/{name}"] = _link(real)
    for name, code in (("pip", _RUN_PIP), ("pip3", _RUN_PIP), ("pytest", RUN_PYTEST)):
        script = f"#!{home}/.venv/bin/python\n{code}\n"
        files[f".venv/bin/{name}"] = File(os.fsencode(script), EXECUTABLE)
    return overlay({}, files)


def _link(target: str) -> File:
    return File(os.fsencode(target), stat.S_IFLNK | 0o777)
