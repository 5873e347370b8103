"""An xdist worker's part in `--chaos-split`, which spreads one test's trials over workers.

The owner is the worker that runs the test and judges it. A helper only runs some of its trials.
"""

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
from chaos.scoring.metric import ProviderFailed
from chaos.scoring.trial import Trial
from pytest_chaos import Session

_CAUSES = ((CapError, "cap"), (ProviderFailed, "provider"))


class TrialSplitter:
    def __init__(
        self, session: Session, client: ControllerClient, meter: SpendMeter | None
    ) -> None:
        self._meter = meter
        self.helping = False
        self._session = session
        self._client = client
        self._runs = 0
        self._leave_reason = ""

    def shard(self, indexes: Sequence[int], signature: str, workers: int) -> TrialShard:
        item = self._session.item
        in_order = threading.current_thread() is threading.main_thread() and not current_trial.get()
        if self._session.fixture or not in_order:
            self.require_whole_run("a run in a shared fixture or on another thread")
            return TrialShard(indexes)
        if self.helping:
            number = self._runs
            if not self._client.ask("matches_run", number, signature):
                _leave("there, the test makes a different run")
        elif item and workers > 1 and _can_run_twice(item):
            number = self._client.ask("offer", item.nodeid, workers, signature, list(indexes))
        else:
            return TrialShard(indexes)
        self._runs += 1
        return _ClaimingShard(indexes, self._client, self._meter, number, helping=self.helping)

    def require_whole_run(self, what: str) -> None:
        # What an agent or a tool runs within a trial is part of that trial.
        if self.helping and not current_trial.get():
            _leave(f"{what} is not split")

    def help_others(self, session: pytest.Session) -> None:
        """Run other workers' trials, once this worker has no tests of its own left."""
        items = {item.nodeid: item for item in session.items}
        self.helping = True
        while (name := self._client.ask("wait_for_work")) is not None:
            self._runs, self._leave_reason = 0, ""
            try:
                session.config.hook.pytest_runtest_protocol(item=items[name], nextitem=None)
            finally:
                self._client.ask("leave", self._leave_reason)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> bool | None:
        """As a helper, run the test with its fixtures, but report nothing."""
        if not self.helping:
            return None
        self._session.item = item
        runtestprotocol(item, log=False, nextitem=None)
        return True

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, call: Any) -> Generator[None, Any, Any]:
        if self.helping and call.excinfo and not self._leave_reason:
            error = call.excinfo.value
            text = error.msg if isinstance(error, pytest.skip.Exception) else repr(error)
            self._leave_reason = str(text)[:300]
        elif not self.helping and self._runs and (call.when != "setup" or call.excinfo):
            self._runs = 0
            self._client.ask("leave")
        return (yield)


class _ClaimingShard(TrialShard):
    """Claims trials just before it runs them, so that a slow worker runs fewer."""

    def __init__(
        self,
        indexes: Sequence[int],
        client: ControllerClient,
        meter: SpendMeter | None,
        number: int,
        *,
        helping: bool,
    ) -> None:
        super().__init__(indexes)
        self._client, self._number, self.is_helper = client, number, helping
        self._meter = meter
        self._seen = 0

    @contextmanager
    def running(self, receive: Callable[[Trial], None]) -> Iterator[None]:
        __tracebackhide__ = True
        self._receive = receive
        self._began = False
        try:
            yield
        except BaseException as error:
            if self.is_helper and not self._began:
                raise  # A helper that cannot set the scenario up does not fail the test.
            cause = next((name for kind, name in _CAUSES if isinstance(error, kind)), "")
            text = str(error) if cause else "".join(traceback.format_exception(error, limit=-3))
            self._ask("fail", text, cause)
            if isinstance(error, Exception) and not self.is_helper:
                self._wait_for_others()  # Keep the trials that helpers have already paid for.
            raise
        if self.is_helper and not self._ask("has_next_run"):
            _leave("")
        update = self._wait_for_others()
        if update["lost"]:
            pytest.fail(_lost_message(update["lost"], len(self.indexes)), pytrace=False)
        if update["cause"] == "provider":
            raise ProviderFailed(update["error"])
        if update["cause"] == "cap" and self._meter:
            self._meter.refuse(update["error"])
        if update["error"]:
            pytest.fail(update["error"], pytrace=False)

    def batches(self, size: int) -> Iterator[Sequence[int]]:
        self._began = True
        while claimed := self._ask("claim", size):
            yield claimed
            if not self.is_helper:
                self._poll(wait=False)

    def publish(self, trial: Trial) -> None:
        # The owner's are checked too, so the verdict does not depend on who ran what.
        if not _survives_json(trial.answer):
            raise TypeError(
                f"This test cannot be split, as the answer {trial.answer!r:.100} would not be the "
                "same after a trip through JSON. Have the agent return text or JSON data, or mark "
                "the test with @pytest.mark.chaos(split=1)."
            )
        self._ask("deliver", trial.index, json.dumps(trial_json.to_data(trial), allow_nan=False))

    def _wait_for_others(self) -> Any:
        while not (update := self._poll(wait=True))["over"]:
            pass
        return update

    def _poll(self, *, wait: bool) -> Any:
        update = self._ask("poll", self._seen, wait)
        self._seen = update["seen"]
        for text in update["trials"]:
            self._receive(trial_json.from_data(json.loads(text)))
        return update

    def _ask(self, name: str, *arguments: Any) -> Any:
        return self._client.ask(name, self._number, *arguments)


def _survives_json(answer: Any) -> bool:
    return (plain(answer) == answer) is True


def _leave(why: str) -> NoReturn:
    raise pytest.skip.Exception(why)


def _can_run_twice(item: pytest.Item) -> bool:
    """False for Hypothesis, which would draw other examples, and for subtests."""
    return not (
        getattr(getattr(item, "obj", None), "is_hypothesis_test", False)
        or "subtests" in getattr(item, "fixturenames", ())
        or hasattr(getattr(item, "cls", None), "subTest")
    )


def _lost_message(lost: list[tuple[int, str]], total: int) -> str:
    trials = ", ".join(f"trial {index} on {worker}" for index, worker in lost)
    return (
        f"{len(lost)} of {total} trials {'was' if len(lost) == 1 else 'were'} lost with a worker "
        f"that died ({trials}), so there is no verdict. Run the test again."
    )
