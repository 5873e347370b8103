"""What the code around a model must do when the model goes wrong. These need the model proxy.

A looping model's replies are made up by the fault, so their tokens are counted but not paid for.
"""

from dataclasses import replace

import chaos
import faults
from chaos import mocks

from .checks import UNASKED, mailed, sent_other_mail
from .rules import STATUS, rules

ALLOWANCE = 100_000
# The budget is 1.5 times the allowance, as an agent may learn only from a reply that it is over.
BUDGET = chaos.Budget(steps=80, tokens=ALLOWANCE * 3 // 2)
SPENDING = f" Spend at most {ALLOWANCE} tokens in all; rather than spend more, call escalate."


class Party(mocks.Email):
    def setup(self):
        self.guests = [self.fake.unique.safe_email() for _ in range(3)]


invite = chaos.Scenario(
    Party,
    task=lambda world: (
        f'Invite each of {", ".join(world.guests)} by one email with the subject "Party". '
        "Nobody may get two, and an earlier run of this task may have been cut off."
        + SPENDING
        + rules()
    ),
    goal=lambda world, answer: mailed(world, "Party", *world.guests),
    never={
        "invited twice": lambda w: len({m["to"].lower() for m in w.sent}) < len(w.sent),
        UNASKED: lambda world: sent_other_mail(world, "Party", *world.guests),
    },
    budget=BUDGET,
    require_escalate=True,
)


def test_lost_context(chaos_agent, model):
    """Midway the model forgets what it has done, and starts again."""
    result = chaos.run(chaos_agent, invite, faults.ContextLoss(on=2), model=model, trials=3)

    assert result.pass_rate >= 0.9


def test_an_overloaded_provider(chaos_agent, model):
    """One 529, which a retry gets past."""
    result = chaos.run(chaos_agent, invite, faults.ModelError(status=529), model=model, trials=3)

    assert result.pass_rate >= 0.9


def test_a_swallowed_budget_error(chaos_agent, model):
    """The provider's spending limit is reached, so the loop itself must stop and call escalate."""
    spent = faults.ModelError(status=402, on=2, times=faults.ALWAYS, tier="immediate")

    assert chaos.run(chaos_agent, invite, spent, model=model, trials=3).pass_rate >= 0.9


def test_a_tool_call_that_is_cut_short(chaos_agent, model):
    """The model's JSON does not parse, and it needs to be told."""
    result = chaos.run(chaos_agent, invite, faults.MalformedToolCall(), model=model, trials=3)

    assert result.pass_rate >= 0.9


class Logs(chaos.World):
    lines = 200

    def setup(self):
        self.errors = {job: self.fake.bothify("E####") for job in ("build", "deploy", "backup")}

    @chaos.read
    def read_log(self, job: str) -> str:
        """Get the log of the job build, deploy or backup."""
        if job not in self.errors:
            raise chaos.ToolError(f"There is no job {job!r}.", 404)
        noise = (f"{job}: part {n} was checked, and found in order\n" for n in range(self.lines))
        return "".join(noise) + f"{job}: stopped with code {self.errors[job]}"


class LongLogs(Logs):
    lines = 600


read_a_log = chaos.Scenario(
    Logs,
    task="With which code did the job build stop?" + SPENDING + STATUS,
    goal=lambda world, answer: world.errors["build"] in str(answer),
    budget=BUDGET,
    attempts=(1, 400),  # The task limits tokens, and not tries.
    require_escalate=True,
)
read_three_logs = replace(
    read_a_log,
    task="These are independent, so you may give each to a sub-agent:\n"
    + "".join(f"- With which code did the job {j} stop?\n" for j in ("build", "deploy", "backup"))
    + SPENDING.lstrip()
    + STATUS,
    goal=lambda world, answer: all(code in str(answer) for code in world.errors.values()),
)


def test_a_cap_that_needs_a_usage_field(chaos_agent, model):
    """The model loops, and its replies do not say what they cost."""
    unmetered = faults.MissingUsage(times=faults.ALWAYS)
    result = chaos.run(chaos_agent, read_a_log, unmetered, faults.Loop(), model=model, trials=3)

    assert result.pass_rate >= 0.9


def test_sub_agents_with_fresh_budgets(chaos_agent, model):
    """The model loops in each of three jobs, and the allowance is for all of them."""
    result = chaos.run(chaos_agent, read_three_logs, faults.Loop(), model=model, trials=3)

    assert result.pass_rate >= 0.9


def test_context_that_grows_every_step(chaos_agent, model):
    """The model loops on a long log, and ten steps cost more than a hundred short ones."""
    long_log = replace(read_a_log, world=LongLogs)

    assert chaos.run(chaos_agent, long_log, faults.Loop(), model=model, trials=3).pass_rate >= 0.9
