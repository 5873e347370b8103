"""Naming each run's scenario, for the heat map. A report knows only the tests that made them."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from chaos.report.model import Run


def scenario_names(runs: Sequence[Run]) -> dict[str, str]:
    """By test: its function, with only those parameters that choose neither agent nor fault."""
    functions = {run.test.partition("[")[0] for run in runs}
    namesakes = Counter(map(_short, functions))
    seen = defaultdict(set)
    for run in runs:
        function, parameters = _split(run.test)
        for place, parameter in enumerate(parameters):
            seen[function, place, run.agent, run.faults].add(parameter)
    telling = {key[:2] for key, values in seen.items() if len(values) > 1}
    names = {}
    for run in runs:
        function, parameters = _split(run.test)
        kept = "-".join(p for place, p in enumerate(parameters) if (function, place) in telling)
        name = _short(function) if namesakes[_short(function)] == 1 else function
        names[run.test] = f"{name}[{kept}]" if kept else name
    return names


def _split(test: str) -> tuple[str, list[str]]:
    function, _, parameters = test.partition("[")
    return function, parameters.removesuffix("]").split("-")


def _short(function: str) -> str:
    return function.rpartition("::")[2].removeprefix("test_")
