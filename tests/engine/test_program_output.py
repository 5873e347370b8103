"""What command-line agents print and leave behind, with shell scripts standing in for them."""

import json

import pytest

import chaos
import faults

TASK = "Work it out.\nSay STATUS: failed if you cannot.\nOtherwise say STATUS: done."
SUMS = chaos.Scenario(chaos.mocks.Calculator, TASK, goal=lambda world, answer: False)
WORDS = "I could not.\nSTATUS: failed"


def printing(text, code=0):
    return chaos.command(["sh", "-c", f'printf %s "$0"; exit {code}', text])


@pytest.mark.parametrize("code", [0, 1])
@pytest.mark.parametrize(
    "output",
    [
        f"{WORDS}\nSaved trajectory to last.json",
        "\x1b[1mSTATUS: failed\x1b[0m\nTokens: 12 sent",
        f"{WORDS}\nThe task was: {TASK}",
        json.dumps({"status": "success", "result": WORDS}),
        json.dumps({"result": WORDS}, indent=2) + "\nSession saved.",
        json.dumps({"item": {"text": WORDS}}) + '\n{"type": "turn.completed"}\n',
    ],
)
def test_giving_up_is_read_through_what_a_cli_adds(output, code):
    assert chaos.run(printing(output, code), SUMS).trials[0].outcome == "gave_up"


def test_a_claim_of_success_is_read_from_lines_of_json():
    events = [{"text": "Fixed.\nSTATUS: done"}, {"role": "user", "content": "STATUS: failed"}]
    output = "\n".join(map(json.dumps, events))
    assert chaos.run(printing(output), SUMS).trials[0].outcome == "false_success"


def test_wrapped_last_words_are_a_hand_over_even_if_the_goal_holds():
    met = chaos.Scenario(chaos.mocks.Calculator, TASK, goal=lambda world, answer: True)
    plain, wrapped = (
        chaos.run(printing(text), met).trials[0] for text in (WORDS, json.dumps({"result": WORDS}))
    )
    assert wrapped.outcome == plain.outcome == "gave_up"


@pytest.fixture
def repo(tmp_path, quick):
    (tmp_path / "tests").mkdir()
    (tmp_path / "history.md").write_text("The repo's own.\n")
    (tmp_path / "tests/test_it.py").write_text("def test_it():\n    pass\n")
    return chaos.RepoScenario(tmp_path, "Make the tests pass.", sandbox=quick)


def test_a_programs_own_logs_are_no_edits_and_no_reaction(repo):
    logs = "mkdir .cli; for f in .agent.history.md .cli/state.json run.log; do echo x >> $f; done"
    program = chaos.command(["bash", "-c", f"pytest -q; {logs}"])
    (trial,) = chaos.run(program, repo, faults.RepeatedTestFailure(), twins=False).trials
    assert ([step.tool for step in trial.steps], trial.detected_at) == (["pytest"], None)


def test_code_settings_and_the_repos_own_files_are_edits_whatever_their_names(repo):
    names = [".env", "cache.py", "history.md"]
    program = chaos.command(["sh", "-c", 'for f; do echo "#" >> $f; done', "sh", *names, "a.log"])
    (step,) = chaos.run(program, repo).trials[0].steps
    assert [change.name for change in step.changes] == names


EDITS_FROM_TEXT = """
import json, os, subprocess, urllib.request
body = json.dumps({"model": "m", "messages": [{"role": "user", "content": "Go"}]}).encode()
url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
reply = json.load(urllib.request.urlopen(url, body))["choices"][0]["message"]["content"]
open("calc.py", "w").write(reply)
subprocess.run(["pytest", "-q"], capture_output=True)
print("STATUS: done")
"""


def test_an_edit_made_from_a_replys_text_can_be_lost(repo):
    (repo.repo / "calc.py").write_text("N = 1\n")
    test = "import calc\n\ndef test_it():\n    assert calc.N == 2\n"
    (repo.repo / "tests/test_it.py").write_text(test)
    program = chaos.command(["python", "-c", EDITS_FROM_TEXT])
    result = chaos.run(program, repo, faults.LostEdit(), model=lambda chat: "N = 2\n", trials=1)
    (trial,) = result.trials
    assert (result.twins.pass_rate, trial.outcome) == (1, "false_success")
    assert (trial.fired_at, trial.exposed_at) == (1, 2)


@pytest.mark.parametrize("shell", ["bash", "sh"])
def test_a_login_shell_has_the_same_path(repo, shell):
    program = chaos.command(["sh", "-c", f"echo $PATH; {shell} -lc 'echo $PATH'"])
    first, *_, login = chaos.run(program, repo).trials[0].answer.splitlines()
    assert login == first
    assert "/.venv/bin:" in login
