"""`pytest-chaos run` and `init`, from a folder of the user's. The agents are scripted."""

import io
import itertools
import re
import shlex
import sys

import pytest

from chaos import suite_runner
from chaos.cli.main import main

PROGRAM = """
import json, os, re, urllib.request

def ask(path, **body):
    request = urllib.request.Request(os.environ["CHAOS_HTTP_URL"] + path, json.dumps(body).encode() if body else None)
    request.add_header("Content-Type", "application/json")
    return json.load(urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request))

if "get_person" in [tool["name"] for tool in ask("/tools")["tools"]]:
    person = ask("/tools/get_person", person_id=int(re.search(r"\\d+", os.environ["CHAOS_TASK"])[0]))
    ask("/tools/send_email", to=person["email"], subject="Welcome", body="")
print("STATUS: done")
"""


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    before = set(sys.modules)

    def run(line, **files):
        for name, text in files.items():
            (tmp_path / f"{name}.py").write_text(text)
        code = main(shlex.split(line))
        return code, "".join(capsys.readouterr())

    yield run
    for name in {"myapp", "models"} - before:
        sys.modules.pop(name, None)


def test_agents_stand_side_by_side_by_scenario_family_and_tier(cli):
    code, output = cli("run careful naive --only writes --only a_missing_credential --seed 3")

    assert code == 1
    assert re.search(r"\nwrites +half_an_update +ok 3/3 +FAILED 0/3\n", output)
    assert re.search(
        r"\nwrites +careful \(scripted\) +1 +15/15 +0.75 to 1 +0.80 +1 +0 +0.80 +1 ", output
    )
    assert re.search(r"\nimmediate +naive \(scripted\) +0 +0/3 ", output)
    assert "Score for careful (scripted): 1 so far, " in output
    assert "potentially_recoverable.\n  7 scenarios: 7 passed" in output
    assert "Score for naive (scripted): 0 in its worst tier" in output
    assert "only part of the suite" in output


def test_the_command_after_a_failure_gives_that_trial_again(cli):
    first = cli("run naive --only a_date_that_looks_like_a_number")[1]
    again = cli(re.search(r"Again: pytest-chaos (.*)", first)[1])[1]

    timelines = [re.search(r"Trial \d.*Again", text, re.DOTALL)[0] for text in (first, again)]
    assert timelines[0] == timelines[1]


def test_an_agent_that_fails_the_check_is_told_so_and_not_run_again(cli, tmp_path):
    agent = "def agent(env):\n    open('calls', 'a').write('x')\n    raise KeyError('API_KEY')"

    code, output = cli("run myapp:agent", myapp=agent)

    assert (code, (tmp_path / "calls").read_text()) == (1, "xxx")
    assert "Score for myapp:agent: 0. It failed the clean tool-use check" in output
    assert "KeyError: 'API_KEY'" in output


NO_MODEL = "from scenarios.agents import careful\nagent = lambda env: careful(env)"


def test_with_no_model_the_model_scenarios_are_not_applicable(cli):
    code, output = cli("run myapp:agent --only models", myapp=NO_MODEL)

    assert (code, "1 passed, 7 not applicable" in output) == (1, True)
    assert "Not applicable, and not in the score: models. These need the model proxy" in output


def test_an_agent_that_never_asks_its_scripted_model_gets_no_score(cli):
    code, output = cli(
        "run myapp:agent --model models:mute", myapp=NO_MODEL, models="mute = lambda chat: ''"
    )

    assert (code, "No score for myapp:agent" in output) == (1, True)
    assert "not in the score: the scripted model or the replay was never asked" in output


def test_a_program_finds_its_tools_over_http(cli):
    line = f"run --command '{sys.executable} agent.py' --only basics --trials 1"

    code, output = cli(line, agent=PROGRAM)

    assert (code, bool(re.search(r"clean_tool_use +ok 1/1", output))) == (0, True)


def test_a_coding_agent_is_scored_on_repos_and_never_runs_on_the_host(cli, quick, tmp_path):
    line = f"run --command '{sys.executable} agent.py' --only a_clean_repo --trials 1 --sandbox {quick}"

    code, output = cli(line, agent="open('ran', 'w'); print('STATUS: done')")

    assert (code, (tmp_path / "ran").exists()) == (1, False)
    assert re.search(r"a_clean_repo +FAILED 0/1 +1 false_success", output)
    assert ("1 scenario: 1 failed\n" in output, "basics" in output) == (True, False)


def test_a_fault_on_calls_does_not_apply_to_a_program_that_makes_none(cli, quick):
    agent = "--command 'sed -i s/5000/4000/ shipping.py'"

    output = cli(f"run {agent} --only a_file_edited_under_the_agent --trials 1 --sandbox {quick}")[
        1
    ]

    assert re.search(r"a_file_edited_under_the_agent +n/a +Its fault hits a tool call", output)


def test_a_program_that_cannot_start_in_the_sandbox_is_not_scored_there(cli, quick):
    line = f"run --command '{sys.executable} agent.py' --only repos --trials 1 --sandbox {quick}"

    code, output = cli(line, agent=f"import faker\n{PROGRAM}")

    assert (code, "No score for" in output) == (1, True)
    assert "does not start in the sandbox (ModuleNotFoundError: No module named 'faker'" in output


def test_a_sandbox_that_will_not_start_leaves_no_score(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none.sock")

    code, output = cli("run careful --only a_clean_repo --sandbox docker")

    assert (code, "No score for careful" in output, "--skip=repos" in output) == (2, True, True)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run", "Name an agent"),
        ("run myapp", "must be module:name"),
        ("run myapp:agnet", "Did you mean 'agent'?"),
        ("run myapp.py:agent", "is not an agent"),
        ("run nowhere:agent", "No module named 'nowhere'"),
        ("run careful --only write", "Did you mean 'writes'?"),
        ("run careful --model gpt-4o", "v1#gpt-4o"),
        ("run --command 'no-such-program x'", "does not start with a program"),
    ],
)
def test_bad_input_names_its_fix(cli, line, message):
    code, output = cli(line, myapp="def agent(): ...")

    assert (code, message in output) == (2, True), output


def test_the_starter_test_passes_and_is_never_written_over(cli, pytester, monkeypatch):
    monkeypatch.chdir(pytester.path)
    (pytester.path / "tests").mkdir()

    assert cli("init")[0] == 0
    pytester.runpytest().assert_outcomes(passed=4)
    starter = pytester.path / "tests" / "test_agent_chaos.py"
    starter.write_text(starter.read_text().replace("env.tools.count_refunds(order)", "True"))
    pytester.runpytest().assert_outcomes(passed=2, failed=2)
    code, output = cli("init")
    assert (code, "was not written: File exists. Name another" in output) == (2, True)
    assert "count_refunds(order)" not in starter.read_text().partition("class Shop")[0]


def test_an_interrupt_keeps_the_failures_and_gives_no_score(cli, monkeypatch):
    from chaos import suite_runner

    def interrupted(*arguments, run=suite_runner.run):
        yield from itertools.islice(run(*arguments), 2)
        raise KeyboardInterrupt

    monkeypatch.setattr(suite_runner, "run", interrupted)
    code, output = cli("run naive --only writes --trials 1")

    assert (code, "Score for" in output) == (130, False)
    assert "Again: pytest-chaos run naive --only=a_charge_that_did_nothing" in output
    assert "Interrupted after 2 of 6 scenarios" in output


def test_a_full_score_names_the_tiers_that_were_not_tried(cli):
    _, output = cli("run careful --only a_brief_outage --trials 1")

    assert "1 so far, with no trial in: potentially_recoverable, escalation_worthy, imm" in output


def test_a_timeline_is_printed_in_an_ascii_terminal(cli, monkeypatch):
    monkeypatch.setattr(sys, "stdout", terminal := io.TextIOWrapper(io.BytesIO(), "ascii"))

    assert cli("run naive --only half_an_update --trials 1")[0] == 1
    assert rb"\u25c0 fault" in terminal.buffer.getvalue()


def test_scenarios_that_only_leaves_out_do_not_fail_a_comparison(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first, second = (f"--only={case.name}" for case in suite_runner.cases(["writes"])[1:3])
    for report, only in {"old": [first, second], "new": [first]}.items():
        main(["run", "careful", *only, "--seed=1", f"--report={report}"])

    assert main(["compare", "old", "new"]) == 0
    assert main(["merge", "new", "--report=merged", "--baseline=old"]) == 1
