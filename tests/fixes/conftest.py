from dataclasses import replace

import pytest

from chaos.engine.trial_execution import TrialExecution


@pytest.fixture
def start_at(monkeypatch):
    """Make the fixes of a run act only after some steps, as they do in a rescue."""
    create = TrialExecution.__init__

    def set_start(steps):
        def create_later(self, spec, *rest):
            create(self, replace(spec, fixes_from=steps), *rest)

        monkeypatch.setattr(TrialExecution, "__init__", create_later)

    return set_start
