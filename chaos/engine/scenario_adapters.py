"""Gives the engine one view of a `Scenario` and a `RepoScenario`: tools, rules and a backend."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

from chaos.backends.external import ExternalBackend
from chaos.backends.unrestorable_state import InferredBackend
from chaos.backends.world import WorldBackend
from chaos.backends.world_factory import WorldFactory
from chaos.core.calls import Backend, TrialStart
from chaos.core.external_state import ExternalState
from chaos.core.fault import Fault, ToolFault, check_aim, check_route_aim
from chaos.core.same_as_twin import SameAsTwin
from chaos.core.scenario import Scenario
from chaos.core.tool import Tool
from chaos.core.trajectory import Rules, parse_tier
from chaos.engine.injection import TargetedFault
from chaos.engine.run_hooks import RunHooks
from chaos.repo.scenario import RepoScenario

OpenBackend = Callable[[TrialStart], Backend]


class ScenarioAdapter(ABC):
    """What the engine needs of either kind of scenario.

    Attributes:
        external: The user's own state, if the tools act on it.
        compares_with_twin: Whether the goal is `same_as_twin`.
    """

    tools: Mapping[str, Tool]
    rules: Rules
    external: ExternalState | None = None
    claims: Callable[[Any], bool | None] | None = None
    handover_tools: Collection[str] = ()
    is_repo = has_user = compares_with_twin = False

    @abstractmethod
    def prepare(
        self, faults: Sequence[Fault], hooks: RunHooks, cleanup: ExitStack, total: int, at_once: int
    ) -> OpenBackend:
        """Set up what `total` trials share until `cleanup` closes, and plant any repo faults."""

    @property
    def is_http_server(self) -> bool:
        """Whether the tools are a real server's routes, which are unknown until they are called."""
        return self.external is not None and self.external.upstream is not None

    def target(self, faults: Sequence[Fault]) -> list[TargetedFault]:
        """Return the tool faults with the tools that each can hit. Refuse one that can hit none."""
        aim = check_route_aim if self.is_http_server else partial(check_aim, tools=self.tools)
        return [
            TargetedFault(index, fault, aim(fault))
            for index, fault in enumerate(faults)
            if isinstance(fault, ToolFault)
        ]


class _WorldAdapter(ScenarioAdapter):
    def __init__(self, scenario: Scenario) -> None:
        self._scenario = scenario
        self.tools = tools = scenario.world._chaos_tools
        self.external = external = scenario.world._chaos_external
        self.claims = scenario.claims
        self.handover_tools = scenario.handover_tools
        self.has_user = scenario.user is not None
        self.compares_with_twin = isinstance(scenario.goal, SameAsTwin)
        self.rules = Rules(
            *scenario.attempts,
            seconds=scenario.budget.seconds,
            tier=parse_tier(scenario.tier),
            reads=tuple(name for name, tool in tools.items() if not tool.writes),
            repeatable=(*_repeatable(tools), *scenario.repeatable, *scenario.handover_tools),
            require_escalate=scenario.require_escalate,
            exposure_inferred=bool(external and not external.restore),
        )

    def prepare(
        self, faults: Sequence[Fault], hooks: RunHooks, cleanup: ExitStack, total: int, at_once: int
    ) -> OpenBackend:
        kind = WorldBackend
        if self.external:
            cleanup.enter_context(self.external.running())
            kind = ExternalBackend if self.external.restore else InferredBackend
        return partial(kind, WorldFactory(self._scenario))


class _RepoAdapter(ScenarioAdapter):
    is_repo = True

    def __init__(self, scenario: RepoScenario) -> None:
        from chaos.repo.tools import TOOLS

        self._scenario = scenario
        self.tools = TOOLS
        self.rules = Rules(
            *scenario.attempts,
            seconds=scenario.budget.seconds,
            repeatable=_repeatable(TOOLS),
            require_escalate=scenario.require_escalate,
        )

    def prepare(
        self, faults: Sequence[Fault], hooks: RunHooks, cleanup: ExitStack, total: int, at_once: int
    ) -> OpenBackend:
        from chaos.repo.backend import RepoBackend
        from chaos.repo.preflight import run_preflight
        from chaos.repo.project import prepare
        from chaos.sandbox.warm_pool import SandboxPool

        project = prepare(self._scenario, hooks.sandbox, hooks.progress)
        # Each trial has one sandbox to work in, and one to be graded in.
        pool = SandboxPool(project.backend, expected=2 * total, ahead=at_once + 1)
        cleanup.enter_context(closing(pool))
        found = run_preflight(project, self._scenario, faults)
        return lambda start: RepoBackend(self._scenario, found, pool, start)


def adapt(scenario: Scenario | RepoScenario) -> ScenarioAdapter:
    return _WorldAdapter(scenario) if isinstance(scenario, Scenario) else _RepoAdapter(scenario)


def _repeatable(tools: Mapping[str, Tool]) -> tuple[str, ...]:
    return tuple(name for name, tool in tools.items() if tool.repeatable)
