"""Signs a request to Bedrock again, as AWS's signature covers the host, the path and the body."""

import importlib.util
import os
import re
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

from chaos.core import secrets
from chaos.core.patches import SharedPatch, wrapped
from chaos.transports.http import HttpRequest

HOST_CREDENTIALS = "signed-by-the-model-proxy"
"""The bearer token of a program that has no credentials. It stands for those of this process."""

_SCOPE = re.compile(r"AWS4-HMAC-SHA256 +Credential=([^/\s]+)/\d+/([\w-]+)/(bedrock[\w-]*)/")
_REGION = re.compile(r"\.([a-z]{2,4}(?:-[a-z]+)+-\d+)\.")
_OF_THE_SIGNATURE = ("authorization", "x-amz-date", "x-amz-security-token", "x-amz-content-sha256")
_MAX_KEPT = 64  # An agent may assume a role anew in every trial.

_lock = threading.Lock()
_signers: dict[str, tuple[str, str | None]] = {}
"""The secret key and the session token, by access key. They are kept only during a run."""


class SigningError(ValueError):
    """A request needs a new signature, which cannot be made."""


def signed_for(url: str, http: HttpRequest) -> HttpRequest:
    """Return `http` with a signature that is valid at `url`, if it was signed for Bedrock."""
    __tracebackhide__ = True  # With --showlocals, pytest would print the credentials.
    authorization = http.headers.get("authorization", "")
    if scope := _SCOPE.match(authorization):
        if url == http.url and not http.changed:
            return http
        access_key, region, service = scope.groups()
        _require_botocore()
        return _sign(url, http, _credentials_of(access_key), region, service)
    if authorization != f"Bearer {HOST_CREDENTIALS}":
        return http
    if token := os.environ.get("AWS_BEARER_TOKEN_BEDROCK"):
        return replace(http, headers={**http.headers, "authorization": f"Bearer {token}"})
    _require_botocore()
    if (credentials := _default_credentials()) is None:
        raise SigningError(
            "The program called Bedrock, and botocore finds no AWS credentials to sign the request "
            "with. Set AWS_BEARER_TOKEN_BEDROCK, AWS_PROFILE, or AWS_ACCESS_KEY_ID and "
            "AWS_SECRET_ACCESS_KEY."
        )
    in_host = _REGION.search(urlsplit(url).netloc)
    return _sign(url, http, credentials, in_host[1] if in_host else default_region(), "bedrock")


def default_region() -> str:
    return os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or "us-east-1"


def note_variables(variables: Mapping[str, str]) -> None:
    """Note the credentials among the variables that are given to a program."""
    access_key, secret = variables.get("AWS_ACCESS_KEY_ID"), variables.get("AWS_SECRET_ACCESS_KEY")
    if access_key and secret:
        _note(access_key, secret, variables.get("AWS_SESSION_TOKEN"))


def _note(access_key: str, secret: str, token: str | None) -> None:
    secrets.remember(filter(None, (access_key, secret, token)))
    with _lock:
        _signers.pop(access_key, None)
        _signers[access_key] = secret, token
        if len(_signers) > _MAX_KEPT:
            del _signers[next(iter(_signers))]


def _require_botocore() -> None:
    if importlib.util.find_spec("botocore") is None:
        raise SigningError(
            "The model proxy must sign this request to Bedrock again. Run: pip install botocore"
        )


def _credentials_of(access_key: str) -> tuple[str, str, str | None]:
    __tracebackhide__ = True
    if known := _signers.get(access_key):
        return access_key, *known
    if (default := _default_credentials()) and default[0] == access_key:
        return default
    raise SigningError(
        "The model proxy must sign this request to Bedrock again, as it has changed the request or "
        "its host, and it does not have the credentials that signed it. Put them in "
        "AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_SESSION_TOKEN, or use a Bedrock API key "
        "(AWS_BEARER_TOKEN_BEDROCK), which needs no signature."
    )


def _default_credentials() -> tuple[str, str, str | None] | None:
    __tracebackhide__ = True
    from botocore.exceptions import BotoCoreError, ClientError
    from botocore.session import Session

    try:
        found = Session().get_credentials()
        frozen = found and found.get_frozen_credentials()
    except (BotoCoreError, ClientError) as error:
        raise SigningError(f"The AWS credentials for Bedrock cannot be read: {error}") from None
    if frozen is None:
        return None
    _note(frozen.access_key, frozen.secret_key, frozen.token)
    return frozen.access_key, frozen.secret_key, frozen.token


def _sign(
    url: str, http: HttpRequest, credentials: tuple[str, str, str | None], region: str, service: str
) -> HttpRequest:
    __tracebackhide__ = True
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.credentials import Credentials

    kept = {name: value for name, value in http.headers.items() if name not in _OF_THE_SIGNATURE}
    # The others may be set anew on the way out, which would break a signature over them.
    signed = {n: v for n, v in kept.items() if n == "content-type" or n.startswith("x-amz")}
    request = AWSRequest(http.method, url, signed, http.body)
    SigV4Auth(Credentials(*credentials), service, region).add_auth(request)
    added = {name.lower(): value for name, value in request.headers.items()}
    return replace(http, headers=kept | added)


def _noting(add_auth: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def noting(signer: Any, request: Any) -> Any:
        __tracebackhide__ = True
        result = add_auth(signer, request)
        if _SCOPE.match(request.headers.get("Authorization") or ""):
            used = signer.credentials
            _note(used.access_key, used.secret_key, used.token)
        return result

    return noting


def _patches() -> ExitStack:
    patches = ExitStack()
    patches.callback(_signers.clear)
    if importlib.util.find_spec("botocore"):
        from botocore.auth import AUTH_TYPE_MAPS, SigV4Auth

        for signer in {SigV4Auth, AUTH_TYPE_MAPS["v4"]}:  # They differ if awscrt is installed.
            patches.enter_context(wrapped(signer, "add_auth", _noting))
    return patches


_patch = SharedPatch(_patches)


def noting_signers(model: object) -> AbstractContextManager[None]:
    """Note the credentials with which botocore signs for Bedrock, during a run with this `model=`.

    With no base URL, botocore is not imported for that.
    """
    return _patch if isinstance(model, str) or "botocore" in sys.modules else nullcontext()
