"""Recognises the files of a repo that may hold credentials, by their names and contents."""

import re

from chaos.core import credentials
from chaos.core.prose_secrets import in_known_formats
from chaos.repo.file_roles import is_any_test
from chaos.repo.files import File

_DOTENV = re.compile(r"(.*/)?(\.env(rc|\.[^/]*)?|[^/]+\.env)")
_TEMPLATE = re.compile(r"\b(example|sample|template|dist|defaults?|test(ing)?|ci)\b")
_SETTINGS = r"\.(json|ya?ml|toml|ini|cfg|conf|properties|txt)"
_CREDENTIAL_FILE = re.compile(
    r"(.*/)?("
    r"\.(netrc|pypirc|pgpass|git-credentials|dev\.vars)|id_(rsa|dsa|ecdsa|ed25519)|kubeconfig"
    r"|\.(aws|ssh|gnupg|kube|secrets)/.*[^/]"
    r"|[^/]*\.(key|p12|pfx|jks|keystore|tfvars|tfstate(\.backup)?)"
    rf"|\.?([^/]*[-_.])?(secrets?|credentials?|service[-_]?account)(([-_.][^/]*)?{_SETTINGS})?"
    r")",
    re.IGNORECASE,
)
_CONFIGURATION = re.compile(
    rf".*({_SETTINGS}|\.pem|\.sh|\.npmrc|(config|settings|secrets?)\w*\.py)"
)
_MAX_SEARCHED_BYTES = 2**16


def is_dotenv(path: str) -> bool:
    return bool(_DOTENV.fullmatch(path))


def may_hold_secrets(path: str, file: File) -> bool:
    """Return whether a file is named for credentials, or is configuration with a key in it."""
    # Tests have keys that were made for them, and packages have samples.
    if is_any_test(path) or "node_modules/" in path:
        return False
    if _CREDENTIAL_FILE.fullmatch(path):
        return True
    is_searched = len(file.data) <= _MAX_SEARCHED_BYTES and _CONFIGURATION.fullmatch(path)
    return bool(is_searched) and any(in_known_formats(file.text))


def states_a_secret(path: str, dotenv: File) -> bool:
    """Return whether a `.env` file has a real secret, and is not a template or the tests' own."""
    if is_any_test(path) or _TEMPLATE.search(path.rpartition("/")[2]):
        return False
    return any(in_known_formats(dotenv.text)) or any(credentials.in_text(dotenv.text))
