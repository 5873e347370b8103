"""Chooses what to replay from a recording and the interrupted runs in its journal."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from chaos.core.trajectory import is_retryable
from chaos.llm import cassette, cassette_journal
from chaos.llm.cassette import FORMAT, Exchange, RecordedExchange, Recording
from chaos.llm.cassette_journal import JournalRun
from chaos.llm.request_outline import expand

Trials = Mapping[str, Sequence[Exchange]]

_REJECTED_STATUSES = (401, 402, 403, 404)


def count_replies(exchanges: Sequence[Exchange]) -> int:
    return sum(each.is_reply for each in _turns(exchanges))


def provider_failed(exchanges: Sequence[Exchange]) -> bool:
    """Whether a trial got only errors, or ended on a refused key or an outage.

    A 400 after some replies is the agent's doing, as when it overflows the context.
    """
    exchanges = _turns(exchanges)
    if not exchanges or (last := exchanges[-1]).is_reply:
        return False
    outage = last.status < 400 or last.status in _REJECTED_STATUSES or is_retryable(last.status)
    return outage or not count_replies(exchanges)


def may_replace(new: Trials, old: Trials) -> bool:
    """Whether new trials may replace old ones: the provider served them all, or no fewer."""
    (served, failed), (served_before, failed_before) = _tally(new), _tally(old)
    if not (_has_reply(new) and _has_reply(old)):
        return not _has_reply(old)
    return not failed or (served >= served_before and failed <= failed_before)


def is_worth_keeping(file: Recording, runs: Collection[JournalRun]) -> bool:
    """Whether the file has a reply, and is more than a snapshot of the journal."""
    journaled: dict[str, list[list[RecordedExchange]]] = {}
    for run in runs:
        if run.seed == file.seed:
            journaled.setdefault(run.trial, []).append(run.exchanges)
    return any(
        all(run[: len(trial)] != trial for run in journaled.get(name, ()))
        for name, trial in file.trials.items()
        if count_replies(trial)
    )


def snapshot(runs: Sequence[JournalRun]) -> Recording:
    """Return the best run of each trial, for the seed that has the most replies."""
    replies: Counter[int] = Counter()
    for run in reversed(runs):
        replies[run.seed] += count_replies(run.exchanges)
    seed = replies.most_common(1)[0][0]
    trials: dict[str, list[RecordedExchange]] = {}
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

    @staticmethod
    def exists(path: Path) -> bool:
        return path.exists() or bool(cassette_journal.read(cassette_journal.path_for(path)))

    def exchanges(self, trial: str, seed: int) -> list[Exchange]:
        """Return a trial's best run in full, followed by the replies that only its others have."""
        runs = self._runs_of(trial, seed)
        found = [*runs[0].exchanges] if runs else []
        for run in runs[1:]:
            # A run that was resumed holds copies of the replies of the one before it.
            copies = Counter((each.request, each.body) for each in found)
            for each in run.exchanges:
                copies[each.request, each.body] -= 1
                if each.is_reply and copies[each.request, each.body] < 0:
                    found.append(each)
        return [each.without_request() for each in found]

    def trials(self, seed: int) -> dict[str, list[RecordedExchange]]:
        """Return the best run of each trial that was recorded with this seed."""
        best = (self._runs_of(trial, seed)[0] for trial in self._runs)
        return {run.trial: run.exchanges for run in best if run.seed == seed}

    def outlines(self, trial: str, seed: int) -> list[list[str]]:
        """Return the outline of each request in a trial's best run."""
        runs = self._runs_of(trial, seed)
        return expand(each.sent for run in runs[:1] for each in run.exchanges)

    def _runs_of(self, trial: str, seed: int) -> list[JournalRun]:
        return sorted(self._runs.get(trial, ()), key=lambda run: run.seed != seed)


def _best_first(runs: Iterable[JournalRun]) -> list[JournalRun]:
    """Sort runs: first those that finished with no provider failure, and then the newest."""

    def rank(run: JournalRun) -> tuple[bool, bool]:
        answered = count_replies(run.exchanges) > 0
        return answered and run.finished and not provider_failed(run.exchanges), answered

    return sorted(runs, key=rank)[::-1]


def _has_reply(trials: Trials) -> bool:
    return any(map(count_replies, trials.values()))


def _turns(exchanges: Sequence[Exchange]) -> Sequence[Exchange]:
    """A count of tokens that came back does not show that the model was up."""
    return [each for each in exchanges if each.turn] or exchanges


def _tally(trials: Trials) -> tuple[int, int]:
    """Count the trials that the provider served, and those that it failed."""
    failed = sum(map(provider_failed, trials.values()))
    return sum(map(bool, trials.values())) - failed, failed
