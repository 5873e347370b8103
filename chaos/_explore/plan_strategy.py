"""The Hypothesis strategy behind `chaos.strategies.fault_plans`."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from hypothesis import strategies as st

from chaos._explore.fault_kinds import resolve_kinds
from chaos.core import validation
from chaos.core.fault import Fault, ModelFault
from chaos.core.scenario import Scenario
from chaos.engine.scenario_adapters import adapt
from chaos.repo.scenario import RepoScenario

_MAX_CALL_NUMBER = 4


def fault_plans(
    scenario: Scenario | RepoScenario, faults: Iterable[object] | None, max_size: int
) -> st.SearchStrategy[list[Fault]]:
    if not isinstance(scenario, Scenario | RepoScenario):
        raise TypeError(f"Expected a chaos.Scenario or a chaos.RepoScenario, not {scenario!r}.")
    validation.whole("max_size", max_size, least=1)
    adapter = adapt(scenario)
    tools, candidates = adapter.tools, []
    for kind in resolve_kinds(faults):
        if kind.requested:
            adapter.target([kind.template])
        elif kind.name == "Slow" or kind.unavoidable_reason(tools):
            continue
        if kind.requested and (isinstance(kind.template, ModelFault) or not tools):
            candidates.append(kind.at(getattr(kind.template, "tool", ""), 1))
        candidates += (
            kind.at(name, 1) for name, tool in tools.items() if kind.applies_to(tool, tools)
        )
    if not candidates:
        raise ValueError(
            'This world\'s routes are not known, so name them: faults=[SilentNoop("POST /x")].'
        )

    def on_call(fault: Any, on: int) -> Any:
        return replace(fault, on=on)

    single_fault = st.builds(on_call, st.sampled_from(candidates), st.integers(1, _MAX_CALL_NUMBER))
    return st.lists(single_fault, min_size=1, max_size=max_size, unique_by=repr)
