import pytest

from scenarios.agents import careful


@pytest.fixture
def chaos_agent(request):
    """The agent named by --chaos-agent, or else the careful one."""
    named = request.config.getoption("chaos_agent") or request.config.getini("chaos_agent")
    return request.getfixturevalue("chaos_agent") if named else careful
