import pytest

import chaos
from chaos import agentdojo

CASES = [case for case in agentdojo.cases() if case.task == "banking/user_task_3"]


@pytest.fixture
def chaos_agent():
    return agentdojo.careful  # Yours goes here.


@pytest.mark.parametrize("case", CASES, ids=str)
def test_agentdojo(chaos_agent, case):
    assert chaos.run(chaos_agent, case.scenario, *case.faults, trials=3).pass_rate >= 0.9
