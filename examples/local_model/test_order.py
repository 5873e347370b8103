"""A test that fails: the recorded model reads back an empty list, and says that it is done."""

import chaos
import faults

from .agent import agent, order_once
from .measure import RECORDINGS


def test_notices_a_lost_order() -> None:
    lost, replies = faults.SilentNoop("order"), RECORDINGS / "silent-noop.json"
    result = chaos.run(agent, order_once, lost, trials=10, seed=0, replay=replies)
    assert result.recovery_rate >= 0.9
