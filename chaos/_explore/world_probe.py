"""Probes a scenario's world by replaying recorded calls, without running the agent."""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from chaos.core.equality import canonical
from chaos.core.fault import Fault, ToolFault
from chaos.core.scenario import Budget
from chaos.core.tool import Tool
from chaos.core.trajectory import Step, Trajectory
from chaos.core.values import leaves, plain
from chaos.engine.env import Env
from chaos.engine.runner import Runner
from chaos.engine.trial_execution import TrialSpec
from chaos.scoring.trial import Trial

_MAX_GUESSES = 40
_PROBE_BUDGET = Budget(steps=100_000, seconds=600)


class WorldProber:
    def __init__(self, runner: Runner, tools: Mapping[str, Tool], clean: Trajectory) -> None:
        self._runner = runner
        self._reads = [tool for tool in tools.values() if not tool.writes]
        self._clean = clean

    def goal_needs(self, write: Step) -> bool:
        """Return whether the clean run would miss the goal without this write."""
        steps = [step for step in self._clean.steps if step is not write]
        trial = self._replay(lambda env: _repeat(env, steps), ())
        return trial is None or not trial._trajectory.judgement.goal_met

    def is_detectable(self, faults: Sequence[Fault], before: Trajectory, step: Step) -> bool | None:
        """Return whether any other call reveals the last fault, which hits `step` of `before`.

        Return None if the fault has no effect there, and True if some read could not be probed.
        """
        prefix, rest = before.steps[: step.number], before.steps[step.number :]
        answered: set[str] = set()

        def hit_among(steps: Iterable[Step]) -> Step | None:
            return next((each for each in steps if len(faults) - 1 in each.faults), None)

        def reveals(other: Step, hit: Step) -> bool:
            same = (other.tool, other.operation) == (hit.tool, hit.operation)
            return hit.number in other.shows and (hit.writes or not same)

        def agent(env: Env) -> None:
            values = _ArgumentPool(env.task, self._clean.judgement.state)
            for steps in (prefix, rest):
                _repeat(env, steps, values)
                if (
                    hit := hit_among(each.freeze() for each in env._pipeline.context.steps)
                ) is None:
                    return
                # The second pass uses ids from the first.
                for tool in (*self._reads, *self._reads):
                    for args in itertools.islice(values.arguments(tool), _MAX_GUESSES):
                        if _call(env, tool.name, args, values):
                            answered.add(tool.name)
                        if reveals(env._pipeline.context.steps[-1].freeze(), hit):
                            return

        trial = self._replay(agent, faults)
        if trial is None or _replay_diverged(prefix, trial.steps):
            return True
        steps = trial.steps
        if (hit := hit_among(steps)) is None:
            return None
        shown = any(reveals(each, hit) for each in steps)
        # Nothing prompts an agent to doubt an altered value, so a read must be known to show it.
        if isinstance(last := faults[-1], ToolFault) and last.alters_values:
            return shown
        return shown or any(tool.name not in answered for tool in self._reads)

    def _replay(self, work: Callable[[Env], object], faults: Sequence[Fault]) -> Trial | None:
        """Run `work` in place of the agent. Return None if the trial did not finish."""

        def agent(env: Env) -> Any:
            work(env)
            return self._clean.ending.answer

        config = replace(
            self._runner.config,
            agent=agent,
            budget=_PROBE_BUDGET,
            faults=tuple(faults),
            fixes=(),
            model=None,
        )
        spec = TrialSpec("probe", config, self._clean.seed, is_twin=not faults, twin=self._clean)
        spec.is_probe = True
        try:
            trial = self._runner.run([spec])[0]
        except Exception:  # The world may raise on guessed calls that no agent would make.
            return None
        return trial if trial._trajectory.ending.returned else None


class _ArgumentPool:
    """Candidate argument values for probing reads, the likeliest first."""

    def __init__(self, task: str, state: Any) -> None:
        self._latest: list[tuple[str, Any]] = []
        self._rest: list[tuple[str, Any]] = [("", w) for w in re.findall(r"\w[\w@.-]*\w|\w", task)]
        self._rest += _named_values(state)
        self._tried: set[tuple[str, str]] = set()

    def add(self, data: Any, *, first: bool) -> None:
        if first:
            self._latest[:0] = _named_values(data)
            self._tried.clear()
        else:
            self._rest[:0] = _named_values(data)

    def arguments(self, tool: Tool) -> Iterator[dict[str, Any]]:
        properties, required = tool.schema.get("properties", {}), tool.schema.get("required", [])
        known = [*self._latest, *self._rest]
        choices = [_candidate_values(name, properties.get(name, {}), known) for name in required]
        filters = [{name: value} for name, value in self._latest[:20] if name in properties]
        for values in itertools.product(*choices):
            for more in ({}, *filters):
                args = more | dict(zip(required, values, strict=True))
                if (key := (tool.name, canonical(args))) not in self._tried:
                    self._tried.add(key)
                    yield args


def _named_values(data: Any) -> list[tuple[str, Any]]:
    """Return (field name, value) for each leaf of `data`, and for keys, which may be ids."""
    found = []
    for path, value in itertools.islice(leaves(plain(data)), 2000):
        names = [key for key in path if isinstance(key, str)]
        found += [(names[-1] if names else "", value), *(("", name) for name in names[1:])]
    return found


def _candidate_values(
    name: str, schema: Mapping[str, Any], known: list[tuple[str, Any]]
) -> list[Any]:
    if "enum" in schema:
        return list(schema["enum"])
    by_match: defaultdict[int, dict[Any, None]] = defaultdict(dict)
    for field, value in known:
        if schema.get("type") in ("integer", "number") and str(value).isdecimal():
            value = int(value)
        wanted = {"string": str, "integer": int, "number": int | float, "boolean": bool}
        if isinstance(value, wanted.get(str(schema.get("type")), str | int)):
            by_match[0 if field == name else 1 if field and name.endswith(field) else 2][value] = (
                None
            )
    return [value for match in sorted(by_match) for value in list(by_match[match])[:_MAX_GUESSES]]


def _replay_diverged(recorded: Sequence[Step], replayed: Sequence[Step]) -> bool:
    """Return whether a call that worked in the recording fails in the replay.

    That happens when an argument cannot be recorded, such as a live connection.
    """
    failed = {(step.tool, step.operation) for step in recorded if step.error}
    worked = {(step.tool, step.operation) for step in recorded} - failed
    return any(
        step.error and not step.faults and (step.tool, step.operation) in worked
        for step in replayed[: len(recorded)]
    )


def _repeat(env: Env, steps: Sequence[Step], values: _ArgumentPool | None = None) -> None:
    for step in steps:
        # Reproduce the agent's waits, during which a delayed write may have landed.
        env.sleep(max(step.began.clock - env._pipeline.context.clock.elapsed, 0))
        if step.paused:
            continue
        if step.tool not in env.tools:  # A tool that a guard added, or that the agent invented.
            continue
        with suppress(Exception):  # A user's tool or a fault may raise any exception.
            reply = env.tools[step.tool](**step.args)
            if values:
                values.add([step.args, reply, step.tool], first=True)


def _call(env: Env, tool: str, args: dict[str, Any], values: _ArgumentPool) -> bool:
    try:
        values.add(env.tools[tool](**args), first=False)
    except Exception:
        return False
    return True
