"""The Docker sandbox: one container for each session."""

import socket
import struct
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from docker.types import LogConfig

from chaos.sandbox.container_reaper import reap_if_interrupted
from chaos.sandbox.docker_client import LABEL, connect, engine_errors, is_podman, remove_container
from chaos.sandbox.session import BOOT, HOME, PROCESSES, Launch, SandboxLimits

_STDOUT = 1
_BYTES_PER_FILE = 4096
# Podman copies its own proxy variables, which may hold a password, into every container.
_NO_PROXIES = {
    case(f"{scheme}_proxy"): ""
    for scheme in ("http", "https", "ftp", "no")
    for case in (str.lower, str.upper)
}


@dataclass(frozen=True)
class DockerSandbox:
    name = "docker"

    image: str
    is_user_image: bool = False
    """Whether the user supplied the image, in which case the repo may use its Python packages."""
    bundled_python: tuple[str, ...] = ()
    """For an image with no Python, the command that starts the one added for the runner."""
    limits: SandboxLimits = field(default_factory=SandboxLimits)
    mounts: tuple[tuple[str, str], ...] = ()
    """Volumes, each with the path at which it can be read."""

    def launch(self) -> Launch:
        pipe = _ContainerPipe(self)
        return Launch(pipe, has_cgroup=pipe.has_cgroup)


@contextmanager
def _as_os_error() -> Iterator[None]:
    """Raise `OSError` for a broken named pipe too, for which pywin32 has its own exception."""
    try:
        yield
    except Exception as error:
        if isinstance(error, OSError) or not hasattr(error, "winerror"):
            raise
        raise OSError(str(error)) from error


def _tmpfs_mounts(limits: SandboxLimits, podman: bool) -> dict[str, str]:
    mounts = {}
    for folder, size, mode in ((HOME, limits.home, "0755"), ("/tmp", limits.scratch, "1777")):
        # Podman refuses Docker's options, and would copy in what the image has in the folder.
        own = f"uid=1000,gid=1000,nr_inodes={size // _BYTES_PER_FILE}"
        own = "U,notmpcopyup" if podman else own
        mounts[folder] = f"rw,exec,nosuid,nodev,size={size},mode={mode},{own}"
    if podman:
        # On a read-only root it mounts these two for writing, with no limit.
        mounts |= {"/run": "rw,nosuid,nodev,mode=0755", "/var/tmp": "ro,notmpcopyup"}
    return mounts


class _ContainerPipe:
    def __init__(self, sandbox: DockerSandbox) -> None:
        self._client = connect()
        self._id: str | None = None
        self._stream: Any = None
        self._output = bytearray()
        self._errors = b""
        try:
            with (
                engine_errors(f"start a container from {sandbox.image}"),
                reap_if_interrupted() as label_value,
            ):
                self._id = self._create(sandbox, label_value)
                # A rootless engine with no cgroups drops these two, and the runner must check them.
                kept = self._client.api.inspect_container(self._id)["HostConfig"]
                self.has_cgroup = all((kept.get(each) or 0) > 0 for each in ("Memory", "PidsLimit"))
                # Attach before the start, or the first output can be lost.
                streams = {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1}
                self._stream = self._client.api.attach_socket(self._id, streams)
                self._socket = getattr(self._stream, "_sock", self._stream)
                self._socket.settimeout(None)
                self._client.api.start(self._id)
        except BaseException:
            self.close()
            raise

    def _create(self, sandbox: DockerSandbox, label_value: str) -> str:
        api, memory = self._client.api, sandbox.limits.memory
        podman = is_podman(self._client)
        limits = api.create_host_config(
            network_mode="none",
            cap_drop=["ALL"],
            security_opt=["no-new-privileges"],
            read_only=True,
            binds=[f"{volume}:{path}:ro" for volume, path in sandbox.mounts],
            tmpfs=_tmpfs_mounts(sandbox.limits, podman),
            shm_size=sandbox.limits.scratch,
            mem_limit=memory,
            memswap_limit=memory,
            pids_limit=PROCESSES,
            auto_remove=True,
            log_config=LogConfig(type=LogConfig.types.NONE),
        )
        # stdin stays open until our connection closes, and the runner then exits.
        created = api.create_container(
            sandbox.image,
            entrypoint=[*(sandbox.bundled_python or ["python3"]), "-I", "-B", "-c", BOOT],
            command=[],
            user="1000:1000",
            hostname="dev",
            working_dir="/",
            environment={"LC_CTYPE": "C.UTF-8", **(_NO_PROXIES if podman else {})},
            use_config_proxy=False,
            stdin_open=True,
            stop_timeout=0,  # Podman would wait ten seconds before it forces a removal.
            healthcheck={"test": ["NONE"]},
            labels={LABEL: label_value},
            host_config=limits,
        )
        return str(created["Id"])

    def send(self, data: bytes) -> None:
        with _as_os_error():
            self._socket.sendall(data)

    def receive(self, size: int) -> bytes:
        while len(self._output) < size and len(header := self._read_exactly(8)) == 8:
            stream, length = struct.unpack(">BxxxI", header)
            if stream == _STDOUT:
                self._output += self._read_exactly(length)
            else:
                self._errors = (self._errors + self._read_exactly(length))[-2000:]
        data = bytes(self._output[:size])
        del self._output[:size]
        return data

    def _read_exactly(self, size: int) -> bytes:
        data = b""
        with _as_os_error():
            while len(data) < size and (chunk := self._socket.recv(size - len(data))):
                data += chunk
        return data

    def stderr_tail(self) -> str:
        return self._errors.decode(errors="replace")

    def close(self) -> None:
        with closing(self._client):
            if self._id is not None:
                remove_container(self._client, self._id)
            if self._stream is not None:
                with suppress(OSError):
                    self._socket.shutdown(socket.SHUT_RDWR)
                if response := getattr(self._stream, "_response", None):
                    response.close()
                self._stream.close()
                self._socket.close()
