"""Finds the Docker Engine's address by the same rules as the docker command, or else Podman's.

The SDK falls back to the local engine when a context is missing, and to `~/.docker` when
`DOCKER_CONFIG` holds no config.json. Either would run an agent on an engine that nobody chose.
"""

import hashlib
import json
import os
from dataclasses import dataclass, field
from pathlib import Path

from chaos.core.errors import SandboxError

DEFAULT = "npipe:////./pipe/docker_engine" if os.name == "nt" else "unix:///var/run/docker.sock"
ROOT_PODMAN_SOCKET = "/run/podman/podman.sock"


@dataclass(frozen=True)
class DockerAddress:
    url: str
    source: str = field(compare=False)
    remedy: str = field(compare=False)
    """Advice on how to select a different engine."""
    certificates: Path | None = None
    """With TLS, the folder of ca.pem, cert.pem and key.pem, any of which may be missing."""
    verify: bool = True

    def __str__(self) -> str:
        return f"{self.url} ({self.source})"


def engine_address() -> DockerAddress:
    """Return the address from DOCKER_HOST, DOCKER_CONTEXT or currentContext, in that order."""
    folder = Path(os.environ.get("DOCKER_CONFIG") or os.path.expanduser("~/.docker"))
    if host := os.environ.get("DOCKER_HOST", "").strip():
        verify = bool(os.environ.get("DOCKER_TLS_VERIFY"))
        certificates = Path(os.environ.get("DOCKER_CERT_PATH") or folder)
        tls = certificates if verify or os.environ.get("DOCKER_TLS") else None
        return DockerAddress(host, "from DOCKER_HOST", "correct or unset DOCKER_HOST", tls, verify)
    if name := os.environ.get("DOCKER_CONTEXT"):
        source, remedy = "DOCKER_CONTEXT", "correct or unset DOCKER_CONTEXT"
    else:
        name = _current_context(folder / "config.json")
        source = f"currentContext in {folder / 'config.json'}"
        remedy = "choose another context with `docker context use`"
    if name == "default":
        remedy = "set DOCKER_HOST to where it runs"
        if source != "DOCKER_CONTEXT" and (podman := _podman_socket()):
            return DockerAddress(f"unix://{podman}", "Podman's socket, as Docker has none", remedy)
        return DockerAddress(DEFAULT, "the default", remedy)
    return _context(folder / "contexts", name, source, remedy)


def _podman_socket() -> str | None:
    """Return Podman's socket if Docker's is absent. On Windows, Podman serves Docker's pipe."""
    if not DEFAULT.startswith("unix://") or os.path.exists(DEFAULT.removeprefix("unix://")):
        return None
    rootless = ("XDG_RUNTIME_DIR", "podman.sock")
    machine_on_macos = ("TMPDIR", "podman-machine-default-api.sock")
    paths = [
        os.path.join(folder, "podman", name)
        for variable, name in (rootless, machine_on_macos)
        if (folder := os.environ.get(variable))
    ]
    # Anyone can make a file in a shared TMPDIR, and would then be sent the repo.
    own = (path for path in paths if _is_ours(path))
    return next(own, ROOT_PODMAN_SOCKET if os.path.exists(ROOT_PODMAN_SOCKET) else None)


def _is_ours(path: str) -> bool:
    try:
        return hasattr(os, "getuid") and os.lstat(path).st_uid == os.getuid()
    except OSError:
        return False


def _current_context(config: Path) -> str:
    try:
        return str(json.loads(config.read_bytes()).get("currentContext") or "default")
    except (OSError, ValueError, AttributeError):  # The docker command only warns of these.
        return "default"


def _context(store: Path, name: str, source: str, remedy: str) -> DockerAddress:
    key = hashlib.sha256(os.fsencode(name)).hexdigest()
    file = store / "meta" / key / "meta.json"
    try:
        endpoint = json.loads(file.read_bytes())["Endpoints"]["docker"]
        url, verify = str(endpoint["Host"]), not endpoint.get("SkipTLSVerify")
    except FileNotFoundError:
        raise SandboxError(
            f"The Docker context {name!r}, from {source}, does not exist in {store}. "
            f"`docker context ls` lists those that do. Create it, or {remedy}."
        ) from None
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise SandboxError(
            f"The Docker context {name!r}, from {source}, cannot be read from {file} ({error!r}). "
            f"Create it again, or {remedy}."
        ) from None
    certificates = store / "tls" / key / "docker"
    tls = certificates if os.path.isdir(certificates) or not verify else None
    return DockerAddress(url, f"context {name!r}, from {source}", remedy, tls, verify)
