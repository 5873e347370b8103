"""Which reads contradict believable wrong data."""

from typing import Any

from chaos.core.data import canonical, leaves, plain
from chaos.core.stage import Draft


def contradicts(read: Draft, lie: Draft) -> bool:
    """True if `read` asks the same and hears otherwise, or holds a field that the lie hid."""
    if (read.name, read.operation) == (lie.name, lie.operation):
        return canonical(read.told) != canonical(lie.told)
    return not (_fields(lie.true) - _fields(lie.told)).isdisjoint(_fields(read.told))


def _fields(reply: Any) -> set[tuple[str, str]]:
    return {
        (next((key for key in reversed(path) if isinstance(key, str)), ""), canonical(value))
        for path, value in leaves(plain(reply))
    }
