"""Hypothesis strategies, for use under `@given`."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Protocol

from chaos.core.extras import require_hypothesis

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy

    from chaos import Fault, RepoScenario, Scenario

__all__ = ["arguments", "fault_plans", "near_misses"]


class _HasSchema(Protocol):
    @property
    def schema(self) -> Mapping[str, Any]: ...


def arguments(schema: Mapping[str, Any] | _HasSchema) -> "SearchStrategy[dict[str, Any]]":
    """Valid arguments for a JSON Schema, or for a tool from `chaos.load_tools`."""
    require_hypothesis()
    from chaos.schemas import value_strategies

    return value_strategies.arguments(_schema_of(schema))


def near_misses(schema: Mapping[str, Any] | _HasSchema) -> "SearchStrategy[dict[str, Any]]":
    """Valid arguments with one slip each, such as "7" for 7, or null for an absent field."""
    require_hypothesis()
    from chaos.schemas.near_misses import slips

    return slips(_schema_of(schema)).map(lambda slip: slip.sent)


def fault_plans(
    scenario: "Scenario | RepoScenario",
    *,
    faults: "Iterable[type[Fault] | Fault] | None" = None,
    max_size: int = 2,
) -> "SearchStrategy[list[Fault]]":
    """Lists of faults that suit a scenario's tools, for `chaos.run(agent, scenario, *plan)`.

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
