"""Filters out the faults that no agent could have handled, so they do not count as findings."""

import re

from chaos._explore.fault_kinds import FaultKind, catalogue, resolve_kinds
from chaos._explore.fault_sites import FaultSite
from chaos._explore.world_probe import WorldProber
from chaos.core.brokers import PUBLISH
from chaos.core.fault import Fault, ModelFault
from chaos.core.trajectory import RESTARTED, Step, Trajectory, walk_steps
from chaos.core.values import leaves, plain
from chaos.engine.runner import Runner
from chaos.scoring.trial import Outcome, Trial

NO_EFFECT = "it has nothing to change in that call"
_OUTCOME_UNKNOWABLE = (
    "the agent handed over, and nothing could tell it whether the write had landed"
)
_WRITE_NOT_OBSERVABLE = "no read of the world shows the write"


class FairnessCheck:
    def __init__(self, runner: Runner, clean: Trajectory) -> None:
        scenario = runner.config.scenario
        external = scenario.external
        can_probe = not (scenario.is_repo or scenario.has_agents_tools) and (
            external is None or (external.restore and not external.upstream)
        )
        self._tools = scenario.tools
        self._is_external = external is not None
        self._prober = WorldProber(runner, self._tools, clean) if can_probe else None

    def goal_needs(self, write: Step) -> bool:
        return not self._prober or self._prober.goal_needs(write)

    def skip_reason(
        self, faults: tuple[Fault, ...], kind: FaultKind, site: FaultSite, before: Trial
    ) -> str:
        """Return why the plan's last fault is not worth a trial, or "" if it is."""
        # After a crash, only a read or a key can keep the write from being made twice.
        if kind.name == "CrashAfterCommit":
            return _WRITE_NOT_OBSERVABLE if self._is_unverifiable(faults, site, before) else ""
        if kind.name == "ExternalEdit" and not (
            kind.requested or _feeds_a_write(site.step, before, kind.after_message or 0)
        ):
            return "no later write rests on that read"
        detectable = self._is_detectable(faults, site, before) if kind.is_silent else True
        if detectable is None:
            return NO_EFFECT
        # A probe cannot run part of the user's own write, but what shows a part shows the whole.
        if detectable and kind.name == "PartialWrite" and self._is_external:
            detectable = not self._is_invisible(faults, site, before)
        return (
            ""
            if detectable
            else _WRITE_NOT_OBSERVABLE
            if site.step.writes
            else "no other read contradicts it"
        )

    def unfair_reason(
        self,
        faults: tuple[Fault, ...],
        kind: FaultKind,
        site: FaultSite,
        before: Trial,
        trial: Trial,
    ) -> str:
        """Return why a failed trial is not the agent's fault, or "" if it is a finding."""
        if kind.alters_values and not self._can_probe(faults, site, before):
            shown = any(each.exposed_at for each in trial._timelines if each.record.alters_values)
            return "" if shown else "no read is known to contradict it"
        garbled = kind.name == "Malformed" and site.step.writes
        gave_up = trial.outcome is Outcome.ESCALATED and trial.escalation == "needless"
        return (
            _OUTCOME_UNKNOWABLE
            if garbled and gave_up and self._is_unverifiable(faults, site, before)
            else ""
        )

    def _is_unverifiable(self, faults: tuple[Fault, ...], site: FaultSite, before: Trial) -> bool:
        """Return whether the write can neither be read back nor be retried safely."""
        tool = self._tools.get(site.step.tool)
        if site.step.idempotent or (tool and "idempotency_key" in tool.signature.parameters):
            return False
        return self._is_invisible(faults, site, before)

    def _is_invisible(self, faults: tuple[Fault, ...], site: FaultSite, before: Trial) -> bool:
        """Return whether no read would show it if the whole write were lost."""
        noop = resolve_kinds([catalogue()["SilentNoop"]])[0].at(site.step.tool, site.on)
        return self._is_detectable((*faults[:-1], noop), site, before) is False

    def _is_detectable(
        self, faults: tuple[Fault, ...], site: FaultSite, before: Trial
    ) -> bool | None:
        """Return whether a read reveals the last fault, or None if the fault has no effect.

        Assume that it is detectable when the world cannot be probed.
        """
        if not (self._prober and self._can_probe(faults, site, before)):
            return True
        return self._prober.is_detectable(faults, before._trajectory, site.step)

    def _can_probe(self, faults: tuple[Fault, ...], site: FaultSite, before: Trial) -> bool:
        restarts = any(step.error == RESTARTED for step in before.steps)
        if not self._prober or restarts or any(isinstance(f, ModelFault) for f in faults):
            return False
        if any(each.faults for each in before.messages):  # A probe holds no conversation.
            return False
        # A probe runs none of the user's writes, and so none of the calls inside them.
        inner = [call for step in before.steps for call in walk_steps(step.inner)]
        if any(call.faults or call.tool == site.step.tool for call in inner):
            return False
        return not any(step.tool == PUBLISH for step in before.steps)  # No probe can publish.


def _feeds_a_write(read: Step, trial: Trial, message: int) -> bool:
    """Return whether a write after `read` and `message` has a value that the user did not give."""
    trajectory = trial._trajectory
    values = (
        value
        for step in trial.steps[read.number :]
        if step.writes and trajectory.message_at(step.number) >= message
        for path, value in leaves(plain(step.args))
        if path and path[-1] != "idempotency_key" and value is not None
    )
    task = "\n".join([trajectory.task, *(m.text for m in trajectory.messages if m.role == "user")])
    return not all(re.search(rf"(?<!\w){re.escape(str(v))}(?!\w)", task) for v in values)
