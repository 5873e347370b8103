"""The options that `run` shares with all that is built on it, settled with the host's."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from chaos.core import validation
from chaos.core.fault import Fault
from chaos.core.scenario import Scenario
from chaos.engine.planning import check_needs_model, check_tools, external_state_of
from chaos.engine.run_hooks import RunHooks
from chaos.repo.scenario import RepoScenario

if TYPE_CHECKING:
    from chaos.engine.model_setting import ModelSetting

Model = str | Callable[[Any], Any]
File = str | os.PathLike[str]


class Options:
    def __init__(
        self,
        scenario: Scenario | RepoScenario,
        faults: Sequence[Fault],
        host: RunHooks,
        seed: int | None,
        concurrency: int,
        model: Model | None,
        record: File | None,
        replay: File | None,
    ) -> None:
        validation.whole("concurrency", concurrency, least=1)
        if seed is not None:
            validation.whole("seed", seed)
        check_tools(scenario, faults)
        self.host = host
        # There is only one of the user's own state.
        self.concurrency = 1 if external_state_of(scenario) else host.concurrency or concurrency
        self.model = host.model if model is None else model
        self.setting = _model_setting(host, self.model, record, replay)
        if self.setting is None:
            check_needs_model(scenario, faults)
        if seed is None:
            seed = self.setting.choose_seed(host.seed()) if self.setting else host.seed()
        self.seed = seed

    def check_debrief(self, debrief: bool) -> None:
        if debrief and self.model is None:
            raise ValueError("debrief=True needs a model to ask. Pass model=.")


def _model_setting(
    host: RunHooks, model: Model | None, record: File | None, replay: File | None
) -> "ModelSetting | None":
    if model is not None and not (record or replay):
        record, replay = host.recordings()
    if model is None and not (record or replay):
        return None
    from chaos.engine.model_setting import ModelSetting

    files = Path(record) if record else None, Path(replay) if replay else None
    return ModelSetting(model, *files, host.meter)
