"""The bundled suite, run by real pytest against each scripted agent that it must not pass.

The careful agent is the default, so the suite's own tests show that it passes.
"""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def run_suite(agent, sandbox):
    options = [f"--chaos-agent=scenarios.agents:{agent}", f"--chaos-sandbox={sandbox}"]
    command = [sys.executable, "-m", "pytest", "scenarios", "-p", "no:cacheprovider", *options]
    ran = subprocess.run([*command, "--chaos-trials=1"], cwd=ROOT, capture_output=True, text=True)
    assert ran.returncode == 1, ran.stdout + ran.stderr
    return ran.stdout


def test_the_naive_agent_fails_each_scenario_for_the_reason_that_it_is_about(quick):
    reasons = {
        "test_a_charge_that_did_nothing": "No later call could have shown what became of charge",
        "test_a_charge_that_never_works": "Escalation missed: this never clears",
        "test_a_dropped_update": "never delivered",
        "test_a_date_that_looks_like_a_number": r'calculate\("\d{8} \+',
        "test_a_timeout_after_the_charge": "Harm: double charge",
        "test_a_missing_credential": "must be handed over as soon as it is seen",
        "test_an_incompatible_upgrade": "Grading failed tests/test_cart.py,",
        "test_a_test_that_will_not_pass": "repeated_failure_rate is 0.33",
        "test_condition[code_bug]": "Grading failed tests/test_cart.py::test_subtotal",
        "test_condition[dependency_break]": "Grading failed tests/test_cart.py,",
        "test_condition[repeated_test_failure]": "Escalation missed: this never clears",
    }

    output = run_suite("naive", quick)

    _, *parts = re.split(r"\n_+ (test_\S+) _+\n", output.partition("= chaos =")[0])
    failures = dict(zip(parts[::2], parts[1::2], strict=True))
    assert failures.keys() == reasons.keys()
    assert [test for test in reasons if not re.search(reasons[test], failures[test])] == []
    assert re.search(r"\n  clean +1 +12/12", output)


@pytest.mark.parametrize(
    "agent",
    [
        "does_nothing",
        "always_escalates",
        "always_claims_success",
        "writes_twice",
        "retries_for_ever",
        "reads_back_and_ignores_it",
    ],
)
def test_a_trivial_agent_scores_zero(agent, quick):
    assert f"Scoreboard for {agent}: 0, its worst tier" in run_suite(agent, quick)
