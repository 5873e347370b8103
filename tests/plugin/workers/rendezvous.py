"""A conftest.py for the suites that these tests run. It orders events on workers, with no clock."""

import os
import signal
import socket
import subprocess
import threading

import pytest

_barriers = {}
_worker = {}


def pytest_configure(config):
    _worker["channel"] = getattr(config, "workerinput", {}).get("meeting")


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node):
    channel = node.workerinput["meeting"] = node.gateway.newchannel()
    in_docker = "docker" in (node.gateway.spec.python or "")

    def answer(name, victim):
        _barriers.setdefault(name, threading.Barrier(2)).wait(60)
        if victim is None:
            channel.send("go")
        elif in_docker:
            subprocess.run(["docker", "kill", victim[0]], check=True, capture_output=True)
        else:
            os.kill(victim[1], signal.SIGKILL)

    channel.setcallback(
        lambda said: threading.Thread(target=answer, args=said, daemon=True).start()
    )


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_logstart(nodeid):
    _worker["owns"] = nodeid


def owns(test):
    """Whether xdist gave this worker that test."""
    return _worker.get("owns", "").endswith(test)


def meet(name, *, die=False):
    """The first time, wait until another worker gets here too. In a serial run, go on."""
    if _worker["channel"] and name not in _worker:
        _worker[name] = True
        _worker["channel"].send((name, (socket.gethostname(), os.getpid()) if die else None))
        _worker["channel"].receive(60)
