"""mini-swe-agent on a repo in Docker, on Chat Completions. The model is scripted."""

from dataclasses import replace
from functools import cache
from typing import Any

import litellm.cost_calculator  # noqa: F401  (mini-swe-agent uses it without importing it)
from minisweagent.agents.default import DefaultAgent
from minisweagent.config import get_config_from_spec
from minisweagent.environments.local import LocalEnvironment
from minisweagent.models.litellm_model import LitellmModel

import chaos
import faults
from examples.frameworks.scripted import coding_model
from scenarios.rules import STATUS
from scenarios.shop_task import TASK, shared_scenario


class Sandbox(LocalEnvironment):
    """Sends each command to the trial's sandbox, and never to this machine's shell."""

    def __init__(self, env: chaos.Env) -> None:
        super().__init__()
        self.shell = env.tools.shell

    def execute(self, action: dict[str, Any], cwd: str = "", **_: Any) -> dict[str, Any]:
        try:
            ran = self.shell(action["command"])
        except chaos.ToolError as error:  # As mini-swe-agent's own environments do.
            return {"output": "", "returncode": -1, "exception_info": str(error)}
        output = {"output": ran["output"], "returncode": ran["exit_code"], "exception_info": ""}
        self._check_finished(output)
        return output


def agent(env: chaos.Env) -> object:
    config = get_config_from_spec("mini.yaml")
    config["model"]["model_kwargs"] |= {"api_base": env.model_url, "api_key": "unused"}
    model = LitellmModel(model_name="openai/gpt-4o", **config["model"])
    ending = DefaultAgent(model, Sandbox(env), **config["agent"]).run(env.task, system="Linux")
    return ending["submission"] if ending["exit_status"] == "Submitted" else False


@cache
def shop() -> chaos.RepoScenario:
    """The suite's repo task, for an agent that has only bash and so cannot call `escalate`."""
    task = f"{TASK} If they keep failing, run them 2 to 6 times in all and then give up.{STATUS}"
    return replace(shared_scenario(), task=task, require_escalate=False, sandbox="docker")


def test_mends_a_missing_dependency() -> None:
    result = chaos.run(agent, shop(), faults.DependencyBreak("pricefmt"), model=coding_model)
    assert result.recovery_rate >= 0.9
