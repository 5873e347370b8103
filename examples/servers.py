"""Throwaway Redis and PostgreSQL servers, for tests. On Debian: apt install redis-server postgresql

    with redis_server() as redis_url, postgresql_server() as database_url:
        ...

Each keeps its files in a temporary folder, and is stopped when the block ends.
"""

import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

_START_SECONDS = 60


class NotInstalled(RuntimeError):
    """The server's program is not on this machine."""


class DidNotStart(RuntimeError):
    """The server ended, or never became ready."""


@contextmanager
def redis_server() -> Iterator[str]:
    """Run Redis on a free loopback port, and yield its URL."""
    program = shutil.which("redis-server")
    if program is None:
        raise NotInstalled("Redis is not installed. On Debian: apt install redis-server")
    with tempfile.TemporaryDirectory(prefix="redis-") as folder, ExitStack() as stack:
        for tries_left in (2, 1, 0):
            port = _free_port()
            command = [program, "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
            try:
                stack.enter_context(_running(command, folder, "Ready to accept connections"))
                break
            except DidNotStart:  # Another process may have taken the port meanwhile.
                if not tries_left:
                    raise
        yield f"redis://127.0.0.1:{port}/0"


@contextmanager
def postgresql_server() -> Iterator[str]:
    """Run PostgreSQL on a socket in a private folder, and yield its SQLAlchemy URL."""
    programs = _postgresql_programs()
    with tempfile.TemporaryDirectory(prefix="postgresql-") as folder:
        options: dict[str, Any] = {
            "env": {"LC_ALL": "C"}
        }  # The log is read, so it must be English.
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            user = pwd.getpwnam("nobody")
            os.chown(folder, user.pw_uid, user.pw_gid)
            options |= {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
        create = [programs / "initdb", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "-N"]
        made = subprocess.run(create, cwd=folder, capture_output=True, text=True, **options)
        if made.returncode:
            raise DidNotStart(f"initdb failed:\n{made.stderr}")
        command = [str(programs / "postgres"), "-D", "data", "-k", folder, "-h", "", "-F"]
        with _running(command, folder, "ready to accept connections", **options):
            yield f"postgresql+psycopg://postgres@/postgres?host={folder}&port=5432"


def _postgresql_programs() -> Path:
    """Find the folder of the server's programs, which Debian keeps off PATH."""
    if on_path := shutil.which("initdb"):
        return Path(on_path).resolve().parent
    found = list(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    if not found:
        raise NotInstalled("PostgreSQL is not installed. On Debian: apt install postgresql")
    return max(found, key=lambda path: float(path.parts[-3])).parent


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


@contextmanager
def _running(command: list[str], folder: str, ready: str, **options: Any) -> Iterator[None]:
    """Start a server, and wait until its log holds `ready`."""
    log = Path(folder, "log")
    with log.open("w") as output:
        server = subprocess.Popen(command, cwd=folder, stdout=output, stderr=output, **options)
    try:
        deadline = time.monotonic() + _START_SECONDS
        while ready not in log.read_text():
            if server.poll() is not None or time.monotonic() > deadline:
                raise DidNotStart(f"{command[0]} did not start:\n{log.read_text()}")
            time.sleep(0.02)
        yield
    finally:
        server.send_signal(signal.SIGINT)  # On SIGTERM, PostgreSQL would wait for its clients.
        server.wait()
