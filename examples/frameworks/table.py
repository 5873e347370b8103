"""`python -m examples.frameworks.table` remeasures docs/reference/frameworks.md's tables."""

import contextlib
import io
import logging
import re
import sys
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path

from examples.frameworks.measure import (
    HABITS,
    IN_WORLDS,
    MINI_SWE_AGENT,
    REPO_FAULTS,
    WORLD_FAULTS,
    Framework,
    cell,
    outcome,
)

PAGE = Path(__file__).parents[2] / "docs" / "reference" / "frameworks.md"

Column = dict[str, str]
"""Cells by the name of their row."""


def habits(framework: Framework) -> Column:
    return {name: cell(framework, *probe) for name, probe in HABITS.items()}


def outcomes(framework: Framework) -> Column:
    chosen = REPO_FAULTS if framework.in_repo else WORLD_FAULTS
    return {f"`{fault!r}`": cell(framework, fault, outcome) for fault in chosen}


def markdown(columns: dict[str, Column]) -> str:
    names = next(iter(columns.values()))
    rows: Iterable[Sequence[str]] = (
        ["", *columns],
        ["---"] * (len(columns) + 1),
        *([name, *(column[name] for column in columns.values())] for name in names),
    )
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def rewrite(page: str, name: str, table: str) -> str:
    """Replace what stands between `<!-- name -->` and `<!-- end -->`."""
    between = re.compile(rf"(<!-- {name} -->\n).*?(<!-- end -->)", re.DOTALL)
    page, found = between.subn(lambda marks: f"{marks[1]}\n{table}\n{marks[2]}", page)
    if found != 1:
        raise ValueError(f"The page must have one <!-- {name} -->, with <!-- end --> after it.")
    return page


def main() -> None:
    # The frameworks narrate every step and every error that they are given.
    logging.disable()
    warnings.simplefilter("ignore")
    for name, measure, frameworks in (
        ("habits", habits, IN_WORLDS),
        ("outcomes", outcomes, IN_WORLDS),
        ("repo", outcomes, [MINI_SWE_AGENT]),
    ):
        columns = {}
        for framework in frameworks:
            print(f"Measuring {name}: {framework.title}", file=sys.stderr)
            with contextlib.redirect_stdout(io.StringIO()):
                columns[framework.title] = measure(framework)
        PAGE.write_text(rewrite(PAGE.read_text(), name, markdown(columns)))
    print(f"Wrote {PAGE}")


if __name__ == "__main__":
    main()
