from dataclasses import replace

import pytest

from chaos.engine import run as engine


@pytest.fixture
def start_at(monkeypatch):
    """Make the fixes of a run act only after some steps, as they do in a rescue."""

    def set_start(steps):
        make = engine.make_plan
        monkeypatch.setattr(
            engine, "make_plan", lambda *a, **k: replace(make(*a, **k), fixes_from=steps)
        )

    return set_start
