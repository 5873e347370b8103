import pytest

from chaos.engine.host import Host, chosen_host
from tests.lab.fuzz.conftest import draws_depend_on_the_seed_alone  # noqa: F401


@pytest.fixture(autouse=True)
def runs_stay_out_of_the_report():
    token = chosen_host.set(Host())
    yield
    chosen_host.reset(token)
