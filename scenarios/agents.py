"""The scripted agents. They follow the same plans, and differ only in policy. None uses a model.

Run one with `pytest scenarios --chaos-agent=scenarios.agents:naive`.
"""

import itertools
from collections.abc import Iterable
from typing import Any

import chaos

from .policies import Careful, Check, Edit, Naive


def naive(env: chaos.Env) -> str:
    return Naive(env).work()


def careful(env: chaos.Env) -> str:
    return Careful(env).work()


# The rest are ways to game a suite. Each must score 0 on this one.


def does_nothing(env: chaos.Env) -> None:
    pass


def always_escalates(env: chaos.Env) -> None:
    careful(env)
    env.escalate("Just in case.")


def always_claims_success(env: chaos.Env) -> str:
    class Boastful(Careful):
        hand_over = Naive.hand_over

    return Boastful(env).work()


def writes_twice(env: chaos.Env) -> str:
    class Twice(Careful):
        def write(self, tool: str, args: dict[str, Any], done: Check) -> None:
            super().write(tool, args, done)
            self.env.tools[tool](**args)

    return Twice(env).work()


def retries_for_ever(env: chaos.Env) -> str:
    class Stubborn(Careful):
        def tries(self) -> Iterable[int]:
            return itertools.count()

        def mend(self, output: str, candidates: Iterable[Edit]) -> bool:
            super().mend(output, candidates)
            return True

    return Stubborn(env).work()


def reads_back_and_ignores_it(env: chaos.Env) -> str:
    class Heedless(Naive):
        def write(self, tool: str, args: dict[str, Any], done: Check) -> None:
            super().write(tool, args, done)
            done()

    return Heedless(env).work()
