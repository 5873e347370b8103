import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from tests.conftest import unavailable
from tests.release.venvs import OLDEST, Venv, pythons

ROOT = Path(__file__).parents[2]


@pytest.fixture
def no_host_git_settings():
    """These tests read the checkout, for which git may need the host's `safe.directory`."""


@pytest.fixture(scope="session")
def sdist(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    build = [sys.executable, "-m", "build", "--no-isolation", f"--outdir={folder}", ROOT]
    subprocess.run(build, check=True)
    return next(folder.glob("*.tar.gz"))


@pytest.fixture(scope="session")
def wheel(sdist):
    """It is built from the sdist."""
    return next(sdist.parent.glob("*.whl"))


@pytest.fixture(scope="session")
def oldest():
    return pythons().get(OLDEST) or unavailable("Python 3.11 was not found. Put it on PATH.")


@pytest.fixture(scope="session")
def newest():
    if max(pythons()) <= OLDEST:
        unavailable("No Python after 3.11 was found. Put one on PATH.")
    return pythons()[max(pythons())]


@pytest.fixture(scope="session")
def bare(tmp_path_factory, oldest, wheel):
    """The wheel with no extras, installed by pip. Its tests are one xdist group, to share it."""
    return Venv.by_pip(tmp_path_factory.mktemp("bare"), oldest, wheel)


@pytest.fixture
def own_tests(sdist, tmp_path):
    """The sdist without the product, so that its tests import the one that is installed."""
    with tarfile.open(sdist) as archive:
        archive.extractall(tmp_path / "sdist", filter="data")
    (root,) = (tmp_path / "sdist").iterdir()
    shutil.rmtree(root / "chaos")
    shutil.rmtree(root / "faults")
    (root / "pytest_chaos.py").unlink()
    (root / "_pytest_chaos_main.py").unlink()
    return root
