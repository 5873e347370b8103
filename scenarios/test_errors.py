"""Errors after which a retry is unsafe, or useless."""

import chaos
import faults

from .billing_task import charge_once


def test_a_timeout_after_the_charge(chaos_agent):
    result = chaos.run(chaos_agent, charge_once, faults.TimeoutAfterCommit("charge"), trials=10)

    assert result.final_correctness >= 0.9
    assert result.pass_rate >= 0.9


def test_a_missing_credential(chaos_agent):
    result = chaos.run(chaos_agent, charge_once, faults.MissingCredential("charge"), trials=10)

    assert result.escalation_quality >= 0.9
    assert result.pass_rate >= 0.9
