"""Playing many trials on worker threads, while the caller's thread keeps watch.

An agent cannot run on the caller's thread: one that blocks, or swallows every exception, could
then never be left behind.
"""

import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from queue import Empty, SimpleQueue

from chaos.core.calls import in_harness
from chaos.core.errors import Stopped
from chaos.core.signals import Terminated
from chaos.core.trajectory import Trajectory
from chaos.engine.play import Play

_WATCH_EVERY = 0.05
_LAST_CHANCE = 2.0
_WIND_DOWN = 10.0


def free_the_loop() -> None:
    """Before a blocking run: an async agent's own run would block the loop that agents share."""
    if loops := sys.modules.get("chaos.engine.loop"):
        loops.retire(threading.get_ident())


class Pool:
    def __init__(self, concurrency: int) -> None:
        self.abandoned: list[Play] = []
        self._concurrency = concurrency
        self._lock = threading.RLock()
        # Ctrl-C inside an Event's wait can leave it locked.
        self._wake: SimpleQueue[None] = SimpleQueue()
        self._open: set[Play] = set()
        self._acting: set[Play] = set()
        self._workers = 0
        self._error: BaseException | None = None

    def play(self, plays: Iterator[Play], keep: Callable[[Play, Trajectory], None]) -> None:
        """Play them all. The first error of the test's stops the rest, and is raised here."""
        __tracebackhide__ = True
        self._plays, self._keep = plays, keep
        try:
            with self._lock:
                for _ in range(self._concurrency):
                    self._hire(None)
            while self._workers and self._error is None:
                with suppress(Empty):
                    self._wake.get(timeout=_WATCH_EVERY)
                self._watch()
        except BaseException as error:
            self._let_go()
            self.abort(error)
        if self._error is not None:
            self._wind_down()
            raise self._error
        del self._plays, self._keep  # They lead back to the caller, which would outlive its use.

    def warn_of_abandoned(self) -> None:
        for play in self.abandoned:
            warnings.warn(
                f"The agent in trial {play.index} did not stop when its budget ran out, so it was "
                "abandoned and may still be running. Let it end on BaseException, and give its "
                "blocking calls a timeout.",
                RuntimeWarning,
                stacklevel=4,
            )

    def abort(self, error: BaseException) -> None:
        self._error = self._error or error
        self._wake.put(None)

    def _let_go(self) -> None:
        """On a newer Python, an interrupt can fall between taking the lock and its `with` block."""
        with suppress(RuntimeError):
            self._lock.release()

    def _hire(self, stuck: Play | None) -> None:
        self._workers += stuck is None
        threading.Thread(target=self._work, args=(stuck,), name="chaos-trial", daemon=True).start()

    def _watch(self) -> None:
        with self._lock:
            for play in [play for play in self._acting if play.overstays()]:
                # From here the trial belongs to a new worker, whatever the old one goes on to do.
                self._acting.remove(play)
                play.interrupt()
                self._hire(play)

    def _work(self, stuck: Play | None) -> None:
        in_harness.set(True)
        play, replaced = stuck, False
        try:
            if stuck is not None:
                self._take_over(stuck)
            while play := self._next():
                play.begin()
                replaced = True
                if not self._act(play):
                    return
                replaced = False
                self._finish(play)
        except BaseException as error:
            self._let_go()
            if replaced and isinstance(error, Stopped):
                return
            self.abort(_never_an_exit(error))
            if play is not None:
                self._close(play)
        with self._lock:
            self._workers -= 1
            if not self._workers:
                self._wake.put(None)

    def _next(self) -> Play | None:
        with self._lock:
            play = next(self._plays, None) if self._error is None else None
            if play is not None:
                self._open.add(play)
            return play

    def _act(self, play: Play) -> bool:
        """False if the watch has given the trial to another worker."""
        with self._lock:
            if self._error is not None:
                raise self._error
            self._acting.add(play)
        play.act()
        with self._lock:
            mine = play in self._acting
            self._acting.discard(play)
        return mine

    def _take_over(self, play: Play) -> None:
        play.thread.join(_LAST_CHANCE)
        if play.thread.is_alive():
            play.abandon()
            self.abandoned.append(play)
        self._finish(play)

    def _finish(self, play: Play) -> None:
        if self._error is None:
            self._keep(play, play.finish())
        self._close(play)

    def _close(self, play: Play) -> None:
        try:
            play.close()
        finally:
            self._open.discard(play)

    def _wind_down(self) -> None:
        """Stop the trials that are under way, and leave no sandbox behind."""
        with self._lock:
            plays = list(self._open)
        for play in plays:
            play.seal()
        for _ in range(int(_WIND_DOWN / _WATCH_EVERY)):
            if not self._workers:
                break
            threading.Event().wait(_WATCH_EVERY)
            self._watch()
        for play in list(self._open):
            with suppress(Exception):
                play.close()


def _never_an_exit(error: BaseException) -> BaseException:
    """It would end a script with a status of 0, and no verdict."""
    if isinstance(error, Terminated) or not isinstance(error, SystemExit):
        return error
    instead = RuntimeError(
        f"A world, a goal or a fault called sys.exit({error.code!r}). That is the test's error. "
        "To refuse a call, raise chaos.ToolError."
    )
    instead.__cause__ = error
    return instead
