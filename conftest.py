import pytest

from scenarios.agents import careful

QUICK_REPO_SCENARIO = "test_a_code_bug"


@pytest.fixture
def chaos_agent(request):
    """The agent named by --chaos-agent, or else the careful one."""
    config = request.config
    if config.getoption("chaos_agent") or config.getini("chaos_agent"):
        return request.getfixturevalue("chaos_agent")
    if "shop" in request.fixturenames:
        from tests.conftest import require

        require(config.getoption("chaos_sandbox") or config.getini("chaos_sandbox") or "auto")
    return careful


def pytest_itemcollected(item):
    """Mark the bundled repo scenarios here: they ship to users, who have no `slow` marker."""
    if item.nodeid.startswith("scenarios/test_repos.py") and item.name != QUICK_REPO_SCENARIO:
        item.add_marker("slow")
