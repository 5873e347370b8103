"""The `docker` sandbox behaves on a real Podman as it does on Docker."""

import signal
from contextlib import closing

import pytest

from chaos.sandbox import docker_address
from chaos.sandbox.docker_client import connect
from chaos.sandbox.health_checks import Health, run_check
from tests.sandbox import test_cleanup, test_conformance

test_a_trial_runs = test_conformance.test_a_trial_runs_and_leaves_the_original_repo_unchanged
test_the_time_budget = test_conformance.test_the_time_budget_kills_a_command_and_its_children
test_isolation = test_conformance.test_commands_have_no_privileges_network_or_host_files


def test_doctor_finds_podman_when_there_is_no_docker(podman, monkeypatch):
    for name in ("DOCKER_HOST", "DOCKER_CONTEXT"):
        monkeypatch.delenv(name, raising=False)
    for name in ("XDG_RUNTIME_DIR", "DOCKER_CONFIG"):
        monkeypatch.setenv(name, str(podman))
    monkeypatch.setattr(docker_address, "DEFAULT", f"unix://{podman}/docker.sock")

    result = run_check("docker")

    assert result.health is Health.WORKS
    assert result.notes[0].startswith("Podman ")
    assert f"unix://{podman}/podman/podman.sock (Podman's socket" in result.notes[0]


def test_the_limits_hold_and_only_three_folders_can_be_written(chaos_repo, tmp_path):
    repo = chaos_repo(tmp_path, sandbox="docker", memory_mb=256)

    def output(command):
        return repo.shell(command)["output"].split()

    writable = "find / -path /proc -prune -o -type d -writable -prune -print 2>/dev/null"
    assert set(output(writable)) - {"/dev/mqueue"} == {"/home/dev", "/tmp", "/dev/shm"}
    assert output("df -m --output=size ~ /tmp /dev/shm")[1:] == ["128", "32", "32"]
    assert output("cat /sys/fs/cgroup/{,pids/}pids.max 2>/dev/null") == ["512"]
    assert repo.shell("python -c 'b\"x\" * 2**29'")["exit_code"] == 137

    repo._workspace.close()
    with closing(connect()) as client:
        left = [each["Id"] for each in client.api.containers(all=True)]
    assert test_conformance.container_of(repo) not in left


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_an_ended_run_leaves_nothing(pytester, how):
    test_cleanup.test_an_ended_run_leaves_no_container_or_process(pytester, "docker", how, [])


def test_an_image_is_built_from_a_dockerfile(chaos_repo, tmp_path):
    (tmp_path / "repo").mkdir()
    (tmp_path / "note").write_text("copied")
    recipe = "FROM pytest-chaos-sandbox\nCOPY note /\nCOPY note /tmp/\nENV GREETING=hello\n"
    (tmp_path / "Dockerfile").write_text(recipe)

    repo = chaos_repo(tmp_path / "repo", image=tmp_path / "Dockerfile")

    assert repo.shell("echo $GREETING; cat /note; ls /tmp")["output"] == "hello\ncopied"
