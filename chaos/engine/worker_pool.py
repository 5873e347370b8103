"""Executes trials on worker threads, while the caller's thread watches their time budgets.

An agent cannot run on the caller's thread: one that blocks, or swallows every exception, could
then never be left behind.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from queue import Empty, SimpleQueue

from chaos.core.calls import in_harness
from chaos.core.clock import real_sleep
from chaos.core.errors import Stopped
from chaos.core.signals import Terminated
from chaos.core.trajectory import Trajectory
from chaos.engine import debuggers
from chaos.engine.trial_execution import TrialExecution

_WATCH_INTERVAL = 0.05
_JOIN_TIMEOUT = 2.0
_SHUTDOWN_TIMEOUT = 10.0


class WorkerPool:
    def __init__(self) -> None:
        self.abandoned: list[str] = []
        self._lock = threading.RLock()
        # A queue, because Ctrl-C inside an Event's wait can leave the Event locked.
        self._wake: SimpleQueue[None] = SimpleQueue()
        self._open: set[TrialExecution] = set()
        self._in_agent: set[TrialExecution] = set()
        self._workers = 0
        self._cpu_time = time.process_time()
        self._error: BaseException | None = None

    def run(
        self,
        executions: Iterator[TrialExecution],
        on_end: Callable[[TrialExecution, Trajectory], None],
        workers: int,
        on_tick: Callable[[], None],
    ) -> None:
        """Run them all. The first error of the test stops the rest, and is raised here."""
        __tracebackhide__ = True
        self._executions, self._on_end = executions, on_end
        try:
            with self._lock:
                for _ in range(workers):
                    self._start_worker(None)
            while self._workers and self._error is None:
                with suppress(Empty):
                    self._wake.get(timeout=_WATCH_INTERVAL)
                self._watch()
                on_tick()
        except BaseException as error:
            self._release_lock()
            self.abort(error)
        if self._error is not None:
            self._shut_down()
            raise self._error
        del self._executions, self._on_end  # They would keep the caller's objects alive.

    def abort(self, error: BaseException) -> None:
        self._error = self._error or error
        self._wake.put(None)

    def _release_lock(self) -> None:
        """On a newer Python, an interrupt can fall between taking the lock and its `with` block."""
        with suppress(RuntimeError):
            self._lock.release()

    def _start_worker(self, stuck: TrialExecution | None) -> None:
        """Start a worker, in place of the one that is stuck in a trial if that is given."""
        self._workers += stuck is None
        threading.Thread(target=self._work, args=(stuck,), name="chaos-trial", daemon=True).start()

    def _watch(self) -> None:
        at_breakpoint = bool(self._in_agent) and debuggers.is_at_breakpoint()
        since, self._cpu_time = self._cpu_time, time.process_time()
        with self._lock:
            in_harness_work = any(trial.is_in_harness for trial in list(self._open))
            harness_cpu = self._cpu_time - since if in_harness_work else 0
            for trial in list(self._in_agent):
                if not trial.is_stuck(at_breakpoint=at_breakpoint, harness_cpu=harness_cpu):
                    continue
                # From here the trial belongs to a new worker, whatever the old one goes on to do.
                self._in_agent.remove(trial)
                trial.interrupt()
                self._start_worker(trial)

    def _work(self, stuck: TrialExecution | None) -> None:
        in_harness.set(True)
        trial, may_be_replaced = stuck, False
        try:
            rerun = None if stuck is None else self._take_over(stuck)
            while trial := rerun or self._next():
                trial.open()
                may_be_replaced = True
                if not self._run_agent(trial):
                    return
                may_be_replaced = False
                rerun = self._finish(trial)
        except BaseException as error:
            self._release_lock()
            if may_be_replaced and isinstance(error, Stopped):
                return
            self.abort(_exit_as_error(error))
            if trial is not None:
                self._close(trial)
        with self._lock:
            self._workers -= 1
            if not self._workers:
                self._wake.put(None)

    def _next(self) -> TrialExecution | None:
        with self._lock:
            trial = next(self._executions, None) if self._error is None else None
            if trial is not None:
                self._open.add(trial)
            return trial

    def _run_agent(self, trial: TrialExecution) -> bool:
        """Return False if the watcher has given the trial to another worker meanwhile."""
        with self._lock:
            if self._error is not None:
                raise self._error
            self._in_agent.add(trial)
        trial.run_agent()
        with self._lock:
            still_mine = trial in self._in_agent
            self._in_agent.discard(trial)
        return still_mine

    def _take_over(self, trial: TrialExecution) -> TrialExecution | None:
        trial.thread.join(_JOIN_TIMEOUT)
        if trial.thread.is_alive():
            trial.abandon()
            self.abandoned.append(trial.spec.name)
        return self._finish(trial)

    def _finish(self, trial: TrialExecution) -> TrialExecution | None:
        """Return the trial's rerun, if it needs one. This worker must play it: others may wait."""
        rerun = None
        if self._error is None and (rerun := trial.rerun()) is None:
            self._on_end(trial.first_play, trial.finish())
        if rerun is not None:
            with self._lock:
                self._open.add(rerun)
                if self._error is not None:
                    rerun.stop()
        self._close(trial)
        return rerun

    def _close(self, trial: TrialExecution) -> None:
        try:
            trial.close()
        finally:
            self._open.discard(trial)

    def _shut_down(self) -> None:
        """Stop the trials that are under way, and leave no sandbox behind."""
        with self._lock:
            trials = list(self._open)
        for trial in trials:
            trial.stop()
        for _ in range(int(_SHUTDOWN_TIMEOUT / _WATCH_INTERVAL)):
            if not self._workers:
                break
            real_sleep(_WATCH_INTERVAL)
            self._watch()
        for trial in list(self._open):
            with suppress(Exception):
                trial.close()


def _exit_as_error(error: BaseException) -> BaseException:
    """Replace a `SystemExit`, which would end a script with a status of 0 and no verdict."""
    if isinstance(error, Terminated) or not isinstance(error, SystemExit):
        return error
    instead = RuntimeError(
        f"A world, a goal or a fault called sys.exit({error.code!r}). That is the test's error. "
        "To refuse a call, raise chaos.ToolError."
    )
    instead.__cause__ = error
    return instead
