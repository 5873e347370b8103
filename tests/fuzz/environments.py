"""Virtual environments for MCP servers, whose SDKs cannot be installed side by side."""

import hashlib
import sys

from chaos.sandbox.cache import cached_folder
from tests.release.venvs import Venv


def python_with(*requirements):
    def fill(folder):
        Venv.by_uv(folder, sys.executable, *requirements)

    name = hashlib.sha256(repr((sys.version, requirements)).encode()).hexdigest()[:16]
    return str(cached_folder(f"test-server-{name}", fill) / "venv/bin/python")
