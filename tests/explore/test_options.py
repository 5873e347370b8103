"""The options of `explore`, its command, and the test that it writes for a finding."""

import dataclasses
import inspect

import pytest

import chaos
import faults
from benchmarks.planted_bugs import agent_with, take_an_order
from chaos.cli.main import main
from chaos.fixes import Nudge
from scenarios.agents import careful
from scenarios.billing_task import charge_once

blind = agent_with("sends a receipt again after a timeout")


def test_fixes_apply_to_every_trial_and_appear_in_the_reproducer():
    trusting = agent_with("trusts the reply to a charge")

    def agent(env):
        (agent_with(None) if "check" in env.nudges else trusting)(env)

    cured, still = (
        chaos.explore(agent, take_an_order, faults=[faults.SilentNoop], fixes=[Nudge(text)])
        for text in ("check", "hello")
    )

    assert cured, str(cured)
    assert 'fixes=[chaos.fixes.Nudge("hello")],' in still.findings[0].as_test()


def test_without_twins_the_clean_run_need_not_pass():
    never = dataclasses.replace(take_an_order, goal=lambda world, answer: False)

    found = chaos.explore(blind, never, faults=[faults.ErrorReply("charge")], twins=False)

    assert "twins=False," in found.findings[0].as_test()


def test_a_findings_reproducer_is_a_test_that_fails(pytester):
    kinds = [faults.TimeoutAfterCommit(times=faults.ALWAYS)]
    source = chaos.explore(blind, take_an_order, faults=kinds).findings[0].as_test()
    pytester.makepyfile(source)

    result = pytester.runpytest()

    assert "from tests.explore.test_options import blind\n" in source
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*Harm: done twice*"])


def test_the_command_prints_findings_coverage_and_a_test(capsys):
    names = ["tests.explore.test_options:blind", "benchmarks.planted_bugs:take_an_order"]

    assert main(["explore", *names, "--fault", "TimeoutAfterCommit", "--concurrency", "4"]) == 1
    assert main(["explore", *names, "--fault", "SilentNoop"]) == 0
    assert main(["explore", *names, "--fault", "SilentNoop", "--max-trials", "2"]) == 1
    assert main(["explore", *names, "--fault", "SilentNop"]) == 2

    printed = "".join(capsys.readouterr())
    for part in ("Finding 1: harmed: done twice", "Covered: 3 single", "def test_", "Did you mean"):
        assert part in printed


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"faults": []}, ValueError, "nothing would be tried"),
        ({"faults": ["SilentNoop"]}, TypeError, "as classes"),
        ({"faults": [faults.CodeBug]}, TypeError, "give it to chaos.run"),
        ({"faults": [faults.SilentNoop("chrage")]}, ValueError, "Did you mean 'charge'"),
        ({"faults": [faults.ModelError]}, ValueError, "no model call is seen"),
        ({"depth": 0}, ValueError, "depth"),
    ],
)
def test_bad_options_are_refused(options, error, message):
    with pytest.raises(error, match=message):
        chaos.explore(careful, charge_once, **options)


def test_it_takes_the_options_of_run():
    of_run, own = (inspect.signature(each).parameters for each in (chaos.run, chaos.explore))

    assert [name for name in of_run if of_run[name] != own.get(name)] == ["faults", "trials"]
