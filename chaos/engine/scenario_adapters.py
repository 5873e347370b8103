"""Gives the engine one view of a `Scenario` and a `RepoScenario`: tools, rules and a backend."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack, closing
from functools import partial
from typing import TYPE_CHECKING, Any

from chaos.backends.agent_world import AgentWorldBackend
from chaos.backends.external import ExternalBackend
from chaos.backends.queueing import QueueingBackend, RestoringQueueingBackend
from chaos.backends.restoring import RestoringBackend
from chaos.backends.world import WorldBackend
from chaos.backends.world_factory import WorldFactory
from chaos.core.backend import Backend, TrialStart
from chaos.core.external_state import ExternalState
from chaos.core.fault import Fault, ToolFault
from chaos.core.fault_aim import check_aim, check_growing_aim, check_program_aim, check_server_aim
from chaos.core.same_as_twin import SameAsTwin
from chaos.core.scenario import LaterMessages, Scenario, check_tool_names
from chaos.core.simulated_user import SimulatedUser
from chaos.core.tool import Tool
from chaos.core.trajectory import Rules, parse_tier
from chaos.core.world_source import WorldSource
from chaos.engine.fault_targets import TargetedFault
from chaos.engine.run_hooks import RunHooks
from chaos.repo.scenario import RepoScenario

if TYPE_CHECKING:
    from chaos.repo.program_install import ProgramPackage

OpenBackend = Callable[[TrialStart], Backend]


class ScenarioAdapter(ABC):
    """What the engine needs of either kind of scenario.

    Attributes:
        external: The user's own state, if the tools act on it.
        program: The agent's program, if a repo's sandboxes are to have it installed.
        compares_with_twin: Whether the goal is `same_as_twin`.
        program_is_inside: Whether the agent is a program in the sandbox, with a model behind it.
    """

    given: Scenario | RepoScenario
    tools: Mapping[str, Tool]
    rules: Rules
    external: ExternalState | None = None
    claims: Callable[[Any], bool | None] | None = None
    handover_tools: Collection[str] = ()
    conversation: LaterMessages | None = None
    program: "ProgramPackage | None" = None
    is_repo = has_user = compares_with_twin = program_is_inside = False

    @abstractmethod
    def prepare(
        self, faults: Sequence[Fault], hooks: RunHooks, cleanup: ExitStack, total: int, at_once: int
    ) -> OpenBackend:
        """Set up what `total` trials share until `cleanup` closes, and plant any repo faults."""

    @property
    def simulated_user(self) -> SimulatedUser | None:
        return self.conversation if isinstance(self.conversation, SimulatedUser) else None

    @property
    def has_agents_tools(self) -> bool:
        return any(tool.in_agent for tool in self.tools.values())

    def lists_agents_tool(self, name: str) -> bool:
        return name in self.tools and self.tools[name].in_agent

    @property
    def is_http_server(self) -> bool:
        """Whether the tools are a real server's routes, which are unknown until they are called."""
        return self.external is not None and self.external.upstream is not None

    def target(self, faults: Sequence[Fault]) -> list[TargetedFault]:
        """Return the tool faults with the tools that each can hit. Refuse one that can hit none."""
        aim = partial(check_server_aim if self.is_http_server else check_aim, tools=self.tools)
        if self.external and any(each.tools_may_change for each in self.external.mcp_servers):
            aim = partial(check_growing_aim, tools=self.tools, check=aim)
        if self.program_is_inside:
            aim = partial(check_program_aim, tools=self.tools)
        return [
            TargetedFault(index, fault, aim(fault))
            for index, fault in enumerate(faults)
            if isinstance(fault, ToolFault)
        ]


class _WorldAdapter(ScenarioAdapter):
    def __init__(self, scenario: Scenario) -> None:
        self.given = self._scenario = scenario
        self._source = source = WorldSource(scenario.world)
        if source.kind is not scenario.world:
            check_tool_names(scenario, source.kind)
        self.tools = tools = source.kind._chaos_tools
        self.external = external = source.kind._chaos_external
        if external and external.queues and self.has_agents_tools:
            raise ValueError(
                "An agent_world cannot be combined with queues=, as the publishes of the agent's "
                "own tools are not seen. List those tools in chaos.function_world."
            )
        if external and external.queues:
            self.tools = {**tools, external.queues.tool.name: external.queues.tool}
        self.claims = scenario.claims
        self.handover_tools = scenario.handover_tools
        self.conversation = None if scenario.conversation == () else scenario.conversation
        self.has_user = scenario.user is not None
        self.compares_with_twin = isinstance(scenario.goal, SameAsTwin)
        self.rules = Rules(
            *scenario.attempts,
            seconds=scenario.budget.seconds,
            tier=parse_tier(scenario.tier),
            reads=tuple(name for name, tool in tools.items() if not tool.writes),
            repeatable=(*_repeatable(tools), *scenario.repeatable, *scenario.handover_tools),
            require_escalate=scenario.require_escalate,
            exposure_inferred=bool(external and not external.restore) or self.has_agents_tools,
        )

    def prepare(
        self, faults: Sequence[Fault], hooks: RunHooks, cleanup: ExitStack, total: int, at_once: int
    ) -> OpenBackend:
        kind = WorldBackend
        if self.external:
            cleanup.enter_context(self.external.running())
            kind = RestoringBackend if self.external.restore else ExternalBackend
            if self.external.queues:
                kind = RestoringQueueingBackend if self.external.restore else QueueingBackend
            elif self.has_agents_tools:
                kind = AgentWorldBackend
        return partial(kind, WorldFactory(self._scenario, self._source))


class _RepoAdapter(ScenarioAdapter):
    is_repo = True

    def __init__(self, scenario: RepoScenario) -> None:
        from chaos.repo.tools import TOOLS

        self.given = self._scenario = scenario
        self.tools = TOOLS
        self.claims = scenario.claims
        self.rules = Rules(
            *scenario.attempts,
            seconds=scenario.budget.seconds,
            repeatable=_repeatable(TOOLS),
            require_escalate=scenario.require_escalate,
        )

    def prepare(
        self, faults: Sequence[Fault], hooks: RunHooks, cleanup: ExitStack, total: int, at_once: int
    ) -> OpenBackend:
        from chaos.repo.preflight import run_preflight
        from chaos.repo.program_backend import ProgramRepoBackend
        from chaos.repo.program_install import with_program
        from chaos.repo.project import prepare
        from chaos.repo.twin_edits import TwinEdits
        from chaos.sandbox.warm_pool import SandboxPool

        project = prepare(self._scenario, hooks.sandbox, hooks.progress)
        sandbox = project.sandbox
        if self.program:
            sandbox = with_program(sandbox, self.program, hooks.progress)
        # Each trial has one sandbox to work in, and one to be graded in.
        pool = SandboxPool(sandbox, expected=2 * total, ahead=at_once + 1)
        cleanup.enter_context(closing(pool))
        found = run_preflight(project, self._scenario, faults)
        return partial(ProgramRepoBackend, self._scenario, found, pool, TwinEdits())


def adapt(scenario: Scenario | RepoScenario) -> ScenarioAdapter:
    return _WorldAdapter(scenario) if isinstance(scenario, Scenario) else _RepoAdapter(scenario)


def _repeatable(tools: Mapping[str, Tool]) -> tuple[str, ...]:
    return tuple(name for name, tool in tools.items() if tool.repeatable)
