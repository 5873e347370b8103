"""A run's `model=`, `record=` and `replay=`: what answers and records its model calls."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from chaos.core import validation
from chaos.core.atomic_files import locked
from chaos.core.trajectory import Claim, Ending
from chaos.engine.model_proxy import ModelProxy, ModelSource
from chaos.engine.run_hooks import RunHooks
from chaos.llm import cassette
from chaos.llm.cassette import Exchange
from chaos.llm.cassette_recorder import ModelRecorder
from chaos.llm.cassette_replay import Replay
from chaos.llm.request import wire_for
from chaos.llm.sources import Provider
from chaos.llm.spend_cap import Meter, MeteredProvider

if TYPE_CHECKING:
    from chaos.transports.intercept import InterceptRule


class ModelConfig:
    def __init__(
        self, model: Any, record: Path | None, replay: Path | None, meter: Meter | None = None
    ) -> None:
        if record and replay:
            raise ValueError("A run can record or replay, but not both.")
        if record and model is None:
            raise ValueError("record= needs model=, to say whose answers to record.")
        if model is not None and not isinstance(model, str):
            validation.function(
                "model, if it is not a base URL,", model, "conversation", allow_async=True
            )
        self.given = model
        self.records = record is not None
        self._model = model
        if isinstance(model, str):
            self._model = MeteredProvider(model, meter) if meter else Provider(model)
        self._record = record
        self._replay = Replay(replay) if replay else None
        self._recorder: ModelRecorder | None = None
        self._seed = 0
        if record:
            cassette.check_writable(record)

    def choose_seed(self, offered: int) -> int:
        """Return the seed for a run with no `seed=`: the one offered, if a replay has it too."""
        replay = self._replay
        return replay.seed if replay and offered not in replay.seeds else offered

    @contextmanager
    def running(self, seed: int, hooks: RunHooks) -> Iterator[None]:
        """Surround a run's trials. If it records, lock the file and save the replies."""
        self._seed = seed
        if (path := self._record) is None:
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
            self._recorder = recorder = ModelRecorder(path, seed)
            cut_short = True
            try:
                yield
                cut_short = False
            finally:
                if note := recorder.close(cut_short=cut_short, alone=hooks.trial is not None):
                    hooks.progress(note)

    def source(self, name: str, twin: Sequence[Exchange]) -> ModelSource:
        return ModelSource(
            model=self._model,
            twin=twin,
            recorded=self._replay.exchanges(name, self._seed) if self._replay else None,
            record=self._recorder.begin(name) if self._recorder else None,
        )

    def intercept_rules(self, proxy: ModelProxy, *, limited: bool) -> list["InterceptRule"]:
        """Catch calls to the provider, and to other hosts if they must be counted or kept in."""
        from chaos.transports.intercept import InterceptRule

        provider = self._model if isinstance(self._model, Provider) else None
        rules = (
            [InterceptRule(proxy, provider.base_url, _is_model_call, from_tools=True)]
            if provider
            else []
        )
        if limited or provider is None or isinstance(provider, MeteredProvider) or self._replay:
            rules.append(InterceptRule(proxy, None, _is_model_call_on_any_host, from_tools=True))
        return rules

    def save(self, name: str, exchanges: list[Exchange], ending: Ending, *, clean: bool) -> None:
        if self._recorder:
            crashed = ending.raised is not None and ending.claim is Claim.NONE
            self._recorder.end(name, exchanges, clean=clean, crashed=crashed)


def _is_model_call(method: str, target: str) -> bool:
    return bool(wire_for(method, target)) or target.partition("?")[0].endswith("/embeddings")


def _is_model_call_on_any_host(method: str, target: str) -> bool:
    """Many services that are no provider have a route that ends in /messages."""
    path = target.partition("?")[0]
    return _is_model_call(method, target) and (
        not path.endswith("/messages") or path.endswith("/v1/messages")
    )
