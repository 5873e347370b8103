"""Guesses from a remote method's name whether it only reads. In doubt it is a write."""

import re

from chaos.core.names import words

_READ_VERBS = {
    *("get", "list", "read", "find", "search", "query", "describe", "fetch", "lookup", "count"),
    *("show", "info", "history", "replies", "status", "exists", "estimate", "ping"),
}
# As in get_or_create, list_add and fetchNext.
_WRITE_WORDS = {
    *("or", "and", "new", "next", "lock", "create", "add", "append", "insert", "set", "update"),
    *("put", "push", "pop", "delete", "remove", "clear", "reset", "save", "send", "increment"),
}
_NAMESPACE = re.compile(r".*[./:]|[a-z0-9]+_(?=[a-z]+[A-Z])")  # As in tools/list and eth_getLogs.


def sounds_like_a_read(method: str) -> bool:
    namespace = _NAMESPACE.match(method)
    name = method[namespace.end() :] if namespace else method
    said = words(name)
    return bool(said) and said[0] in _READ_VERBS and _WRITE_WORDS.isdisjoint(said)
