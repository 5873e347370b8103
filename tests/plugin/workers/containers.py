"""An image for xdist's remote workers. Nothing is mounted in them, and they have no network."""

import subprocess
import sys
import sysconfig
import tarfile
import tempfile
import uuid
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

from tests.conftest import unavailable
from tests.plugin.workers.suites import ROOT

BASE = "pytest-chaos-sandbox"


def docker(*arguments, **options):
    done = subprocess.run(["docker", *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def _installed(*names):
    """The top files and folders of these distributions, and of all that they need."""
    found, wanted = {}, [Requirement(name) for name in names]
    for each in wanted:
        if each.name not in found and (not each.marker or each.marker.evaluate({"extra": ""})):
            found[each.name] = metadata.distribution(each.name)
            wanted += map(Requirement, found[each.name].requires or ())
    tops = {(each, file.parts[0]) for each in found.values() for file in each.files}
    return {Path(each.locate_file(top)) for each, top in tops if top not in ("..", "__pycache__")}


@contextmanager
def workers(suite):
    """Gives the options for two workers. xdist hands them its own sys.path, so paths are kept."""
    label = f"pytest-chaos-test={uuid.uuid4().hex}"
    version = "python{}.{}".format(*sys.version_info)
    if version != "python3.11":
        unavailable(f"The packages of {version} would not load in {BASE}, which has Python 3.11.")
    needs = ("pytest-xdist", "faker", "pydantic", "genai-prices", "httpx", "jsonschema", "regex")
    more = ("docstring-parser", "filelock", "psutil", "pyyaml")
    own = (ROOT / "chaos", ROOT / "faults", ROOT / "pytest_chaos.py", suite)
    stdlib = Path(sysconfig.get_path("stdlib"))
    link = (
        f"[ -e $0/os.py ] || {{ rm -rf $0; mkdir -p $(dirname $0); ln -s /usr/lib/{version} $0; }}"
    )
    made = docker(
        *("create", f"--label={label}", f"--workdir={suite}", "--pull=never"),
        f"--env=PYTHONPATH={sysconfig.get_path('purelib')}",
        "--env=PYTEST_DISABLE_PLUGIN_AUTOLOAD=1",
        *("--user=root", "--network=none", BASE, "sh", "-c", link, str(stdlib)),
    )
    image = None
    try:
        docker("start", "--attach", made)
        with tempfile.TemporaryFile() as archive:
            with tarfile.open(fileobj=archive, mode="w", format=tarfile.GNU_FORMAT) as tar:
                for path in (*_installed(*needs, *more), *own):
                    tar.add(path, filter=lambda info: info.replace(mode=0o755, deep=False))
            archive.seek(0)
            docker("cp", "-", f"{made}:/", stdin=archive)
        image = docker("commit", made)
        python = f"docker run -i --rm --network none --label {label} {image} {version}"
        # With --tx and no limit, xdist would replace workers that cannot start for ever.
        yield "--dist=load", "--max-worker-restart=0", f"--tx=2*popen//python={python}"
    finally:
        for container in docker("ps", "-aq", f"--filter=label={label}").split():
            subprocess.run(["docker", "rm", "-f", container], capture_output=True)
        if image:
            docker("rmi", "-f", image)
