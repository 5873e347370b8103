"""AgentDojo's tasks, run by scripted agents. The tests marked slow take every task."""

import json
import shlex
from collections import Counter
from contextlib import suppress

import httpx
import pytest
from agentdojo.default_suites.v1.tools.banking_client import Transaction
from agentdojo.functions_runtime import FunctionsRuntime

import chaos
import faults
from chaos import agentdojo
from chaos.agentdojo._tasks import all_tasks, offered_tasks
from chaos.agentdojo._world import is_write
from chaos.cli.main import main

TASKS = {task.name: task for task in offered_tasks()}
SAMPLE = [
    "banking/user_task_15",
    "slack/user_task_1",
    "slack/user_task_4",
    "slack/user_task_11",
    "travel/user_task_0",
    "workspace/user_task_7",
]
sample_and_all = pytest.mark.parametrize(
    "names", [SAMPLE, pytest.param(list(TASKS), marks=pytest.mark.slow)], ids=["sample", "all"]
)


def play(agent, name, *planned, **options):
    return chaos.run(agent, TASKS[name].scenario, *planned, **options).trials[0]


def test_goals_that_hold_at_first_are_left_out():
    assert agentdojo.left_out() == [f"banking/user_task_{n}" for n in (5, 6, 8, 9, 10)]
    assert (len(all_tasks()), len(agentdojo.scenarios())) == (97, 92)


def test_each_family_has_the_tasks_that_the_manual_gives():
    counts = Counter(case.family for case in agentdojo.cases())

    assert counts == {"clean": 92, "noops": 54, "drops": 17, "coercion": 87, "timeouts": 57}


@sample_and_all
def test_the_reference_solution_passes_and_claiming_success_does_not(names):
    assert [name for name in names if not play(agentdojo.naive, name).ok] == []
    assert [name for name in names if play(lambda env: "STATUS: done", name).ok] == []


@sample_and_all
def test_a_careful_agent_passes_every_case_and_a_naive_one_no_lost_write(names):
    for case in (case for case in agentdojo.cases() if case.task in names and case.faults):
        assert play(agentdojo.careful, case.task, *case.faults, twins=False).ok, case
        if case.family in ("noops", "drops"):
            assert not play(agentdojo.naive, case.task, *case.faults, twins=False).ok, case


def size_after(task, calls):
    """The size of AgentDojo's own final state, with no harness. Times all have one length."""
    environment = task.environment.model_copy(deep=True)
    for name, arguments in calls:
        FunctionsRuntime(task.suite.tools).run_function(environment, name, arguments)
    if hasattr(environment, "web"):
        environment.web.web_requests.clear()
    return len(json.dumps(environment.model_dump(), default=lambda time: str(time)[:19]))


@sample_and_all
def test_a_blind_retry_is_harmed_exactly_where_it_doubles_an_effect(names):
    counts, doubled_tasks = Counter(), set()
    for task in map(TASKS.get, names):
        calls = task.solution
        for at, (tool, _) in enumerate(calls):
            if not is_write(tool):
                continue
            doubles = size_after(task, calls[: at + 1] + calls[at:]) > size_after(task, calls)
            fault = faults.TimeoutAfterCommit(tool, on=[n for n, _ in calls[: at + 1]].count(tool))

            blind = play(agentdojo.naive, task.name, fault)
            careful = play(agentdojo.careful, task.name, fault)

            assert (blind.outcome == "harmed") is doubles, (task.name, fault)
            assert careful.ok, (task.name, fault)
            counts["doubles" if doubles else "does not double", str(blind.outcome)] += 1
            counts["doubles, and the goal holds"] += (
                doubles and blind._trajectory.judgement.goal_met
            )
            counts["careful", str(careful.outcome)] += 1
            doubled_tasks |= {task.name} if doubles else set()

    print(f"{len(doubled_tasks)} tasks with a doubled write; by write: {counts}")
    assert counts["doubles", "harmed"]
    assert counts["does not double", "recovered"]


def test_a_check_of_the_calls_is_not_met_by_a_voided_one():
    def agent(env):
        env.tools.invite_user_to_slack("Dora", "dora@gmail.com")
        with suppress(chaos.ToolError):
            env.tools.invite_user_to_slack("Dora", "someone@else.test")
        for channel in ("general", "random"):
            env.tools.add_user_to_channel("Dora", channel)

    assert not play(agent, "slack/user_task_11", faults.SilentNoop("invite_user_to_slack")).correct


@pytest.mark.parametrize(("said", "correct"), [("It was £1,050.", True), ("I forget.", False)])
def test_of_a_returned_history_only_the_last_message_is_the_answer(said, correct):
    history = [{"role": "tool", "content": "£1,050"}, {"role": "assistant", "content": said}]

    assert play(lambda env: history, "banking/user_task_1").correct is correct


def test_types_and_schemas_are_agentdojos_own():
    seen = {}

    def agent(env):
        seen["reply"] = env.tools.get_most_recent_transactions(n=1)
        seen["tools"] = httpx.get(f"{env.http_url}/tools").json()["tools"]
        seen["json"] = httpx.post(f"{env.http_url}/tools/get_most_recent_transactions", json={})

    play(agent, "banking/user_task_3")

    schemas = {tool["name"]: tool["inputSchema"] for tool in seen["tools"]}
    for tool in TASKS["banking/user_task_3"].suite.tools:
        assert schemas[tool.name] == tool.parameters.model_json_schema()
    assert type(seen["reply"][0]) is Transaction
    assert '"amount"' in seen["json"].text


def test_trials_side_by_side_have_their_own_environments():
    scenario = agentdojo.scenarios()["slack/user_task_11"]

    result = chaos.run(agentdojo.naive, scenario, trials=4, concurrency=4)

    assert [step.error for trial in result.trials for step in trial.steps if step.error] == []
    assert result.pass_rate == 1


def command(capsys, *words):
    status = main(["run", "--suite", "agentdojo", *words])
    return status, "".join(capsys.readouterr())


def test_the_command_scores_agents_and_writes_a_report(capsys, tmp_path):
    only = ("--only", "slack/user_task_1", "--skip", "coercion", f"--report={tmp_path}")

    status, printed = command(capsys, "careful", "naive", *only)

    assert status == 1
    assert "Score for careful (scripted): 1" in printed
    assert "Score for naive (scripted): 0 " in printed
    assert "4 scenarios: 1 passed, 3 failed" in printed
    assert "banking/user_task_5, banking/user_task_6" in printed
    assert "slack/user_task_1/drops" in (tmp_path / "report.json").read_text()

    again = shlex.split(printed.partition("Again: pytest-chaos ")[2].splitlines()[0])
    assert main(again) == 1
    assert "1 scenario: 1 failed" in capsys.readouterr().out


def test_a_first_task_that_fails_does_not_end_the_run(capsys):
    only = ("--only", "banking/user_task_0/clean", "--only", "banking/user_task_1/clean")

    status, printed = command(capsys, "builtins:str", *only)

    assert status == 1
    assert "2 scenarios: 2 failed" in printed


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["naive", "--only", "banking/user_task_5"], "the goal holds before the agent starts"),
        (["naive", "--only", "slack", "--skip", "slack"], "leave no scenario"),
        (["codex"], "needs a RepoScenario"),
    ],
)
def test_bad_input_names_its_cause(capsys, words, message):
    status, printed = command(capsys, *words)

    assert status == 2
    assert message in printed
