"""Guesses which new tool or field replaces one that was removed."""

import re
from collections.abc import Callable, Iterable

_NEGATION = re.compile("un|de|dis|no[nt]?")


def guess_successors(
    lost: Iterable[str], added: Iterable[str], similarity: Callable[[str, str], float]
) -> dict[str, str]:
    """Map removed names to added names whose similarity is at least 0.9, the best first.

    A pair is only a hint for the reader, so nothing is concluded from it.
    """
    pairs: dict[str, str] = {}
    scores = [(similarity(before, after), before, after) for before in lost for after in added]
    for score, before, after in sorted(scores, key=lambda each: -each[0]):
        is_free = before not in pairs and after not in pairs.values()
        if score >= 0.9 and is_free and not _are_opposites(before, after):
            pairs[before] = after
    return pairs


def _are_opposites(one: str, other: str) -> bool:
    """Whether one name is the other with a negating prefix on a word, as `unlock_user` is."""
    short, long = sorted((re.sub(r"[\W_]", "", name.lower()) for name in (one, other)), key=len)
    return any(
        long[: found.start()] + long[found.end() :] == short for found in _NEGATION.finditer(long)
    )
