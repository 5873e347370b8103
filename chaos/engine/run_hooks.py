"""The hooks by which pytest or the command line sets a run's options and collects its results."""

import re
import secrets
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Any

from chaos.core.seeding import derive
from chaos.engine.sharding import TrialShard
from chaos.report.progress_counts import TrialCounter
from chaos.report.trial_recorder import ReportRecorder
from chaos.scoring.result import Result
from chaos.scoring.trial import Trial

if TYPE_CHECKING:
    from chaos.llm.spend_cap import SpendCap
    from chaos.report.estimate import Estimate


class RunHooks:
    """The plugin subclasses this, to supply its options and to collect results."""

    trials: int | None = None
    trial: int | None = None
    sandbox: str | None = None
    model: Any = None
    """For a run that has no `model=`."""
    concurrency: int | None = None
    recorder: ReportRecorder = ReportRecorder()
    """Takes each trial as it ends, and what explore, fuzz and rescue found, for the report."""
    meter: "SpendCap | None" = None
    """Set if there is a spending cap."""
    replays = False
    """Whether every run is to be replayed, even one with no `model=`."""
    is_worker = False
    """Whether this process is one of xdist's workers."""
    summarises_spending = False
    """Whether what was spent and saved is printed at the end, so that each run need not say."""
    debrief = False
    """Whether every run that has a model is debriefed."""
    counter: TrialCounter | None = None
    """Counts the trials as they end, for the progress display."""
    on_estimate: "Callable[[Estimate], None] | None" = None
    """If it is set, a run makes one clean trial, and calls this with what the rest would cost."""
    clean_trials: dict[Any, Any] | None = None
    """In an estimate, where the runs of one test keep the clean trials that they share."""
    writes_recordings = True

    def shard(self, indexes: Sequence[int], key: str) -> TrialShard:
        """Return this process's trials. Only runs with the same `key` may be split between them."""
        return TrialShard(indexes)

    def require_whole_run(self, what: str) -> None:
        """Called before trials that cannot be shared with another process."""

    def seed(self) -> int:
        return secrets.randbelow(2**32)

    def recordings(self) -> tuple[Path | None, Path | None]:
        """Return the files to record the next run's model calls in, and to replay them from."""
        return None, None

    def unclaimed_recording(self, is_used: Callable[[], bool]) -> Path | None:
        """Return what a run with no `model=` replays. Unless it is used, it is the next run's."""
        return None

    def again(self, result: Result, trial: Trial) -> str:
        return f"pass seed={result.seed} to chaos.run, and see trial {trial.index}"

    def record(self, result: Result, agent: str, doubt: str) -> None:
        pass

    def progress(self, text: str) -> None:
        """Show a message at once, past any capture."""
        print(text, file=sys.stderr, flush=True)


def recording_name(test: str, number: int) -> str:
    """Return the name of the file, in a folder of recordings, for one of a test's runs."""
    readable = re.sub(r"[^\w.-]+", "_", test.rpartition("::")[2])[:80]
    return f"{readable}-{derive(test):08x}-{number}.json"


chosen_hooks: ContextVar[RunHooks | None] = ContextVar("chosen_hooks", default=None)


@contextmanager
def using_hooks(hooks: RunHooks) -> Iterator[None]:
    """Make the runs in the block use these hooks, even inside pytest."""
    outer = chosen_hooks.set(hooks)
    try:
        yield
    finally:
        chosen_hooks.reset(outer)


def current_hooks() -> RunHooks:
    if chosen := chosen_hooks.get():
        return chosen
    # Looked up and not imported, so that chaos.run needs no pytest.
    plugin = sys.modules.get("pytest_chaos")
    hooks: RunHooks | None = plugin.run_hooks() if plugin else None
    return hooks or RunHooks()
