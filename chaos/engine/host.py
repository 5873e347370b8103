"""What surrounds a run: pytest, if a test is running, or else nothing."""

import secrets
import sys
from pathlib import Path

from chaos.scoring.result import Result
from chaos.scoring.summary import Summary
from chaos.scoring.trial import Trial


class Host:
    """The plugin subclasses this, to supply its options and to collect results."""

    trials: int | None = None
    trial: int | None = None
    sandbox: str | None = None

    def seed(self) -> int:
        return secrets.randbelow(2**32)

    def recordings(self) -> tuple[Path | None, Path | None]:
        """The file to record the next run's model calls in, and the one to replay them from."""
        return None, None

    def again(self, result: Result, trial: Trial) -> str:
        return f"pass seed={result.seed} to chaos.run, and see trial {trial.index}"

    def record(self, result: Result, summary: Summary) -> None:
        pass

    def progress(self, text: str) -> None:
        print(text, file=sys.stderr, flush=True)


def current_host() -> Host:
    # Looked up and not imported, so that chaos.run needs no pytest.
    plugin = sys.modules.get("pytest_chaos")
    host: Host | None = plugin.host() if plugin else None
    return host or Host()
