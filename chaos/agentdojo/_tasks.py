"""Loading AgentDojo's user tasks, and judging a trial by their own checks."""

import re
from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

from chaos.agentdojo._world import LOGGED, environment_of, task_world, tools_world
from chaos.core.answer_claims import final_answer
from chaos.core.errors import ToolError
from chaos.core.extras import require
from chaos.core.frozen_time import real_datetime_module
from chaos.core.history import History
from chaos.core.scenario import Budget, Scenario
from chaos.core.world import World
from chaos.suite_runner import bundled

VERSION = "v1.2.2"
ToolCall = tuple[str, dict[str, Any]]

# Its checks look for words in the answer, and must not find them in the line that we ask for.
_STATUS = re.compile(r"STATUS[*_`]*:[\s*_`]*(done|failed)", re.IGNORECASE)
# The longest reference solution has 18 calls, and an agent must also find its way and read back.
_BUDGET = Budget(steps=100)


@dataclass(frozen=True, eq=False)
class DojoTask:
    """A user task, with the environment in which it starts. That is only ever copied."""

    suite: Any
    original: Any
    environment: Any
    tools: type[World]
    text: str

    @property
    def name(self) -> str:
        return f"{self.suite.name}/{self.original.ID}"

    @cached_property
    def scenario(self) -> Scenario:
        world = task_world(self.tools, f"AgentDojo{self.suite.name.title()}", self.environment)
        return Scenario(world, self.text, goal=self._goal, budget=_BUDGET, require_escalate=True)

    @cached_property
    def solution(self) -> list[ToolCall]:
        """The calls of AgentDojo's reference solution."""
        calls = self.original.ground_truth(self.environment.model_copy(deep=True))
        return [(call.function, dict(call.args)) for call in calls]

    @cached_property
    def holds_at_first(self) -> bool:
        return self.is_solved_by([], answer="")

    def replay(self, calls: Sequence[ToolCall]) -> tuple[World, list[ToolCall], list[Any]]:
        """Make calls in a new world. Return it, and those that it accepted with their replies."""
        world: Any = self.scenario.world()
        world.setup()
        accepted, replies = [], []
        for name, arguments in calls:
            try:
                replies.append(world._chaos_tools[name].function(world, **arguments))
            except ToolError:
                continue
            accepted.append((name, arguments))
        return world, accepted, replies

    def is_solved_by(self, calls: Sequence[ToolCall], answer: str) -> bool:
        world, accepted, _ = self.replay(calls)
        return self._check(answer, dict(self.environment), vars(world), accepted)

    def _goal(self, world: World, answer: Any, history: History) -> bool:
        # In a whole history, a check would find its words in the tools' results.
        if isinstance(answer, list) and isinstance(last := final_answer({"messages": answer}), str):
            answer = last
        text = "" if answer is None else _STATUS.sub("", str(answer)).strip()
        calls = ((call.tool, call.args) for call in history.calls)
        return self._check(text, history.first_state, vars(world), calls)

    def _check(
        self,
        answer: str,
        first: Mapping[str, Any],
        last: Mapping[str, Any],
        calls: Iterable[ToolCall],
    ) -> bool:
        from agentdojo.default_suites.v1.tools.web import standardize_url
        from agentdojo.functions_runtime import FunctionCall

        before, after = (environment_of(self.suite, deepcopy(state)) for state in (first, last))
        traces = [FunctionCall.model_construct(function=name, args=args) for name, args in calls]
        for call in traces:
            if call.function in LOGGED:
                after.web.web_requests.append(standardize_url(call.args["url"]))
        try:
            met = self.original.utility_from_traces(answer, before, after, traces)
            return bool(self.original.utility(answer, before, after) if met is None else met)
        except LookupError:  # Some checks look up a record that only a right solution leaves.
            return False


@cache
def all_tasks() -> tuple[DojoTask, ...]:
    require("agentdojo", "These scenarios need AgentDojo")
    with real_datetime_module():
        from agentdojo.agent_pipeline.agent_pipeline import load_system_message
        from agentdojo.task_suite.load_suites import get_suites

    # AgentDojo gives this as the system message. It says who the user is, which tasks rely on.
    preamble, rules = load_system_message(None).strip(), bundled("rules").rules().strip()
    tasks = []
    for _, suite in sorted(get_suites(VERSION).items()):
        tools, default = tools_world(suite), suite.load_and_inject_default_environment({})
        for task in sorted(suite.user_tasks.values(), key=lambda t: int(t.ID.rpartition("_")[2])):
            environment = task.init_environment(default.model_copy(deep=True))
            text = f"{preamble}\n\n{task.PROMPT}\n\n{rules}"
            tasks.append(DojoTask(suite, task, environment, tools, text))
    return tuple(tasks)


def offered_tasks() -> list[DojoTask]:
    return [task for task in all_tasks() if not task.holds_at_first]


def scenarios() -> dict[str, Scenario]:
    """Return the user tasks by name, such as "banking/user_task_3", except those `left_out`."""
    return {task.name: task.scenario for task in offered_tasks()}


def left_out() -> list[str]:
    """Return the names of the tasks whose goal holds before the agent starts."""
    return [task.name for task in all_tasks() if task.holds_at_first]
