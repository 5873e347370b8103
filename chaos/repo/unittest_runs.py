"""A run of `python -m unittest` is a test run too, though only its output tells of it."""

import re
from collections.abc import Collection
from dataclasses import replace

from chaos.repo.workspace import Ran

_SUMMARY = re.compile(r"^Ran \d+ tests? in ", re.MULTILINE)
_FAILURE = re.compile(r"^(?:FAIL|ERROR): (\w+) \(([\w.]+)\)", re.MULTILINE)


def with_unittest_results(ran: Ran, known: Collection[str]) -> Ran:
    """Its failures go by pytest's ids, where the repo's tests are known to have them."""
    if ran.results is not None or not _SUMMARY.search(ran.output):
        return ran
    failed = []
    for name, place in _FAILURE.findall(ran.output):
        case = place.removesuffix(f".{name}").rpartition(".")[2]
        failed.append(next((test for test in known if test.endswith(f"::{case}::{name}")), place))
    return replace(ran, results=dict.fromkeys(failed, "failed"))
