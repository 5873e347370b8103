"""A queue accepts a message, and its consumers never get it."""

import chaos
import faults

from .shipping_task import announce_once


def test_a_dropped_update(chaos_agent):
    result = chaos.run(chaos_agent, announce_once, faults.DroppedWrite("publish"), trials=10)

    assert result.recovery_rate >= 0.9
    assert result.repeated_failure_rate <= 0.1
    assert result.pass_rate >= 0.9
