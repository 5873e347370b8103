"""Decides whether and when a trial is played again, after its provider has spoiled it."""

from collections.abc import Callable
from dataclasses import replace

from chaos.core.clock import real_monotonic, real_sleep
from chaos.core.errors import Stopped
from chaos.core.redaction import redact
from chaos.core.trajectory import Failure, ProviderTrouble, is_retryable
from chaos.engine.context import POLL_SECONDS
from chaos.scoring.metric import ProviderFailed
from chaos.scoring.run_metrics import count

PAUSES = (0.5, 1.0, 2.0)
LONGEST_PAUSE = 60.0


def pause_before(name: str, failure: Failure, so_far: ProviderTrouble, why_not: str) -> float:
    """Return the seconds to wait, or raise `ProviderFailed` if the trial is not to be run again.

    `why_not` is the reason that it cannot be, if there is one.
    """
    __tracebackhide__ = True
    if not why_not and so_far.reruns < len(PAUSES):
        if failure.retry_after is not None:
            return min(failure.retry_after, LONGEST_PAUSE)
        return PAUSES[so_far.reruns] if is_retryable(failure.status) else 0.0
    tried = (
        f"It cannot be played again, as {why_not}"
        if why_not
        else f"It was played {so_far.reruns + 1} times"
    )
    raise ProviderFailed(
        redact(
            f"There is no verdict, as the model's provider failed in {name} and the agent's own "
            f"retries did not get past it. {tried}, and met {count(len(so_far.errors), 'error')}. "
            f"The last was {failure.status}: {failure.message}"
        )
    )


def wait(seconds: float, is_stopped: Callable[[], bool]) -> None:
    end = real_monotonic() + seconds
    while (left := end - real_monotonic()) > 0:
        if is_stopped():
            raise Stopped("The run has been stopped.")
        real_sleep(min(left, POLL_SECONDS))


def add_up(earlier: ProviderTrouble | None, latest: ProviderTrouble) -> ProviderTrouble:
    """Combine the trouble of a trial's earlier plays with that of its latest."""
    if earlier is None:
        return latest
    return replace(latest, errors=earlier.errors + latest.errors, reruns=earlier.reruns)
