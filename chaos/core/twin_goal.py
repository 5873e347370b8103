"""A ready goal: end in the state that the clean twin ended in."""

import fnmatch
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from chaos.core import checks
from chaos.core.data import Opaque, canonical, leaves, same
from chaos.core.redaction import is_shown, redact
from chaos.core.stage import Draft
from chaos.core.state_matching import ABSENT, Call, StateMatcher
from chaos.core.trajectory import Trajectory


class History(NamedTuple):
    """How a trial came to its final state."""

    task: str
    first_state: Any
    steps: Sequence[Draft]
    seconds: float


@dataclass(frozen=True)
class SameAsTwin:
    ignore: tuple[str, ...]

    def __call__(self, world: Any, answer: Any) -> bool:
        raise TypeError("same_as_twin(...) must be the goal itself, and not be called by one.")

    def _difference(self, state: Any, twin: Trajectory, history: History) -> str:
        """The first place at which the states differ, in words. Empty if there is none."""
        ours, theirs = (self._kept(each, ()) for each in (state, twin.judgement.state))
        for path, value in leaves(ours):
            if isinstance(value, Opaque):
                raise TypeError(
                    f"same_as_twin cannot see into the {value} at {'.'.join(map(str, path))!r}. "
                    "Make the snapshot plain data, or name it in ignore=."
                )
        steps = [step.freeze() for step in history.steps]
        matcher = StateMatcher(
            history.task,
            history.first_state,
            [Call(s.args, s.told, s.writes, bool(s.changes)) for s in steps],
            [Call(s.args, s.told, s.writes, bool(s.changes)) for s in twin.steps],
            history.seconds + twin.ending.moment.clock + twin.ending.moment.wall,
        )
        found = matcher.first_difference(ours, theirs)
        if found is None:
            return ""
        place = ".".join(map(str, found.path)) or "the state"
        if not (is_shown(state, found.path) and is_shown(twin.judgement.state, found.path)):
            return f"At the end, {place} differs from the twin's."
        one, other = (
            "absent" if value is ABSENT else redact(canonical(value))
            for value in (found.ours, found.theirs)
        )
        return f"At the end, {place} is {one:.80} and the twin's is {other:.80}."

    def _idle(self, twin: Trajectory, history: History) -> bool:
        """Whether the twin changed nothing that this goal compares."""
        return same(self._kept(twin.judgement.state, ()), self._kept(history.first_state, ()))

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

    Ids and times that the world made are matched by their role, also inside text.

    Args:
        ignore: Keys at any depth, dotted paths or globs to leave out, such as a request log.
    """
    return SameAsTwin(checks.texts("ignore", ignore))
