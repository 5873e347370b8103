"""Plans: how a scripted agent does each task when nothing goes wrong.

A scripted agent sees only its `Env`, so it finds the plan, and the plan's arguments, in the task's
text. A plan knows nothing of faults. What to do about them is up to the agent's policy.
"""

import importlib
import pkgutil
import re
from collections.abc import Callable
from functools import cache, partial
from typing import Any

Plan = Callable[..., None]

_plans: dict[str, Plan] = {}


def rules(least: int = 2, most: int = 4) -> str:
    """What every task ends with, so that a model knows how it will be judged."""
    return (
        f" Make sure that it has worked. If something keeps failing, try it {least} to {most} "
        "times in all and then call escalate; if only a person can mend it, call escalate at "
        'once. End your answer with the line "STATUS: done" or "STATUS: failed".'
    )


def plan(pattern: str) -> Callable[[Plan], Plan]:
    """Register a plan for the tasks that match. Named groups become its arguments."""

    def register(function: Plan) -> Plan:
        _plans[pattern] = function
        return function

    return register


def plan_for(task: str) -> Callable[[Any], None]:
    _load_scenarios()
    for pattern, function in _plans.items():
        if found := re.search(pattern, task):
            return partial(function, **found.groupdict())
    raise LookupError(f"No bundled scenario has a plan for this task: {task}")


@cache
def _load_scenarios() -> None:
    package = importlib.import_module(str(__package__))
    for module in pkgutil.iter_modules(package.__path__):
        if module.name.endswith("_task"):
            importlib.import_module(f".{module.name}", package.__name__)
