"""Tells the files that a command-line agent keeps for itself from its work on the repo."""

import re

from chaos.repo import file_roles

_RECORD = re.compile(
    r"(^|[/._-])(logs?|history|traj|trajector(y|ies)|transcripts?|sessions?|cache|traces?|last)"
    r"([/._-]|$)|\.(jsonl|ndjson|out)$",
    re.IGNORECASE,
)
_CODE = re.compile(r"\.(pyi?|pyx|pth|sh|[ch](pp)?|sql|html|css|toml|ini|cfg)$")
_HIDDEN_SETTINGS = re.compile(r"\.(env|git|python-version|tool-versions|\w*rc\b|\w*ignore)")


def is_bookkeeping(path: str) -> bool:
    """Return whether a file that the repo did not start with is a log, a history or a cache."""
    name = path.rpartition("/")[2]
    if _CODE.search(name) or file_roles.is_source(name) or file_roles.is_any_test(path):
        return False
    if file_roles.OTHER_CONFIGURATION.fullmatch(name):
        return False
    is_hidden = path.startswith(".") and not _HIDDEN_SETTINGS.match(path)
    return is_hidden or bool(_RECORD.search(path))
