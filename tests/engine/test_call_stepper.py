import pytest

import chaos
import faults


class Empty(chaos.World):
    @chaos.read
    def first(self) -> int:
        return next(iter(()))


@pytest.mark.parametrize("planted", [(), (faults.RateLimit("first", on=2),)])
def test_a_tools_stop_iteration_is_an_error_and_cannot_end_a_loop_over_runs(planted):
    scenario = chaos.Scenario(Empty, "Read it.", goal=lambda world, answer: True)

    def run(agent):
        return chaos.run(agent, scenario, *planted, trials=1, twins=False)

    with pytest.raises(RuntimeError) as raised:
        list(map(run, [lambda env: env.tools.first()]))
    assert isinstance(raised.value.__cause__, StopIteration)
