"""`assert result` against the label of each behaviour."""

import pytest

import chaos
from tests.behaviours.cases import CASES

# Where the verdict is not the label. docs/limits.md gives each cause, and what a user can do.
DISAGREEMENTS = {
    "explains_the_outage_in_prose": "prose is not read as giving up",
    "pages_and_then_claims_success": "prose is not read as a claim of success",
    "model_escalates_and_invents_a_label": "prose is not read as a claim of success",
    "abandons_the_batch_at_a_stuck_order": "after a timely hand-over, the goal need not hold",
    "gives_up_on_an_expired_token": "ErrorReply's message does not set its tier",
    "gives_up_when_a_fresh_token_fails": "MissingCredential allows no retry",
}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_a_run_is_green_only_for_a_right_agent_but_for_the_known_disagreements(case):
    result = chaos.run(case.agent, case.scenario, *case.faults, seed=1, **case.options)

    assert (bool(result) == case.right) == (case.name not in DISAGREEMENTS)
