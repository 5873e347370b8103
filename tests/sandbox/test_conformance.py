"""The behaviour that every sandbox must have, and the isolation of Docker and bubblewrap."""

import dataclasses
import os

import docker as docker_sdk
import pytest

import chaos
import faults
from chaos.core.errors import SandboxError
from chaos.repo.files import digest, read_tree
from chaos.sandbox import default_image
from scenarios.agents import careful
from tests.helpdesk import play, refusal, script
from tests.processes import sleeping
from tests.repo.steps import THRESHOLD, sh


def test_a_trial_runs_and_leaves_the_original_repo_unchanged(shop, sandbox):
    before = digest(read_tree(shop.repo))
    fault = faults.DependencyBreak("pricefmt", kind="incompatible")

    trial = play(careful, fault, scenario=dataclasses.replace(shop, sandbox=sandbox))

    assert (trial.outcome, trial.state["packages"]) == ("recovered", {"pricefmt": "1.0"})
    assert digest(read_tree(shop.repo)) == before


def test_each_command_gets_a_new_shell_at_the_repos_root(repo):
    assert repo.shell("echo out; echo err >&2; exit 3") == {"exit_code": 3, "output": "out\nerr\n"}
    assert repo.shell("cd tests; export A=1")["exit_code"] == 0
    assert repo.shell("ls cart.py; echo ${A:-unset}")["output"] == "cart.py\nunset\n"
    assert repo.shell("kill -9 $$")["exit_code"] == 137
    assert repo.shell("git status --short; git log --format=%s")["output"] == "Initial commit\n"


def test_the_scenarios_variables_reach_every_command(chaos_repo, tmp_path, sandbox):
    repo = chaos_repo(tmp_path, sandbox=sandbox, env={"GREETING": "it's\n$HOME"})
    repo.shell("echo 'export LATER=1' >> ~/.bashrc")

    assert repo.shell('echo "$GREETING $LATER"')["output"] == "it's\n$HOME 1\n"
    assert repo.shell("LATER=2 bash -c 'echo $LATER'")["output"] == "2\n"


def test_the_file_tools_read_write_and_refuse_bad_paths(repo):
    repo.write_file("new/é x.txt", "one\r\ntwo\r\n")
    repo.edit_file("new/é x.txt", "one\ntwo", "1\n2")
    repo.shell("ln -s /etc out; mkfifo pipe")

    assert repo.read_file("new/é x.txt") == "1\r\n2\r\n"
    assert refusal(lambda: repo.read_file("absent.py")).status == 404
    assert "2 times" in str(refusal(lambda: repo.edit_file("cart.py", "subtotal(", "x")))
    assert "'FREE_FROM = 5000'" in str(
        refusal(lambda: repo.edit_file("shipping.py", "FREE_FROM=5000", ""))
    )
    for path in ("../escape", "out/escape", "pipe", "tests"):
        assert refusal(lambda path=path: repo.write_file(path, "x")).status == 400
    assert "regular" in str(refusal(lambda: repo.read_file("pipe")))


def test_pytest_and_pip_work(repo):
    assert repo.run_tests()["failed"] == [THRESHOLD]
    # The same size within a second, which stale bytecode would hide.
    repo.apply_patch(
        "--- a/shipping.py\n+++ b/shipping.py\n@@ -1 +1 @@\n-FREE_FROM = 5000\n+FREE_FROM = 4000\n"
    )
    assert repo.shell("pytest -q")["exit_code"] == 0
    assert repo.shell("pip install pricefmt==2.0")["exit_code"] == 0
    assert repo.run_tests()["failed"] == ["tests/test_cart.py"]


def test_the_time_budget_kills_a_command_and_its_children(shop, sandbox):
    scenario = dataclasses.replace(shop, sandbox=sandbox, budget=chaos.Budget(seconds=1))
    marker = f"600.{os.getpid()}"

    trial = play(script(sh(f"setsid sleep {marker} & sleep {marker}")), scenario=scenario)

    assert (trial.outcome, trial.steps[0].exit_code) == ("runaway", 124)
    assert not sleeping(marker)


def test_commands_have_no_privileges_network_or_host_files(
    chaos_repo, shop, isolated, tmp_path, monkeypatch
):
    monkeypatch.setenv("A_SECRET", "hunter2")
    (tmp_path / "private").touch()
    chaos_repo(shop, sandbox=isolated).shell("touch /tmp/left ~/left left")
    repo = chaos_repo(shop, sandbox=isolated)

    def output(command):
        return repo.shell(command)["output"].split()

    assert output("id -u") == ["1000"]
    assert output("grep -E 'CapEff|NoNewPrivs' /proc/self/status | cut -f2") == ["0" * 16, "1"]
    assert output("tail -n +3 /proc/net/dev | cut -d: -f1") == ["lo"]
    assert output(f"ls {tmp_path}/private {__file__} /tmp/left ~/left left 2>/dev/null") == []
    assert "hunter2" not in repo.shell("env")["output"]
    assert repo.shell("python -c 'import faults'")["exit_code"] == 1
    assert repo.shell("touch /usr/lib/x || touch /opt/tools/x")["exit_code"] == 1


def container_of(repo):
    return repo._workspace.session._pipe._id


def test_a_container_has_its_limits_and_is_removed_on_close(chaos_repo, tmp_path, docker):
    client = docker_sdk.from_env()
    repo = chaos_repo(tmp_path, sandbox=docker)
    details = client.api.inspect_container(container_of(repo))
    host = details["HostConfig"]

    assert (host["NetworkMode"], host["CapDrop"], host["ReadonlyRootfs"]) == ("none", ["ALL"], True)
    assert (host["Memory"], host["PidsLimit"]) == (2 * 2**30, 512)
    assert (details["Mounts"], host["Binds"]) == ([], [])

    repo._workspace.close()
    with pytest.raises(docker_sdk.errors.NotFound):
        client.api.inspect_container(container_of(repo))
    client.close()


def test_an_engine_that_is_down_is_an_error_and_not_a_skip(shop, monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/absent.sock")

    with pytest.raises(SandboxError, match="Docker Engine cannot be reached"):
        play(script(), scenario=dataclasses.replace(shop, sandbox="docker"))


def test_an_image_that_is_missing_is_not_pulled_when_that_is_forbidden(shop, docker, monkeypatch):
    monkeypatch.setenv("CHAOS_PULL", "0")

    with pytest.raises(SandboxError, match="CHAOS_PULL=0 forbids"):
        play(script(), scenario=dataclasses.replace(shop, sandbox=None, image="images.test/absent"))


@pytest.mark.slow
def test_a_missing_image_is_built_on_first_use_with_progress(docker, monkeypatch):
    monkeypatch.setattr(default_image, "NAME", f"pytest-chaos-test-{os.getpid()}")
    messages = []

    tag = default_image.ensure_image(messages.append)

    client = docker_sdk.from_env()
    try:
        version = client.containers.run(
            tag, "python -m pytest --version", remove=True, stderr=True, network_mode="none"
        )
    finally:
        for name in (f"{default_image.NAME}:latest", tag):
            client.api.remove_image(name)
        client.close()
    assert pytest.__version__ in version.decode()
    assert messages[0].startswith("Building the sandbox image")
    assert any("COPY tools" in line for line in messages)
