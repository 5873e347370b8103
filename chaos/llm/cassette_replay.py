"""Chooses what to replay from a recording and the interrupted runs in its journal."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from chaos.core.trajectory import is_retryable
from chaos.llm import cassette, cassette_journal
from chaos.llm.cassette import FORMAT, Exchange, Recording
from chaos.llm.cassette_journal import JournalRun

Trials = Mapping[str, Sequence[Exchange]]

_REJECTED_STATUSES = (401, 402, 403, 404)


def is_reply(exchange: Exchange) -> bool:
    """Whether the model answered. A gateway may send its error page with status 200."""
    return exchange.status < 300 and "html" not in exchange.content_type


def provider_failed(exchanges: Sequence[Exchange]) -> bool:
    """Whether a trial got only errors, or ended on a refused key or an outage.

    A 400 after some replies is the agent's doing, as when it overflows the context.
    """
    if not exchanges or is_reply(last := exchanges[-1]):
        return False
    outage = last.status < 400 or last.status in _REJECTED_STATUSES or is_retryable(last.status)
    return outage or not any(map(is_reply, exchanges))


def may_replace(new: Trials, old: Trials) -> bool:
    """Whether new trials may replace old ones: the provider served them all, or no fewer."""
    (served, failed), (served_before, failed_before) = _tally(new), _tally(old)
    if not (_has_reply(new) and _has_reply(old)):
        return not _has_reply(old)
    return not failed or (served >= served_before and failed <= failed_before)


def is_worth_keeping(file: Recording, runs: Collection[JournalRun]) -> bool:
    """Whether the file has a reply, and is more than a snapshot of the journal."""
    journaled: dict[str, list[list[Exchange]]] = {}
    for run in runs:
        if run.seed == file.seed:
            journaled.setdefault(run.trial, []).append(run.exchanges)
    return any(
        all(run[: len(trial)] != trial for run in journaled.get(name, ()))
        for name, trial in file.trials.items()
        if any(map(is_reply, trial))
    )


def snapshot(runs: Sequence[JournalRun]) -> Recording:
    """Return the best run of each trial, for the seed that has the most replies."""
    replies: Counter[int] = Counter()
    for run in reversed(runs):
        replies[run.seed] += sum(map(is_reply, run.exchanges))
    seed = replies.most_common(1)[0][0]
    trials: dict[str, list[Exchange]] = {}
    for run in _best_first(runs):
        if run.seed == seed:
            trials.setdefault(run.trial, run.exchanges)
    return Recording(format=FORMAT, seed=seed, trials=trials)


class Replay:
    """A recording, with its journal's replies for the requests that it lacks."""

    def __init__(self, path: Path) -> None:
        runs = cassette_journal.read(cassette_journal.path_for(path))
        file = snapshot(runs) if runs and not path.exists() else cassette.load(path)
        self.seed = file.seed
        self._runs: dict[str, list[JournalRun]] = {}
        recorded = [
            JournalRun("", file.seed, name, trial, True) for name, trial in file.trials.items()
        ]
        if is_worth_keeping(file, runs) or not runs:
            ordered = [*recorded, *_best_first(runs)]
        else:
            self.seed = snapshot(runs).seed
            ordered = _best_first(runs)
        self.seeds = {run.seed for run in ordered}
        for run in ordered:
            self._runs.setdefault(run.trial, []).append(run)

    def exchanges(self, trial: str, seed: int) -> list[Exchange]:
        """Return a trial's best run in full, followed by the replies of its other runs."""
        runs = sorted(self._runs.get(trial, ()), key=lambda run: run.seed != seed)
        other_replies = (each for run in runs[1:] for each in run.exchanges if is_reply(each))
        return [*runs[0].exchanges, *other_replies] if runs else []


def _best_first(runs: Iterable[JournalRun]) -> list[JournalRun]:
    """Sort runs: first those that finished with no provider failure, and then the newest."""

    def rank(run: JournalRun) -> tuple[bool, bool]:
        answered = any(map(is_reply, run.exchanges))
        return answered and run.finished and not provider_failed(run.exchanges), answered

    return sorted(runs, key=rank)[::-1]


def _has_reply(trials: Trials) -> bool:
    return any(is_reply(exchange) for trial in trials.values() for exchange in trial)


def _tally(trials: Trials) -> tuple[int, int]:
    """Count the trials that the provider served, and those that it failed."""
    failed = sum(map(provider_failed, trials.values()))
    return sum(map(bool, trials.values())) - failed, failed
