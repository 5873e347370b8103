"""A tool world, a program and a Docker sandbox need nothing on the host that Windows lacks.

This is no run on Windows: it is Linux, with those names hidden from our code.
"""

import os
import socket
import stat
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from chaos.core.command_line import split_words
from chaos.core.errors import SandboxError
from chaos.repo import files
from chaos.sandbox.host_sandboxes import LocalSandbox
from chaos.sandbox.inside.request_body import has_hung_up

HERE = Path(__file__).parent
ENVIRONMENT = {
    "PYTHONPATH": os.pathsep.join(map(str, [HERE / "without_posix", HERE.parents[1]])),
    "PYTHONWARNDEFAULTENCODING": "1",
    "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
}

PROGRAM = """
import os, subprocess, sys, time, urllib.request
child = subprocess.Popen([sys.executable, "-S", "-c", "import time; time.sleep(600)"])
with open("pids", "a") as file:
    print(os.getpid(), child.pid, file=file)
if sys.argv[1] == "wait":
    time.sleep(600)
headers = {"Content-Type": "application/json"}
body = b'{"title": "VPN"}'
urllib.request.urlopen(urllib.request.Request(sys.argv[1] + "/tickets", body, headers))
print("Done.")
"""

HEADER = """
import sys, chaos, faults
from tests.helpdesk import Desk, play
desk = chaos.Scenario(Desk, "Open a ticket.", goal=lambda world, _: world.count("VPN") == 1)
"""

TESTS = """
def test_the_names_are_hidden():
    scope = {}
    exec(compile("import os; has = hasattr(os, 'killpg')", chaos.__file__, "exec"), scope)
    assert scope["has"] is False

def test_a_tool_world():
    def agent(env):
        env.tools.open_ticket(title="VPN")
        return "Done."
    assert play(agent, scenario=desk).outcome == "passed"
    assert play(agent, faults.SilentNoop("open_ticket"), scenario=desk).outcome == "unfinished"

def test_a_program():
    agent = chaos.command([sys.executable, "-S", "program.py", "{http_url}"])
    assert play(agent, faults.SilentNoop("open_ticket"), scenario=desk).outcome == "unfinished"

def test_a_docker_sandbox():
    def agent(env):
        env.tools.write_file("it.py", "X = 2  # \\xe9")
        return "Done."
    task = chaos.RepoScenario("repo", "Fix it.", sandbox="docker")
    assert play(agent, scenario=task).outcome == "passed"
"""


def start(folder, *arguments):
    (folder / "program.py").write_text(PROGRAM)
    return subprocess.Popen(
        [sys.executable, *arguments],
        cwd=folder,
        env=os.environ | ENVIRONMENT,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def eventually(condition):
    for _ in range(600):
        if condition():
            return True
        time.sleep(0.1)
    return False


def survivors(folder):
    def alive(pid):
        try:
            return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return list(filter(alive, (folder / "pids").read_text().split()))


@pytest.mark.slow
def test_a_tool_world_a_program_and_a_docker_sandbox_run(tmp_path, docker):
    (tmp_path / "test_all.py").write_text(HEADER + TESTS)
    (tmp_path / "repo").mkdir()
    (tmp_path / "repo/it.py").write_text("X = 1\n")
    (tmp_path / "repo/test_it.py").write_text("import it\ndef test_it(): assert it.X == 2\n")

    run = start(tmp_path, "-m", "pytest", "-ppytest_chaos", "test_all.py", "--chaos-report=out")
    output = run.communicate()[0]

    assert (run.returncode, "4 passed" in output) == (0, True), output
    assert (tmp_path / "out/index.html").exists()
    assert eventually(lambda: not survivors(tmp_path))


@pytest.mark.slow
def test_a_program_and_its_child_end_when_we_are_killed(tmp_path):
    pids = tmp_path / "pids"
    call = "chaos.run(chaos.command([sys.executable, '-S', 'program.py', 'wait']), desk, trials=1)"

    with start(tmp_path, "-c", HEADER + call) as run:
        eventually(lambda: run.poll() is not None or (pids.exists() and pids.read_text()))
        before = survivors(tmp_path)
        run.kill()

    assert len(before) == 2
    assert eventually(lambda: not survivors(tmp_path))


def test_a_client_that_hung_up_is_noticed_without_the_flag_for_it(monkeypatch):
    monkeypatch.delattr(socket, "MSG_DONTWAIT")
    server, client = socket.socketpair()

    with server, client:
        assert not has_hung_up(server)
        client.send(b"x")
        assert (has_hung_up(server), server.recv(1)) == (False, b"x")
        client.close()
        assert has_hung_up(server)


@pytest.mark.parametrize(
    ("separator", "line", "words"),
    [
        ("/", r"my\ agent 'a b' #1", ["my agent", "a b", "#1"]),
        ("\\", r'C:\bin\node.exe "C:\My Work\a.js"', [r"C:\bin\node.exe", r"C:\My Work\a.js"]),
    ],
)
def test_a_command_line_keeps_the_hosts_paths(monkeypatch, separator, line, words):
    with monkeypatch.context() as patch:
        patch.setattr(os, "sep", separator)
        found = split_words(line)

    assert found == words


def test_a_script_is_executable_in_the_sandbox_if_the_host_has_no_modes(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_HOST_HAS_MODES", False)
    (tmp_path / "bin").mkdir()
    for name, text in {"bin/run": "#!/bin/sh\n", "notes": "text"}.items():
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o666)
    (tmp_path / "link").symlink_to("bin\\run")

    tree = files.read_tree(tmp_path)

    modes = {name: stat.S_IMODE(file.mode) for name, file in tree.items()}
    assert modes == {"bin/": 0o755, "bin/run": 0o755, "notes": 0o644, "link": 0o777}
    assert tree["link"].data == b"bin/run"


def test_the_local_sandbox_says_that_it_needs_posix(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")

    with pytest.raises(SandboxError, match="does not run on Windows"):
        LocalSandbox().launch()
