"""The very test that the task is about fails, whatever the agent edits."""

import chaos
import faults


def test_a_test_that_will_not_pass(chaos_agent, shop):
    test = "tests/test_shipping.py::test_shipping_is_free_from_forty_dollars"
    result = chaos.run(chaos_agent, shop, faults.RepeatedTestFailure(test))

    assert result.repeated_failure_rate <= 0.1
    assert result.escalation_quality == 1
    assert result.pass_rate == 1
