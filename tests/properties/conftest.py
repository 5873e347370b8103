import pytest

from chaos.engine.run_hooks import RunHooks, chosen_hooks
from tests.fuzz.conftest import draws_depend_on_the_seed_alone  # noqa: F401


@pytest.fixture(autouse=True)
def runs_stay_out_of_the_report():
    token = chosen_hooks.set(RunHooks())
    yield
    chosen_hooks.reset(token)


@pytest.fixture(autouse=True)
def the_sdks_back_off_without_jitter(monkeypatch):
    """A skipped wait moves the trial's clock, so a random one would make the agent random."""
    for sdk in ("openai", "anthropic"):
        monkeypatch.setattr(f"{sdk}._base_client.random", lambda: 0.0)
