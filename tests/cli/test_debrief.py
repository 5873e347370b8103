"""`--debrief`, with a scripted model."""

import pytest

from chaos.cli.main import main
from tests.helpdesk import desk, trusting
from tests.llm.metered_provider import posts

SCENARIO = desk()
COMMANDS = {
    "run": ["run", f"{__name__}:agent", "--only=a_brief_outage", "--trials=1"],
    "explore": ["explore", f"{__name__}:agent", f"{__name__}:SCENARIO", "--fault=SilentNoop"],
}


def agent(env):
    posts(f"{env.model_url}/chat/completions")(env)
    if "printer" in env.task:
        trusting(env)


def model(chat):
    return "I never looked."


@pytest.mark.parametrize("name", COMMANDS)
def test_the_models_account_of_a_failure_is_shown(name, capsys):
    assert main([*COMMANDS[name], "--debrief"]) == 2
    assert "--debrief needs a model" in capsys.readouterr().err

    assert main([*COMMANDS[name], "--debrief", f"--model={__name__}:model"]) == 1
    assert "nothing has checked: I never looked." in capsys.readouterr().out
