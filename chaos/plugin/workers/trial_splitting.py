"""A worker's part in a split test: as its owner, who alone judges it, or as a helper."""

import json
import threading
import traceback
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

import pytest
from _pytest.runner import runtestprotocol

from chaos.core.calls import current_trial
from chaos.core.values import plain
from chaos.engine.sharding import TrialShard
from chaos.plugin.spend_cap import CapError, SpendMeter
from chaos.plugin.workers.controller_rpc import ControllerClient
from chaos.report import trial_json
from chaos.scoring.trial import Trial
from pytest_chaos import Session


class TrialSplitter:
    def __init__(self, session: Session, link: ControllerClient, till: SpendMeter | None) -> None:
        self._till = till
        self.helping = False
        self._session = session
        self._link = link
        self._runs = 0
        self._why = ""

    def shard(self, indexes: Sequence[int], terms: str, workers: int) -> TrialShard:
        item = self._session.item
        in_order = threading.current_thread() is threading.main_thread() and not current_trial.get()
        if self._session.fixture or not in_order:
            self.require_whole_run("a run in a shared fixture or on another thread")
            return TrialShard(indexes)
        if self.helping:
            number = self._runs
            if not self._link.ask("agrees", number, terms):
                _leave("there, the test makes a different run")
        elif item and workers > 1 and _can_run_twice(item):
            number = self._link.ask("offer", item.nodeid, workers, terms, list(indexes))
        else:
            return TrialShard(indexes)
        self._runs += 1
        return _Share(indexes, self._link, self._till, number, helping=self.helping)

    def require_whole_run(self, what: str) -> None:
        # What an agent or a tool runs within a trial is part of that trial.
        if self.helping and not current_trial.get():
            _leave(f"{what} is not split")

    def help_others(self, session: pytest.Session) -> None:
        """Once this worker has no test of its own left."""
        items = {item.nodeid: item for item in session.items}
        self.helping = True
        while (name := self._link.ask("enlist")) is not None:
            self._runs, self._why = 0, ""
            try:
                session.config.hook.pytest_runtest_protocol(item=items[name], nextitem=None)
            finally:
                self._link.ask("leave", self._why)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> bool | None:
        """With the test's own fixtures and settings, but with nothing reported."""
        if not self.helping:
            return None
        self._session.item = item
        runtestprotocol(item, log=False, nextitem=None)
        return True

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, call: Any) -> Generator[None, Any, Any]:
        if self.helping and call.excinfo and not self._why:
            error = call.excinfo.value
            text = error.msg if isinstance(error, pytest.skip.Exception) else repr(error)
            self._why = str(text)[:300]
        elif not self.helping and self._runs and (call.when != "setup" or call.excinfo):
            self._runs = 0
            self._link.ask("leave")
        return (yield)


class _Share(TrialShard):
    """Trials are claimed as they are begun, so a slow worker plays fewer."""

    def __init__(
        self,
        indexes: Sequence[int],
        link: ControllerClient,
        till: SpendMeter | None,
        number: int,
        *,
        helping: bool,
    ) -> None:
        super().__init__(indexes)
        self._link, self._number, self._helping = link, number, helping
        self._till = till
        self._seen = 0

    @contextmanager
    def running(self, receive: Callable[[Trial], None]) -> Iterator[None]:
        __tracebackhide__ = True
        self._receive = receive
        self._began = False
        try:
            yield
        except BaseException as error:
            if self._helping and not self._began:
                raise  # It cannot set the scenario up, which is no harm to the owner.
            refused = isinstance(error, CapError)
            text = str(error) if refused else "".join(traceback.format_exception(error, limit=-3))
            self._ask("fail", text, refused)
            if isinstance(error, Exception) and not self._helping:
                self._gather()  # What the helpers have paid for is kept.
            raise
        if self._helping and not self._ask("goes_on"):
            _leave("")
        news = self._gather()
        if news["lost"]:
            pytest.fail(_lost(news["lost"], len(self.indexes)), pytrace=False)
        if news["refused"] and self._till:
            self._till.refuse(news["error"])
        if news["error"]:
            pytest.fail(news["error"], pytrace=False)

    def batches(self, size: int) -> Iterator[Sequence[int]]:
        self._began = True
        while claimed := self._ask("claim", size):
            yield claimed
            if not self._helping:
                self._hear(wait=False)

    def publish(self, trial: Trial) -> None:
        # The owner's are checked too, so that the verdict does not hang on who played what.
        if not _survives(trial.answer):
            raise TypeError(
                f"This test cannot be split, as the answer {trial.answer!r:.100} would not be the "
                "same after a trip through JSON. Have the agent return text or JSON data, or mark "
                "the test with @pytest.mark.chaos(split=1)."
            )
        self._ask("deliver", trial.index, json.dumps(trial_json.to_data(trial), allow_nan=False))

    def _gather(self) -> Any:
        while not (news := self._hear(wait=True))["over"]:
            pass
        return news

    def _hear(self, *, wait: bool) -> Any:
        news = self._ask("news", self._seen, wait)
        self._seen = news["seen"]
        for text in news["trials"]:
            self._receive(trial_json.from_data(json.loads(text)))
        return news

    def _ask(self, name: str, *arguments: Any) -> Any:
        return self._link.ask(name, self._number, *arguments)


def _survives(answer: Any) -> bool:
    return (plain(answer) == answer) is True


def _leave(why: str) -> NoReturn:
    raise pytest.skip.Exception(why)


def _can_run_twice(item: pytest.Item) -> bool:
    """Hypothesis would draw other examples, and subtests report themselves."""
    return not (
        getattr(getattr(item, "obj", None), "is_hypothesis_test", False)
        or "subtests" in getattr(item, "fixturenames", ())
        or hasattr(getattr(item, "cls", None), "subTest")
    )


def _lost(lost: list[tuple[int, str]], total: int) -> str:
    trials = ", ".join(f"trial {index} on {worker}" for index, worker in lost)
    return (
        f"{len(lost)} of {total} trials {'was' if len(lost) == 1 else 'were'} lost with a worker "
        f"that died ({trials}), so there is no verdict. Run the test again."
    )
