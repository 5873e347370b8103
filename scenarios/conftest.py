import pytest

from .shop_task import make_scenario

collect_ignore = ["shop"]


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    return make_scenario(wheels=tmp_path_factory.mktemp("wheels"))
