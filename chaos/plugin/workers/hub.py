"""What the controller does for its workers."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

from chaos.plugin.spending import Ledger
from chaos.plugin.workers.board import Board
from chaos.plugin.workers.link import serve


class Hub:
    def __init__(
        self,
        alive: Collection[str],
        ledger: Ledger | None,
        receive: Callable[[str], None],
        *,
        splits: bool,
    ) -> None:
        self._board = Board(alive)
        self._ledger = ledger
        self._splits = splits
        self._receive = receive

    def hear(self, worker: str, channel: Any, message: str) -> None:
        serve(channel, message, partial(self._handle, worker))

    def bury(self, worker: str) -> None:
        self._board.leave(worker)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        for line in self._board.lines():
            terminalreporter.line(f"chaos: {line}")

    def _handle(self, worker: str, name: str, *arguments: Any) -> Any:
        if name == "report":
            return self._receive(*arguments)
        if name == "enlist" and not self._splits:
            return None
        if hasattr(Ledger, name):
            return getattr(self._ledger, name)(*arguments)
        return getattr(self._board, name)(worker, *arguments)
