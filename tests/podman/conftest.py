"""A real Podman with storage and a socket of its own. Our image is copied into it from Docker."""

import json
import os
import shutil
import subprocess
import tempfile
import time
from contextlib import closing
from pathlib import Path

import pytest

from chaos.sandbox import default_image
from chaos.sandbox.docker_client import connect
from tests.conftest import require, unavailable
from tests.repo.conftest import no_prestarted_sandboxes, open_repos, shop

__all__ = ["no_prestarted_sandboxes", "open_repos", "shop"]

SETTINGS = """
[network]
firewall_driver = "none"
network_config_dir = "{folder}/networks"
[engine]
cgroup_manager = "cgroupfs"
events_logger = "file"
lock_type = "file"
"""


@pytest.fixture(scope="package", autouse=True)
def podman():
    """Aim the `docker` sandbox at Podman, and yield the folder to use as XDG_RUNTIME_DIR."""
    if not shutil.which("podman"):
        unavailable("podman is not on PATH.")
    require("docker")
    with tempfile.TemporaryDirectory() as name, pytest.MonkeyPatch.context() as patch:
        folder = Path(name)
        (folder / "containers.conf").write_text(SETTINGS.format(folder=folder))
        (policy := folder / ".config/containers/policy.json").parent.mkdir(parents=True)
        policy.write_text(json.dumps({"default": [{"type": "insecureAcceptAnything"}]}))
        (socket := folder / "podman/podman.sock").parent.mkdir()
        environment = os.environ | {
            "HOME": name,
            "CONTAINERS_CONF_OVERRIDE": f"{name}/containers.conf",
            "http_proxy": "http://me:hunter2@proxy.test",
        }
        storage = [f"--{each}={name}/{each}" for each in ("root", "runroot", "tmpdir")]
        command = ["podman", *storage, "system", "service", "--time=0", f"unix://{socket}"]
        with closing(connect()) as docker, subprocess.Popen(command, env=environment) as service:
            try:
                while not socket.exists():
                    assert service.poll() is None, "Podman's service did not start."
                    time.sleep(0.1)
                patch.setenv("DOCKER_HOST", f"unix://{socket}")
                patch.setenv("CHAOS_PULL", "0")
                with closing(connect()) as client:
                    client.images.load(docker.api.get_image(default_image.current_tag()))
                    client.api.tag(default_image.current_tag(), default_image.NAME, "latest")
                yield folder
            finally:
                service.terminate()
        # Its storage leaves a mount behind, which would keep the folder from being removed.
        subprocess.run(["umount", f"{name}/root/overlay"], capture_output=True)


@pytest.fixture
def sandbox():
    return "docker"


@pytest.fixture
def isolated():
    return "docker"


@pytest.fixture
def repo(chaos_repo, shop):
    return chaos_repo(shop, sandbox="docker")
