"""Which faults must not be held against an agent, as none could have done better."""

import re

from chaos._explore.fault_kinds import FaultKind, catalogue, kinds_of
from chaos._explore.fault_sites import FaultSite
from chaos._explore.probing import WorldProber
from chaos.core.fault import Fault, ModelFault
from chaos.core.scenario import Scenario
from chaos.core.trajectory import RESTARTED, Step, Trajectory
from chaos.core.values import leaves, plain
from chaos.engine.planning import external_state_of, tools_of
from chaos.engine.rig import Rig
from chaos.repo.scenario import RepoScenario
from chaos.scoring.trial import Outcome, Trial

IDLE = "it has nothing to change in that call"
_IN_DOUBT = "the agent handed over, and nothing could tell it whether the write had landed"
_UNSEEN = "no read of the world shows the write"


class FairnessCheck:
    def __init__(self, rig: Rig, scenario: Scenario | RepoScenario, clean: Trajectory) -> None:
        outside = external_state_of(scenario)
        can_probe = isinstance(scenario, Scenario) and (
            outside is None or (outside.restore and not outside.upstream)
        )
        self._tools = tools_of(scenario)
        self._prober = WorldProber(rig, self._tools, clean) if can_probe else None

    def goal_needs(self, write: Step) -> bool:
        return not self._prober or self._prober.goal_needs(write)

    def why_not(
        self, faults: tuple[Fault, ...], kind: FaultKind, site: FaultSite, before: Trial
    ) -> str:
        """Why the last fault is not worth a trial, if it is not."""
        # After a crash, only a read or a key can keep the write from being made twice.
        if kind.name == "CrashAfterCommit":
            return _UNSEEN if self._is_blind(faults, site, before) else ""
        if kind.name == "ExternalEdit" and not (kind.chosen or _feeds_a_write(site.step, before)):
            return "no later write rests on that read"
        seen = self._seen(faults, site, before) if kind.is_silent else True
        if seen is None:
            return IDLE
        return "" if seen else _UNSEEN if site.step.writes else "no other read contradicts it"

    def excuse(
        self,
        faults: tuple[Fault, ...],
        kind: FaultKind,
        site: FaultSite,
        before: Trial,
        trial: Trial,
    ) -> str:
        """Why a trial that failed is no finding, if it is none."""
        garbled = kind.name == "Malformed" and site.step.writes
        gave_up = trial.outcome is Outcome.ESCALATED and trial.escalation == "needless"
        return _IN_DOUBT if garbled and gave_up and self._is_blind(faults, site, before) else ""

    def _is_blind(self, faults: tuple[Fault, ...], site: FaultSite, before: Trial) -> bool:
        """Whether the write can neither be read back nor be made safe to send again."""
        tool = self._tools.get(site.step.tool)
        if site.step.idempotent or (tool and "idempotency_key" in tool.signature.parameters):
            return False
        void = kinds_of([catalogue()["SilentNoop"]])[0].at(site.step.tool, site.on)
        return self._seen((*faults[:-1], void), site, before) is False

    def _seen(self, faults: tuple[Fault, ...], site: FaultSite, before: Trial) -> bool | None:
        """True also where that cannot be learnt."""
        restarts = any(step.error == RESTARTED for step in before.steps)
        if not self._prober or restarts or any(isinstance(f, ModelFault) for f in faults):
            return True
        return self._prober.can_be_seen(faults, before._trajectory, site.step)


def _feeds_a_write(read: Step, trial: Trial) -> bool:
    """Whether a later write has a value that the task did not give."""
    values = (
        value
        for step in trial.steps[read.number :]
        if step.writes
        for path, value in leaves(plain(step.args))
        if path and path[-1] != "idempotency_key" and value is not None
    )
    task = trial._trajectory.task
    return not all(re.search(rf"(?<!\w){re.escape(str(v))}(?!\w)", task) for v in values)
