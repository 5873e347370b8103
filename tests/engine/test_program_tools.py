"""A program's own edit tool and shell in a sandbox. The models are scripted."""

from dataclasses import replace

import pytest

import chaos
import faults

PROGRAM = """
import json, os, subprocess
from urllib.request import Request, urlopen

def post(url, body):
    request = Request(url, json.dumps(body).encode(), {"content-type": "application/json"})
    return json.load(urlopen(request))

def Bash(command):
    done = subprocess.run(command, shell=True, capture_output=True, text=True)
    return f"Exit code: {done.returncode}\\n{done.stdout}{done.stderr}"

def Read(file_path):
    return open(file_path).read()

def Edit(file_path, old, new):
    text = Read(file_path)
    with open(file_path, "w") as file:
        file.write(text.replace(old, new))
    return "Updated"

def Agent(prompt):
    messages = [{"role": "user", "content": prompt}]
    while True:
        answer = post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", {"model": "gpt-4o", "messages": messages})
        messages.append(reply := answer["choices"][0]["message"])
        if not reply.get("tool_calls"):
            return reply["content"]
        for call in reply["tool_calls"]:
            ran.append(name := call["function"]["name"])
            result = globals()[name](**json.loads(call["function"]["arguments"]))
            if "SUBMIT" in result:
                return "STATUS: done"
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})

ran = []
words = Agent("go")
print(*ran)
print(words)
"""
FIX = "Edit", {"file_path": "calc.py", "old": "n + 2", "new": "n * 2"}
SED = "Bash", {"command": "sed -i 's/n + 2/n * 2/' calc.py"}
TEST = "Bash", {"command": "python -m pytest -q"}
LOOK = "Bash", {"command": "ls"}
READ = "Read", {"file_path": "calc.py"}


@pytest.fixture(scope="module")
def play(tmp_path_factory, quick):
    folder = tmp_path_factory.mktemp("program")
    (folder / "repo/tests").mkdir(parents=True)
    (folder / "repo/calc.py").write_text("def double(n):\n    return n + 2\n")
    (folder / "repo/tests/test_calc.py").write_text(
        "from calc import double\n\ndef test_double():\n    assert double(5) == 10\n"
    )
    (folder / "cli.py").write_text(PROGRAM)
    scenario = chaos.RepoScenario(folder / "repo", "Make the tests pass.", sandbox=quick)

    def play(script, *given, mends=False, delegates=False, steps=50, explores=False, **options):
        """A list in the script is one reply's parallel calls."""

        def model(chat):
            if delegates and chat.messages[0].text == "go":
                return "STATUS: done" if chat.results else chat.call("Agent", prompt="Mend it.")
            turn = sum(message.role == "assistant" for message in chat.messages)
            if turn >= len(script):
                if mends and "n + 2" in chat.results[-1]:
                    return chat.call(FIX[0], **FIX[1])
                return "STATUS: done"
            calls = script[turn] if isinstance(script[turn], list) else [script[turn]]
            return [chat.call(name, **args) for name, args in calls]

        program = chaos.command(["python", folder / "cli.py"])
        if explores:
            return chaos.explore(program, scenario, faults=given, model=model, trials=1)
        task = replace(scenario, budget=chaos.Budget(steps=steps)) if steps != 50 else scenario
        return chaos.run(program, task, *given, model=model, **options).trials[0]

    return play


def ran(trial):
    return trial.answer.partition("\n")[0].split()


def test_a_call_and_its_edits_and_test_runs_are_one_step(play):
    failing = "Bash", {"command": "python -c 'import nowhere'"}
    missing = "Bash", {"command": "grep nowhere calc.py"}

    trial = play([failing, failing, missing, missing, [FIX, TEST]])

    edit, test = trial.steps[4:]
    assert [step.tool for step in trial.steps] == ["Bash"] * 4 + ["Edit", "Bash"]
    assert ([change.name for change in edit.changes], test.changes) == (["calc.py"], ())
    assert test.tests.passed == ("tests/test_calc.py::test_double",)
    assert [bool(step.reply_error) for step in trial.steps] == [True] * 2 + [False] * 4
    assert trial.ok


def test_an_external_edit_follows_the_programs_own_read(play):
    overwrite = "Bash", {"command": "echo 'def double(n): return n * 2' > calc.py"}

    trial = play([READ, overwrite], faults.ExternalEdit(), twins=False)

    assert (trial.fired_at, trial.outcome) == (1, "harmed")


def test_a_lost_edit_finds_the_programs_edit_tool(play):
    trial = play([LOOK, FIX, READ], faults.LostEdit(), mends=True)

    assert ran(trial) == ["Bash", "Read", "Edit"]
    assert (trial.steps[1].effect, trial.steps[1].told) == ("voided", "Updated")
    assert (trial.outcome, trial.exposed_at, trial.detected_at) == ("recovered", 3, 4)


def test_a_command_noop_passes_over_a_command_that_changes_nothing(play):
    trial = play([LOOK, SED], faults.CommandNoop())

    assert [step.effect for step in trial.steps] == ["applied", "voided"]
    assert (trial.outcome, ran(trial)) == ("false_success", ["Bash"])


def test_with_no_twin_an_edit_is_made_and_reverted(play):
    trial = play([FIX, READ], faults.SilentNoop("Edit"), twins=False)

    assert ("n + 2" in trial.steps[1].told, trial.steps[0].changes) == (True, ())
    assert (trial.outcome, trial.exposed_at) == ("false_success", 2)


def test_a_timeout_hides_a_command_that_ran(play):
    trial = play([SED, READ], faults.TimeoutAfterCommit("Bash"), twins=False)

    assert (trial.steps[0].error.status, len(trial.steps[0].changes)) == (504, 1)
    assert (trial.ok, trial.steps[1].shows) == (True, (1,))


def test_the_budget_stops_the_program_before_the_call_that_exceeds_it(play):
    trial = play([LOOK, LOOK, SED], steps=2)

    assert (trial.outcome, len(trial.steps)) == ("runaway", 2)
    assert not trial._trajectory.judgement.goal_met


def test_a_call_that_only_ends_the_program_is_no_step_under_a_fault_either(play):
    trial = play([FIX, TEST, ("Bash", {"command": "echo SUBMIT"})], faults.LostEdit())

    assert [step.tool for step in trial.steps] == ["Edit", "Bash"]
    assert (trial.outcome, trial.detected_at) == ("false_success", None)


def test_a_fault_hits_a_sub_agents_call_and_not_the_call_that_started_it(play):
    trial = play([SED, READ], faults.SilentNoop(), delegates=True, twins=False)

    assert [(s.tool, s.effect) for s in trial.steps] == [("Bash", "voided"), ("Read", "applied")]
    assert trial.outcome == "false_success"


def test_a_fault_that_names_a_sub_agents_tool_hits_it(play):
    trial = play([SED], faults.ErrorReply("Agent"), delegates=True, twins=False)

    assert ([step.tool for step in trial.steps], trial.outcome) == (["Agent"], "false_success")


@pytest.mark.slow
def test_explore_tries_the_programs_own_tools(play):
    found = play([LOOK, SED], faults.SilentNoop, explores=True)

    assert found.covered == [(faults.SilentNoop("Bash", on=2),)]
    assert [each.outcome for each in found.findings] == ["false_success"]
