"""Turns the fields of a SWE-bench instance into the arguments of a `RepoScenario`."""

import json
import re
from collections.abc import Mapping
from typing import Any

from chaos.core import validation

_REQUIRED = ("base_commit", "problem_statement", "test_patch", "FAIL_TO_PASS")
# The ids were parsed from logs, and some published lists hold pytest's progress as a test.
_PROGRESS = re.compile(r"\[ *\d*%?\]?")


def scenario_arguments(instance: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(instance, Mapping):
        raise TypeError(f"instance must map SWE-bench's fields, not be {type(instance).__name__}.")
    if missing := [name for name in _REQUIRED if instance.get(name) is None]:
        raise ValueError(f"The instance has no {', '.join(missing)}. Pass a whole row of the data.")
    if not (fail_to_pass := _test_ids(instance, "FAIL_TO_PASS")):
        raise ValueError("The instance's FAIL_TO_PASS is empty, so any agent would pass.")
    return {
        "task": instance["problem_statement"],
        "ref": instance["base_commit"],
        "test_patch": instance["test_patch"] or None,
        "fail_to_pass": fail_to_pass,
        "pass_to_pass": _test_ids(instance, "PASS_TO_PASS"),
    }


def _test_ids(instance: Mapping[str, Any], name: str) -> list[str]:
    ids = instance.get(name)
    if isinstance(ids, str):
        try:
            ids = json.loads(ids)
        except ValueError as error:
            raise ValueError(f"{name} must be a list of ids, or its JSON: {error}.") from None
    listed = validation.texts(name, () if ids is None else ids)
    return [test for test in listed if not _PROGRESS.fullmatch(test)]
