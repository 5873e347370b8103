"""Guards that check a write with reads: `FreshnessCheck` before it, and `ReadBack` after it."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from chaos.core import validation
from chaos.core.errors import ToolError
from chaos.core.guard import Guard, GuardedCall, GuardToolInfo, PastCall
from chaos.core.values import leaves, plain, same
from chaos.fixes._call_matching import (
    IN_DOUBT,
    MISSING,
    UNKNOWN,
    Steps,
    call_key,
    nouns,
    payload,
    try_read,
)
from chaos.scoring.findings.evidence import words

_MAX_READS = 2
_NOT_CONTENT = ("version", "etag", "revision")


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
        if self.state.get(call_key(call)) == len(call.history):
            self.state[call_key(call)] += 1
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
            self.state[call_key(call)] = len(call.history) + 1
            note = f"{call.tool} failed ({error.message}), but it took effect. Do not repeat it."
            return (
                {**found, "note": note}
                if isinstance(found, dict)
                else {"found": found, "note": note}
            )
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
        errors = [each.error for each in call.history if call_key(each) == this_call]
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
                else _has_matching_record(call, read, found)
            ):
                # Without an earlier read, an older record could match. So do not report success.
                raise ToolError(
                    f"This {call.tool} was not sent, as {read.tool} suggests that the last one "
                    "took effect. If it did not, send it again.",
                    409,
                )

    def _confirm(self, call: GuardedCall, reads: list[_ReadPlan], reply: Any) -> Steps:
        """Return (landed, what was read). `landed` is None if no read can tell."""
        new_id = reply.get("id") if isinstance(reply, dict) else None
        reads = [read for read in reads if new_id is not None or not read.by_id]
        verdict = None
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
                    verdict = _shows(call, read, new_id, found)
                if verdict:
                    return True, _new_record(read.before, found)
        return verdict, None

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
    fields = _written(call, read)
    if isinstance(found, dict) and (kept := fields.keys() & found.keys()):
        old = plain(before) if isinstance(before, dict) else found
        # The server may have normalized the value, so any change counts.
        return all(str(found[k]) == str(fields[k]) or found[k] != old.get(k) for k in kept)
    if before is not UNKNOWN and not same(found, before):
        return True
    is_new = new_id is not None and new_id not in call.args.values()
    if is_new and any(path[-1:] == ("id",) and value == new_id for path, value in leaves(found)):
        return True
    if len(fields) == 1 and found in fields.values():  # It was written over with the same text.
        return True
    return None if before is UNKNOWN else False


def _has_matching_record(call: GuardedCall, read: _ReadPlan, found: Any) -> bool:
    fields = _written(call, read)
    records = (each for each in (found, *_items(found)) if isinstance(each, dict))
    matches = ([str(each[k]) == str(fields[k]) for k in fields if k in each] for each in records)
    return any(match and all(match) for match in matches)


def _items(reply: Any) -> list[Any]:
    """Return the items of a list or a page."""
    values = reply.values() if isinstance(reply, dict) and "id" not in reply else [reply]
    return [item for value in values if isinstance(value, list) for item in value]


def _new_record(before: Any, found: Any) -> Any:
    """Return the one item that a list has gained, or else the whole reply."""
    old = _items(before)
    new = [item for item in _items(found) if item not in old]
    return new[0] if len(new) == 1 else found


def _written(call: GuardedCall, read: _ReadPlan) -> dict[str, Any]:
    """Return the fields that the read should show, flattening nested dicts like `changes`."""
    args = plain({k: v for k, v in payload(call.args).items() if k not in read.args})
    nested = (value for value in args.values() if isinstance(value, dict))
    top = {name: value for name, value in args.items() if not isinstance(value, dict)}
    fields = top | {name: value for each in nested for name, value in each.items()}
    return {k: v for k, v in fields.items() if v is not None and k not in _NOT_CONTENT}


@dataclass(frozen=True)
class FreshnessCheck(Guard):
    """Before a write, repeats the agent's last read of that thing, and refuses if it differs."""

    def handle(self, call: GuardedCall) -> Steps:
        if call.writes and (read := _source_read(call)):
            now = yield from try_read(call, read.tool, read.args)
            if now is not UNKNOWN and not same(now, read.reply):
                raise ToolError(
                    f"This {call.tool} was not sent, as what you read with {read.tool} has "
                    "changed since. Read it again, and work from what it says now.",
                    409,
                )


def _source_read(call: GuardedCall) -> PastCall | None:
    """Return the read that the write is based on, or None.

    Also return None if one of the agent's own writes may have changed the data since.
    """
    writes: list[PastCall] = []
    for earlier in reversed(call.history):
        if not earlier.reached or earlier.tool not in call.tools:
            continue
        if earlier.writes:
            writes.append(earlier)
        elif not earlier.error and _same_subject(earlier, call):
            return (
                earlier
                if all(_arguments_agree(earlier, write) is False for write in writes)
                else None
            )
    return None


def _same_subject(read: PastCall, write: GuardedCall) -> bool:
    agree = _arguments_agree(read, write)
    return bool(nouns(read.tool) & nouns(write.tool)) if agree is None else agree


def _arguments_agree(read: PastCall, write: PastCall | GuardedCall) -> bool | None:
    """Return whether the calls' shared arguments are equal, or None if they share none."""
    shared = [name for name, value in read.args.items() if name in write.args and value is not None]
    return all(str(read.args[n]) == str(write.args[n]) for n in shared) if shared else None
