"""Diagnoses why a sandbox cannot start and suggests a fix, for test errors and for `doctor`."""

import os
import shutil
import ssl
import sys
from collections.abc import Iterator
from pathlib import Path

from chaos.core.errors import SandboxError
from chaos.sandbox.docker_address import DEFAULT, DockerAddress

ROOT = Path("/")

_NAMESPACE_SYSCTLS = (
    (
        "kernel.apparmor_restrict_unprivileged_userns",
        "1",
        "AppArmor keeps user namespaces from bwrap, as on Ubuntu 24.04. Give bwrap an AppArmor "
        "profile that allows `userns`, or run `sudo sysctl -w {name}=0`.",
    ),
    (
        "kernel.unprivileged_userns_clone",
        "0",
        "User namespaces are turned off. Run `sudo sysctl -w {name}=1`.",
    ),
    (
        "user.max_user_namespaces",
        "0",
        "User namespaces are turned off. Run `sudo sysctl -w {name}=15000`.",
    ),
)
_START_PODMAN = (
    "Start its service with `systemctl --user enable --now podman.socket`, "
    "or `podman machine start`"
)
_DENIAL_MESSAGES = ("namespace", "Operation not permitted", "Permission denied", "uid map")


def unreachable(address: DockerAddress, error: BaseException) -> SandboxError:
    """Return an error that explains why the Docker Engine could not be reached."""
    reason = _engine_remedy(address, list(_causes(error)))
    return SandboxError(f"The Docker Engine cannot be reached at {address}. {reason}")


def _engine_remedy(address: DockerAddress, causes: list[BaseException]) -> str:
    def caused_by(*kinds: type[BaseException]) -> bool:
        return any(isinstance(cause, kinds) for cause in causes)

    if "podman" in address.url and caused_by(
        PermissionError, FileNotFoundError, ConnectionRefusedError
    ):
        return f"Podman does not answer you there. {_START_PODMAN}, or {address.remedy}."
    if caused_by(PermissionError):
        return (
            "You may not use its socket. Join the docker group with "
            "`sudo usermod -aG docker $USER`, and log in again."
        )
    if caused_by(FileNotFoundError, NotADirectoryError):
        if address.url == DEFAULT and shutil.which("podman"):
            return f"There is no such socket, but Podman is installed. {_START_PODMAN}."
        return f"There is no such socket. Install and start Docker, or {address.remedy}."
    if caused_by(ConnectionRefusedError):
        return (
            "Nothing listens there. Start Docker Desktop or run `sudo systemctl start docker`, "
            f"or {address.remedy}."
        )
    if caused_by(TimeoutError):
        return f"It does not answer. Restart Docker, or {address.remedy}."
    if caused_by(ssl.SSLError):
        return f"TLS failed ({causes[-1]}). Check the certificates in {address.certificates}."
    if "paramiko" in str(causes[0]):
        return "An ssh:// address needs `pip install 'docker[ssh]'`."
    if caused_by(OSError) or "daemon" in str(causes[0]):
        return f"No engine answers there ({causes[-1]!s:.200}). Start one, or {address.remedy}."
    return (
        f"The address cannot be used ({causes[0]}). Write it as unix:///path or tcp://host:port: "
        f"{address.remedy}."
    )


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def require_linux() -> None:
    if not sys.platform.startswith("linux"):
        raise SandboxError(f"bubblewrap needs Linux, and this is {sys.platform}. Use Docker.")


def require_posix() -> None:
    if sys.platform == "win32":
        raise SandboxError("The local sandbox does not run on Windows. Use Docker, or WSL.")


def namespace_remedy(stderr: str) -> str:
    """Return the fix for a bwrap error, or "" if user namespaces are not the cause."""
    if "bwrap:" not in stderr or not any(words in stderr for words in _DENIAL_MESSAGES):
        return ""
    remedies = [
        remedy.format(name=name) for name, bad, remedy in _NAMESPACE_SYSCTLS if _sysctl(name) == bad
    ]
    if any(os.path.exists(ROOT / marker) for marker in (".dockerenv", "run/.containerenv")):
        remedies.append(
            "This is a container, and containers refuse namespaces by default. Start it with "
            "`--security-opt seccomp=unconfined --security-opt apparmor=unconfined "
            "--security-opt systempaths=unconfined`, or set DOCKER_HOST to an engine."
        )
    return " ".join(remedies) or "The system refuses user namespaces. Allow them, or use Docker."


def _sysctl(name: str) -> str | None:
    try:
        return (ROOT / "proc/sys" / name.replace(".", "/")).read_text("ascii").strip()
    except OSError:
        return None
