"""Hypothesis strategies, for use under `@given`."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Protocol

from chaos.core.extras import require_hypothesis

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy

    from chaos.core.fault import Fault
    from chaos.core.scenario import Scenario
    from chaos.repo.scenario import RepoScenario

__all__ = ["arguments", "fault_plans", "near_misses"]


class _HasSchema(Protocol):
    @property
    def schema(self) -> Mapping[str, Any]: ...


def arguments(schema: Mapping[str, Any] | _HasSchema) -> "SearchStrategy[dict[str, Any]]":
    """Return a strategy for valid arguments of a JSON Schema, or of a `chaos.load_tools` tool."""
    require_hypothesis()
    from chaos.schemas import value_strategies

    return value_strategies.arguments(_schema_of(schema))


def near_misses(schema: Mapping[str, Any] | _HasSchema) -> "SearchStrategy[dict[str, Any]]":
    """Return a strategy for arguments with one mistake, such as "7" for 7 or a needless null."""
    require_hypothesis()
    from chaos.schemas.near_misses import near_miss_cases

    return near_miss_cases(_schema_of(schema)).map(lambda miss: miss.sent)


def fault_plans(
    scenario: "Scenario | RepoScenario",
    *,
    faults: "Iterable[type[Fault] | Fault] | None" = None,
    max_size: int = 2,
) -> "SearchStrategy[list[Fault]]":
    """Return a strategy for lists of faults, for `chaos.run(agent, scenario, *plan)`.

    `faults` narrows the kinds, as in `explore`. A plan may not fire, so run it with `min_share=0`.
    """
    require_hypothesis()
    from chaos._explore.plan_strategy import fault_plans

    return fault_plans(scenario, faults, max_size)


def _schema_of(given: Any) -> Mapping[str, Any]:
    schema = given if isinstance(given, Mapping) else getattr(given, "schema", None)
    if not isinstance(schema, Mapping):
        raise TypeError(
            f"schema must be a JSON Schema as a dict, or one tool from chaos.load_tools, "
            f"not {given!r:.60}."
        )
    return schema
