"""Fetches a release's source from the package index."""

import subprocess
import sys
import tarfile

from chaos.sandbox.cache import cached_folder
from tests.conftest import unavailable


def sdist(release):
    def fill(folder):
        options = ["--no-deps", f"--no-binary={release.partition('=')[0]}", f"--dest={folder}"]
        command = [sys.executable, "-m", "pip", "download", *options, release]
        fetched = subprocess.run(command, capture_output=True, text=True, check=False)
        if fetched.returncode:
            unavailable(f"{release} could not be fetched: {fetched.stderr}")
        with tarfile.open(next(folder.glob("*.tar.gz"))) as archive:
            archive.extractall(folder, filter="data")

    return next(cached_folder(f"test-sdist-{release}", fill).glob("*/PKG-INFO")).parent
