"""`pytest-chaos doctor`, the advice that it shares with test errors, and finding the Docker Engine."""

import hashlib
import json
import os
import select
import socket
import socketserver
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import pytest

from chaos.cli.main import main
from chaos.core.errors import SandboxError
from chaos.sandbox import default_image, diagnostics, docker_client, health_checks
from chaos.sandbox.docker_address import DEFAULT, engine_address
from chaos.sandbox.selection import choose
from tests.conftest import require


@pytest.fixture
def doctor(capsys, monkeypatch):
    """Run `doctor` with only the named checks, and return its exit code and output."""

    def run(*names):
        with monkeypatch.context() as patch:
            patch.setattr(
                health_checks, "CHECKS", {name: health_checks.CHECKS[name] for name in names}
            )
            return main(["doctor"]), capsys.readouterr().out

    return run


@pytest.fixture
def sockets():
    """A folder whose path is short enough for sockets."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


@pytest.fixture
def serve(sockets):
    def start(handler):
        server = socketserver.ThreadingUnixStreamServer(str(sockets / "served"), handler)
        server.daemon_threads = True
        stack.enter_context(server)
        stack.callback(server.shutdown)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return f"unix://{sockets}/served"

    with ExitStack() as stack:
        yield start


@pytest.fixture
def relay(docker, serve):
    """Another address for the real engine, and a list of what was sent to it."""
    real, sent = engine_address().url, []
    if not real.startswith("unix://"):
        pytest.skip("The engine is not on a local socket.")

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.socket(socket.AF_UNIX) as far:
                far.connect(real.removeprefix("unix://"))
                other = {far: self.request, self.request: far}
                while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                    sent.append(data)
                    other[ready].sendall(data)

    return serve(Relay), sent


@pytest.fixture
def configure(tmp_path, monkeypatch):
    """Clear the Docker settings, and write contexts to a temporary DOCKER_CONFIG."""

    def write(current=None, **contexts):
        for variable in ("DOCKER_HOST", "DOCKER_CONTEXT", "DOCKER_TLS", "DOCKER_TLS_VERIFY"):
            monkeypatch.delenv(variable, raising=False)
        monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
        if current:
            (tmp_path / "config.json").write_text(json.dumps({"currentContext": current}))
        for name, url in contexts.items():
            folder = tmp_path / "contexts/meta" / hashlib.sha256(name.encode()).hexdigest()
            folder.mkdir(parents=True, exist_ok=True)
            meta = {"Name": name, "Metadata": {}, "Endpoints": {"docker": {"Host": url}}}
            (folder / "meta.json").write_text(json.dumps(meta))

    return write


def fake_engine(**about):
    """Make a fake engine that reports its version and has no images."""

    class Engine(BaseHTTPRequestHandler):
        def do_GET(self):
            known = self.path.endswith("/version")
            self.send_response(200 if known else 404)
            self.end_headers()
            answer = {"ApiVersion": "1.41", "Version": "1.2.3", **about}
            self.wfile.write(json.dumps(answer if known else {"message": "No such image"}).encode())

        def log_message(self, *arguments):
            pass

    return Engine


def sandbox_error(sandbox):
    with pytest.raises(SandboxError) as caught:
        choose(sandbox, None, print)
    return str(caught.value)


@pytest.mark.slow
def test_each_sandbox_is_started_and_reported(docker):
    require("bubblewrap")

    done = subprocess.run([sys.executable, "-m", "chaos", "doctor"], capture_output=True, text=True)

    assert (done.returncode, done.stderr) == (0, "")
    assert "docker      works\n  Engine " in done.stdout
    assert f" at {engine_address()}\n" in done.stdout
    assert done.stdout.count("  Python 3.") == 3
    assert done.stdout.endswith("auto picks docker.\n")


def test_a_closed_stdout_causes_no_traceback(sockets, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{sockets}/absent")
    reading, writing = os.pipe()
    os.close(reading)

    with open(writing, "wb") as output:
        command = [sys.executable, "-m", "chaos", "doctor"]
        assert subprocess.run(command, stdout=output, stderr=subprocess.PIPE).stderr == b""


def test_docker_host_beats_docker_context_which_beats_the_config(configure, monkeypatch):
    configure(first="unix:///first", second="unix:///second")
    assert engine_address().url == DEFAULT
    monkeypatch.setenv("DOCKER_CONTEXT", "second")
    assert engine_address().url == "unix:///second"

    configure("first")
    monkeypatch.setenv("DOCKER_HOST", "")
    assert engine_address().url == "unix:///first"
    monkeypatch.setenv("DOCKER_CONTEXT", "default")
    assert engine_address().url == DEFAULT
    monkeypatch.setenv("DOCKER_HOST", "unix:///third")
    assert engine_address().url == "unix:///third"


def test_a_context_brings_its_own_certificates(configure, tmp_path):
    configure("secure", secure="tcp://127.0.0.1:1")
    assert engine_address().certificates is None
    folder = tmp_path / "contexts/tls" / hashlib.sha256(b"secure").hexdigest() / "docker"
    folder.mkdir(parents=True)

    assert (engine_address().certificates, engine_address().verify) == (folder, True)


def test_auto_follows_a_change_of_context(relay, configure, sockets):
    url, sent = relay
    require("bubblewrap")

    configure("down", down=f"unix://{sockets}/absent", relayed=url)
    assert choose("auto", None, print).name == "bubblewrap"
    configure("relayed")
    assert choose("auto", None, print).name == "docker"

    assert any(b"/containers/create" in data for data in sent)


@pytest.mark.parametrize("source", ["DOCKER_CONTEXT", "currentContext"])
def test_a_context_that_does_not_exist_is_an_error(doctor, configure, monkeypatch, source):
    configure("gone")
    if source == "DOCKER_CONTEXT":
        monkeypatch.setenv(source, "gone")

    error = sandbox_error("docker")

    assert f"context 'gone', from {source}" in error
    assert "does not exist" in error
    assert error in doctor("docker")[1]


@pytest.mark.parametrize(
    ("url", "remedy"),
    [
        ("unix://{}/absent", "no such socket. Install and start Docker, or correct or unset"),
        ("unix://{}/stale", "Nothing listens there"),
        ("unix://{}/mute", "does not answer. Restart Docker"),
        ("nonsense://{}", "Write it as unix:///path"),
        ("tcp://127.0.0.1:port", "Write it as unix:///path"),
    ],
)
def test_an_unreachable_engine_gets_the_same_advice_from_doctor_and_a_test(
    doctor, sockets, monkeypatch, url, remedy
):
    monkeypatch.setenv("DOCKER_HOST", url.format(sockets))
    monkeypatch.setattr(docker_client, "CONNECT_TIMEOUT", 0.2)
    with socket.socket(socket.AF_UNIX) as stale, socket.socket(socket.AF_UNIX) as mute:
        stale.bind(str(sockets / "stale"))
        mute.bind(str(sockets / "mute"))
        mute.listen()

        code, report = doctor("docker", "local")
        error = sandbox_error("docker")

    assert remedy in error
    assert "(from DOCKER_HOST)" in error
    assert error in report
    assert code == 1
    assert "auto picks nothing" in report


def test_a_forbidden_socket_points_to_the_docker_group(sockets, monkeypatch):
    def forbid(*arguments):  # File modes do not stop root.
        raise PermissionError(13, "Permission denied")

    monkeypatch.setenv("DOCKER_HOST", f"unix://{sockets}/forbidden")
    monkeypatch.setattr(socket.socket, "connect", forbid)

    assert "usermod -aG docker" in sandbox_error("docker")


def test_an_engine_for_windows_containers_is_told_to_switch(doctor, serve, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", serve(fake_engine(Os="windows")))

    assert "Switch to Linux containers" in sandbox_error("docker")
    assert sandbox_error("docker") in doctor("docker")[1]


@pytest.mark.parametrize(
    ("pull", "apt", "code", "words"),
    [
        ("1", False, 0, f"pulls {default_image.PULLED_BASE}"),
        ("0", True, 0, "makes a base from Debian's packages"),
        ("0", False, 1, "no apt-get"),
    ],
)
def test_the_build_of_a_missing_image_is_described_and_not_started(
    doctor, serve, monkeypatch, tmp_path, pull, apt, code, words
):
    monkeypatch.setenv("DOCKER_HOST", serve(fake_engine(Os="linux")))
    monkeypatch.setenv("CHAOS_PULL", pull)
    monkeypatch.setenv("PATH", str(tmp_path))
    if apt:
        (tmp_path / "apt-get").touch(0o755)

    got, report = doctor("docker")

    assert got == code
    assert words in report
    assert ("`pytest-chaos image` builds it" in report) == (code == 0)


def test_missing_programs_are_named(doctor, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(sys, "platform", "linux")

    report = doctor("bubblewrap", "git")[1]

    assert "bubblewrap package" in report
    assert "git package" in report


def test_bubblewrap_needs_linux(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")

    assert "needs Linux, and this is darwin" in sandbox_error("bubblewrap")


@pytest.mark.parametrize(
    ("file", "value", "remedy"),
    [
        ("proc/sys/kernel/apparmor_restrict_unprivileged_userns", "1", "Ubuntu 24.04"),
        ("proc/sys/kernel/unprivileged_userns_clone", "0", "unprivileged_userns_clone=1"),
        ("proc/sys/user/max_user_namespaces", "0", "max_user_namespaces=15000"),
        (".dockerenv", "", "This is a container"),
        ("proc/sys/user/max_user_namespaces", "9", "refuses user namespaces"),
    ],
)
def test_refused_namespaces_are_traced_to_their_cause(
    doctor, monkeypatch, tmp_path, file, value, remedy
):
    bwrap = tmp_path / "bwrap"
    bwrap.write_text("#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2\nexit 1")
    bwrap.chmod(0o755)
    (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / file).write_text(value)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(sys, "platform", "linux")
    monkeypatch.setattr(diagnostics, "ROOT", tmp_path)

    assert remedy in sandbox_error("bubblewrap")
    assert remedy in doctor("bubblewrap")[1]


def test_a_cache_that_cannot_be_written_is_named(doctor, monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))

    assert doctor("local", "cache")[1].count("Set XDG_CACHE_HOME") == 2


def test_a_check_that_hangs_or_crashes_is_reported(doctor, monkeypatch):
    release = threading.Event()
    monkeypatch.setitem(health_checks.CHECKS, "docker", lambda note: release.wait())
    monkeypatch.setitem(health_checks.CHECKS, "local", lambda note: 1 / 0)

    assert "ZeroDivisionError" in doctor("local")[1]
    monkeypatch.setattr(health_checks, "CHECK_TIMEOUT", 0.01)
    assert "gave no answer" in doctor("docker")[1]
    release.set()
