"""Choosing among a recording and the takes that unfinished runs left in its journal."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from chaos.core.trajectory import is_retryable
from chaos.llm import cassette, cassette_journal
from chaos.llm.cassette import FORMAT, Exchange, Recording
from chaos.llm.cassette_journal import JournalRun

Trials = Mapping[str, Sequence[Exchange]]

_REFUSED = (401, 402, 403, 404)


def is_reply(exchange: Exchange) -> bool:
    """Whether the model answered. A gateway may send its error page with status 200."""
    return exchange.status < 300 and "html" not in exchange.content_type


def provider_failed(exchanges: Sequence[Exchange]) -> bool:
    """Whether a trial got only errors, or ended on a refused key or an outage.

    A 400 after some replies is the agent's doing, as when it overflows the context.
    """
    if not exchanges or is_reply(last := exchanges[-1]):
        return False
    outage = last.status < 400 or last.status in _REFUSED or is_retryable(last.status)
    return outage or not any(map(is_reply, exchanges))


def may_replace(new: Trials, old: Trials) -> bool:
    """Whether a run's trials may replace these: the provider served it fully, or no worse."""
    (served, failed), (served_before, failed_before) = _tally(new), _tally(old)
    if not (_has_reply(new) and _has_reply(old)):
        return not _has_reply(old)
    return not failed or (served >= served_before and failed <= failed_before)


def is_worth_keeping(file: Recording, takes: Collection[JournalRun]) -> bool:
    """Whether the file has a reply, and is more than a snapshot of the journal."""
    journaled: dict[str, list[list[Exchange]]] = {}
    for take in takes:
        if take.seed == file.seed:
            journaled.setdefault(take.trial, []).append(take.exchanges)
    return any(
        all(take[: len(trial)] != trial for take in journaled.get(name, ()))
        for name, trial in file.trials.items()
        if any(map(is_reply, trial))
    )


def snapshot(takes: Sequence[JournalRun]) -> Recording:
    """Return the best take of each trial, for the seed that has the most replies."""
    replies: Counter[int] = Counter()
    for take in reversed(takes):
        replies[take.seed] += sum(map(is_reply, take.exchanges))
    seed = replies.most_common(1)[0][0]
    trials: dict[str, list[Exchange]] = {}
    for take in _best_first(takes):
        if take.seed == seed:
            trials.setdefault(take.trial, take.exchanges)
    return Recording(format=FORMAT, seed=seed, trials=trials)


class Replay:
    """A recording, with its journal's replies for the requests that it lacks."""

    def __init__(self, path: Path) -> None:
        takes = cassette_journal.read(cassette_journal.path_for(path))
        file = snapshot(takes) if takes and not path.exists() else cassette.load(path)
        self.seed = file.seed
        self._takes: dict[str, list[JournalRun]] = {}
        filed = [
            JournalRun("", file.seed, name, trial, True) for name, trial in file.trials.items()
        ]
        if is_worth_keeping(file, takes) or not takes:
            ordered = [*filed, *_best_first(takes)]
        else:
            self.seed = snapshot(takes).seed
            ordered = _best_first(takes)
        self.seeds = {take.seed for take in ordered}
        for take in ordered:
            self._takes.setdefault(take.trial, []).append(take)

    def exchanges(self, trial: str, seed: int) -> list[Exchange]:
        """Return the best take of a trial in full, followed by the replies of its other takes."""
        takes = sorted(self._takes.get(trial, ()), key=lambda take: take.seed != seed)
        spare = (each for take in takes[1:] for each in take.exchanges if is_reply(each))
        return [*takes[0].exchanges, *spare] if takes else []


def _best_first(takes: Iterable[JournalRun]) -> list[JournalRun]:
    """Sort takes: first those that finished with no provider failure, and then the newest."""

    def rank(take: JournalRun) -> tuple[bool, bool]:
        answered = any(map(is_reply, take.exchanges))
        return answered and take.finished and not provider_failed(take.exchanges), answered

    return sorted(takes, key=rank)[::-1]


def _has_reply(trials: Trials) -> bool:
    return any(is_reply(exchange) for trial in trials.values() for exchange in trial)


def _tally(trials: Trials) -> tuple[int, int]:
    """Count the trials that the provider served, and those that it failed."""
    failed = sum(map(provider_failed, trials.values()))
    return sum(map(bool, trials.values())) - failed, failed
