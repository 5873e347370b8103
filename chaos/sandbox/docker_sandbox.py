"""A sandbox in a Docker container of its own."""

import socket
import struct
from contextlib import closing, suppress
from dataclasses import dataclass, field
from typing import Any

from docker.errors import APIError, DockerException
from docker.types import LogConfig

from chaos.sandbox.container_reaper import guarded
from chaos.sandbox.docker_client import LABEL, connect, engine_errors
from chaos.sandbox.session import BOOT, HOME, PROCESSES, Launch, SandboxLimits

_STDOUT = 1
_BYTES_PER_FILE = 4096


@dataclass(frozen=True)
class DockerSandbox:
    name = "docker"

    image: str
    own: bool = False
    """Whether it is the user's image, whose Python packages the repo may use."""
    borrowed_python: tuple[str, ...] = ()
    """For an image with no Python, the command that starts the one that was put in for us."""
    limits: SandboxLimits = field(default_factory=SandboxLimits)

    def launch(self) -> Launch:
        return Launch(_ContainerPipe(self), has_cgroup=True)


class _ContainerPipe:
    def __init__(self, kind: DockerSandbox) -> None:
        self._client = connect()
        self._id: str | None = None
        self._stream: Any = None
        self._output = bytearray()
        self._errors = b""
        try:
            with engine_errors(f"start a container from {kind.image}"), guarded() as mark:
                self._id = self._create(kind, mark)
                # Attach before the start, or the first output can be lost.
                streams = {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1}
                self._stream = self._client.api.attach_socket(self._id, streams)
                self._socket = getattr(self._stream, "_sock", self._stream)
                self._socket.settimeout(None)
                self._client.api.start(self._id)
        except BaseException:
            self.close()
            raise

    def _create(self, kind: DockerSandbox, mark: str) -> str:
        api, memory = self._client.api, kind.limits.memory

        def disk(size: int, mode: str) -> str:
            files = size // _BYTES_PER_FILE
            return (
                f"rw,exec,nosuid,nodev,uid=1000,gid=1000,size={size},nr_inodes={files},mode={mode}"
            )

        limits = api.create_host_config(
            network_mode="none",
            cap_drop=["ALL"],
            security_opt=["no-new-privileges"],
            read_only=True,
            tmpfs={HOME: disk(kind.limits.home, "0755"), "/tmp": disk(kind.limits.scratch, "1777")},
            shm_size=kind.limits.scratch,
            mem_limit=memory,
            memswap_limit=memory,
            pids_limit=PROCESSES,
            auto_remove=True,
            log_config=LogConfig(type=LogConfig.types.NONE),
        )
        # Open and not detached, stdin closes with our connection, and the runner then leaves.
        created = api.create_container(
            kind.image,
            entrypoint=[*(kind.borrowed_python or ["python3"]), "-I", "-B", "-c", BOOT],
            command=[],
            user="1000:1000",
            hostname="dev",
            working_dir="/",
            environment={"LC_CTYPE": "C.UTF-8"},
            use_config_proxy=False,
            stdin_open=True,
            healthcheck={"test": ["NONE"]},
            labels={LABEL: mark},
            host_config=limits,
        )
        return str(created["Id"])

    def send(self, data: bytes) -> None:
        self._socket.sendall(data)

    def receive(self, size: int) -> bytes:
        while len(self._output) < size and len(header := self._exactly(8)) == 8:
            stream, length = struct.unpack(">BxxxI", header)
            if stream == _STDOUT:
                self._output += self._exactly(length)
            else:
                self._errors = (self._errors + self._exactly(length))[-2000:]
        data = bytes(self._output[:size])
        del self._output[:size]
        return data

    def _exactly(self, size: int) -> bytes:
        data = b""
        while len(data) < size and (chunk := self._socket.recv(size - len(data))):
            data += chunk
        return data

    def last_words(self) -> str:
        return self._errors.decode(errors="replace")

    def close(self) -> None:
        with closing(self._client):
            if self._id is not None:
                self._remove(self._id)
            if self._stream is not None:
                with suppress(OSError):
                    self._socket.shutdown(socket.SHUT_RDWR)
                if response := getattr(self._stream, "_response", None):
                    response.close()
                self._stream.close()
                self._socket.close()

    def _remove(self, container: str) -> None:
        with suppress(DockerException, OSError):
            try:
                self._client.api.remove_container(container, force=True, v=True)
            except APIError:  # The engine is already removing it, or has.
                self._client.api.wait(container, timeout=30, condition="removed")
