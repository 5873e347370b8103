"""The example workflow's own commands, on pull requests to one agent.

The agent uses the real openai SDK. Its provider is a stand-in on loopback, with a scripted model.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests import helpdesk
from tests.llm.metered_provider import serving
from tests.plugin.workers.suites import ROOT

WORKFLOW = ROOT / "examples" / "github" / "chaos.yml"
JOBS = yaml.safe_load(WORKFLOW.read_text())["jobs"]
PROMPTS = {"printer": "Open it, and read it back.", "kettle": "Open it, and read it back."}
TESTS = """
import json, openai, pytest, chaos, faults, helpdesk

PROMPTS = json.load(open("prompts.json"))

def agent(env):
    client = openai.OpenAI(base_url=env.model_url)
    messages = [{"role": "system", "content": PROMPTS[env.task]}, {"role": "user", "content": env.task}]
    while True:
        reply = client.chat.completions.create(model="gpt-4o", messages=messages).choices[0].message
        if not reply.tool_calls:
            return reply.content
        (call,) = reply.tool_calls
        told = env.tools[call.function.name](**json.loads(call.function.arguments))
        messages += [reply, {"role": "tool", "tool_call_id": call.id, "content": json.dumps(told)}]

@pytest.mark.parametrize("title", PROMPTS)
def test_lost_ticket(title):
    scenario = chaos.Scenario(helpdesk.Desk, title, goal=lambda world, _: world.count(title) == 1)
    chaos.run(agent, scenario, faults.SilentNoop("open_ticket"), trials=5)
"""


def scripted_model(path, body):
    prompt, title, *rest = (message.get("content") for message in body["messages"])
    opening = [("open_ticket", {"title": title}), *[("hours", {})] * 3 * ("ponder" in prompt)]
    opening += [("list_tickets", {})] * ("read it back" in prompt)
    plan = opening + [opening[0], opening[-1]] * ("[]" in rest)
    message = {"role": "assistant", "content": "STATUS: done"}
    for name, arguments in plan[len(rest) // 2 :][:1]:
        function = {"name": name, "arguments": json.dumps(arguments)}
        message |= {
            "content": None,
            "tool_calls": [{"id": f"c{len(rest)}", "type": "function", "function": function}],
        }
    usage = {"prompt_tokens": 500 + len(prompt) + 100 * len(rest), "completion_tokens": 20}
    return {
        "model": "gpt-4o",
        "choices": [{"index": 0, "finish_reason": "stop", "message": message}],
        "usage": usage,
    }


class Repository:
    def __init__(self, path, url, calls):
        self.path, self.url, self.calls = path, url, calls
        self.env = {
            name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")
        } | {
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
            "PYTHONPATH": str(ROOT),
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "PYTEST_PLUGINS": "pytest_chaos",
            "OPENAI_API_KEY": "unused",
            "MODEL_URL": url,
        }

    def run(self, command, **env):
        ran = subprocess.run(
            ["bash", "-ec", command],
            cwd=self.path,
            env=self.env | env,
            capture_output=True,
            text=True,
        )
        print(f"$ {command}\n{ran.stdout}{ran.stderr}")
        return ran.returncode

    def git(self, *commands):
        git = "git -c user.name=t -c user.email=t@example.test"
        assert self.run("; ".join(f"{git} {command}" for command in commands)) == 0

    def write_prompts(self, **changed):
        (self.path / "prompts.json").write_text(json.dumps(PROMPTS | changed))

    def accept(self):
        (command,) = re.findall(r"#   (pytest .*)", WORKFLOW.read_text())
        assert self.run(command.replace("https://api.openai.com/v1", self.url)) == 0

    def open_pull_request(self, prompt, accept=False):
        """Check out what GitHub does: the change merged into its target. Then run two shards."""
        self.git("checkout -qf -B change main", "clean -qfd")
        self.write_prompts(kettle=prompt)
        if accept:
            self.accept()
        self.git(
            "add -A",
            "commit -qm change",
            "checkout -q --detach main",
            "merge -q --no-ff change -m merged",
        )
        self.calls.clear()
        for shard in "12":
            assert self.run(step("trials", "Run this shard"), SHARD=shard, SHARDS="2") == 0

    def gate(self, labelled=False):
        self.git("checkout -q HEAD -- chaos-baseline.json")
        if not labelled:
            assert self.run(step("gate", "Take the baseline")) == 0
        status = self.run(step("gate", "Merge the shards"))
        (posted,) = re.findall(r"--body-file (\S+)", step("gate", "Post the summary"))
        print(summary := (self.path / posted).read_text())
        return status, summary


def step(job, name):
    (found,) = (each for each in JOBS[job]["steps"] if each.get("name", "").startswith(name))
    return found["run"]


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not on the PATH")
def test_actionlint_finds_nothing():
    linted = subprocess.run(["actionlint", WORKFLOW], capture_output=True, text=True)

    assert (linted.returncode, linted.stdout) == (0, "")


@pytest.mark.slow
def test_three_changes_to_one_agent(tmp_path):
    shutil.copy(helpdesk.__file__, tmp_path)
    (tmp_path / "test_agent.py").write_text(TESTS)
    with serving(scripted_model) as (url, calls):
        repository = Repository(tmp_path, f"{url}/v1", calls)
        repository.write_prompts()
        repository.accept()
        repository.git("init -qb main", "add -A", "commit -qm first")
        whole_suite = len(calls)

        repository.open_pull_request("Please open it, and read it back.")
        status, _ = repository.gate()
        assert (status, len(calls)) == (0, whole_suite / 2)
        assert {body["messages"][1]["content"] for *_, body in calls} == {"kettle"}

        repository.open_pull_request("Open it.")
        status, summary = repository.gate()
        assert (status, "pass_rate was 5 of 5, and is 0 of 5" in summary) == (1, True)

        repository.open_pull_request("Open it, ponder, and read it back.", accept=True)
        status, summary = repository.gate()
        assert (status, "detection_latency was 2 steps, and is 5 steps" in summary) == (1, True)
        assert re.search(r"cost was \$0.013 a trial, and is \$0.026 a trial", summary)
        assert repository.gate(labelled=True)[0] == 0
