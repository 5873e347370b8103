"""A ready goal: end in the state that the clean twin ended in."""

import fnmatch
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from chaos.core import checks
from chaos.core.data import Opaque, canonical, leaves
from chaos.core.redaction import is_shown, redact


@dataclass(frozen=True)
class SameAsTwin:
    ignore: tuple[str, ...]

    def __call__(self, world: Any, answer: Any) -> bool:
        raise TypeError("same_as_twin(...) must be the goal itself, and not be called by one.")

    def _difference(self, state: Any, twins: Any) -> str:
        """The first place at which the states differ, in words. Empty if there is none."""
        ours, theirs = (dict(leaves(self._kept(each, ()))) for each in (state, twins))
        for path, value in ours.items():
            if isinstance(value, Opaque):
                raise TypeError(
                    f"same_as_twin cannot see into the {value} at {'.'.join(map(str, path))!r}. "
                    "Make the snapshot plain data, or name it in ignore=."
                )
        for path in [*theirs, *ours]:
            pair = [canonical(each[path]) if path in each else "absent" for each in (ours, theirs)]
            if pair[0] != pair[1]:
                place = ".".join(map(str, path)) or "the state"
                if not (is_shown(state, path) and is_shown(twins, path)):
                    return f"At the end, {place} differs from the twin's."
                pair = [redact(each) for each in pair]
                return f"At the end, {place} is {pair[0]:.80} and the twin's is {pair[1]:.80}."
        return ""

    def _kept(self, data: Any, path: tuple[str, ...]) -> Any:
        if isinstance(data, list):
            return [self._kept(item, path) for item in data]
        if not isinstance(data, dict):
            return data
        kept = (key for key in data if not self._ignores((*path, key)))
        return {key: self._kept(data[key], (*path, key)) for key in kept}

    def _ignores(self, path: tuple[str, ...]) -> bool:
        endings = (name.split(".") for name in self.ignore)
        return any(
            len(each) <= len(path) and all(map(fnmatch.fnmatchcase, path[-len(each) :], each))
            for each in endings
        )


def same_as_twin(*, ignore: str | Sequence[str] = ()) -> SameAsTwin:
    """A goal that holds if the final state equals the clean twin's.

    Args:
        ignore: Keys at any depth, dotted paths or globs to leave out, such as ids and timestamps.
    """
    return SameAsTwin(checks.texts("ignore", ignore))
