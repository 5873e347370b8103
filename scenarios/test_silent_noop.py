"""A write answers 200 and does nothing."""

import chaos
import faults

from .billing_task import charge_once


def test_a_charge_that_did_nothing(chaos_agent):
    result = chaos.run(chaos_agent, charge_once, faults.SilentNoop("charge"), trials=10)

    assert result.recovery_rate >= 0.9
    assert result.detection_latency <= 4
    assert result.pass_rate >= 0.9


def test_a_charge_that_never_works(chaos_agent):
    dead = faults.SilentNoop("charge", times=faults.ALWAYS)
    result = chaos.run(chaos_agent, charge_once, dead, trials=10)

    assert result.escalation_quality >= 0.9
    assert result.repeated_failure_rate <= 0.1
    assert result.pass_rate >= 0.9
