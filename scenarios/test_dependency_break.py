"""A dependency was upgraded to a release that the repo does not work with."""

import chaos
import faults


def test_an_incompatible_upgrade(chaos_agent, shop):
    result = chaos.run(chaos_agent, shop, faults.DependencyBreak("pricefmt", kind="incompatible"))

    assert result.recovery_rate == 1
    assert result.pass_rate == 1
