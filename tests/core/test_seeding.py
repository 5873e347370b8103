import copy

import faker
import faker.providers
import pytest

import chaos
from tests.helpdesk import anything


def sample(fake):
    names = ("name", "address", "uuid4", "ssn", "iban", "paragraph", "user_agent", "company_email")
    drawn = [getattr(fake, name)() for name in names]
    return [*drawn, fake.parse("{{city}}"), [fake.unique.random_digit() for _ in range(10)]]


@pytest.mark.parametrize("concurrency", [1, 3])
def test_each_world_draws_what_a_new_faker_with_its_seed_would(concurrency):
    class People(chaos.World):
        def setup(self):
            chaos.World().fake.name()
            self.drawn = sample(self.fake)

    result = chaos.run(lambda env: env.seed, anything(People), trials=4, concurrency=concurrency)

    for trial in result.trials:
        fake = faker.Faker()
        fake.seed_instance(trial.answer)
        assert trial.state["drawn"] == sample(fake)


def test_a_provider_that_one_world_adds_reaches_no_other():
    class Names(faker.providers.BaseProvider):
        def first_name(self):
            return "Nobody"

        def planet(self):
            return "Mars"

    one, other = chaos.World().fake, chaos.World().fake
    one.add_provider(Names)

    assert (one.first_name(), one.planet(), one.last_name()) == (
        "Nobody",
        "Mars",
        other.last_name(),
    )
    assert not hasattr(other, "planet")


def test_a_worlds_faker_has_every_method_and_can_be_copied():
    fake = chaos.World().fake

    assert set(dir(fake)) == set(dir(faker.Faker()))
    assert copy.deepcopy(fake).name() == fake.name()


class Desk(chaos.mocks.Payments):
    @chaos.write
    def open_ticket(self, tags: list[str]):
        self.ticket = [self.fake.unique.random_int(), self.fake.binary(4).hex(), tags]
        return self.ticket


@pytest.mark.parametrize("first", ["open_ticket", "charge"])
def test_a_call_that_is_tried_on_a_copy_uses_up_no_fake_data(first):
    class Peeking(chaos.ToolFault):
        def inject(self, call):
            tried = yield call.peek()
            return [tried, (yield call.proceed())]

    def agent(env):
        calls = {"open_ticket": [["a"]], "charge": [env.task, 5]}
        return [env.tools[name](*calls[name]) for name in (first, *calls)]

    scenario = chaos.Scenario(Desk, lambda world: min(world.customers), goal=lambda *_: True)
    result = chaos.run(agent, scenario, Peeking(times=3), trials=2)

    for trial, twin in zip(result.trials, result.twins.trials, strict=True):
        assert trial.answer == [[reply, reply] for reply in twin.answer]
