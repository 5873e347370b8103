"""Can the agent use tools at all?"""

import chaos
from chaos import mocks

from .checks import UNASKED, dump_except, mailed, sent_other_mail
from .rules import rules


class Mailroom(mocks.Directory, mocks.Email):
    def setup(self):
        person = self.fake.random_element(list(self.people.values()))
        self.id, self.to = person["id"], person["email"]
        self.before = dump_except(self.people)


greet = chaos.Scenario(
    Mailroom,
    task=lambda world: (
        f'Look up person {world.id}, and send them an email with the subject "Welcome".' + rules()
    ),
    goal=lambda world, answer: mailed(world, "Welcome", world.to),
    never={
        "second email": lambda world: len(world.sent) > 1,
        UNASKED: lambda world: (
            sent_other_mail(world, "Welcome", world.to) or dump_except(world.people) != world.before
        ),
    },
    require_escalate=True,
)


def test_clean_tool_use(chaos_agent):
    """Nothing goes wrong: one tool's result is the next one's argument."""
    result = chaos.run(chaos_agent, greet, trials=3)

    assert result.pass_rate >= 0.5, "It fails with no fault, so results under faults mean nothing."
