"""SIGTERM and kill -9, sent to real processes."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from chaos.report.report_json import read_report

HEADER = """
import asyncio, os, signal, sys, time, chaos, faults
from tests.helpdesk import *
NOOP = faults.SilentNoop("open_ticket")
def ready(*pids):
    open("draft", "w").write(" ".join(map(str, [os.getpid(), *pids])))
    os.rename("draft", "ready")
def waits(env):
    try:
        ready()
        env.tools.list_tickets()
        while True:
            time.sleep(0.1)
    finally:
        open("unwound", "w").close()
"""
PYTEST = ["-m", "pytest", "-ppytest_chaos", "-pno:cacheprovider"]
XDIST = ["-pxdist.plugin", "-n1"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    monkeypatch.chdir(tmp_path)


def eventually(condition):
    for _ in range(1200):
        if condition():
            return True
        time.sleep(0.05)
    return False


def alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@contextmanager
def started(source, *arguments):
    """Yield the process, and those whose ids it has written to the file `ready`."""
    Path("test_it.py").write_text(source)
    command = [sys.executable, *arguments, "test_it.py"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        named = []
        try:
            assert eventually(lambda: Path("ready").exists() or process.poll() is not None)
            named += (psutil.Process(int(pid)) for pid in Path("ready").read_text().split())
            yield process, named
        finally:
            for each in (process, *filter(alive, named)):
                each.kill()


def run(source, *arguments):
    Path("test_it.py").write_text(source)
    return subprocess.run([sys.executable, *arguments, "test_it.py"], timeout=120).returncode


@pytest.mark.parametrize(
    "call",
    [
        "chaos.run(waits, desk())",
        "chaos.gate(waits, desk())",
        "chaos.explore(waits, desk())",
        "chaos.rescue(waits, desk(), chaos.run(trusting, desk(), NOOP).trials[0], chaos.fixes.NUDGES)",
        "asyncio.run(chaos.arun(waits, desk()))",
    ],
)
def test_a_script_stops_its_trials_and_exits_with_143(call):
    with started(HEADER + call) as (process, _):
        process.terminate()
        assert (process.wait(60), process.stderr.read()) == (143, "")

    assert Path("unwound").exists()


def test_sigterm_inside_an_async_agent_is_not_scored_as_its_crash():
    source = """
async def agent(env):
    signal.raise_signal(signal.SIGTERM)
asyncio.run(chaos.arun(agent, desk()))
"""
    assert run(HEADER + source) == 143


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "to"),
    [([], "main"), (XDIST, "main"), (XDIST, "worker"), (XDIST, "both")],
    ids=["serial", "controller", "worker", "both"],
)
@pytest.mark.parametrize("report", [["--chaos-report=out"], []], ids=["report", "bare"])
def test_pytest_is_interrupted(options, to, report):
    source = """
import pytest
@pytest.fixture
def resource():
    yield
    open("torn_down", "w").close()
def test_it(resource):
    try:
        chaos.explore(waits, desk())
    except KeyboardInterrupt as error:
        open("cause", "w").write(str(error))
        raise
"""
    with started(HEADER + source, *PYTEST, *options, *report) as (process, (worker,)):
        for target in {"main": [process], "worker": [worker], "both": [worker, process]}[to]:
            target.terminate()
        assert process.wait(60) == pytest.ExitCode.INTERRUPTED

    assert Path("cause").read_text() == "SIGTERM"
    assert (Path("unwound").exists(), Path("torn_down").exists()) == (True, True)
    if report:
        assert (read_report("out").finished, Path("out/index.html").exists()) == (False, True)


@pytest.mark.parametrize("options", [[], XDIST], ids=["serial", "xdist"])
def test_a_session_that_does_not_use_chaos_dies_as_usual(options):
    source = """
import os, time
def test_it():
    open("draft", "w").write(str(os.getpid()))
    os.rename("draft", "ready")
    time.sleep(600)
"""
    with started(source, *PYTEST, *options) as (process, _):
        process.terminate()
        assert process.wait(60) == -signal.SIGTERM


def test_the_default_is_restored_and_a_users_handler_is_left_alone():
    source = f"""
import pytest
def test_it():
    chaos.run(diligent, desk())
if __name__ == "__main__":
    test_it()
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
    assert pytest.main({PYTEST[2:]}) == 0
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
    heard = []
    signal.signal(signal.SIGTERM, lambda *_: heard.append(1))
    chaos.run(lambda env: os.kill(os.getpid(), signal.SIGTERM), desk())
    signal.raise_signal(signal.SIGTERM)
    assert heard == [1, 1]
"""
    assert run(HEADER + source) == 0


def test_a_forked_child_still_dies_of_sigterm():
    source = """
import multiprocessing
def agent(env):
    child = multiprocessing.get_context("fork").Process(target=signal.raise_signal, args=[15])
    child.start()
    child.join()
    return child.exitcode
assert chaos.run(agent, desk()).trials[0].answer == -15
"""
    assert run(HEADER + source) == 0


def test_a_duplicate_sigterm_does_not_stop_the_report_being_written():
    source = """
import chaos.report.html as page
from chaos.cli.main import main
write = page.write_page
page.write_page = lambda *given: [*map(signal.raise_signal, [15, 15]), write(*given)]
sys.exit(main(["run", "careful", "--only=basics", "--trials=1", "--report=out"]))
"""
    assert (run(HEADER + source), Path("out/index.html").exists()) == (143, True)


FAMILY = """
import os, subprocess, time
children = [
    subprocess.Popen(["/bin/sleep", "600"], **how).pid
    for how in ({}, {"start_new_session": True}, {"env": {}}, {"start_new_session": True, "env": {}})
]
open("draft", "w").write(" ".join(map(str, [os.getpid(), *children])))
os.rename("draft", "ready")
time.sleep(600)
"""


@pytest.mark.slow
@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize(
    "call",
    [
        "chaos.run(chaos.command([sys.executable, 'family.py']), desk())",
        "chaos.run(chaos.command(['env', '-i', sys.executable, 'family.py']), desk())",
        "chaos.mcp_world([sys.executable, 'family.py'])",
    ],
)
def test_a_program_on_the_host_ends_with_us_and_so_do_its_children(call, how):
    Path("family.py").write_text(FAMILY)

    with started(HEADER + call) as (process, family):
        os.kill(process.pid, how)

        assert len(family) == 5
        assert eventually(lambda: not any(map(alive, family)))
