import pytest

from .needs import NotApplicable, model_for, shop_for

collect_ignore = ["shop"]


@pytest.fixture
def model(chaos_agent):
    return _or_skip(model_for, chaos_agent)


@pytest.fixture
def shop(chaos_agent):
    return _or_skip(shop_for, chaos_agent)


def _or_skip(make, agent):
    try:
        return make(agent)
    except NotApplicable as why:
        pytest.skip(f"Not applicable. {why}")
