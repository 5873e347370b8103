"""Replays a trial up to a step, and checks that the replay matches the original."""

from dataclasses import replace

from chaos.core.equality import canonical
from chaos.core.fault import Fault
from chaos.core.guard import Fix
from chaos.core.redaction import redact, redact_trajectories
from chaos.core.tool import NOT_PART_OF_THE_OPERATION
from chaos.core.trajectory import Failure, Step, Trajectory
from chaos.core.values import plain
from chaos.engine.config import RunConfig
from chaos.engine.trial_execution import TrialSpec, exchanges_of
from chaos.report.text_layout import clip
from chaos.scoring.result import count
from chaos.scoring.trial import Trial


def faults_of(trajectory: Trajectory) -> list[Fault]:
    faults = []
    for record, given in zip(trajectory.faults, trajectory.setup.faults, strict=True):
        if given is None:
            raise ValueError(
                f"{record.text} holds a secret or could not be stored as JSON, so this trial "
                "cannot be started from its file. Rescue it live, from result.trials."
            )
        faults.append(Fault.from_json(given) if isinstance(given, str) else given)
    return faults


class Rewind:
    """A replay up to step `at`. The model call that asks for that step is the first live one."""

    def __init__(self, trial: Trial, at: int) -> None:
        self.at = at
        self._original = original = trial._trajectory
        self._kept = max(at - 1, 0)
        # A wrong ending belongs to the message that the last step answered.
        self._message = original.message_at(min(at, len(original.steps)))
        asked = [each for each in original.messages if each.role == "user"][: self._message]
        earlier = asked[-1].turns_before if asked else 0
        self._turns = [
            t for t in original.turns if t.steps_before < self._kept or t.number <= earlier
        ]
        made = self._turns[-1].exchanges if self._turns else 0
        self._twin = trial._twin
        exchanges = exchanges_of(original)
        # A simulated user says the same for as long as the agent does.
        users = exchanges[len(exchanges) - len(original.user_calls) :]
        self._exchanges = exchanges[:made] + users

    def spec(self, config: RunConfig, fix: Fix | None, index: int) -> TrialSpec:
        return TrialSpec(
            redact(f"{fix or 'nothing'} at {self.at}, trial {index}"),
            replace(config, fixes=(fix,) if fix else ()),
            self._original.seed,
            index,
            is_twin=not config.faults,
            twin=self._twin,
            exchanges=self._exchanges,
            fixes_from=self._kept,
            fixes_from_message=self._message,
        )

    def divergence(self, again: Trial) -> str:
        """Return how the replay differs before this step, or "" if it does not."""
        replayed = again._trajectory
        if self._original.setup.redacted:
            replayed, _ = redact_trajectories(replayed, again._twin)
        if replayed.task != self._original.task:
            return "its task is another, so this is not the trial's scenario"
        kept = self._original.steps[: self._kept]
        for was, now in zip(kept, [*replayed.steps, None], strict=False):
            if now is None:
                return f"the agent ended after {count(len(again.steps), 'step')}"
            if _call(was) != _call(now):
                then, today = (clip(_call(redact(step)), 120) for step in (was, now))
                return f"step {was.number} was {then}, and is now {today}"
            if _effect(was) != _effect(now):
                return f"step {was.number} is the same call, and had another effect"
        for turn in again.turns:
            # An error is never reused, so its request is sent again.
            if turn.paid and not isinstance(turn.true, Failure) and turn.steps_before < self._kept:
                return (
                    f"model call {turn.number} is not the one that was recorded. A prompt that "
                    "holds a random value cannot be replayed"
                )
        return ""


def _call(step: Step) -> str:
    args = {
        name: value
        for name, value in plain(step.args).items()
        if name not in NOT_PART_OF_THE_OPERATION
    }
    return f"{step.tool} {canonical(args)}"


def _effect(step: Step) -> object:
    changed = [(change.kind, change.name, change.how) for change in step.changes]
    # What a command leaves behind may have a name of its own each time.
    return (
        step.effect,
        step.faults,
        step.error and step.error.status,
        step.exit_code,
        step.exit_code is None and changed,
    )
