"""A run's `model=`, `record=` and `replay=`: what answers and records its model calls."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from chaos.core import validation
from chaos.core.atomic_files import locked
from chaos.core.simulated_user import SimulatedUser
from chaos.core.trajectory import Claim, Ending
from chaos.engine.model_interception import model_intercept_rules
from chaos.engine.model_outside_calls import counting_outside_trials
from chaos.engine.model_proxy import ModelProxy, ModelSource
from chaos.engine.model_recording import KnownReplies
from chaos.engine.run_hooks import RunHooks
from chaos.llm import cassette
from chaos.llm.cassette import Exchange
from chaos.llm.cassette_recorder import ModelRecorder
from chaos.llm.cassette_replay import Replay
from chaos.llm.sources import Provider
from chaos.llm.spend_cap import Meter
from chaos.report.spend_records import SpendRecord
from chaos.scoring.result import count

if TYPE_CHECKING:
    from chaos.transports.intercept import InterceptRule


class ModelConfig:
    def __init__(
        self,
        model: Any,
        record: Path | None,
        replay: Path | None,
        meter: Meter,
        *,
        may_be_missing: bool = False,
        user: SimulatedUser | None = None,
    ) -> None:
        """With `may_be_missing`, a replay with no file is one that has no replies."""
        if record and replay and record.resolve() != replay.resolve():
            raise ValueError(
                f"A run cannot record to {record} and replay {replay}. Give both the same path to "
                "replay what it has and record what is missing, or leave one out."
            )
        self._users = user.model if user and user.model is not None else model
        if user and self._users is None and not replay:
            raise ValueError(
                "The SimulatedUser has no model. Give it model=, as a base URL followed by "
                '"#model" or a scripted model, or give the run model=.'
            )
        if record and self._users is None:
            raise ValueError("record= needs model=, to say whose answers to record.")
        if model is not None and not isinstance(model, str):
            validation.function(
                "model, if it is not a base URL,", model, "conversation", allow_async=True
            )
        self.given = model
        self.is_for_the_agent = model is not None and not (user and user.model is None)
        self.records = record is not None
        self.is_offline = replay is not None and record is None
        self._model = model if callable(model) else Provider(model)
        self._user_model = self._users if callable(self._users) else Provider(self._users)
        self._meter = meter
        self._record = record
        self._replays = replay is not None
        optional = record or may_be_missing
        self._replay = (
            Replay(replay) if replay and (not optional or Replay.exists(replay)) else None
        )
        self.has_source = model is not None or self._replay is not None
        self._recorder: ModelRecorder | None = None
        self._seed = 0
        if record:
            cassette.check_writable(record)

    def choose_seed(self, offered: int) -> int:
        """Return the seed for a run with no `seed=`: the one offered, if a replay has it too."""
        replay = self._replay
        return replay.seed if replay and offered not in replay.seeds else offered

    def has_recorded(self, trial: str, seed: int) -> bool:
        return bool(self._replay and self._replay.exchanges(trial, seed))

    @contextmanager
    def running(self, seed: int, hooks: RunHooks) -> Iterator[None]:
        """Surround a run's trials. If it records, lock the file and save the replies."""
        self._seed = seed
        if (path := self._record) is None or not hooks.writes_recordings:
            yield
            return
        with ExitStack() as stack:
            with cassette.writing(path):
                try:
                    # Each xdist worker sets up a shared fixture, so they take turns at its file.
                    lock = locked(path.with_name(f".{path.name}.lock"), wait=hooks.is_worker)
                    stack.enter_context(lock)
                except TimeoutError:
                    raise ValueError(
                        f"Another run is recording to {path}. Wait for it to end, or record "
                        "somewhere else."
                    ) from None
            if self._replays and hooks.is_worker and Replay.exists(path):
                self._replay = Replay(path)  # Another worker may have just recorded it.
            self._recorder = recorder = ModelRecorder(path, seed, self._replay)
            cut_short = True
            try:
                yield
                cut_short = False
            finally:
                if note := recorder.close(cut_short=cut_short, alone=hooks.trial is not None):
                    hooks.progress(note)
                if self._replays:
                    _report_sources(path, recorder, hooks)

    def source(self, name: str, twin: Sequence[Exchange]) -> ModelSource:
        known = self._known(name, twin, self.given)
        return ModelSource(model=self._model, known=known, meter=self._meter)

    def user_source(self, name: str, twin: Sequence[Exchange]) -> ModelSource:
        """Return what answers for a trial's simulated user, whose spending is marked as such."""

        def report(spent: SpendRecord) -> None:
            self._meter.report(replace(spent, user_tokens=spent.tokens, user_dollars=spent.dollars))

        known = self._known(_user_of(name), twin, self._users)
        return ModelSource(
            model=self._user_model, known=known, meter=Meter(self._meter.cap, report)
        )

    def save_user(self, name: str, *, asked: bool) -> None:
        if asked and not self.is_for_the_agent:  # The recording may hold nothing but the user.
            self._meter.asked = True
        if self._recorder:
            self._recorder.end(_user_of(name), clean=False, crashed=False)

    def _known(self, name: str, twin: Sequence[Exchange], given: Any) -> KnownReplies:
        replay = self._replay
        recorded = replay.exchanges(name, self._seed) if replay else ()
        return KnownReplies(
            twin=twin,
            recorded=recorded,
            has_every_call=bool(replay) and not any(each.is_format_1 for each in recorded),
            outlines=partial(replay.outlines, name, self._seed) if replay else list,
            offline=self.is_offline,
            recorder=self._recorder.begin(name) if self._recorder else None,
            provider=None if callable(given) else given or "",
        )

    def intercept_rules(self, proxy: ModelProxy, *, limited: bool) -> list["InterceptRule"]:
        background = proxy.background
        return model_intercept_rules(
            proxy,
            self._model,
            lambda target: background.retrieved_by(target) is not None,
            limited=limited or self._is_limited,
            recorded=self._replays or self.records,
        )

    def counting_every_call(self, *, limited: bool) -> AbstractContextManager[None]:
        """Surround a run. Under a limit, count the calls of goals, hooks and child processes."""
        if not (limited or self._is_limited):
            return nullcontext()
        provider = self._model if isinstance(self._model, Provider) else Provider(None)
        return counting_outside_trials(lambda: self._meter, provider, capped=bool(self._meter.cap))

    @property
    def _is_limited(self) -> bool:
        return self._replays or callable(self.given) or self._meter.cap is not None

    def save(self, name: str, ending: Ending, *, clean: bool) -> None:
        if self._recorder:
            crashed = ending.raised is not None and ending.claim is Claim.NONE
            self._recorder.end(name, clean=clean, crashed=crashed)


def _user_of(trial: str) -> str:
    return f"the user in {trial}"


def _report_sources(path: Path, recorder: ModelRecorder, hooks: RunHooks) -> None:
    sources, dropped = recorder.sources, recorder.dropped
    replayed = count(sources["recording"] + sources["twin"], "model call")
    note = f"{path}: replayed {replayed}, and paid for {sources['model']}."
    note += f" Dropped {dropped} that the run no longer makes." if dropped else ""
    if sources["model"] or dropped or not hooks.summarises_spending:
        hooks.progress(note)
