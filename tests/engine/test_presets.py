"""What can be checked of the presets without their programs, which tests/programs runs."""

import pytest

import chaos
from chaos._explore.reproducer import source_of
from chaos.cli.main import main
from chaos.engine.preset import ProgramExit
from chaos.presets.endings import aider_ending, mini_ending


def test_a_preset_never_runs_on_the_host():
    sums = chaos.Scenario(chaos.mocks.Calculator, "6 * 7", goal=lambda world, answer: True)
    with pytest.raises(ValueError, match=r"chaos.presets.codex\(\) needs a RepoScenario"):
        chaos.run(chaos.presets.codex(), sums, model=lambda chat: "42")


def test_a_preset_needs_a_model(tmp_path):
    with pytest.raises(ValueError, match="only through the model proxy"):
        chaos.run(chaos.presets.aider(), chaos.RepoScenario(tmp_path, "Fix it."))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"model": "https://provider.test/v1"}, "goes in chaos.run's model="),
        ({"args": ["--max-turns", 5]}, "args"),
        ({"version": ">=1"}, "a release of claude-agent-sdk"),
    ],
)
def test_bad_settings_are_refused(options, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        chaos.presets.claude_code(**options)


@pytest.mark.parametrize(
    ("name", "told"),
    [
        ("mini-swe-agent#gpt-4.1", "chaos.presets.mini_swe_agent('gpt-4.1') reaches its model"),
        ("claude", "one of the presets claude-code, codex"),
    ],
)
def test_the_command_line_knows_presets_by_name(name, told, capsys):
    assert main(["run", name]) == 2
    assert told in capsys.readouterr().err


def test_a_reproducer_can_make_a_preset_again():
    made = "chaos.presets.codex('gpt-5', version='0.1.0')"
    assert [source_of(chaos.presets.codex("gpt-5", version="0.1.0"), "agent").text] == [made]


def test_aiders_answer_is_the_reply_that_it_showed():
    ended = ProgramExit(0, "Aider v0\n\nFixed.\nSTATUS: done\n\nTokens: 2k sent\n", "")
    replies = ["Fixed.\nSTATUS: done", "I asked you to fix it."]
    assert aider_ending(ended, replies).output == replies[0]


def test_aider_has_given_up_at_its_limit_and_crashed_without_a_reply():
    ended = ProgramExit(0, "STATUS: done\n1 failed\nOnly 3 reflections allowed, stopping.\n", "")
    assert aider_ending(ended, ["STATUS: done"]).output.endswith("STATUS: failed")
    assert aider_ending(ended, ["STATUS: done", None]).code == 1


def test_minis_answer_has_its_submission_and_a_limit_is_a_crash():
    def ended(submission):
        return ProgramExit(0, f"Tool:\nok\n\nExit:\n{submission}\nSaved trajectory to 'x'\n", "")

    assert mini_ending(ended("STATUS: done"), ["Fixed."]).output == "Fixed.\nSTATUS: done"
    assert mini_ending(ended("LimitsExceeded"), ["STATUS: done"]).code == 1
