"""Dispatches workers' calls to the report, the progress display, the ledger and the scheduler."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from chaos.core.signals import Terminated
from chaos.plugin.spend_cap import SpendLedger
from chaos.plugin.workers.controller_rpc import TERMINATE, serve
from chaos.plugin.workers.scheduler import TrialScheduler

Receiver = Callable[..., None]
"""Takes the id of a worker, and the arguments of its call."""


class ControllerService:
    def __init__(
        self,
        channels: Mapping[str, Any],
        ledger: SpendLedger | None,
        receivers: Mapping[str, Receiver],
        *,
        splits: bool,
    ) -> None:
        """The caller keeps `channels` up to date with the live workers."""
        self._channels = channels
        self._scheduler = TrialScheduler(channels)
        self._ledger = ledger
        self._splits = splits
        self._receivers = receivers

    def on_message(self, worker: str, channel: Any, message: str) -> None:
        serve(channel, message, partial(self._handle, worker))

    def on_worker_down(self, worker: str) -> None:
        self._scheduler.leave(worker)

    def pytest_keyboard_interrupt(self, excinfo: Any) -> None:
        """Pass SIGTERM on. A terminal sends Ctrl-C to the workers too, but `kill` does not."""
        if excinfo.errisinstance(Terminated):
            for channel in list(self._channels.values()):
                with suppress(OSError):  # The worker has died.
                    channel.send(TERMINATE)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        for line in self._scheduler.lines():
            terminalreporter.line(f"chaos: {line}")

    def _handle(self, worker: str, name: str, *arguments: Any) -> Any:
        if name in self._receivers:
            return self._receivers[name](worker, *arguments)
        if name == "wait_for_work" and not self._splits:
            return None
        if hasattr(SpendLedger, name):
            return getattr(self._ledger, name)(*arguments)
        return getattr(self._scheduler, name)(worker, *arguments)
