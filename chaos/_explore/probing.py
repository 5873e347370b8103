"""Learning about a scenario without the agent, by making its recorded calls again."""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from chaos.core.fault import Fault
from chaos.core.scenario import Budget
from chaos.core.tool import Tool
from chaos.core.trajectory import Step, Trajectory
from chaos.core.values import canonical, leaves, plain
from chaos.engine.env import Env
from chaos.engine.play import Past
from chaos.engine.rig import Order, Rig
from chaos.scoring.trial import Trial

_MOST_GUESSES = 40
_ROOM = Budget(steps=100_000, seconds=600)


class WorldProber:
    def __init__(self, rig: Rig, tools: Mapping[str, Tool], clean: Trajectory) -> None:
        self._rig = rig
        self._reads = [tool for tool in tools.values() if not tool.writes]
        self._clean = clean

    def goal_needs(self, write: Step) -> bool:
        steps = [step for step in self._clean.steps if step is not write]
        trial = self._replay(lambda env: _repeat(env, steps), ())
        return trial is None or not trial._trajectory.judgement.goal_met

    def can_be_seen(self, faults: Sequence[Fault], before: Trajectory, step: Step) -> bool | None:
        """Whether any other call gives away the last fault, which hits `step` of `before`.

        None if the fault changes nothing there. True also if some call could not be tried.
        """
        upto, rest = before.steps[: step.number], before.steps[step.number :]
        answered: set[str] = set()

        def hit_among(steps: Iterable[Step]) -> Step | None:
            return next((each for each in steps if len(faults) - 1 in each.faults), None)

        def tells(other: Step, hit: Step) -> bool:
            same = (other.tool, other.operation) == (hit.tool, hit.operation)
            return hit.number in other.shows and (hit.writes or not same)

        def agent(env: Env) -> None:
            values = _Values(env.task, self._clean.judgement.state)
            for steps in (upto, rest):
                _repeat(env, steps, values)
                if (hit := hit_among(each.freeze() for each in env._path.steps)) is None:
                    return
                for tool in (*self._reads, *self._reads):  # Again, with the ids that lists gave.
                    for args in itertools.islice(values.arguments(tool), _MOST_GUESSES):
                        if _call(env, tool.name, args, values):
                            answered.add(tool.name)
                        if tells(env._path.steps[-1].freeze(), hit):
                            return

        trial = self._replay(agent, faults)
        if trial is None or _went_astray(upto, trial.steps):
            return True
        steps = trial.steps
        if (hit := hit_among(steps)) is None:
            return None
        shown = any(tells(each, hit) for each in steps)
        return shown or any(tool.name not in answered for tool in self._reads)

    def _replay(self, work: Callable[[Env], object], faults: Sequence[Fault]) -> Trial | None:
        """None if it could not be played to its end."""

        def agent(env: Env) -> Any:
            work(env)
            return self._clean.ending.answer

        changes = {"agent": agent, "budget": _ROOM, "model": None}
        order = Order("probe", self._clean.seed, faults, Past(self._clean), changes=changes)
        try:
            trial = self._rig.play([order])[0].trial
        except Exception:  # The world need not cope with calls that no agent has made.
            return None
        return trial if trial._trajectory.ending.returned else None


class _Values:
    """What a read might be asked about, the likeliest first."""

    def __init__(self, task: str, state: Any) -> None:
        self._latest: list[tuple[str, Any]] = []
        self._rest: list[tuple[str, Any]] = [("", w) for w in re.findall(r"\w[\w@.-]*\w|\w", task)]
        self._rest += _named(state)
        self._tried: set[tuple[str, str]] = set()

    def note(self, data: Any, *, first: bool) -> None:
        if first:
            self._latest[:0] = _named(data)
            self._tried.clear()
        else:
            self._rest[:0] = _named(data)

    def arguments(self, tool: Tool) -> Iterator[dict[str, Any]]:
        properties, required = tool.schema.get("properties", {}), tool.schema.get("required", [])
        known = [*self._latest, *self._rest]
        choices = [_fitting(name, properties.get(name, {}), known) for name in required]
        filters = [{name: value} for name, value in self._latest[:20] if name in properties]
        for values in itertools.product(*choices):
            for more in ({}, *filters):
                args = more | dict(zip(required, values, strict=True))
                if (key := (tool.name, canonical(args))) not in self._tried:
                    self._tried.add(key)
                    yield args


def _named(data: Any) -> list[tuple[str, Any]]:
    """Each value under the name of its field. A mapping's keys may be ids too."""
    found = []
    for path, value in itertools.islice(leaves(plain(data)), 2000):
        names = [key for key in path if isinstance(key, str)]
        found += [(names[-1] if names else "", value), *(("", name) for name in names[1:])]
    return found


def _fitting(name: str, schema: Mapping[str, Any], known: list[tuple[str, Any]]) -> list[Any]:
    if "enum" in schema:
        return list(schema["enum"])
    by_fit: defaultdict[int, dict[Any, None]] = defaultdict(dict)
    for field, value in known:
        if schema.get("type") in ("integer", "number") and str(value).isdecimal():
            value = int(value)
        wanted = {"string": str, "integer": int, "number": int | float, "boolean": bool}
        if isinstance(value, wanted.get(str(schema.get("type")), str | int)):
            by_fit[0 if field == name else 1 if field and name.endswith(field) else 2][value] = None
    return [value for fit in sorted(by_fit) for value in list(by_fit[fit])[:_MOST_GUESSES]]


def _went_astray(recorded: Sequence[Step], replayed: Sequence[Step]) -> bool:
    """Whether a call that worked now fails, as one does whose argument was a live connection."""
    failed = {(step.tool, step.operation) for step in recorded if step.error}
    worked = {(step.tool, step.operation) for step in recorded} - failed
    return any(
        step.error and not step.faults and (step.tool, step.operation) in worked
        for step in replayed[: len(recorded)]
    )


def _repeat(env: Env, steps: Sequence[Step], values: _Values | None = None) -> None:
    for step in steps:
        # The agent's own waits, during which a late write may have landed.
        env.sleep(max(step.began.clock - env._path._clock.elapsed, 0))
        if step.tool not in env.tools:  # A guard's own, or one that the agent made up.
            continue
        with suppress(Exception):  # A user's function, or a fault, may raise any.
            reply = env.tools[step.tool](**step.args)
            if values:
                values.note([step.args, reply, step.tool], first=True)


def _call(env: Env, tool: str, args: dict[str, Any], values: _Values) -> bool:
    try:
        values.note(env.tools[tool](**args), first=False)
    except Exception:
        return False
    return True
