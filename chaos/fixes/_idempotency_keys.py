"""The `IdempotencyKeys` guard, which sends a retry under the key of the write that it repeats."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from chaos.core.error_replies import ErrorReader
from chaos.core.guard import Guard, GuardedCall, GuardToolInfo, PastCall
from chaos.core.trajectory import RESTARTED
from chaos.fixes._call_matching import (
    Steps,
    call_key,
    has_matching_record,
    key_in,
    key_parameter,
    key_text,
    keyed_apart,
    nouns,
    written_fields,
)
from chaos.scoring.findings.evidence import idempotency_key


@dataclass
class _Keys:
    """The keys of one trial's equal calls.

    Attributes:
        sent_as: For each key that the agent chose, the key that was sent.
        chosen: For each key that was sent, the agent's latest key behind it.
        made: How many keys the guard has made up.
    """

    call: str
    sent_as: dict[str, Any] = field(default_factory=dict)
    chosen: dict[str, str] = field(default_factory=dict)
    made: int = 0

    def make(self) -> str:
        self.made += 1
        return hashlib.sha256(f"{self.call}{self.made}".encode()).hexdigest()[:32]


@dataclass(frozen=True)
class IdempotencyKeys(Guard):
    """Gives each write an idempotency key, and a blind retry the key of the attempt before it."""

    def check(self, tools: Mapping[str, GuardToolInfo], *, in_repo: bool) -> None:
        if not any(_key_of(tool) for name, tool in tools.items() if self._covers(name)):
            raise ValueError(
                f"{self!r} needs a tool that declares a parameter such as idempotency_key."
            )

    def handle(self, call: GuardedCall) -> Steps:
        if call.tool in call.tools and (name := _key_of(call.tools[call.tool])):
            keys = self.state.setdefault(call_key(call), _Keys(call_key(call)))
            own = call.args.get(name)
            key = _choose_key(call, own, keys)
            keys.chosen[key_text(key)] = key_text(own)
            if key_text(own):
                keys.sent_as[key_text(own)] = key
            yield call.proceed({**call.args, name: key})


def _key_of(tool: GuardToolInfo) -> str | None:
    return key_parameter(tool.schema.get("properties", ())) if tool.writes else None


def _choose_key(call: GuardedCall, own: Any, keys: _Keys) -> Any:
    text = key_text(own)
    if text in keys.sent_as:
        sent = keys.sent_as[text]
        # By going back to a key, the agent shows that the one merged with it was another write.
        return sent if keys.chosen[key_text(sent)] in (text, "") else keys.make()
    for earlier in _keys_in_doubt(call):
        if not keyed_apart(call, keys.chosen.get(key_text(earlier), key_text(earlier))):
            return earlier
    return own if text else keys.make()


def _keys_in_doubt(call: GuardedCall) -> Sequence[Any]:
    """Return the keys of the equal writes that the agent cannot know to have taken effect.

    The history goes back to before this guard began to act.
    """
    this_call = call_key(call)
    used: dict[str, Any] = {}
    in_doubt: list[str] = []
    for earlier in call.history:
        key = key_in(earlier.args)
        if key and earlier.reached and call_key(earlier) == this_call:
            used.setdefault(key, idempotency_key(earlier.args))
            failure = earlier.error or ErrorReader().read(earlier.reply, earlier.args)
            if failure is None:
                in_doubt = [each for each in in_doubt if each != key]
            elif (failure.status >= 500 or failure.status == 408) and key not in in_doubt:
                in_doubt.insert(0, key)
        elif in_doubt and _shows_the_write(earlier, call):
            in_doubt = []
        if earlier.error == RESTARTED:  # The agent has forgotten all its writes.
            in_doubt = list(used)
    return [used[key] for key in in_doubt]


def _shows_the_write(read: PastCall, write: GuardedCall) -> bool:
    if read.writes or read.error or nouns(read.tool).isdisjoint(nouns(write.tool)):
        return False
    return has_matching_record(read.reply, written_fields(write.args, ()))
