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
