"""However a run ends, its containers and processes are removed, and no others are touched."""

import dataclasses
import functools
import os
import signal
import subprocess
import sys
import time
from contextlib import closing

import psutil
import pytest

import chaos
from chaos.core.errors import SandboxError
from chaos.sandbox import default_image
from chaos.sandbox.docker_client import LABEL, connect
from chaos.sandbox.docker_sandbox import _ContainerPipe
from chaos.sandbox.selection import choose
from chaos.sandbox.warm_pool import SandboxPool
from tests.helpdesk import play
from tests.processes import sleeping

pytestmark = pytest.mark.slow

WAITING_TEST = """
import os, chaos
from chaos.sandbox.docker_sandbox import _ContainerPipe

REPORT = "echo '<testcase/>' > junit.xml"
create = _ContainerPipe._create

def noted(*args):
    made = create(*args)
    with open("containers", "a") as file:
        print(made, file=file)
    {after_create}
    return made

_ContainerPipe._create = noted

def test_waits():
    open("pid", "w").write(str(os.getpid()))
    task = chaos.RepoScenario("repo", "Wait.", test_command=REPORT, sandbox={sandbox!r})
    chaos.run(lambda env: env.tools.shell("setsid sleep {marker} & sleep {marker}"), task, trials=5)
"""


@pytest.fixture
def no_prestarted_sandboxes():
    """Override the default, so that the pool starts sandboxes in advance as it does for a user."""


@pytest.fixture
def engine(docker):
    with closing(connect()) as client:
        yield client.api


def existing(containers):
    if not containers:
        return []
    with closing(connect()) as client:
        return client.api.containers(all=True, filters={"id": containers})


def eventually(condition):
    for _ in range(600):
        if condition():
            return True
        time.sleep(0.1)
    return False


def start(pytester, *options, after_create="", **settings):
    pytester.makepyfile(WAITING_TEST.format(after_create=after_create, **settings))
    pytester.makepyfile(**{"repo/test_it": "def test_it(): ..."})
    (pytester.path / "containers").touch()
    return subprocess.Popen(
        [sys.executable, "-m", "pytest", "--ignore=repo", "-ppytest_chaos", *options],
        env={**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        preexec_fn=functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL),
    )


@pytest.mark.parametrize(
    ("sandbox", "how", "options"),
    [
        ("docker", signal.SIGINT, []),
        ("docker", signal.SIGKILL, ["-pxdist.plugin", "-n1", "--max-worker-restart=0"]),
        ("docker", signal.SIGTERM, []),
        ("bubblewrap", signal.SIGKILL, []),
        ("local", signal.SIGINT, []),
        ("local", signal.SIGKILL, []),
    ],
    indirect=["sandbox"],
)
def test_an_ended_run_leaves_no_container_or_process(pytester, sandbox, how, options):
    marker = f"602.{os.getpid()}"

    with start(pytester, *options, sandbox=sandbox, marker=marker) as run:
        assert eventually(lambda: run.poll() is not None or sleeping(marker))
        worker = psutil.Process(int((pytester.path / "pid").read_text()))
        children = worker.children(recursive=True)
        worker.send_signal(how)

    def alive(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    containers = (pytester.path / "containers").read_text().split()
    assert run.returncode == (2 if how != signal.SIGKILL else 1 if options else -how)
    assert containers if sandbox == "docker" else children
    assert eventually(
        lambda: not (sleeping(marker) or existing(containers) or any(map(alive, children)))
    )


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_a_container_that_was_never_started_is_removed_and_no_other(pytester, engine, how):
    other = engine.create_container(default_image.NAME, labels={LABEL: "another run's"})["Id"]
    try:
        start(
            pytester, sandbox="docker", marker=0, after_create=f"os.kill(os.getpid(), {how:d})"
        ).wait()

        containers = (pytester.path / "containers").read_text().split()
        assert len(containers) == 1
        assert eventually(lambda: not existing(containers))
        assert existing([other])
    finally:
        engine.remove_container(other)


def test_a_killed_container_is_an_error_of_the_test(shop, engine):
    def agent(env):
        engine.kill(env._pipeline.backend.workspace.session._pipe._id)
        try:
            env.tools.shell("true")
        except Exception:
            return "STATUS: failed"

    with pytest.raises(SandboxError, match="stopped answering"):
        play(agent, scenario=dataclasses.replace(shop, sandbox="docker"))


def test_prestarted_sandboxes_share_nothing_and_end_with_their_run(shop, docker, monkeypatch):
    made, create = [], _ContainerPipe._create
    monkeypatch.setattr(_ContainerPipe, "_create", lambda *a: made.append(create(*a)) or made[-1])
    look = "ls left ~/left /tmp/left /dev/shm/left 2>/dev/null; pgrep sleep"
    leave = "touch left ~/left /tmp/left /dev/shm/left; sleep 600 &"

    def agent(env):
        return env.tools.shell(f"{look}; {leave}")["output"]

    result = chaos.run(agent, dataclasses.replace(shop, sandbox=docker), trials=2)

    assert [trial.answer for trial in result.trials] == [""] * 2
    assert len(made) > 2
    assert existing(made) == []


def test_a_sandbox_that_died_in_the_pool_is_replaced():
    with closing(SandboxPool(choose("local", None, print), expected=1)) as pool:
        pool.wait_until_warm()
        dead = pool._ready[0].result()
        dead._pipe._process.kill()

        with closing(pool.take(60)) as session:
            assert session.info["home"] != dead.info["home"]
    assert eventually(lambda: not os.path.exists(dead.info["home"]))
