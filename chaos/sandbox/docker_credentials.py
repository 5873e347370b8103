"""Checks that the credential helpers in Docker's config.json exist, before the SDK runs them."""

import shutil

from docker import auth
from docker.utils.config import find_config_file

from chaos.core.errors import SandboxError


def require_credential_helpers(pulling: str | None = None) -> None:
    """Raise if a helper is missing: the one for `pulling`, or any, as a build runs them all."""
    config = auth.load_config()
    settings = {'"credsStore"': config.creds_store} | {
        f'"{registry}" in "credHelpers"': helper for registry, helper in config.cred_helpers.items()
    }
    needed = set(settings.values())
    if pulling:
        needed = {config.get_credential_store(auth.resolve_repository_name(pulling)[0])}
    for setting, helper in settings.items():
        if helper and helper in needed and not shutil.which(f"docker-credential-{helper}"):
            raise SandboxError(
                f"{find_config_file()!s} names the credential helper docker-credential-{helper}, "
                f"which is not on PATH. Install it, or remove {setting} from that file."
            )


def helper_failure(error: BaseException) -> str:
    """Describe the failure of a helper that is installed, with the fix."""
    return (
        f"a credential helper failed ({error}). Unlock it or log in to it, or remove it from "
        f'"credsStore" and "credHelpers" in {find_config_file()!s}.'
    )
