"""What the agent's own calls did to the repo in a run's twins, for trials that hold one back."""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass

from chaos.core.agent_tools import AgentResult
from chaos.repo.fault_effects import Breakage
from chaos.repo.files import Files

_MOST_KEPT = 4096
CallKey = tuple[int, str, str]
"""The trial's seed, the tool's name and the call's arguments."""


@dataclass(frozen=True)
class TwinEdit:
    """One call of a twin's. `loss` is what holding it back would do, and None if nothing."""

    call: CallKey
    result: AgentResult
    home: str
    loss: Breakage | None

    def fits(self, files: Files, packages: Mapping[str, str]) -> bool:
        """Whether the call would do the same now, as what it changed is as the twin found it."""
        if self.loss is None:
            return False
        return all(files.get(path) == old for path, (_, old) in self.loss.files.items()) and all(
            packages.get(name) != version for name, version in self.loss.packages.items()
        )


class TwinEdits:
    def __init__(self) -> None:
        self._edits: deque[TwinEdit] = deque(maxlen=_MOST_KEPT)

    def add(self, edit: TwinEdit) -> None:
        self._edits.append(edit)

    def of(self, call: CallKey) -> list[TwinEdit]:
        return [each for each in tuple(self._edits) if each.call == call]
