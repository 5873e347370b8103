"""What the wheel and the sdist hold."""

import subprocess
import sys
import tarfile
import zipfile
from email import message_from_bytes

import pytest
from packaging.requirements import Requirement

from tests.release.conftest import ROOT


def tracked(*paths):
    command = ["git", "ls-files", "-z", *paths]
    return set(subprocess.check_output(command, cwd=ROOT, text=True).split("\0")[:-1])


@pytest.fixture
def info(wheel):
    (folder,) = (each for each in zipfile.Path(wheel).iterdir() if each.name.endswith(".dist-info"))
    return folder


def test_the_wheel_holds_the_product_and_its_data_and_nothing_else(wheel):
    with zipfile.ZipFile(wheel) as archive:
        held = {name for name in archive.namelist() if ".dist-info/" not in name}
    data = {f"chaos/data/{name}" for name in tracked("scenarios", "sandbox_images")}

    assert held == tracked("_pytest_chaos_main.py", "chaos", "faults", "pytest_chaos.py") | data
    assert {"chaos/py.typed", "faults/py.typed"} <= held


def test_the_sdist_holds_what_git_tracks(sdist):
    with tarfile.open(sdist) as archive:
        held = {name.partition("/")[2] for name in archive.getnames()}

    assert held == tracked(":!.ci") | {"PKG-INFO"}


def test_the_wheel_carries_the_licence(info):
    assert (info / "licenses/LICENSE").read_bytes() == (ROOT / "LICENSE").read_bytes()


def test_an_index_would_accept_both(wheel, sdist):
    subprocess.run([sys.executable, "-m", "twine", "check", "--strict", wheel, sdist], check=True)


def test_all_brings_every_extra_that_is_for_users(info):
    metadata = message_from_bytes((info / "METADATA").read_bytes())
    optional = [each for each in map(Requirement, metadata.get_all("Requires-Dist")) if each.marker]

    def brings(*extras):
        return {r.name for r in optional for e in extras if r.marker.evaluate({"extra": e})}

    # An application that needs one of these adapters has its library already, at its own version.
    adapters = {"agentdojo", "celery", "rq", "sqlalchemy"}
    for_users = set(metadata.get_all("Provides-Extra")) - {"dev", "bench", "frameworks"} - adapters

    assert {"hypothesis", "mcp", "pytest-xdist"} <= brings("all") == brings(*for_users)
