"""A run's `model=`, `record=` and `replay=`."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from chaos.core import checks
from chaos.core.documents import DocumentError
from chaos.doors.model import recording
from chaos.doors.model.exchange import wire_for
from chaos.doors.model.metering import Meter, Metered
from chaos.doors.model.recording import Exchange
from chaos.doors.model.sources import Provider
from chaos.engine.model_path import Behind, ModelPath

if TYPE_CHECKING:
    from chaos.doors.intercept import Catch


class ModelSetting:
    def __init__(
        self, model: Any, record: Path | None, replay: Path | None, meter: Meter | None = None
    ) -> None:
        if record and replay:
            raise ValueError("A run can record or replay, but not both.")
        if record and model is None:
            raise ValueError("record= needs model=, to say whose answers to record.")
        if model is not None and not isinstance(model, str):
            checks.function(
                "model, if it is not a base URL,", model, "conversation", allow_async=True
            )
        self.given = model
        self.records = record is not None
        self._model = model
        if isinstance(model, str):
            self._model = Metered(model, meter) if meter else Provider(model)
        self._record = record
        self._replay = recording.load(replay) if replay else None
        self._played: dict[str, list[Exchange]] = {}
        if record:
            recording.check_writable(record)

    @property
    def recorded_seed(self) -> int | None:
        return self._replay.seed if self._replay else None

    def behind(self, name: str, twin: Sequence[Exchange]) -> Behind:
        recorded = self._replay.trials.get(name, []) if self._replay else None
        return Behind(model=self._model, twin=twin, recorded=recorded, name=name)

    def catches(self, path: ModelPath, *, limited: bool) -> list["Catch"]:
        """A call to another host is caught too, if it must be counted or must not go out."""
        from chaos.doors.intercept import Catch

        provider = self._model if isinstance(self._model, Provider) else None
        catches = (
            [Catch(path, provider.base_url, _uses_a_model, from_tools=True)] if provider else []
        )
        if limited or provider is None or isinstance(provider, Metered) or self._replay:
            catches.append(Catch(path, None, _surely_uses_a_model, from_tools=True))
        return catches

    def keep(self, name: str, exchanges: list[Exchange]) -> None:
        if self._record:
            self._played[name] = exchanges

    def save(self, seed: int, *, whole: bool) -> None:
        """A part of a run keeps the other trials of the recording that it replaces."""
        if not (self._record and self._played):
            return
        trials = self._played
        with suppress(DocumentError):
            if not whole and (earlier := recording.load(self._record)).seed == seed:
                trials = earlier.trials | trials
        recording.save(self._record, seed, dict(sorted(trials.items())))


def _uses_a_model(method: str, target: str) -> bool:
    return bool(wire_for(method, target)) or target.partition("?")[0].endswith("/embeddings")


def _surely_uses_a_model(method: str, target: str) -> bool:
    """Many services that are no provider have a route that ends in /messages."""
    path = target.partition("?")[0]
    return _uses_a_model(method, target) and (
        not path.endswith("/messages") or path.endswith("/v1/messages")
    )
