"""The `ReadBack` guard, which checks each write with a read."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from chaos.core import validation
from chaos.core.calls import PendingStep
from chaos.core.equality import canonical, same
from chaos.core.errors import ToolError
from chaos.core.guard import Guard, GuardedCall, GuardToolInfo
from chaos.core.names import words
from chaos.core.trajectory import Effect
from chaos.core.values import leaves, plain
from chaos.fixes._call_matching import (
    IN_DOUBT,
    MISSING,
    UNKNOWN,
    Steps,
    call_key,
    has_matching_record,
    items_in,
    key_in,
    keyed_apart,
    nouns,
    payload,
    same_text,
    try_read,
    written_fields,
)
from chaos.scoring.metric import Inconclusive

_MAX_READS = 2


@dataclass
class _ReadPlan:
    tool: str
    args: dict[str, Any]
    by_id: str | None
    """The parameter that takes the id in the write's reply."""
    before: Any = UNKNOWN


@dataclass(frozen=True)
class ReadBack(Guard):
    """Reads each write back, and tells the agent when the read contradicts the reply.

    Whoever builds such a guard knows which reads show a write. This one has only names to go by,
    and to a list that leaves out drafts every draft looks lost. So it acts on a read only if the
    trial's record says that the read depends on the write.

    Attributes:
        read: The tool to read with. By default it is chosen by names and parameters.
        landed: A function of the write's arguments and the read's reply, to judge with.
        waits: The seconds to wait before each further read.
    """

    _: KW_ONLY
    read: str | None = None
    landed: Callable[[dict[str, Any], Any], object] | None = None
    waits: Sequence[float] = (2, 60)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.waits, list | tuple):
            raise TypeError(f"waits must be a list of seconds, not {self.waits!r}.")
        object.__setattr__(self, "waits", tuple(self.waits))
        for seconds in self.waits:
            validation.seconds("Each of waits", seconds)
        if self.landed is not None:
            validation.function("landed", self.landed, "args", "found")

    def check(self, tools: Mapping[str, GuardToolInfo], *, in_repo: bool) -> None:
        if self.read is not None:
            validation.one_of(
                "read", self.read, (n for n, tool in tools.items() if not tool.writes)
            )
        writes = [name for name, tool in tools.items() if tool.writes and self._covers(name)]
        if not any(self._reads(w, dict.fromkeys(_parameters(tools[w]), ""), tools) for w in writes):
            raise ValueError(
                f"{self!r} finds no write that it can read back. Name the tool to read with in "
                "read=. Its required arguments must be the write's own, or the id in its reply."
            )

    def handle(self, call: GuardedCall) -> Steps:
        reads = self._reads(call.tool, call.args, call.tools) if call.writes else []
        if not reads:
            return None
        position, key = self.state.get(call_key(call), (None, ""))
        if position == len(call.history) and not keyed_apart(call, key):
            self.state[call_key(call)] = position + 1, key
            raise ToolError(f"This {call.tool} was not sent, as the last one took effect.", 409)
        for read in reads:
            if not (read.by_id or self.landed):
                read.before = yield from try_read(call, read.tool, read.args)
        yield from self._check_earlier_attempt(call, reads)
        try:
            reply = yield call.proceed()
        except ToolError as error:
            if error.status not in IN_DOUBT:
                raise
            landed, found = yield from self._confirm(call, reads, None)
            if not landed:
                raise
            # An agent that checks replies may reject this one, and send the write again at once.
            self.state[call_key(call)] = len(call.history) + 1, key_in(call.args)
            note = f"{call.tool} failed ({error.message}), but it took effect. Do not repeat it."
            if isinstance(found, dict):
                return {**found, "note": note}
            # The caller of a method that gives a row or a dataclass could not use a dict.
            return found if isinstance(plain(found), dict) else {"found": found, "note": note}
        landed, _ = yield from self._confirm(call, reads, reply)
        if landed is False:
            shown = " or ".join(read.tool for read in reads)
            after = f"after {sum(self.waits):g} s"
            raise ToolError(
                f"{call.tool} reported success, but {after} {shown} does not show it.", 503
            )
        return None

    def _says_landed(self, call: GuardedCall, found: Any) -> bool:
        assert self.landed is not None
        return validation.truth("landed", self.landed(call.args, found))

    def _check_earlier_attempt(self, call: GuardedCall, reads: list[_ReadPlan]) -> Steps:
        """Refuse a retry if an attempt made before this guard was active seems to have landed."""
        this_call, seen = call_key(call), self.state.setdefault("seen", set())
        errors = [
            each.error
            for each in call.history
            if call_key(each) == this_call and not keyed_apart(call, key_in(each.args))
        ]
        in_doubt = this_call not in seen and errors and errors[-1] and errors[-1].status in IN_DOUBT
        seen.add(this_call)
        for read in (read for read in reads if in_doubt and not read.by_id):
            found = (
                (yield from try_read(call, read.tool, read.args)) if self.landed else read.before
            )
            if found is UNKNOWN or found is MISSING:
                continue
            if (
                self._says_landed(call, found)
                if self.landed
                else has_matching_record(found, written_fields(call.args, read.args))
            ):
                # Without an earlier read, an older record could match. So do not report success.
                raise ToolError(
                    f"This {call.tool} was not sent, as {read.tool} suggests that the last one "
                    "took effect. If it did not, send it again.",
                    409,
                )

    def _confirm(self, call: GuardedCall, reads: list[_ReadPlan], reply: Any) -> Steps:
        """Return (landed, what was read). `landed` is None if no read can tell."""
        new_id = _id_of(reply)
        reads = [read for read in reads if new_id is not None or not read.by_id]
        write = next((step for step in reversed(call._steps) if step.name == call.tool), None)
        if write is None:  # A guard below this one has answered it.
            return None, None
        verdict, first_read = None, len(call._steps)
        for wait in (0, *self.waits):
            yield call.sleep(wait)
            for read in reads:
                args = {**read.args, read.by_id: new_id} if read.by_id else read.args
                found = yield from try_read(call, read.tool, args)
                if found is UNKNOWN:
                    continue
                if self.landed:
                    verdict = found is not MISSING and self._says_landed(call, found)
                else:
                    verdict = _ran(write, read, found) or _shows(call, read, new_id, found)
                if verdict and (self.landed or _is_proof(write, call._steps[-1])):
                    return True, _new_record(read.before, found)
                verdict = None if verdict else verdict
            if ("missed", call.tool) in self.state and not _can_show(
                write, call._steps[first_read:]
            ):
                break  # Each round of reads would cost the agent steps, and show nothing.
        if verdict is False and not (self.landed or write.error):
            return (False if self._is_lost(call, write, call._steps[first_read:]) else None), None
        return verdict, None

    def _is_lost(self, call: GuardedCall, write: PendingStep, reads: Sequence[PendingStep]) -> bool:
        """Return whether to report a write as lost, now that these reads have not shown it."""
        if _can_show(write, reads):
            self.state["reported", call.tool] = reads[-1].inferred
            return True
        if write.effect is not Effect.APPLIED:
            return False
        if not write.changes:  # The tool itself did nothing, and may have had nothing to do.
            return self.read is not None
        # If the world cannot be restored, an earlier report of a loss rested on this read too.
        if self.read is not None or self.state.get(("reported", call.tool)):
            raise Inconclusive(
                f"{self!r} cannot check {call.tool}: the write took effect, and after "
                f"{sum(self.waits):g} s {reads[-1].name} does not show it. Name a read that does "
                "in read=, say how to find the write in landed=, allow longer waits=, or leave the "
                "write out of the guard's tools."
            )
        self.state["missed", call.tool] = True
        return False

    def _reads(
        self, write: str, args: Mapping[str, Any], tools: Mapping[str, GuardToolInfo]
    ) -> list[_ReadPlan]:
        """Return the reads that are likeliest to show the write."""
        sent = {name: value for name, value in payload(args).items() if value is not None}
        ranked = []
        for name, tool in tools.items():
            if tool.writes or self.read not in (None, name) or write not in tools:
                continue
            missing = [each for each in tool.schema.get("required", ()) if each not in sent]
            if missing and (len(missing) > 1 or words(missing[0])[-1:] != ["id"]):
                continue
            shared = {each: sent[each] for each in _parameters(tool) if each in sent}
            read = _ReadPlan(name, shared, missing[0] if missing else None)
            if score := self.read is not None or _read_score(write, tools[write], sent, read):
                ranked.append((score, read))
        best = max((score for score, _ in ranked), default=0)
        return [read for score, read in ranked if score == best][:_MAX_READS]


def _id_of(reply: Any) -> Any:
    try:
        return reply.get("id") if isinstance(reply, dict) else getattr(reply, "id", None)
    except Exception:  # Such as a row that is detached from its database.
        return None


def _can_show(write: PendingStep, reads: Sequence[PendingStep]) -> bool:
    """Return whether the reads depend on the write. A faulted read is the guard's to cope with."""
    return any(
        read.faults or any(write.number <= number < read.number for number in read.shows)
        for read in reads
    )


def _is_proof(write: PendingStep, read: PendingStep) -> bool:
    """Return False if a failed write did not land, and the read changed for another reason."""
    return not write.error or bool(read.faults) or write.effect in (Effect.APPLIED, Effect.ALTERED)


def _parameters(tool: GuardToolInfo) -> list[str]:
    return list(tool.schema.get("properties", ()))


def _read_score(
    write: str, declared: GuardToolInfo, sent: Mapping[str, Any], read: _ReadPlan
) -> int:
    about = nouns(read.tool)
    named = read.tool in re.findall(r"[\w-]+", declared.description.partition("Args:")[0])
    alike = bool(about & nouns(write))
    if read.by_id:  # A read by id is impossible before the write, and after a timeout.
        return 4 * alike
    # A write that only names its subject, such as receiving a message, may not show.
    shares = bool(read.args) and (alike or len(sent) > len(read.args))
    return (
        8 * named
        + 4 * alike
        + 2 * shares
        + any(about & nouns(name) for name in sent if not read.args)
    )


def _shows(call: GuardedCall, read: _ReadPlan, new_id: Any, found: Any) -> bool | None:
    if read.by_id:
        return found is not MISSING
    before, found = read.before, plain(found)
    fields = written_fields(call.args, read.args)
    if isinstance(found, dict) and (kept := fields.keys() & found.keys()):
        old = plain(before) if isinstance(before, dict) else found
        # The server may have normalized the value, so any change counts.
        return all(same_text(found[k], fields[k]) or found[k] != old.get(k) for k in kept)
    if before is not UNKNOWN and not same(found, before):
        return True
    new_id = plain(new_id)
    is_new = new_id is not None and new_id not in plain(call.args).values()
    if is_new and any(path[-1:] == ("id",) and value == new_id for path, value in leaves(found)):
        return True
    if len(fields) == 1 and found in fields.values():  # It was written over with the same text.
        return True
    return None if before is UNKNOWN else False


def _ran(write: PendingStep, read: _ReadPlan, found: Any) -> bool:
    """Return whether a write that had its own arguments has changed what the read gives.

    A field may only share its name with an argument, as an order's `cents` does with a refund's.
    """
    whole_call = write.effect is Effect.APPLIED or write.faults == write.inner_faults != ()
    known = read.before is not UNKNOWN and not read.by_id
    return whole_call and known and bool(write.changes) and not same(found, read.before)


def _new_record(before: Any, found: Any) -> Any:
    """Return the one record that a list has gained, or else the whole reply."""
    old = set(map(canonical, items_in(before)))
    new = [item for item in items_in(found) if canonical(item) not in old]
    is_record = len(new) == 1 and (isinstance(found, list) or isinstance(plain(new[0]), dict))
    return new[0] if is_record else found
