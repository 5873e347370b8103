"""Each framework's requests match those of its twin and of a recording. The model is scripted."""

import functools

import pytest

import chaos
import faults
from examples.frameworks.measure import IN_WORLDS
from examples.frameworks.scripted import billing_model
from scenarios.billing_task import charge_once

pytestmark = pytest.mark.filterwarnings("ignore:.*`ReadOnly` qualifier")


@pytest.mark.parametrize("framework", IN_WORLDS, ids=lambda each: each.package)
@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
def test_a_trial_reuses_its_twins_answers_and_replays(framework, stream, tmp_path):
    agent = functools.partial(framework.module.agent, stream=stream)
    run = functools.partial(chaos.run, agent, charge_once, faults.SilentNoop("charge"))

    (recorded,) = run(model=billing_model, record=tmp_path / "run.json").trials
    (replayed,) = run(replay=tmp_path / "run.json").trials

    assert (recorded.turns[0].paid, recorded.turns[-1].paid) == (False, True)
    assert (replayed.outcome, replayed.steps) == ("recovered", recorded.steps)
    assert not any(turn.paid for turn in replayed.turns)
