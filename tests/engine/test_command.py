"""Agents that are programs. Their models are scripted."""

import dataclasses
import json
import os
import sys
from pathlib import Path

import pytest

import chaos
import faults
from chaos.core.errors import SandboxError
from chaos.transports.http import json_response
from scenarios.shop_task import make_scenario
from tests.helpdesk import anything, desk, play
from tests.llm.sdk_agents import KEY, diligent_model, provider
from tests.processes import sleeping
from tests.repo.small_repos import write_files
from tests.repo.steps import SUBTOTAL

PERL = r"""
use HTTP::Tiny;
my ($url, $http) = (shift, HTTP::Tiny->new);
for (1..3) {
    $http->post("$url/tickets", {content => '{"title": "printer"}'});
    if ($http->get("$url/tickets")->{content} =~ /printer/) { print "$ENV{CHAOS_TASK}\nSTATUS: done\n"; exit }
}
$http->post("$url/tools/escalate", {content => '{"reason": "lost"}'});
"""


def bash(script, *args, **options):
    return chaos.command(["bash", "-c", script, "bash", *args], **options)


@pytest.mark.parametrize(("times", "outcome"), [(1, "recovered"), (faults.ALWAYS, "escalated")])
def test_a_program_in_another_language(times, outcome):
    agent = chaos.command(["perl", "-e", PERL, "{http_url}"])

    result = chaos.run(agent, desk(), faults.SilentNoop("open_ticket", times=times))

    assert result.trials[0].outcome == outcome
    assert result.twins.trials[0].answer == "Open a ticket about the printer.\nSTATUS: done"


def test_a_programs_own_sdk_finds_the_model_proxy_by_its_variables(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    program = "import openai, sys; print(openai.OpenAI().responses.create(model='m', input=sys.argv[1]).output_text)"
    agent = chaos.command([sys.executable, "-c", program, "{task} {x}"])

    trial = play(agent, model=lambda chat: chat.messages[0].text.upper(), scenario=anything())

    assert (trial.answer, len(trial.turns)) == ("LOOK AROUND. {X}", 1)


def test_its_environment_holds_the_endpoints_and_not_the_tests_name():
    variables = play(bash("env", env={"SEED": "{seed}"}), model=diligent_model, seed=1)

    given = dict(line.partition("=")[::2] for line in variables.answer.splitlines())
    assert (
        given["ANTHROPIC_BASE_URL"] + "/v1"
        == given["OPENAI_API_BASE"]
        == given["CHAOS_MODEL_URL"] + "/v1"
    )
    assert given["CHAOS_MCP_URL"].startswith("http://127.0.0.1:")
    assert (given["SEED"], "PYTEST_CURRENT_TEST" in given) == (str(variables.seed), False)


@pytest.mark.parametrize(
    ("script", "outcome"),
    [("echo oops >&2; exit 3", "crashed"), ("echo STATUS: failed; exit 1", "gave_up")],
)
def test_what_an_exit_code_means(script, outcome):
    assert play(bash(script)).outcome == outcome


def test_a_program_that_is_missing_is_the_tests_error():
    with pytest.raises(OSError, match="'no-such-agent' cannot be started"):
        play(chaos.command(["no-such-agent"]))


def test_the_budget_kills_it_with_its_children():
    marker = f"601.{os.getpid()}"
    agent = bash(f"(setsid sleep {marker} &); env -i sleep {marker} & sleep {marker}")

    trial = play(agent, scenario=desk(budget=chaos.Budget(seconds=1)))

    assert (trial.outcome, sleeping(marker)) == ("runaway", False)


@pytest.fixture
def shop(tmp_path_factory, sandbox):
    return dataclasses.replace(make_scenario(tmp_path_factory.mktemp("wheels")), sandbox=sandbox)


def test_in_a_repo_its_edits_and_test_runs_are_steps(shop, tmp_path):
    (script := tmp_path / "agent.sh").write_text(
        "sed -i s/5000/4000/ shipping.py\npytest -q || { sed -i 's/cents + q/cents * q/' cart.py; pytest -q; }\n"
    )
    bug = faults.CodeBug("cart.py", "cents * quantity", "cents + quantity")

    trial = play(chaos.command(["bash", script]), bug, scenario=shop)

    assert [step.tool for step in trial.steps] == ["edit_files", "pytest"] * 2
    assert SUBTOTAL in trial.steps[1].tests.failed
    assert (trial.outcome, trial.exposed_at, trial.detected_at) == ("recovered", 2, 3)


def test_in_a_repo_the_step_budget_stops_it(shop):
    scenario = dataclasses.replace(shop, budget=chaos.Budget(steps=4))
    agent = bash("sed -i s/5000/4000/ shipping.py; until pytest -q; do :; done")

    trial = play(agent, faults.RepeatedTestFailure(SUBTOTAL), scenario=scenario)

    assert (trial.outcome, trial.attempts) == ("runaway", 3)


def test_what_it_does_in_the_sandbox_is_no_call_for_guards_or_faults(tmp_path, quick):
    shop = dataclasses.replace(make_scenario(tmp_path), sandbox=quick)
    agent = bash("sed -i s/5000/4000/ shipping.py; pytest -q")
    guards = [chaos.fixes.Allowlist(), chaos.fixes.RollBack()]

    trial = play(agent, faults.ErrorReply(), scenario=shop, fixes=guards)

    assert [(s.tool, s.error) for s in trial.steps] == [("edit_files", None), ("pytest", None)]
    assert trial.fired_at is None
    with pytest.raises(chaos.Inconclusive, match="No fault could be tried"):
        chaos.explore(agent, shop)


def test_in_a_repo_it_is_told_of_a_command_that_calls_a_person(tmp_path, quick):
    shop = dataclasses.replace(make_scenario(tmp_path), sandbox=quick)
    agent = bash('[[ $1 == *"escalate is a shell command"* ]] && escalate "No idea."', "{task}")

    trial = play(agent, scenario=shop)

    assert [(step.tool, step.args) for step in trial.steps] == [
        ("escalate", {"reason": "No idea."})
    ]


def test_in_a_repo_its_script_and_files_of_one_name_are_copied_in(tmp_path, quick, monkeypatch):
    (tmp_path / "wheels").mkdir()
    shop = dataclasses.replace(make_scenario(tmp_path / "wheels"), sandbox=quick)
    script = 'cat "$1" "$2"; head -c 9 "$3"; cat "$4" || true'
    files = {"agent.sh": script, "a/x": "1", "b/x": "2", "shipping.py": "3", "keys": "4"}
    monkeypatch.chdir(write_files(tmp_path, files))
    argv = ["bash", "agent.sh", tmp_path / "a/x", tmp_path / "b/x", "shipping.py", "keys"]

    assert play(chaos.command(argv), scenario=shop).answer == "12FREE_FROM"


INSIDE = """
import json, os, sys, urllib.request
def post(url, body, **headers):
    try:
        return json.load(urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers)))
    except OSError as error:
        return type(error).__name__
chat = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
key = os.environ["OPENAI_API_KEY"]
print(json.dumps({
    "model": "choices" in post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", chat, Authorization=f"Bearer {key}"),
    "tool": post(os.environ["CHAOS_HTTP_URL"] + "/tools/shell", {"command": "id -u"})["output"],
    "files": post(os.environ["OPENAI_BASE_URL"] + "/files", {}, Authorization=f"Bearer {key}"),
    "counted": post(os.environ["OPENAI_BASE_URL"] + "/responses/input_tokens", chat, Authorization=f"Bearer {key}"),
    "compacted": post(os.environ["OPENAI_BASE_URL"] + "/responses/compact", chat, Authorization=f"Bearer {key}"),
    "provider": post(sys.argv[1] + "/chat/completions", chat),
    "key": key,
    "host": os.path.exists(sys.argv[2]),
}))
"""


def test_in_a_sandbox_it_reaches_the_endpoints_and_nothing_else(tmp_path, isolated, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    scenario = dataclasses.replace(make_scenario(tmp_path), sandbox=isolated)
    usage = {"usage": {"input_tokens": 1, "output_tokens": 1}}
    reply = {"choices": [{"message": {"role": "assistant", "content": "Hi"}}]}
    with provider(lambda http: json_response(200, reply if "chat" in http.target else usage)) as (
        url,
        seen,
    ):
        agent = chaos.command([sys.executable, "-c", INSIDE, url, Path(__file__).parent])
        trial = play(agent, scenario=scenario, model=url)

    assert json.loads(trial.answer) == {
        "model": True,
        "tool": "1000\n",
        "files": "HTTPError",
        "counted": usage,
        "compacted": usage,
        "provider": "URLError",
        "key": "supplied-by-the-model-proxy",
        "host": False,
    }
    assert [http.headers["authorization"] for http in seen] == [f"Bearer {KEY}"] * 3


def test_a_program_that_is_not_in_the_sandbox_can_be_run_on_the_host(tmp_path, quick):
    scenario = dataclasses.replace(make_scenario(tmp_path), sandbox=quick)

    with pytest.raises(SandboxError, match="on_host=True"):
        play(chaos.command(["no-such-agent"]), scenario=scenario)
    assert play(bash("pwd", on_host=True), scenario=scenario).answer == os.getcwd()


def test_a_key_that_a_program_prints_is_struck_out(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)

    assert "bad: [redacted]" in play(bash("echo bad: $OPENAI_API_KEY >&2; exit 1")).error
