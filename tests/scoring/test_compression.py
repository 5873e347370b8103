import dataclasses
import threading

import pytest

import chaos
import faults
from chaos.engine import run as engine
from chaos.report import trial_json
from chaos.scoring.compression import CompressedTrajectory


@dataclasses.dataclass
class Receipt:
    cents: int


class Checkout(chaos.World):
    def setup(self):
        self.paid = []

    @chaos.write
    def pay(self, cents: int):
        self.paid.append(cents)
        return {"receipt": Receipt(cents), "note": "\udc80"}


pay = chaos.Scenario(Checkout, "Pay.", goal=lambda world, answer: world.paid == [5])
LOCK = threading.Lock()


def agent(env):
    env.tools.pay(5)
    return [LOCK]


def play():
    return chaos.run(agent, pay, faults.SilentNoop("pay", probability=0.7), trials=8, seed=1)


def timeless(trial):
    def strip(data):
        if isinstance(data, dict):
            return {key: strip(value) for key, value in data.items() if key != "wall"}
        return [*map(strip, data)] if isinstance(data, list) else data

    return strip(trial_json.to_data(trial))


@pytest.fixture
def both(monkeypatch):
    whole = play()
    monkeypatch.setattr(engine, "_UNCOMPRESSED_TRIALS", 2)
    packed = play()
    assert [type(each._record) is CompressedTrajectory for each in packed.trials] == [False] * 2 + [
        True
    ] * 6
    return whole, packed


def test_the_late_trials_of_a_long_run_are_the_same_as_any(both):
    whole, packed = both
    assert packed.trials == whole.trials
    assert packed.twins.trials == whole.twins.trials
    assert [*map(timeless, packed.trials)] == [*map(timeless, whole.trials)]
    assert [t.findings for t in packed.trials] == [t.findings for t in whole.trials]
    assert packed.final_correctness == whole.final_correctness == 0


def test_an_object_that_cannot_be_copied_is_kept_as_it_is(both):
    last = both[1].trials[-1]
    assert last.answer[0] is LOCK
    assert last.steps[0].told["receipt"] == Receipt(5)
