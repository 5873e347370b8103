"""The sandbox's virtual environment, written by hand because `venv` takes seconds."""

from __future__ import annotations

import os
import site
import sys

_LAUNCHER = "#!{python}\nimport runpy\nrunpy.run_module({module!r}, run_name='__main__')\n"
_LOAD_REPORTER = (
    "import os; names = os.environ.get('PYTEST_PLUGINS', ''); '_ci_report' in names "
    "or os.environ.update(PYTEST_PLUGINS=('_ci_report,' + names).rstrip(','))"
)


class Environment:
    def __init__(self, home: str, toolkit: str, reporter: str) -> None:
        self.root = os.path.join(home, ".venv")
        self.bin = os.path.join(self.root, "bin")
        self.python = os.path.join(self.bin, "python")
        version = "python{}.{}".format(*sys.version_info)
        self.site = os.path.join(self.root, "lib", version, "site-packages")
        os.makedirs(self.bin)
        os.makedirs(self.site)
        os.symlink("lib", os.path.join(self.root, "lib64"))
        real = os.path.realpath(sys.executable)
        for name in ("python", "python3", version):
            os.symlink(real, os.path.join(self.bin, name))
        for name, module in (("pip", "pip"), ("pip3", "pip"), ("pytest", "pytest")):
            self._write(f"bin/{name}", _LAUNCHER.format(python=self.python, module=module), 0o755)
        self._write(
            "pyvenv.cfg", f"home = {os.path.dirname(real)}\ninclude-system-site-packages = false\n"
        )
        self._write(
            "pip.conf",
            f"[global]\nno-index = true\nfind-links = {home}/wheels\n"
            "disable-pip-version-check = true\nno-cache-dir = true\nroot-user-action = ignore\n",
        )
        project = [f"{home}/project/src", f"{home}/project"]
        shared = [toolkit] if os.path.isdir(toolkit) else site.getsitepackages()
        self._write(f"{self.site}/_shared.pth", "\n".join([*shared, *project, _LOAD_REPORTER, ""]))
        # The project is on the path now, and must not get to run code at every start.
        self._write(f"{self.site}/sitecustomize.py", "")
        self._write(f"{self.site}/_ci_report.py", reporter)
        self.own = {os.path.join(d, name) for d in (self.bin, self.site) for name in os.listdir(d)}

    def _write(self, path: str, text: str, mode: int = 0o644) -> None:
        path = os.path.join(self.root, path)
        with open(path, "w", encoding="utf-8") as file:
            file.write(text)
        os.chmod(path, mode)

    def installed(self) -> list[str]:
        """The names of the `.dist-info` folders."""
        try:
            return [name for name in os.listdir(self.site) if name.endswith(".dist-info")]
        except OSError:
            return []

    def adopt_scripts(self, python: str) -> None:
        """Point scripts that were installed for another environment's `python` at this one."""
        for name in os.listdir(self.bin) if python != self.python else ():
            path = os.path.join(self.bin, name)
            if path not in self.own and os.path.isfile(path) and not os.path.islink(path):
                with open(path, "rb") as file:
                    script = file.read()
                if script.startswith(b"#!"):
                    with open(path, "wb") as file:
                        file.write(script.replace(python.encode(), self.python.encode()))
