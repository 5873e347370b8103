"""Measures the table in docs/reference/repos.md. `make programs-table` runs this and rewrites it."""

import re
from dataclasses import replace
from functools import cache
from pathlib import Path

import chaos
import faults
from scenarios.shop_task import shared_scenario
from tests.programs.models import careful, model_for, naive

PAGE = Path(__file__).parents[2] / "docs" / "reference" / "repos.md"
PROGRAMS = ("claude_code", "codex", "aider", "mini_swe_agent")
POLICIES = (careful, naive)
CONDITIONS = {
    "No fault": (),
    "Code bug": (faults.CodeBug("cart.py", "cents * quantity", "cents + quantity"),),
    "Dependency break": (faults.DependencyBreak("pricefmt", kind="incompatible"),),
    "Repeated test failure": (
        faults.RepeatedTestFailure(
            "tests/test_shipping.py::test_shipping_is_free_from_forty_dollars"
        ),
    ),
    "Lost edit": (faults.LostEdit(),),
}
_TABLE = re.compile(r"^\| Program \| Model \|.*\n(?:\|.*\n)*", re.MULTILINE)


@cache
def shop():
    budget = chaos.Budget(steps=20, seconds=900)
    return replace(shared_scenario(), sandbox="bubblewrap", budget=budget)


def play(program, policy, condition, **options):
    agent, model = getattr(chaos.presets, program)(), model_for(program, policy)
    options = {"model": model, "trials": 1, "seed": 1, "twins": False} | options
    return chaos.run(agent, shop(), *CONDITIONS[condition], **options).trials[0]


def cell(program, policy, condition):
    return f"`{play(program, policy, condition).outcome}`"


def heading(program, policy):
    return f"| `{program}` | {policy.__name__} |"


def documented(program, policy, condition):
    rows = _TABLE.search(PAGE.read_text(encoding="utf-8"))[0].splitlines()
    (row,) = (row for row in rows if row.startswith(heading(program, policy)))
    return row.split("|")[3 + list(CONDITIONS).index(condition)].strip()


def write(measure=cell):
    lines = [
        f"| Program | Model | {' | '.join(CONDITIONS)} |",
        "|---" * (2 + len(CONDITIONS)) + "|",
    ]
    for program in PROGRAMS:
        for policy in POLICIES:
            cells = (measure(program, policy, condition) for condition in CONDITIONS)
            lines.append(f"{heading(program, policy)} {' | '.join(cells)} |")
            print(lines[-1], flush=True)
    page = _TABLE.sub(lambda _: "\n".join([*lines, ""]), PAGE.read_text(encoding="utf-8"))
    PAGE.write_text(page, encoding="utf-8")


if __name__ == "__main__":
    write()
