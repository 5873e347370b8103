import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests import helpdesk

# That plugin collects the garbage of this whole process, several times in each run.
ALONE = ("-p", "pytest_chaos", "-p", "no:cacheprovider", "-p", "no:unraisableexception")
XDIST = ("-p", "xdist.plugin", "-n", "2")
HEADER = "import pytest, chaos, faults\nfrom helpdesk import *\nNOOP = faults.SilentNoop('open_ticket')\n"


@pytest.fixture
def suite(pytester, monkeypatch):
    """Writes a test module beside the helpdesk world, for a real pytest run in a subprocess."""
    monkeypatch.setenv("COLUMNS", "120")
    monkeypatch.delenv("CI", raising=False)  # It stops pytest from cutting explanations short.
    shutil.copy(helpdesk.__file__, pytester.path)

    def write(source):
        (pytester.path / "test_it.py").write_text(HEADER + source)
        return pytester

    return write


class Project:
    """Not pytester, which would unload the modules that a run in this process has imported."""

    def __init__(self, path, capfd):
        self.path, self._capfd = path, capfd

    def here(self, *args):
        self._capfd.readouterr()
        try:
            return self._result(pytest.main([*ALONE, *args]))
        finally:
            sys.modules.pop("test_it", None)

    def apart(self, *args):
        self._capfd.readouterr()
        return self._result(subprocess.call([sys.executable, "-m", "pytest", *ALONE, *args]))

    def _result(self, code):
        out, err = self._capfd.readouterr()
        return pytest.RunResult(code, out.splitlines(), err.splitlines(), 0)


@pytest.fixture
def project(tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)

    def write(source):
        header = HEADER.replace("from helpdesk", "from tests.helpdesk")
        (tmp_path / "test_it.py").write_text(header + source)
        return Project(tmp_path, capfd)

    return write
