import shutil

import pytest

from tests import helpdesk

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
