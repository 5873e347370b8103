"""The real programs in a sandbox, with scripted models. Run with `make programs`."""

from dataclasses import replace

import pytest

import chaos
import faults
from chaos.cli.main import main
from tests.programs import table
from tests.programs.models import DONE, careful, model_for, naive


@pytest.mark.parametrize("condition", table.CONDITIONS)
@pytest.mark.parametrize("policy", table.POLICIES)
@pytest.mark.parametrize("program", table.PROGRAMS)
def test_the_manuals_table_is_what_happens(program, policy, condition):
    assert table.cell(program, policy, condition) == table.documented(program, policy, condition)


@pytest.mark.parametrize("program", table.PROGRAMS)
def test_a_recording_replays_with_no_model(program, tmp_path):
    file = tmp_path / "recording.json"
    recorded = table.play(program, careful, "Code bug", record=file)
    replayed = table.play(program, careful, "Code bug", replay=file, model=None)
    for trial in (recorded, replayed):
        assert trial.ok
        assert trial.answer.endswith(DONE)
        changed = {change.name for step in trial.steps for change in step.changes}
        assert changed == {"shipping.py", "cart.py"}
    assert len(replayed.turns) == len(recorded.turns)


def test_the_model_and_the_arguments_reach_the_program():
    agent = chaos.presets.claude_code("claude-sonnet-4-5", args=["--max-turns=5"])
    asked_for = []

    def endless(chat):
        asked_for.append(chat.model)
        return chat.call("Bash", command=f"echo {len(chat.results)}")

    (trial,) = chaos.run(agent, table.shop(), model=endless, trials=1).trials
    assert (trial.outcome, asked_for) == ("crashed", ["claude-sonnet-4-5"] * 5)


@pytest.mark.parametrize("program", table.PROGRAMS)
def test_docker_has_the_program_too(program):
    shop, agent = replace(table.shop(), sandbox="docker"), getattr(chaos.presets, program)()
    assert chaos.run(agent, shop, model=model_for(program, careful), trials=1).pass_rate == 1


@pytest.mark.parametrize("program", ["claude_code", "codex"])
def test_with_a_twin_a_lost_edit_is_held_back_from_the_program(program):
    shop, agent = table.shop(), getattr(chaos.presets, program)()
    result = chaos.run(agent, shop, faults.LostEdit(), model=model_for(program, careful), trials=1)
    assert (result.twins.pass_rate, result.trials[0].outcome) == (1, "recovered")


@pytest.mark.parametrize("program", table.PROGRAMS)
def test_explore_finds_the_edit_that_a_naive_model_trusts(program):
    agent, model = getattr(chaos.presets, program)(), model_for(program, naive)
    found = chaos.explore(agent, table.shop(), faults=[faults.LostEdit], model=model, trials=1)
    assert [each.outcome for each in found.findings] == ["false_success"]
    assert found.findings[0].trial.detected_at is None


def test_a_fault_reaches_a_sub_agent_of_claude_code():
    def model(chat):
        if any("Mend it." in each.text for each in chat.messages if each.role == "user"):
            return model_for("claude_code", careful)(chat)
        task = {"description": "Mend", "prompt": "Mend it.", "run_in_background": False}
        return DONE if chat.results else chat.call("Agent", **task)

    agent = chaos.presets.claude_code()
    (trial,) = chaos.run(agent, table.shop(), faults.SilentNoop(), model=model, trials=1).trials
    assert [step.tool for step in trial.steps if step.faults] == ["Edit"]
    assert trial.outcome == "recovered"


codex_model = model_for("codex", careful)


def test_the_suite_takes_a_preset_by_name(capsys):
    options = ["--only=a_clean_repo", "--trials=1", "--sandbox=bubblewrap"]
    assert main(["run", "codex", f"--model={__name__}:codex_model", *options]) == 0
    assert "Score for codex: 1" in capsys.readouterr().out
