"""Plans of faults for Hypothesis to draw."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from hypothesis import strategies as st

from chaos._explore.fault_kinds import kinds_of
from chaos.core import validation
from chaos.core.fault import Fault, ModelFault
from chaos.core.scenario import Scenario
from chaos.engine.planning import aim, tools_of
from chaos.repo.scenario import RepoScenario

_LATEST_CALL = 4


def fault_plans(
    scenario: Scenario | RepoScenario, faults: Iterable[object] | None, max_size: int
) -> st.SearchStrategy[list[Fault]]:
    if not isinstance(scenario, Scenario | RepoScenario):
        raise TypeError(f"Expected a chaos.Scenario or a chaos.RepoScenario, not {scenario!r}.")
    validation.whole("max_size", max_size, least=1)
    tools, firsts = tools_of(scenario), []
    for kind in kinds_of(faults):
        if kind.chosen:
            aim(scenario, [kind.template])
        elif kind.name == "Slow" or kind.unavoidable(tools):
            continue
        if kind.chosen and (isinstance(kind.template, ModelFault) or not tools):
            firsts.append(kind.at(getattr(kind.template, "tool", ""), 1))
        firsts += (kind.at(name, 1) for name, tool in tools.items() if kind.suits(tool, tools))
    if not firsts:
        raise ValueError(
            'This world\'s routes are not known, so name them: faults=[SilentNoop("POST /x")].'
        )

    def later(fault: Any, on: int) -> Any:
        return replace(fault, on=on)

    one = st.builds(later, st.sampled_from(firsts), st.integers(1, _LATEST_CALL))
    return st.lists(one, min_size=1, max_size=max_size, unique_by=repr)
