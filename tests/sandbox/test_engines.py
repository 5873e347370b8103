"""Podman, credential helpers and the engine's errors, against a stand-in engine.

`make podman` runs the sandbox's tests on a real Podman.
"""

import json
import shutil
import socketserver
import tempfile
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from types import SimpleNamespace

import pytest
from docker import APIClient

from chaos.core.errors import SandboxError
from chaos.sandbox import default_image, diagnostics, docker_address
from chaos.sandbox.docker_client import connect
from chaos.sandbox.docker_sandbox import DockerSandbox
from chaos.sandbox.health_checks import Health, run_check
from chaos.sandbox.selection import choose, with_compiler
from chaos.sandbox.session import SandboxLimits


@pytest.fixture
def machine(monkeypatch):
    """A folder that stands for a machine with no engine and no Docker settings."""
    with tempfile.TemporaryDirectory() as folder:  # Its path is short enough for sockets.
        for name in ("DOCKER_HOST", "DOCKER_CONTEXT", "TMPDIR", "CHAOS_PULL"):
            monkeypatch.delenv(name, raising=False)
        for name in ("DOCKER_CONFIG", "XDG_RUNTIME_DIR", "PATH"):
            monkeypatch.setenv(name, folder)
        for module in (docker_address, diagnostics):
            monkeypatch.setattr(module, "DEFAULT", f"unix://{folder}/docker.sock")
        monkeypatch.setattr(docker_address, "ROOT_PODMAN_SOCKET", f"{folder}/root.sock")
        Path(folder, "config.json").write_text("{}")
        yield Path(folder)


@pytest.fixture
def engine(machine):
    """A Podman with no images. It answers a pull or a build with `events`, and starts nothing."""
    state = SimpleNamespace(product="Podman Engine", events=[], posts=[])

    class Engine(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            if self.path.endswith("/version"):
                components = [{"Name": state.product}]
                self.reply(200, {"ApiVersion": "1.48", "Version": "5.8", "Components": components})
            else:
                self.reply(404, {"message": "No such image"})

        def do_POST(self):
            state.posts.append(self.rfile.read(int(self.headers.get("Content-Length", 0))))
            if "/containers/" in self.path:
                self.reply(500, {"message": "a stand-in"})
            else:
                self.reply(200, *state.events)

        def reply(self, status, *documents):
            self.send_response(status)
            self.send_header("Transfer-Encoding", "chunked")
            self.end_headers()
            for data in (*(json.dumps(each).encode() for each in documents), b""):
                self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

        def log_message(self, *arguments):
            pass

    (machine / "podman").mkdir()
    path = str(machine / "podman/podman.sock")
    with socketserver.ThreadingUnixStreamServer(path, Engine) as server:
        server.daemon_threads, server.block_on_close = True, False
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield state
        server.shutdown()


def error_of(image=None):
    with pytest.raises(SandboxError) as caught:
        choose("docker", image, lambda _: None)
    return str(caught.value)


def test_podman_is_found_when_there_is_no_docker_and_doctor_says_so(engine, machine):
    result = run_check("docker")

    assert result.health is Health.WILL_WORK
    assert result.notes[0] == (
        f"Podman 5.8 at unix://{machine}/podman/podman.sock (Podman's socket, as Docker has none)"
    )


def test_docker_comes_before_the_users_podman_and_that_before_roots(machine, monkeypatch):
    (machine / "podman").mkdir()
    monkeypatch.setenv("TMPDIR", str(machine))
    for name in ("root", "podman/podman-machine-default-api", "podman/podman", "docker"):
        (machine / f"{name}.sock").touch()
        assert docker_address.engine_address().url == f"unix://{machine}/{name}.sock"


def test_podman_does_not_replace_an_engine_that_was_asked_for(engine, machine, monkeypatch):
    monkeypatch.setenv("DOCKER_CONTEXT", "default")

    assert f"cannot be reached at unix://{machine}/docker.sock" in error_of()


def test_a_podman_with_no_service_is_told_to_start_it(machine):
    assert "podman.socket" not in error_of()
    (machine / "podman").touch(0o755)

    assert "systemctl --user enable --now podman.socket" in error_of()


def test_podman_is_sent_the_same_limits_in_options_that_it_takes(engine):
    for engine.product in ("Engine", "Podman Engine"):
        with pytest.raises(SandboxError, match="a stand-in"):
            DockerSandbox("image").launch()
    docker, podman = (json.loads(body)["HostConfig"] for body in engine.posts)
    for_docker, for_podman = docker.pop("Tmpfs"), podman.pop("Tmpfs")

    assert docker == podman
    for folder in ("/home/dev", "/tmp"):
        ours, theirs = (set(each[folder].split(",")) for each in (for_docker, for_podman))
        assert {option.split("=")[0] for option in ours - theirs} == {"uid", "gid", "nr_inodes"}
        assert theirs - ours == {"U", "notmpcopyup"}
    assert for_podman["/var/tmp"].startswith("ro,")


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("image", [None, "images.test/a", "Dockerfile"])
@pytest.mark.parametrize(
    ("config", "setting"),
    [
        ({"credsStore": "gone"}, '"credsStore"'),
        ({"credHelpers": {"images.test": "gone"}}, '"images.test" in "credHelpers"'),
    ],
)
def test_a_missing_credential_helper_is_named_with_the_fix(engine, machine, image, config, setting):
    (machine / "config.json").write_text(json.dumps(config))
    if image == "Dockerfile":
        (image := machine / image).write_text("FROM scratch\n")

    error = error_of(image)

    assert "docker-credential-gone, which is not on PATH" in error
    assert f"{machine}/config.json" in error
    assert f"remove {setting} from" in error
    assert engine.posts == []
    assert run_check("docker").health is Health.BROKEN


def test_a_pull_needs_no_other_registrys_helper(engine, machine):
    (machine / "config.json").write_text('{"credHelpers": {"other.test": "gone"}}')

    with closing(connect()) as client:
        default_image.pull(client, "images.test/a", print)

    assert len(engine.posts) == 1


@pytest.mark.parametrize("image", ["images.test/a", "Dockerfile"])
def test_a_credential_helper_that_fails_is_named_with_the_fix(engine, machine, image):
    (machine / "config.json").write_text('{"credsStore": "locked"}')
    (helper := machine / "docker-credential-locked").write_text("#!/bin/sh\necho Locked; exit 1")
    helper.chmod(0o755)
    if image == "Dockerfile":
        (image := machine / image).write_text("FROM scratch\n")

    error = error_of(image)

    assert "docker-credential-locked" in error
    assert f'"credHelpers" in {machine}/config.json' in error


@pytest.mark.parametrize("image", [None, "images.test/a", "Dockerfile"])
@pytest.mark.parametrize(
    "failure", [{"errorDetail": {"message": "no space"}}, {"error": "no space"}]
)
def test_a_failure_in_a_pull_or_a_build_is_not_missed(engine, machine, image, failure):
    engine.events = [{"stream": "Step 1/1\n"}, failure]
    if image == "Dockerfile":
        (image := machine / image).write_text("FROM scratch\n")

    assert "no space\nStep 1/1" in error_of(image)


def test_a_failure_in_an_import_is_not_missed():
    default_image.check_import('{"status": "sha256:1"}\r\n')

    with pytest.raises(SandboxError, match="no space"):
        default_image.check_import('{"status": "a"}\r\n{"errorDetail": {"message": "no space"}}')


@pytest.mark.slow
def test_the_runner_is_left_to_check_the_limits_that_an_engine_drops(docker, monkeypatch):
    create = APIClient.create_host_config
    monkeypatch.setattr(
        APIClient,
        "create_host_config",
        lambda api, mem_limit, memswap_limit, **options: create(api, **options),
    )
    sandbox = DockerSandbox(default_image.current_tag(), limits=SandboxLimits(2**27))

    launch = sandbox.launch()
    launch.pipe.close()
    monkeypatch.undo()
    usual = sandbox.launch()
    usual.pipe.close()

    assert (launch.has_cgroup, usual.has_cgroup) == (False, True)


@pytest.mark.parametrize("name", ["Dockerfile", "debian-base.sh"])
def test_an_edit_to_the_recipe_leaves_no_stale_image(name, tmp_path, monkeypatch):
    monkeypatch.setenv("CHAOS_PULL", "0")
    recipe = shutil.copytree(default_image.recipe_folder(), tmp_path / "recipe")
    monkeypatch.setattr(default_image, "recipe_folder", lambda: recipe)
    image, base = default_image.current_tag(), default_image._base_tag(())

    with (recipe / name).open("a") as file:
        file.write("# Edited.\n")

    assert default_image.current_tag() != image
    assert (default_image._base_tag(()) == base) == (name == "Dockerfile")


def test_a_compiler_that_cannot_be_had_is_reported_and_asked_for_once(engine):
    engine.events = [{"errorDetail": {"message": "no route"}}]
    default, messages = DockerSandbox("image"), []

    assert [with_compiler(default, messages.append) for _ in range(2)] == [default, default]
    assert len(engine.posts) == 1
    assert "has no compiler" in messages[-1]
    assert "no route" in messages[-1]
